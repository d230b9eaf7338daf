"""Samples in the form that the node's report gives them."""

from collections.abc import Iterator

from bulkhead.model import Layer, PodRef, Publication, Record, Stage
from bulkhead.report import LayerReport, VolumeReport
from bulkhead.usage.snapshot import Sample, Snapshot

_NO_POD = PodRef("", "", "")


def uses(record: Record) -> Iterator[tuple[PodRef, str, str]]:
    """Each pod of a volume, with the name that it is reported under and its target. One with none is reported once."""
    if record.layer:  # those are reported apart, by container
        return
    for each in record.publications or [Publication("")]:
        yield each.pod or _NO_POD, each.name if each.pod and each.name else record.id, each.target


def volume_reports(snapshot: Snapshot) -> Iterator[VolumeReport]:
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


def layer_report(layer: Layer, sample: Sample) -> LayerReport:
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
