"""Prometheus series. Kubelet exports nothing about inline volumes, so the driver does."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from bulkhead.backends.runner import Operation
from bulkhead.errors import BulkheadError
from bulkhead.metrics.layer_series import layer_series
from bulkhead.metrics.sources import Sources
from bulkhead.usage.reports import uses
from bulkhead.usage.snapshot import Sample

log = logging.getLogger(__name__)

_BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60)
_VOLUME_LABELS = ("namespace", "pod", "volume", "medium")
_VOLUME_SERIES = {
    "capacity_bytes": ("capacity", "The volume's size."),
    "used_bytes": ("used", "Bytes in use, unlinked open files included."),
    "available_bytes": ("available", "Bytes that can still be written."),
    "inodes": ("inodes", "The most files and directories that the volume can hold."),
    "inodes_used": ("inodes_used", "Files and directories in use."),
}
_PEAK_SERIES = {
    "peak_used_bytes": ("used", "The most bytes that the volume held at any reading. It is sampled."),
    "peak_inodes_used": ("inodes_used", "The most inodes that the volume used at any reading. It is sampled."),
}
_EMPTY_DIR_SERIES = {
    "used_bytes": "Bytes in a plain emptyDir, as kubelet last measured.",
    "inodes_used": "Files and directories in a plain emptyDir, as kubelet last measured.",
}
_TRAFFIC_SERIES = {
    "reads": "Reads from the node's disk.",
    "read_bytes": "Bytes read from the node's disk.",
    "writes": "Writes to the node's disk.",
    "written_bytes": "Bytes written to the node's disk.",
}


class Series(Collector):
    """Series are read in groups, each of which can fail alone: a failed data disk must not hide the volumes."""

    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._failures: dict[str, str] = {}  # as last logged, for each group of series
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)
        self._calls = Histogram(
            "bulkhead_call_duration_seconds",
            "How long the calls of kubelet and of the runtime took.",
            ["method", "code"],
            registry=self.registry,
            buckets=_BUCKETS,
        )

    def observe_call(self, method: str, code: str, seconds: float) -> None:
        self._calls.labels(method, code).observe(seconds)

    def collect(self) -> Iterator[Metric]:
        yield from self._group("the volumes' usage", self._usage)
        yield from self._group("the volumes' health", self._health)
        yield from self._group("the volumes' I/O", self._traffic)
        yield from self._group("the layers", lambda: layer_series(self._sources))
        yield from self._group("failed operations", self._failed_operations)
        yield from self._group("the data dir's disk", self._disk)
        yield from self._group("the memory budget", self._memory)
        yield from self._group("eviction", self._eviction)
        yield from self._group("emptyDirs", self._empty_dirs)
        if holders := self._sources.holders:
            yield from self._group("the holders of kubelet's disk", holders.collect)

    def _group(self, subject: str, read: Callable[[], Iterator[Metric]]) -> list[Metric]:
        try:
            families = list(read())
        except Exception as error:
            if self._failures.get(subject) != str(error):
                self._failures[subject] = str(error)
                is_bug = not isinstance(error, BulkheadError | OSError)
                log.warning(
                    "Cannot read the series of %s, so scrapes leave them out: %s", subject, error, exc_info=is_bug
                )
            return []
        if self._failures.pop(subject, None) is not None:
            log.info("Able to read the series of %s again", subject)
        return families

    def _usage(self) -> Iterator[Metric]:
        snapshot = self._sources.sampler.snapshot(max_age=0)
        rows = _rows(sample for sample in snapshot if sample.usage)
        for name, (field, meaning) in _VOLUME_SERIES.items():
            yield _by_volume(name, meaning, {labels: getattr(it.usage, field) for labels, (it, _) in rows.items()})
        for name, (field, meaning) in _PEAK_SERIES.items():
            yield _by_volume(name, meaning, {labels: getattr(it.peak, field) for labels, (it, _) in rows.items()})
        meaning = "The limit above which kubelet evicts the pod of an adopted volume, where that is below its size."
        limited = {labels: it.record for labels, (it, _) in rows.items() if it.record.limit < it.record.spec.size}
        yield _by_volume("limit_bytes", meaning, {labels: record.limit for labels, record in limited.items()})
        # A claim that no pod has used since a reboot is not expected to give a reading.
        unread = sum(bool(sample.record.publications) and not sample.usage for sample in snapshot)
        yield GaugeMetricFamily(
            "bulkhead_volumes_unreadable",
            "Volumes that are missing from the other series: unmounted, hung, or without a readable record.",
            value=unread + self._sources.damaged_volumes(),
        )

    def _health(self) -> Iterator[Metric]:
        rows = _rows(self._sources.sampler.snapshot(0, Operation.HEALTH))
        meaning = "1 if the volume is broken, does not answer, or is no longer mounted for its pod."
        yield _by_volume("abnormal", meaning, {labels: at in it.health.faults for labels, (it, at) in rows.items()})

    def _traffic(self) -> Iterator[Metric]:
        rows = _rows(sample for sample in self._sources.sampler.snapshot(0, Operation.TRAFFIC) if sample.traffic)
        for name, meaning in _TRAFFIC_SERIES.items():
            family = CounterMetricFamily(f"bulkhead_volume_{name}", meaning, labels=_VOLUME_LABELS)
            for labels, (sample, _) in rows.items():
                family.add_metric(labels, getattr(sample.traffic, name))
            yield family

    def _failed_operations(self) -> Iterator[Metric]:
        meaning = "Routine operations on a volume that failed or hung. The driver's log names the volume."
        family = CounterMetricFamily("bulkhead_volume_operation_failures", meaning, labels=["operation"])
        for operation, count in self._sources.failures.counts().items():
            family.add_metric([operation], count)
        yield family

    def _disk(self) -> Iterator[Metric]:
        disk, thin = self._sources.capacity.disk(), self._sources.limiter.totals()
        room = disk.room
        yield _bytes("disk_budget", "The most that all Disk volumes may be charged together.", disk.budget.total)
        yield _bytes("disk_reserved", "What the Disk volumes are charged.", disk.budget.charged)
        yield _bytes("disk_free", "Free space on the data dir's file system.", room.free)
        yield _bytes("disk_min_free", "The free space below which no Disk volume is made.", room.floor)
        yield _bytes("disk_set_aside", "Space that is held for volumes in advance.", room.set_aside)
        yield _bytes("disk_room", "What volumes can still take from the disk.", room.available)
        yield _bytes("disk_unreserved", "What the unreserved volumes occupy.", thin.occupied)
        meaning = "Volumes that take the disk's space only as they fill."
        yield GaugeMetricFamily("bulkhead_volumes_unreserved", meaning, value=thin.count)
        meaning = "Unreserved volumes whose writes fail because the node's disk is low."
        yield GaugeMetricFamily("bulkhead_volumes_short_of_room", meaning, value=thin.short_of_room)
        meaning = "Volumes whose pod has ended, and which something else on the node still uses."
        yield GaugeMetricFamily("bulkhead_volumes_held", meaning, value=self._sources.held_volumes())

    def _memory(self) -> Iterator[Metric]:
        budget = self._sources.capacity.memory()
        yield _bytes("memory_budget", "The most that all Memory claims may hold together.", budget.total)
        yield _bytes("memory_reserved", "The sizes of the Memory claims.", budget.charged)

    def _eviction(self) -> Iterator[Metric]:
        if not (self._sources.evictor and self._sources.summary):
            return
        evictions = CounterMetricFamily("bulkhead_evictions", "Pods that the driver evicted.", labels=["reason"])
        for reason, count in self._sources.evictor.counts().items():
            evictions.add_metric([reason], count)
        yield evictions
        yield GaugeMetricFamily(
            "bulkhead_kubelet_summary_available",
            "0 while eviction counts the volumes alone, for want of kubelet's figures.",
            value=self._sources.summary.available,
        )

    def _empty_dirs(self) -> Iterator[Metric]:
        if (empty_dirs := self._sources.plain_empty_dirs()) is None:
            return
        rows = {(each.namespace, each.pod, each.volume, each.medium): each for each in empty_dirs}
        for name, meaning in _EMPTY_DIR_SERIES.items():
            family = GaugeMetricFamily(f"bulkhead_emptydir_{name}", meaning, labels=_VOLUME_LABELS)
            for labels, empty_dir in rows.items():
                family.add_metric(labels, getattr(empty_dir, name))
            yield family


def _bytes(name: str, meaning: str, value: int) -> Metric:
    return GaugeMetricFamily(f"bulkhead_{name}_bytes", meaning, value=value)


def _by_volume(name: str, meaning: str, values: Mapping[tuple[str, ...], int]) -> Metric:
    family = GaugeMetricFamily(f"bulkhead_volume_{name}", meaning, labels=_VOLUME_LABELS)
    for labels, value in values.items():
        family.add_metric(labels, value)
    return family


def _rows(samples: Iterable[Sample]) -> dict[tuple[str, ...], tuple[Sample, str]]:
    """Samples and targets by labels. A series must not repeat, so a pod's successor with the same labels wins."""
    return {
        (pod.namespace, pod.name, name, sample.record.spec.medium): (sample, target)
        for sample in samples
        for pod, name, target in uses(sample.record)
    }
