"""Tells a pod that its volume is broken. Kubelet passes that on only behind an alpha gate, which 1.37 removes."""

from bulkhead.cluster.events import Events
from bulkhead.model import PodRef, VolumeSource

CHECK_SECONDS = 30.0


class HealthReporter:
    """Each pod that uses a volume is told once, and again if the volume recovers and breaks anew."""

    def __init__(self, volumes: VolumeSource, events: Events) -> None:
        self._volumes = volumes
        self._events = events
        self._told: set[tuple[str, PodRef]] = set()

    def step(self) -> float:
        volumes = self._volumes.volumes()
        faults = self._volumes.faults(volumes)
        messages = {
            (volume.id, publication.pod): f'Volume "{publication.name}" is abnormal: {faults[volume.id]}.'
            for volume in volumes
            if volume.id in faults
            for publication in volume.publications
            if publication.pod
        }
        for (volume_id, pod), message in messages.items():
            if (volume_id, pod) not in self._told:
                self._events.warn(pod, "VolumeAbnormal", message)
        self._told = set(messages)
        return CHECK_SECONDS
