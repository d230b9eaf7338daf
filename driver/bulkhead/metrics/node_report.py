"""The node's volumes as one JSON document, for `kubectl bulkhead`. It tells little that the series do not."""

from collections.abc import Iterator

import msgspec

from bulkhead import __version__
from bulkhead.errors import BulkheadError
from bulkhead.metrics.series import ClusterFigures
from bulkhead.model import Publication
from bulkhead.report import DiskReport, NodeReport, VolumeReport
from bulkhead.volumes.stats import StatsReader


def node_report(node: str, stats: StatsReader, cluster: ClusterFigures | None) -> bytes:
    report = NodeReport(node=node, version=__version__, volumes=list(_volumes(stats)), disk=_disk(stats))
    if cluster:
        report.empty_dirs, report.kubelet_summary_available = cluster.empty_dirs(), cluster.summary_available()
    return msgspec.json.encode(report)


def _volumes(stats: StatsReader) -> Iterator[VolumeReport]:
    volumes = stats.volumes()
    readings, faults, unsafe = stats.usage(volumes), stats.faults(volumes), stats.unsafely_mounted(volumes)
    for volume in volumes:
        peak = stats.peak(volume)
        for publication in volume.publications or [Publication("")]:
            report = VolumeReport(
                volume=publication.name if publication.pod and publication.name else volume.id,
                kind=volume.kind,
                medium=volume.spec.medium,
                fs_type=volume.spec.fs_type,
                reserved=volume.charge > 0,
                size_bytes=volume.spec.size,
                peak_bytes=peak.used,
                peak_inodes=peak.inodes_used,
                fault=faults.get((volume.id, publication.target)),
                unsafe_journal=volume.id in unsafe,
            )
            if pod := publication.pod:
                report.namespace, report.pod, report.pod_uid = pod.namespace, pod.name, pod.uid
            if usage := readings.get(volume.id):
                report.used_bytes, report.available_bytes = usage.used, usage.available
                report.inodes, report.inodes_used = usage.inodes, usage.inodes_used
            yield report


def _disk(stats: StatsReader) -> DiskReport | None:
    """A failed data disk must not hide the volumes."""
    try:
        room = stats.disk_room()
        return DiskReport(
            usable=room.usable,
            budget_bytes=room.budget,
            reserved_bytes=room.reserved,
            room_bytes=max(0, room.left),
            set_aside_bytes=room.set_aside,
            held_volumes=stats.held(),
            damaged_volumes=stats.damaged(),
            volumes_short_of_room=stats.unreserved().short_of_room,
            min_free_too_low=room.floor_is_too_low,
        )
    except (BulkheadError, OSError):
        return None
