"""How near the node is to kubelet's eviction threshold, and who holds its disk."""

import os
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

from prometheus_client.core import GaugeMetricFamily, Metric

from bulkhead.capacity.accounts import Capacity
from bulkhead.disk_holders import NOTABLE, NodeDisk
from bulkhead.model import Amount, resolve
from bulkhead.usage.holders import HolderSurvey

MOST_PODS = 20

# Kubelet's defaults. Where one disk holds everything, the higher applies.
_IMAGE_DISK_THRESHOLD, _NODE_DISK_THRESHOLD = Fraction(15, 100), Fraction(10, 100)


class HolderSeries:
    def __init__(self, survey: HolderSurvey, capacity: Capacity, kubelet_dir: Path, threshold: Amount | None) -> None:
        self._survey = survey
        self._capacity = capacity
        self._kubelet_dir = kubelet_dir
        self._threshold = threshold
        # Kept while kubelet cannot be read, or the threshold would jump.
        self._images_have_own_disk = False

    def collect(self) -> Iterator[Metric]:
        holders = self._survey.of_kubelets_disk()
        disk = holders.disk
        if holders.counts_every_pod:
            self._images_have_own_disk = disk.image_fs is not None
        yield self._until_eviction(disk)

        meaning = f"What each of the node's {MOST_PODS} largest pods holds of kubelet's disk."
        pods = GaugeMetricFamily("bulkhead_pod_disk_bytes", meaning, labels=["namespace", "pod"])
        for holder in [each for each in disk.holders if each.pod and each.held >= NOTABLE][:MOST_PODS]:
            pods.add_metric([holder.namespace, holder.pod], holder.held)
        yield pods

        meaning = "What all pods, the images and other files hold of kubelet's disk."
        sums = GaugeMetricFamily("bulkhead_node_disk_used_bytes", meaning, labels=["holder"])
        if (other := disk.unaccounted) is not None:
            sums.add_metric(["pods"], sum(each.held for each in disk.holders))
            sums.add_metric(["images"], 0 if disk.image_fs else disk.images or 0)
            sums.add_metric(["other"], other)
        yield sums

    def _until_eviction(self, disk: NodeDisk) -> Metric:
        meaning = "What can still be written before kubelet evicts pods. Negative beyond that."
        family = GaugeMetricFamily("bulkhead_node_disk_until_eviction_bytes", meaning, labels=["disk"])
        counters = os.statvfs(self._kubelet_dir)
        free, total = counters.f_bavail * counters.f_frsize, counters.f_blocks * counters.f_frsize
        if self._survey.on_kubelets_disk:  # the set-aside file gives way before pods are evicted
            free += self._capacity.room().set_aside
        default = _NODE_DISK_THRESHOLD if self._images_have_own_disk else _IMAGE_DISK_THRESHOLD
        family.add_metric(["kubelet"], free - self._threshold_of(total, default))
        if (images := disk.image_fs) and images.available_bytes is not None and images.capacity_bytes:
            threshold = self._threshold_of(images.capacity_bytes, _IMAGE_DISK_THRESHOLD)
            family.add_metric(["images"], images.available_bytes - threshold)
        return family

    def _threshold_of(self, total: int, default: Fraction) -> int:
        return resolve(default if self._threshold is None else self._threshold, total)
