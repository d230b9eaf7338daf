"""Lets a pod end although it waits in a thin volume on a full disk.

XFS retries a write of metadata until the disk has room. A process that waits for that ignores even SIGKILL, so kubelet
cannot end its pod, and never asks for the unpublish that would free the space.
"""

import os
import time
from pathlib import Path

from bulkhead.backends.runner import Failures, Operation, Runner
from bulkhead.backends.volume import ThinVolume, VolumeIndex
from bulkhead.kube.client.pod_cache import PodCache
from bulkhead.model import MIB, PodRef

PERIOD = 2.0

_FULL_BELOW = 16 * MIB
_CALL_TIMEOUT = 1.0


class StuckPods:
    def __init__(self, data_dir: Path, index: VolumeIndex, pods: PodCache, failures: Failures) -> None:
        self._data_dir = data_dir
        self._index = index
        self._pods = pods
        self._runner = Runner(Operation.END_WAIT, failures, _CALL_TIMEOUT)

    def step(self) -> float:
        disk = os.statvfs(self._data_dir)
        if disk.f_bavail * disk.f_frsize < _FULL_BELOW and self._pods.all() is not None:
            thin = (each for each in self._index.all() if isinstance(each, ThinVolume))
            pods = {each: each.record.layer.pod if each.record.layer else each.record.pod for each in thin}
            overdue = (volume for volume, pod in pods.items() if pod and self._should_have_ended(pod))
            self._runner.run_all(overdue, lambda volume: volume.stop_waiting())
        return PERIOD

    def _should_have_ended(self, ref: PodRef) -> bool:
        """Its grace period is over, or it was deleted by force."""
        if pod := self._pods.get(ref):
            return pod.grace_ends is not None and pod.grace_ends <= time.time()
        return self._pods.has_left(ref)
