"""Lets kubelet kill a pod whose processes wait in a thin volume on a full disk.

XFS retries a metadata write until the disk has space or its retry timeout expires. A process that waits for that write
ignores even SIGKILL, and kubelet evicts no other pod meanwhile. So when kubelet wants to kill the pod, the driver makes
the volume shut down without waiting for the timeout.
"""

import logging
import os
import time
from collections.abc import Collection
from pathlib import Path

from bulkhead.backends.runner import Failures, Operation, Runner
from bulkhead.backends.volume import ThinVolume, VolumeIndex
from bulkhead.kube.client.api import Api, path_of
from bulkhead.kube.client.pod_cache import PodCache
from bulkhead.kube.decoding import ApiFailure, decode
from bulkhead.model import MIB, PodRef
from bulkhead.schema import Event, Named

log = logging.getLogger(__name__)

PERIOD = 2.0

_FULL_BELOW = 16 * MIB
_CALL_TIMEOUT = 1.0


class StuckPods:
    def __init__(self, data_dir: Path, index: VolumeIndex, api: Api, pods: PodCache, failures: Failures) -> None:
        self._data_dir = data_dir
        self._index = index
        self._api = api
        self._pods = pods
        self._runner = Runner(Operation.END_WAIT, failures, _CALL_TIMEOUT)
        self._writes: dict[str, int] = {}  # by key, the writes that each volume had sent at the last poll

    def step(self) -> float:
        disk = os.statvfs(self._data_dir)
        if disk.f_bavail * disk.f_frsize >= _FULL_BELOW or self._pods.all() is None:
            return PERIOD
        thin = (each for each in self._index.all() if isinstance(each, ThinVolume))
        pods = {volume: pod for volume in thin if (pod := volume.record.owning_pod)}
        self._stop_waiting([volume for volume, pod in pods.items() if self._is_past_grace_period(pod)])
        # A volume that retries keeps writing. Asking only about those volumes spares the API server on a full disk.
        writing = self._writing(pods)
        for namespace in {pods[volume].namespace for volume in writing}:
            evicted = self._evicted_in(namespace)
            self._stop_waiting([volume for volume in writing if pods[volume] in evicted])
        return PERIOD

    def _stop_waiting(self, volumes: list[ThinVolume]) -> None:
        self._runner.run_all(volumes, lambda volume: volume.stop_waiting())

    def _is_past_grace_period(self, ref: PodRef) -> bool:
        """Return whether the pod was deleted, and either its grace period is over or the deletion was forced."""
        if pod := self._pods.get(ref):
            return pod.grace_ends is not None and pod.grace_ends <= time.time()
        return self._pods.has_left(ref)

    def _writing(self, volumes: Collection[ThinVolume]) -> list[ThinVolume]:
        """Return the volumes that have sent a write to the disk since the last call."""
        before = self._writes
        self._writes = {each.key: traffic.writes for each in volumes if (traffic := each.image.traffic())}
        return [each for each in volumes if self._writes.get(each.key) != before.get(each.key)]

    def _evicted_in(self, namespace: str) -> set[PodRef]:
        """Return the pods that kubelet has begun to evict.

        Only an event shows this, because kubelet does not update the pod's status until the containers have stopped.
        """
        evicted = set()

        def take(item: bytearray) -> None:
            evicted.add(PodRef(namespace, (pod := decode(item, Event).involved_object).name, pod.uid))

        selector = {"fieldSelector": "reason=Evicted,source=kubelet", "limit": "1000"}
        try:
            self._api.get_list(path_of("namespaces", namespace, "events"), Named, selector, "items", take)
        except ApiFailure as error:  # the other namespaces are still asked, and the retry timeout covers this one
            log.warning("Cannot list the evictions in namespace %s: %s", namespace, error)
        return evicted
