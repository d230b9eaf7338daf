"""Who holds this node's disks: the sampler's figures, together with kubelet's where those can be had."""

from dataclasses import dataclass
from typing import Protocol

from bulkhead.disk_holders import NodeDisk, Summary, largest_holders, node_disk
from bulkhead.usage.reports import layer_report, volume_reports
from bulkhead.usage.sampler import RECENT, Sampler


class KubeletFigures(Protocol):
    def disk_use(self, patience: float = 0) -> Summary | None:
        """None if kubelet has not been read lately."""


@dataclass(frozen=True, slots=True)
class Holders:
    disk: NodeDisk
    counts_every_pod: bool  # False if it has only the driver's own volumes and layers

    def sentence(self, namespace: str | None = None, most: int = 3) -> str:
        """Empty if nothing is worth naming. With a `namespace`, only its pods are named."""
        text = largest_holders(self.disk, namespace, most)
        return text if self.counts_every_pod or not text else f"{text} Only Bulkhead's volumes and layers were counted."


class HolderSurvey:
    def __init__(self, sampler: Sampler, kubelet: KubeletFigures | None, *, on_kubelets_disk: bool) -> None:
        """`on_kubelets_disk` is about the data dir."""
        self._sampler = sampler
        self._kubelet = kubelet
        self.on_kubelets_disk = on_kubelets_disk

    def of_data_disk(self, max_age: float, patience: float = 0) -> Holders:
        """Waits up to `patience` seconds for fresh figures from kubelet."""
        summary = self._kubelet.disk_use(patience) if self._kubelet and self.on_kubelets_disk else None
        snapshot = self._sampler.snapshot(max_age)
        layers = (layer_report(it.record.layer, it) for it in snapshot if it.record.layer)
        return Holders(node_disk(summary or Summary(), volume_reports(snapshot), layers), summary is not None)

    def of_kubelets_disk(self) -> Holders:
        """Never waits for kubelet."""
        if self.on_kubelets_disk:
            return self.of_data_disk(RECENT)
        summary = self._kubelet.disk_use() if self._kubelet else None
        return Holders(node_disk(summary or Summary()), summary is not None)
