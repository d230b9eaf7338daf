"""Prometheus series. Kubelet exports nothing about inline volumes, so the driver does."""

from collections.abc import Iterator, Mapping
from typing import Protocol

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from bulkhead.model import Publication, Usage, Volume
from bulkhead.volumes.stats import StatsReader

_BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60)
_VOLUME_LABELS = ("namespace", "pod", "volume", "medium")
_VOLUME_SERIES = {
    "capacity_bytes": ("capacity", "The volume's size."),
    "used_bytes": ("used", "Bytes in use, unlinked open files included."),
    "available_bytes": ("available", "Bytes that can still be written."),
    "inodes": ("inodes", "The most files and directories that the volume can hold."),
    "inodes_used": ("inodes_used", "Files and directories in use."),
}


class ClusterFigures(Protocol):
    def evictions(self) -> Mapping[str, int]: ...

    def summary_available(self) -> bool: ...


class Series(Collector):
    def __init__(self, stats: StatsReader, cluster: ClusterFigures | None) -> None:
        self._stats = stats
        self._cluster = cluster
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
        yield from self._volumes()
        yield from self._budgets()
        if self._cluster:
            evictions = CounterMetricFamily("bulkhead_evictions", "Pods that the driver evicted.", labels=["reason"])
            for reason, count in self._cluster.evictions().items():
                evictions.add_metric([reason], count)
            yield evictions
            yield GaugeMetricFamily(
                "bulkhead_kubelet_summary_available",
                "0 while eviction counts the volumes alone, for want of kubelet's figures.",
                value=self._cluster.summary_available(),
            )

    def _volumes(self) -> Iterator[Metric]:
        volumes = self._stats.volumes()
        usage = self._stats.usage(volumes)
        # A pod's successor can have the same labels for a moment. A series must not repeat, so the newer one wins.
        rows: dict[tuple[str, ...], Usage] = {
            _labels(volume, publication): usage[volume.id]
            for volume in volumes
            if volume.id in usage
            for publication in volume.publications or [Publication("")]
        }
        for name, (field, meaning) in _VOLUME_SERIES.items():
            family = GaugeMetricFamily(f"bulkhead_volume_{name}", meaning, labels=_VOLUME_LABELS)
            for labels, row in rows.items():
                family.add_metric(labels, getattr(row, field))
            yield family
        yield GaugeMetricFamily(
            "bulkhead_volumes_unreadable",
            "Volumes that are missing from the other series: unmounted, hung, or without a readable record.",
            value=len(volumes) - len(usage) + self._stats.damaged(),
        )

    def _budgets(self) -> Iterator[Metric]:
        disk = self._stats.disk_room()
        memory_budget, memory_reserved = self._stats.memory_room()
        for name, meaning, value in (
            ("disk_budget", "The most that all Disk volumes may be charged together.", disk.budget),
            ("disk_reserved", "What the Disk volumes are charged.", disk.reserved),
            ("disk_free", "Free space on the data dir's file system.", disk.free),
            ("disk_min_free", "The free space below which no Disk volume is made.", disk.floor),
            ("memory_budget", "The most that all Memory claims may hold together.", memory_budget),
            ("memory_reserved", "The sizes of the Memory claims.", memory_reserved),
        ):
            yield GaugeMetricFamily(f"bulkhead_{name}_bytes", meaning, value=value)


def _labels(volume: Volume, publication: Publication) -> tuple[str, ...]:
    pod = publication.pod
    name = publication.name if pod and publication.name else volume.id
    return pod.namespace if pod else "", pod.name if pod else "", name, volume.spec.medium
