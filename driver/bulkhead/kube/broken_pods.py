"""Deletes a pod whose volume has shut down, so that the pod's owner replaces it.

The volume cannot be mounted again while any container of the pod holds the old mount, and a container restart does not
publish the volume again. The pod would therefore crash or get I/O errors for ever.

The driver does not use the Eviction API, because a PodDisruptionBudget can refuse to evict an unhealthy pod for ever.
"""

from bulkhead.backends.runner import Operation
from bulkhead.events import Event, EventRecorder, subject
from bulkhead.kube.client.api import Api, path_of
from bulkhead.kube.client.pod_cache import PodCache
from bulkhead.kube.decoding import ApiFailure
from bulkhead.model import PodRef, Stage
from bulkhead.usage.sampler import Sampler

# A pod is deleted one period after the fault is found. Meanwhile, kubelet can finish an eviction that it has begun, and
# a container that crashes on its writable layer restarts with a new layer.
PERIOD = 10.0


class BrokenPods:
    def __init__(self, sampler: Sampler, api: Api, pods: PodCache, events: EventRecorder) -> None:
        self._sampler = sampler
        self._api = api
        self._pods = pods
        self._events = events
        self._broken: dict[tuple[str, PodRef], str] = {}  # by volume id and pod, the volume's name in a message
        self._refused: set[PodRef] = set()  # the pods that were told that they could not be deleted

    def step(self) -> float:
        # The health alerter reads the volumes at least every 30 s, so this seldom causes a reading of its own.
        snapshot = self._sampler.snapshot(3 * PERIOD, Operation.HEALTH)
        records = (sample.record for sample in snapshot if sample.health.is_broken)
        earlier = self._broken
        self._broken = {
            (record.id, each.pod): subject(record, each.name)
            for record in records
            for each in record.publications
            if each.pod and not (record.layer and record.layer.stage is Stage.EXITED)
        }
        self._refused &= {pod for _, pod in self._broken}
        for pod, volume in {key[1]: name for key, name in self._broken.items() if key in earlier}.items():
            if (info := self._pods.get(pod)) and not info.has_ended:
                self._delete(pod, volume)
        return PERIOD

    def _delete(self, pod: PodRef, volume: str) -> None:
        try:
            self._api.delete(path_of("namespaces", pod.namespace, "pods", pod.name), pod.uid)
        except ApiFailure as error:
            # With these two codes, the pod is gone, or it is a static pod, whose mirror has another UID.
            if error.status in (404, 409) or pod in self._refused:
                return
            self._refused.add(pod)
            outcome = f"The driver could not delete pod {pod.name}. It will retry, or you can delete the pod: {error}"
        else:
            outcome = f"The driver deleted pod {pod.name}, so that its owner can replace it."
        cause = f"{volume} has shut down, because the node's disk stayed full or failed."
        self._events.record(Event(pod, "VolumeAbnormal", f"{cause} {outcome}", also_on_owner=True))
