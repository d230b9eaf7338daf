"""Tells a pod that its volume is broken. Kubelet passes that on only behind an alpha gate, which 1.37 removes."""

from bulkhead.cluster.events import Events
from bulkhead.model import NOT_MOUNTED, PodRef, VolumeSource

CHECK_SECONDS = 30.0

# After a reboot, kubelet can take over two minutes to have a volume mounted again.
_CHECKS_BEFORE_NOT_MOUNTED_COUNTS = 6


class HealthReporter:
    """Each pod that uses a volume is told once, and again if the volume recovers and breaks anew."""

    def __init__(self, volumes: VolumeSource, events: Events) -> None:
        self._volumes = volumes
        self._events = events
        self._told: set[tuple[str, PodRef]] = set()
        self._unmounted: set[tuple[str, PodRef]] = set()  # at the last check
        self._checks = 0

    def step(self) -> float:
        volumes = self._volumes.volumes()
        faults = self._volumes.faults(volumes)
        self._checks += 1
        unmounted, told = set(), set()
        for volume in volumes:
            for publication in volume.publications:
                if not (publication.pod and (fault := faults.get((volume.id, publication.target)))):
                    continue
                use = volume.id, publication.pod
                if fault == NOT_MOUNTED:
                    unmounted.add(use)
                    # Seen only once, it may be in the middle of its unpublish.
                    if use not in self._unmounted or self._checks <= _CHECKS_BEFORE_NOT_MOUNTED_COUNTS:
                        continue
                told.add(use)
                if use not in self._told:
                    message = f'Volume "{publication.name}" is abnormal: {fault}.'
                    self._events.warn(publication.pod, "VolumeAbnormal", message)
        self._told, self._unmounted = told, unmounted
        return CHECK_SECONDS
