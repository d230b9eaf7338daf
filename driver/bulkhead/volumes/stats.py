"""Reading the volumes' usage. It takes no volume's lock and changes no volume, so it also works beside a driver."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from bulkhead.backends.own_mounts import OwnMounts
from bulkhead.concurrency.timeouts import Timeouts
from bulkhead.errors import NotFound, NotPossible, Unavailable
from bulkhead.model import NOT_MOUNTED, DiskRoom, Ending, FsType, Kind, Peak, Traffic, Usage, Volume
from bulkhead.volumes.budget import Budget
from bulkhead.volumes.failures import Failures, Operation, Runner
from bulkhead.volumes.peaks import Peaks
from bulkhead.volumes.store.index import Entry, Store
from bulkhead.volumes.store.keys import key_for

_T = TypeVar("_T")

READ_TIMEOUT = 2
SAMPLE_PERIOD = 10.0
_VOLUMES_A_PERIOD = 250  # with more the period grows, since pods choose how many there are


@dataclass(frozen=True, slots=True)
class Stats:
    usage: Usage
    fault: str | None


@dataclass(frozen=True, slots=True)
class Unreserved:
    """The node's unreserved volumes, as last read."""

    count: int
    occupied: int
    short_of_room: int


class StatsReader:
    """Implements `VolumeSource`. Owns the time limit on reading a volume, so that a hung one holds up no caller.

    Every reading, whoever asks for it, counts toward the volume's peak.
    """

    def __init__(self, store: Store, budget: Budget, own_mounts: OwnMounts) -> None:
        self._store = store
        self._budget = budget
        self._mounts = own_mounts
        self.failures = Failures(store)
        self._usage_runner = Runner(Operation.USAGE, self.failures, READ_TIMEOUT)
        self._health_runner = Runner(Operation.HEALTH, self.failures, READ_TIMEOUT)
        self._traffic_runner = Runner(Operation.TRAFFIC, self.failures, READ_TIMEOUT)
        self._timeouts = Timeouts(READ_TIMEOUT)
        self._peaks = Peaks(store.root)
        self._saving = threading.Lock()

    def volumes(self) -> Sequence[Volume]:
        return [volume for entry in self._store.entries() if (volume := entry.finished)]

    def usage(self, volumes: Sequence[Volume]) -> Mapping[str, Usage]:
        results = self._read_all(self._usage_runner, self._usage, volumes)
        readings = {volume_id: result for volume_id, result in results.items() if isinstance(result, Usage)}
        self._peaks.note(readings)
        return readings

    def peak(self, volume: Volume) -> Peak:
        return self._peaks.get(volume.id)

    def last_reading(self, volume: Volume, target: Path) -> Ending | None:
        """To be taken just before an unpublish. None if the volume is not published there."""
        for publication in volume.publications:
            if Path(publication.target) == target:
                is_tmpfs = volume.spec.fs_type is FsType.TMPFS
                usage = self._tmpfs_usage(volume) if is_tmpfs else self.usage([volume]).get(volume.id)
                return Ending(volume.spec, publication, usage, self.peak(volume))
        return None

    def forget_if_gone(self, volume_id: str) -> None:
        """So that a later volume of the same id has a peak of its own."""
        if not ((entry := self._store.get(key_for(volume_id))) and entry.finished):
            self._peaks.forget(volume_id)

    def sample(self) -> float:
        """Read every volume, so that peaks do not depend on anybody's asking."""
        self.usage(volumes := self.volumes())
        for volume_id in self._peaks.ids():
            self.forget_if_gone(volume_id)
        self.save_peaks()
        return SAMPLE_PERIOD * max(1, len(volumes) / _VOLUMES_A_PERIOD)

    def save_peaks(self) -> None:
        """While the disk is full, frozen or broken they are kept in memory alone. Other checks report the disk."""

        def save() -> None:
            with self._saving:
                self._peaks.save()

        with contextlib.suppress(OSError, Unavailable):
            self._timeouts.run("peaks", save, "the data dir")

    def faults(self, volumes: Sequence[Volume]) -> Mapping[tuple[str, str], str]:
        results = self._read_all(self._health_runner, self._faults, volumes)
        found = {}
        for volume in volumes:
            result = results.get(volume.id, {})
            for target in _targets(volume):
                if fault := (str(result) if isinstance(result, Exception) else result.get(target)):
                    found[volume.id, target] = fault
        return found

    def traffic(self, volumes: Sequence[Volume]) -> Mapping[str, Traffic]:
        results = self._read_all(self._traffic_runner, lambda entry: entry.backend.traffic(entry.home), volumes)
        return {volume_id: result for volume_id, result in results.items() if isinstance(result, Traffic)}

    def unsafely_mounted(self, volumes: Sequence[Volume]) -> set[str]:
        """The ids of those that a pod uses, and whose fsynced files a crash could damage."""
        used = [volume for volume in volumes if volume.publications and volume.spec.fs_type is FsType.EXT4]
        results = self._timeouts.run_all({volume.id: functools.partial(self._is_unsafe, volume) for volume in used})
        return {volume_id for volume_id, result in results.items() if result is True}

    def failure_counts(self) -> Mapping[Operation, int]:
        return self.failures.counts()

    def disk_room(self) -> DiskRoom:
        try:
            self._store.backends[FsType.EXT4].check_node()
        except (NotPossible, OSError):
            return replace(self._budget.disk_room(), usable=False)
        return self._budget.disk_room()

    def memory_room(self) -> tuple[int, int]:
        return self._budget.memory_room()

    def damaged(self) -> int:
        """How many volumes have no readable record."""
        return sum(entry.volume is None and not entry.pending for entry in self._store.entries())

    def unreadable(self, volumes: Sequence[Volume], usage: Mapping[str, Usage]) -> int:
        """How many volumes lack a reading. A claim that no pod has used since a reboot is not expected to have one."""
        return self.damaged() + sum(bool(volume.publications) and volume.id not in usage for volume in volumes)

    def unreserved(self) -> Unreserved:
        ledger, keys = self._budget.ledger, {entry.key for entry in self._store.entries() if entry.unreserved}
        occupied = sum(taken.occupied for key, taken in ledger.unreserved.items() if key in keys)
        return Unreserved(len(keys), occupied, len(ledger.short & keys))

    def held(self) -> int:
        return sum(map(is_held, self._store.entries()))

    def stats(self, volume_id: str, path: str) -> Stats:
        key = key_for(volume_id)
        entry = self._store.get(key)
        volume, target = entry.finished if entry else None, os.path.normpath(path)
        not_found = NotFound("no such volume is published at that path; check the id and the path")
        if volume and any(each.target == target for each in volume.publications):
            usage = self.usage([volume]).get(volume_id)
            fault = self.faults([volume]).get((volume_id, target)) or (None if usage else "its usage cannot be read")
            return Stats(usage or Usage(volume.spec.size, 0, 0, volume.spec.inodes or 0, 0), fault)
        # A claim's record can lack a target that was published while the disk was full.
        if (volume and volume.kind is Kind.INLINE) or not path.startswith("/") or "\0" in path:
            raise not_found
        with contextlib.suppress(Unavailable, OSError):
            if stats := self._timeouts.run(path, lambda: self._unrecorded_stats(entry, key, path), "the volume"):
                return stats
        raise not_found

    def _read_all(
        self, runner: Runner, read: Callable[[Entry], _T], volumes: Sequence[Volume]
    ) -> dict[str, _T | Exception]:
        """By volume id. One that is gone is left out."""
        entries = {volume.id: self._store.get(key_for(volume.id)) for volume in volumes}
        present = {volume_id: entry for volume_id, entry in entries.items() if entry and entry.finished}
        results = runner.run_all({entry.key: functools.partial(read, entry) for entry in present.values()})
        return {volume_id: results[entry.key] for volume_id, entry in present.items()}

    def _usage(self, entry: Entry) -> Usage | None:
        """A claim's pods can still use it when its own mount is gone."""
        assert entry.volume
        others = (each.target for each in entry.volume.publications) if entry.kind is Kind.CLAIM else ()
        for path in (entry.mount_path, *others):
            if counters := self._mounts.counters(entry.home.label, path):
                return entry.backend.measure(counters, entry.volume)
        return None

    def _tmpfs_usage(self, volume: Volume) -> Usage | None:
        """A tmpfs cannot hang, so this spares the hand-over to another thread, which costs more than the reading."""
        entry = self._store.get(key_for(volume.id))
        with contextlib.suppress(OSError):
            if entry and (usage := self._usage(entry)):
                self._peaks.note({volume.id: usage})
                return usage
        return None

    def _faults(self, entry: Entry) -> dict[str, str | None]:
        """By target. A claim that no pod uses is mounted only once one has used it since the last reboot."""
        assert entry.volume
        found: dict[str, str | None] = {}
        for target in _targets(entry.volume):
            with self._mounts.root(entry.home.label, target or entry.mount_path) as root:
                if root is not None:
                    entry.backend.measure(os.fstatvfs(root), entry.volume)  # one that gives no reading is abnormal
                    found[target] = entry.backend.fault(entry.home, entry.volume, root)
                elif target:
                    found[target] = NOT_MOUNTED
        return found

    def _is_unsafe(self, volume: Volume) -> bool:
        if (entry := self._store.get(key_for(volume.id))) is None:
            return False
        with self._mounts.root(entry.home.label, entry.mount_path) as root:
            return root is not None and entry.backend.has_unsafe_journal(volume, root)

    def _unrecorded_stats(self, entry: Entry | None, key: str, path: str) -> Stats | None:
        entry = entry or self._store.unrecorded(Kind.INLINE, key)
        with self._mounts.root(entry.home.label, path) as root:
            if root is None:
                return None
            usage = entry.backend.measure(os.fstatvfs(root), entry.finished)
            fault = entry.backend.fault(entry.home, entry.finished, root)
        if fault is None and entry.finished is None:
            fault = "the volume works, but its record is lost; it will not survive a reboot"
        return Stats(usage, fault)


def _targets(volume: Volume) -> list[str]:
    return [each.target for each in volume.publications] or [""]


def is_held(entry: Entry) -> bool:
    """Whether its pod has ended, and something else on the node keeps it from being deleted."""
    publications = entry.volume.publications if entry.volume else ()
    if not entry.pending or entry.kind is Kind.CLAIM or any(os.path.lexists(each.target) for each in publications):
        return False
    return entry.backend.in_use(entry.home)
