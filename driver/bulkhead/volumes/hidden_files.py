"""Reports files that lie below an adopted volume, where neither its pod nor kubelet sees them.

A program on the node puts them there if it has kubelet's directory mounted without propagation.
"""

import os
from contextlib import suppress
from pathlib import Path

from bulkhead.events import EventRecorder, volume_events
from bulkhead.linux import mounts
from bulkhead.linux.files import is_empty, opened
from bulkhead.volumes.kubelet_dir import KubeletDir
from bulkhead.volumes.store.index import Store

PERIOD = 60.0


class HiddenFiles:
    def __init__(self, kubelet: KubeletDir, store: Store, events: EventRecorder) -> None:
        self._pods = kubelet.pods
        self._store = store
        self._events = events
        self._reported: set[str] = set()  # by key

    def step(self) -> float:
        adopted = [each for each in self._store.all_finished() if each.record.adopted and not each.record.layer]
        earlier, self._reported = self._reported, set()
        if not adopted:
            return PERIOD
        # A copy of a mount has none of the mounts that are inside it.
        with opened(self._pods, os.O_PATH) as pods, mounts.clone(pods) as uncovered:
            for volume in adopted:
                with suppress(FileNotFoundError, ValueError):  # its pod has ended, or is another kubelet's
                    if not is_empty(f"/proc/self/fd/{uncovered}" / Path(volume.mount_path).relative_to(self._pods)):
                        self._reported.add(volume.key)
                if volume.key in self._reported - earlier:
                    text = (
                        "hides files that a program on the node has put below it. Give that program's mount of "
                        "kubelet's directory mountPropagation HostToContainer, or keep the volume from adoption."
                    )
                    self._events.record(*volume_events(volume.record, "VolumeHidesFiles", text))
        return PERIOD
