"""The series of containers' writable layers."""

from collections.abc import Callable, Iterator

from prometheus_client.core import GaugeMetricFamily, Metric

from bulkhead.metrics.sources import Sources
from bulkhead.model import Stage, Usage
from bulkhead.usage.sampler import RECENT
from bulkhead.usage.snapshot import Sample

_LABELS = ("namespace", "pod", "container")

# A figure of None leaves the series out.
_SERIES: dict[str, tuple[str, Callable[[Sample, Usage], int | None]]] = {
    "capacity_bytes": ("The layer's ceiling.", lambda _, usage: usage.capacity),
    "used_bytes": ("Bytes in the layer and in the image's VOLUMEs.", lambda _, usage: usage.used),
    "available_bytes": ("Bytes that can still be written.", lambda _, usage: usage.available),
    "inodes": ("The most files and directories that the layer can hold.", lambda _, usage: usage.inodes),
    "inodes_used": ("Files and directories in use.", lambda _, usage: usage.inodes_used),
    "peak_used_bytes": ("The most bytes at any reading of this run.", lambda it, _: it.peak.used),
    "peak_inodes_used": ("The most inodes at any reading of this run.", lambda it, _: it.peak.inodes_used),
    "limit_bytes": (
        "The limit above which kubelet evicts the container's pod, where that is below the ceiling.",
        lambda it, _: it.record.limit if it.record.limit < it.record.spec.size else None,
    ),
    "running": (
        "0 once the container has exited.",
        lambda it, _: it.record.layer is not None and it.record.layer.stage is Stage.RUNNING,
    ),
}


def layer_series(sources: Sources) -> Iterator[Metric]:
    """The same scrape has just read the layers, with the volumes."""
    layers = sources.latest_layers(sources.sampler.snapshot(RECENT))
    for name, (meaning, figure) in _SERIES.items():
        family = GaugeMetricFamily(f"bulkhead_layer_{name}", meaning, labels=_LABELS)
        for layer, sample in layers.items():
            if sample.usage and (value := figure(sample, sample.usage)) is not None:
                family.add_metric([layer.pod.namespace, layer.pod.name, layer.container], value)
        yield family
    meaning = "1 for each container of a whole-pod namespace that runs with no ceiling."
    family = GaugeMetricFamily("bulkhead_layer_unbounded", meaning, labels=_LABELS)
    for labels in {(each.namespace, each.pod, each.container) for each in sources.unbounded.all()}:
        family.add_metric(labels, 1)
    yield family
    if sources.link.wanted:
        meaning = "0 while the driver does not hear of new containers, whose layers it then cannot bound."
        yield GaugeMetricFamily("bulkhead_runtime_connected", meaning, value=sources.link.fault is None)
