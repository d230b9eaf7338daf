"""The node's volumes as one JSON document, for `kubectl bulkhead`. It tells little that the series do not."""

from collections.abc import Iterator

import msgspec

from bulkhead import __version__
from bulkhead.backends.runner import Operation
from bulkhead.errors import BulkheadError
from bulkhead.metrics.sources import Sources, uses
from bulkhead.model import Layer, Stage
from bulkhead.report import DiskReport, LayerReport, NodeReport, VolumeReport
from bulkhead.usage.snapshot import Sample, Snapshot


def node_report(name: str, sources: Sources) -> bytes:
    snapshot = sources.sampler.snapshot(0, Operation.USAGE, Operation.HEALTH)
    report = NodeReport(node=name, version=__version__, volumes=list(_volumes(snapshot)), disk=_disk(sources))
    report.layers = [_layer(layer, sample) for layer, sample in sources.latest_layers(snapshot).items()]
    report.unbounded_layers = sources.unbounded.all()
    report.layers_fault = sources.link.lasting_fault if sources.link.wanted else None
    report.empty_dirs, report.layout_fault = sources.plain_empty_dirs(), sources.layout_fault
    report.kubelet_summary_available = sources.summary is not None and sources.summary.available
    return msgspec.json.encode(report)


def _volumes(snapshot: Snapshot) -> Iterator[VolumeReport]:
    for sample in snapshot:
        record = sample.record
        for pod, name, target in uses(record):
            report = VolumeReport(
                namespace=pod.namespace,
                pod=pod.name,
                pod_uid=pod.uid,
                volume=name,
                kind=record.kind,
                medium=record.spec.medium,
                fs_type=record.spec.fs_type,
                reserved=record.charge > 0,
                size_bytes=record.spec.size,
                peak_bytes=sample.peak.used,
                peak_inodes=sample.peak.inodes_used,
                fault=sample.health.faults.get(target),
                adopted=record.adopted is not None,
                unsafe_journal=sample.health.unsafe_journal,
            )
            _add_usage(report, sample)
            yield report


def _layer(layer: Layer, sample: Sample) -> LayerReport:
    report = LayerReport(
        namespace=layer.pod.namespace,
        pod=layer.pod.name,
        pod_uid=layer.pod.uid,
        container=layer.container,
        running=layer.stage is Stage.RUNNING,
        fs_type=sample.record.spec.fs_type,
        size_bytes=sample.record.spec.size,
        peak_bytes=sample.peak.used,
        peak_inodes=sample.peak.inodes_used,
        fault=next(iter(sample.health.faults.values()), None),
    )
    _add_usage(report, sample)
    return report


def _add_usage(report: VolumeReport | LayerReport, sample: Sample) -> None:
    if usage := sample.usage:
        report.used_bytes, report.available_bytes = usage.used, usage.available
        report.inodes, report.inodes_used = usage.inodes, usage.inodes_used


def _disk(sources: Sources) -> DiskReport | None:
    """A failed data disk must not hide the volumes."""
    try:
        disk = sources.capacity.disk()
        return DiskReport(
            usable=disk.usable,
            budget_bytes=disk.budget.total,
            reserved_bytes=disk.budget.charged,
            room_bytes=disk.room.available,
            set_aside_bytes=disk.room.set_aside,
            held_volumes=sources.held_volumes(),
            damaged_volumes=sources.damaged_volumes(),
            volumes_short_of_room=sources.limiter.totals().short_of_room,
            min_free_too_low=disk.room.floor_is_too_low,
        )
    except (BulkheadError, OSError):
        return None
