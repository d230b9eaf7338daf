"""What the series and the node's report are read from."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from bulkhead.backends.runner import Failures
from bulkhead.backends.volume import DamagedVolume, Volume, VolumeIndex
from bulkhead.capacity.accounts import Capacity
from bulkhead.capacity.thin_limiter import ThinLimiter
from bulkhead.metrics.holder_series import HolderSeries
from bulkhead.model import Layer, Stage
from bulkhead.report import EmptyDirReport
from bulkhead.usage.reports import uses
from bulkhead.usage.sampler import Sampler
from bulkhead.usage.snapshot import Sample, Snapshot
from bulkhead.volumes.lifecycle import is_held
from bulkhead.volumes.runtime_link import RuntimeLink
from bulkhead.volumes.unbounded import UnboundedLayers

if TYPE_CHECKING:  # a driver with no API access does not load the client
    from bulkhead.kube.eviction.evictor import Evictor
    from bulkhead.kube.summary import KubeletSummary


@dataclass(frozen=True, slots=True)
class Sources:
    index: VolumeIndex
    sampler: Sampler
    capacity: Capacity
    limiter: ThinLimiter
    failures: Failures
    evictor: "Evictor | None"  # both None without API access
    summary: "KubeletSummary | None"
    link: RuntimeLink
    unbounded: UnboundedLayers
    layout_fault: str | None = None  # of kubelet's directory, as found at the start
    holders: HolderSeries | None = None  # None for a standalone driver

    def latest_layers(self, snapshot: Snapshot) -> dict[Layer, Sample]:
        """Of each container's last run. Kubelet keeps the one before it too."""
        layers = sorted(((it.record.layer, it) for it in snapshot if it.record.layer), key=lambda it: it[0].attached_at)
        latest = {(layer.pod.namespace, layer.pod.name, layer.container): (layer, it) for layer, it in layers}
        unbounded = {(each.pod_uid, each.container) for each in self.unbounded.all()}
        return {
            layer: sample
            for layer, sample in latest.values()
            if layer.stage is Stage.RUNNING or (layer.pod.uid, layer.container) not in unbounded
        }

    def plain_empty_dirs(self) -> list[EmptyDirReport] | None:
        """None unless they are watched, and kubelet answers. An adopted one is reported as a volume."""
        if not self.summary or (empty_dirs := self.summary.empty_dirs()) is None:
            return None
        records = (each.record for each in self.index.all() if isinstance(each, Volume) and each.record.adopted)
        adopted = {(pod.uid, name) for record in records for pod, name, _ in uses(record)}
        return [each for each in empty_dirs if (each.pod_uid, each.volume) not in adopted]

    def damaged_volumes(self) -> int:
        return sum(isinstance(each, DamagedVolume) and not each.pending for each in self.index.all())

    def held_volumes(self) -> int:
        return sum(map(is_held, self.index.all()))
