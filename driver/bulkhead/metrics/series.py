"""Prometheus series. Kubelet exports nothing about inline volumes, so the driver does."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Protocol

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from bulkhead.errors import BulkheadError
from bulkhead.model import Publication, Volume
from bulkhead.report import EmptyDirReport
from bulkhead.volumes.stats import StatsReader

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


class ClusterFigures(Protocol):
    def evictions(self) -> Mapping[str, int]: ...

    def summary_available(self) -> bool: ...

    def empty_dirs(self) -> list[EmptyDirReport] | None: ...


class Series(Collector):
    """Series are read in groups, each of which can fail alone: a failed data disk must not hide the volumes."""

    def __init__(self, stats: StatsReader, cluster: ClusterFigures | None) -> None:
        self._stats = stats
        self._cluster = cluster
        self._failures: dict[str, str] = {}  # as last logged, for each group of series
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)
        self._calls = Histogram(
            "bulkhead_call_duration_seconds",
            "How long gRPC calls took.",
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
        yield from self._group("failed operations", self._failed_operations)
        yield from self._group("the data dir's disk", self._disk)
        yield from self._group("the memory budget", self._memory)
        yield from self._group("eviction", self._eviction)
        yield from self._group("emptyDirs", self._empty_dirs)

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
        volumes = self._stats.volumes()
        usage = self._stats.usage(volumes)
        rows = _rows([volume for volume in volumes if volume.id in usage])
        for name, (field, meaning) in _VOLUME_SERIES.items():
            family = GaugeMetricFamily(f"bulkhead_volume_{name}", meaning, labels=_VOLUME_LABELS)
            for labels, volume_id in rows.items():
                family.add_metric(labels, getattr(usage[volume_id], field))
            yield family
        peaks = {volume.id: self._stats.peak(volume) for volume in volumes}
        for name, (field, meaning) in _PEAK_SERIES.items():
            family = GaugeMetricFamily(f"bulkhead_volume_{name}", meaning, labels=_VOLUME_LABELS)
            for labels, volume_id in rows.items():
                family.add_metric(labels, getattr(peaks[volume_id], field))
            yield family
        yield GaugeMetricFamily(
            "bulkhead_volumes_unreadable",
            "Volumes that are missing from the other series: unmounted, hung, or without a readable record.",
            value=self._stats.unreadable(volumes, usage),
        )

    def _health(self) -> Iterator[Metric]:
        volumes = self._stats.volumes()
        faults = self._stats.faults(volumes)
        meaning = "1 if the volume is broken, does not answer, or is no longer mounted for its pod."
        family = GaugeMetricFamily("bulkhead_volume_abnormal", meaning, labels=_VOLUME_LABELS)
        for labels, place in _places(volumes).items():
            family.add_metric(labels, place in faults)
        yield family

    def _failed_operations(self) -> Iterator[Metric]:
        meaning = "Routine operations on a volume that failed or hung. The driver's log names the volume."
        family = CounterMetricFamily("bulkhead_volume_operation_failures", meaning, labels=["operation"])
        for operation, count in self._stats.failure_counts().items():
            family.add_metric([operation], count)
        yield family

    def _traffic(self) -> Iterator[Metric]:
        volumes = self._stats.volumes()
        traffic = self._stats.traffic(volumes)
        rows = _rows([volume for volume in volumes if volume.id in traffic])
        for name, meaning in _TRAFFIC_SERIES.items():
            family = CounterMetricFamily(f"bulkhead_volume_{name}", meaning, labels=_VOLUME_LABELS)
            for labels, volume_id in rows.items():
                family.add_metric(labels, getattr(traffic[volume_id], name))
            yield family

    def _disk(self) -> Iterator[Metric]:
        disk = self._stats.disk_room()
        yield _bytes("disk_budget", "The most that all Disk volumes may be charged together.", disk.budget)
        yield _bytes("disk_reserved", "What the Disk volumes are charged.", disk.reserved)
        yield _bytes("disk_free", "Free space on the data dir's file system.", disk.free)
        yield _bytes("disk_min_free", "The free space below which no Disk volume is made.", disk.floor)
        yield _bytes("disk_set_aside", "Space that is held for volumes in advance.", disk.set_aside)
        yield _bytes("disk_room", "What volumes can still take from the disk.", max(0, disk.left))
        unreserved = self._stats.unreserved()
        yield _bytes("disk_unreserved", "What the unreserved volumes occupy.", unreserved.occupied)
        meaning = "Volumes that take the disk's space only as they fill."
        yield GaugeMetricFamily("bulkhead_volumes_unreserved", meaning, value=unreserved.count)
        meaning = "Unreserved volumes whose writes fail because the node's disk is low."
        yield GaugeMetricFamily("bulkhead_volumes_short_of_room", meaning, value=unreserved.short_of_room)
        meaning = "Volumes whose pod has ended, and which something else on the node still uses."
        yield GaugeMetricFamily("bulkhead_volumes_held", meaning, value=self._stats.held())

    def _memory(self) -> Iterator[Metric]:
        budget, reserved = self._stats.memory_room()
        yield _bytes("memory_budget", "The most that all Memory claims may hold together.", budget)
        yield _bytes("memory_reserved", "The sizes of the Memory claims.", reserved)

    def _eviction(self) -> Iterator[Metric]:
        if not self._cluster:
            return
        evictions = CounterMetricFamily("bulkhead_evictions", "Pods that the driver evicted.", labels=["reason"])
        for reason, count in self._cluster.evictions().items():
            evictions.add_metric([reason], count)
        yield evictions
        yield GaugeMetricFamily(
            "bulkhead_kubelet_summary_available",
            "0 while eviction counts the volumes alone, for want of kubelet's figures.",
            value=self._cluster.summary_available(),
        )

    def _empty_dirs(self) -> Iterator[Metric]:
        if not self._cluster or (empty_dirs := self._cluster.empty_dirs()) is None:
            return
        rows = {(each.namespace, each.pod, each.volume, each.medium): each for each in empty_dirs}
        for name, meaning in _EMPTY_DIR_SERIES.items():
            family = GaugeMetricFamily(f"bulkhead_emptydir_{name}", meaning, labels=_VOLUME_LABELS)
            for labels, empty_dir in rows.items():
                family.add_metric(labels, getattr(empty_dir, name))
            yield family


def _bytes(name: str, meaning: str, value: int) -> Metric:
    return GaugeMetricFamily(f"bulkhead_{name}_bytes", meaning, value=value)


def _rows(volumes: Sequence[Volume]) -> dict[tuple[str, ...], str]:
    return {labels: volume_id for labels, (volume_id, _) in _places(volumes).items()}


def _places(volumes: Sequence[Volume]) -> dict[tuple[str, ...], tuple[str, str]]:
    """Ids and targets by labels. A series must not repeat, so a pod's successor with the same labels wins."""
    return {
        _labels(volume, publication): (volume.id, publication.target)
        for volume in volumes
        for publication in volume.publications or [Publication("")]
    }


def _labels(volume: Volume, publication: Publication) -> tuple[str, ...]:
    pod = publication.pod
    name = publication.name if pod and publication.name else volume.id
    return pod.namespace if pod else "", pod.name if pod else "", name, volume.spec.medium
