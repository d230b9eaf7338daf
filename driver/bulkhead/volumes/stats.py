"""Reading the volumes' usage. It takes no volume's lock and changes nothing, so it also works beside a driver."""

import functools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from bulkhead.backends import statfs
from bulkhead.backends.interface import Home
from bulkhead.backends.own_mounts import OwnMounts
from bulkhead.concurrency.timeouts import Timeouts
from bulkhead.errors import NotFound, Unavailable
from bulkhead.model import DiskRoom, Kind, Medium, Spec, Usage, Volume
from bulkhead.volumes.budget import Budget
from bulkhead.volumes.store.index import Store, key_for

READ_TIMEOUT = 2


@dataclass(frozen=True, slots=True)
class Stats:
    usage: Usage
    fault: str | None


class StatsReader:
    """Implements `VolumeSource`."""

    def __init__(self, store: Store, budget: Budget, own_mounts: OwnMounts) -> None:
        self._store = store
        self._budget = budget
        self._mounts = own_mounts
        self._timeouts = Timeouts(READ_TIMEOUT)

    def volumes(self) -> Sequence[Volume]:
        return [volume for entry in self._store.entries() if (volume := entry.finished)]

    def usage(self, volumes: Sequence[Volume]) -> Mapping[str, Usage]:
        results = self._timeouts.run_all({volume.id: functools.partial(self._usage, volume) for volume in volumes})
        return {volume_id: result for volume_id, result in results.items() if isinstance(result, Usage)}

    def disk_room(self) -> DiskRoom:
        return self._budget.disk_room()

    def memory_room(self) -> tuple[int, int]:
        return self._budget.memory_room()

    def damaged(self) -> int:
        """How many volumes have no readable record."""
        return sum(entry.volume is None and not entry.pending for entry in self._store.entries())

    def stats(self, volume_id: str, path: str) -> Stats:
        key = key_for(volume_id)
        entry = self._store.get(key)
        volume = entry.finished if entry else None
        home = entry.home if entry else self._store.home(Kind.INLINE, key)
        published = volume is not None and os.path.normpath(path) in (each.target for each in volume.publications)
        not_found = NotFound("no such volume is published at that path; check the id and the path")
        if not published and (volume or not path.startswith("/") or "\0" in path):
            raise not_found
        spec = volume.spec if volume else None
        try:
            stats = self._timeouts.run(volume_id, lambda: self._stats(home, path, spec), "the volume")
            fault = "the volume is no longer mounted there; replace the pod"
        except (Unavailable, OSError) as error:
            stats, fault = None, str(error)
        if stats:
            return stats
        if spec is None:
            raise not_found
        return Stats(Usage(spec.size, 0, 0, spec.inodes or 0, 0), fault)

    def _usage(self, volume: Volume) -> Usage | None:
        if entry := self._store.get(key_for(volume.id)):
            path = entry.home.mountpoint if volume.kind is Kind.CLAIM else volume.publications[0].target
            if counters := self._mounts.counters(entry.home.label, path):
                return statfs.usage(counters, volume.spec)
        return None

    def _stats(self, home: Home, path: str, spec: Spec | None) -> Stats | None:
        with self._mounts.root(home.label, path) as root:
            if root is None:
                return None
            usage, fault = statfs.usage(os.fstatvfs(root), spec), statfs.fault(root)
        if fault is None and spec is None:
            fault = "the volume works, but its record is lost; it will not survive a reboot"
        elif fault is None and spec and spec.medium is Medium.DISK and not os.path.exists(home.image):
            fault = f"the volume works, but {home.image} was deleted; it will not survive a reboot"
        return Stats(usage, fault)
