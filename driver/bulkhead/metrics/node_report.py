"""The node's volumes as one JSON document, for `kubectl bulkhead`. It tells little that the series do not."""

import msgspec

from bulkhead import __version__
from bulkhead.backends.runner import Operation
from bulkhead.errors import BulkheadError
from bulkhead.metrics.sources import Sources
from bulkhead.report import DiskReport, NodeReport
from bulkhead.usage.reports import layer_report, volume_reports


def node_report(name: str, sources: Sources) -> bytes:
    snapshot = sources.sampler.snapshot(0, Operation.USAGE, Operation.HEALTH)
    report = NodeReport(node=name, version=__version__, volumes=list(volume_reports(snapshot)), disk=_disk(sources))
    report.layers = [layer_report(layer, sample) for layer, sample in sources.latest_layers(snapshot).items()]
    report.unbounded_layers = sources.unbounded.all()
    report.layers_fault = sources.link.lasting_fault if sources.link.wanted else None
    report.empty_dirs, report.layout_fault = sources.plain_empty_dirs(), sources.layout_fault
    report.kubelet_summary_available = sources.summary is not None and sources.summary.available
    return msgspec.json.encode(report)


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
            on_kubelets_disk=disk.room.on_kubelets_disk,
        )
    except (BulkheadError, OSError):
        return None
