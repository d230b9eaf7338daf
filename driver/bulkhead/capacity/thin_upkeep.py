"""Keeps the blocks of each thin volume's image in step with what the volume holds.

What a volume has accepted or preallocated gets real blocks within about a second, so that whatever fills the disk later
cannot take them. What it has deleted goes back to the node. A volume that nobody changes costs next to nothing.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from bulkhead.backends.runner import Failures, Operation, Runner
from bulkhead.backends.volume import ThinVolume, VolumeIndex
from bulkhead.capacity.accounts import Capacity
from bulkhead.capacity.room import Room
from bulkhead.capacity.thin_rules import FIRST_BYTES
from bulkhead.linux import xfs_sysfs
from bulkhead.model import MIB, FsType, Record

PERIOD = 0.5

_CALL_TIMEOUT = 0.2  # after this, a slow call goes on beside the others
_LONGEST_CALL = 60.0
_CHANGING_FOR = 3.0  # a writer can go on for a while within blocks that are mapped already
_PAUSE_AFTER_FAILURE = 3.0
# The work grows with the number of extents, which pods choose. So each of its kinds gets this share of a core.
_CPU_SHARE = 0.1


@dataclass(slots=True)
class _Chores:
    """Of one volume."""

    activity: object = None
    figures: tuple[int, int] = (0, 0)  # its usage and its size, whose changes ext4's activity may not show
    due: set[Operation] = field(default_factory=set)
    running: set[Operation] = field(default_factory=set)
    not_before: dict[Operation, float] = field(default_factory=dict)
    waits_for_free: int | None = None  # the disk's free space at which more of it can be backed

    def has_any(self) -> bool:
        return bool(self.due or self.running or self.waits_for_free)

    def is_due(self, operation: Operation, now: float) -> bool:
        return operation in self.due and now >= self.not_before.get(operation, 0)


class ThinUpkeep:
    """One thread calls `step`. It takes no volume's lock."""

    def __init__(self, index: VolumeIndex, capacity: Capacity, failures: Failures) -> None:
        self._index = index
        self._capacity = capacity
        self._runners = {
            operation: Runner(operation, failures, _CALL_TIMEOUT, patience=_LONGEST_CALL)
            for operation in (Operation.WRITE_OUT, Operation.BACKING, Operation.TRIM)
        }
        self._chores: dict[object, _Chores] = {}  # by each volume's identity
        self._xfs_changes: int | None = None
        self._settled_at: int | None = None  # the index's version, if the last look found only XFS and nothing to do
        self._changed_at: dict[str, tuple[Record, float]] = {}  # by key

    def changing(self) -> list[Record]:
        """The volumes whose files have changed in the last moments. Any thread can ask."""
        return [record for record, _ in self._changed_at.copy().values()]

    def step(self) -> float:
        began, version = time.monotonic(), self._index.version
        if self._settled_at == version and (not self._chores or self._xfs_changes == xfs_sysfs.changes()):
            return PERIOD
        looked = self._look()
        busy = {volume: chores for volume, chores in looked.items() if chores.has_any()}
        all_show_in_xfs_count = all(_shows_in_xfs_count(volume, chores) for volume, chores in looked.items())
        self._settled_at = version if all_show_in_xfs_count and not busy and not self._changed_at else None
        if busy:
            room = self._capacity.room()
            for chores in busy.values():
                if chores.waits_for_free and room.free > chores.waits_for_free:
                    chores.due.add(Operation.BACKING)
            self._run(Operation.BACKING, busy, lambda volume: _back(volume, busy[volume], room.seen_by(volume.record)))
            self._run(Operation.WRITE_OUT, busy, lambda volume: _write_out(volume, busy[volume]))
            self._run(Operation.TRIM, busy, lambda volume: _trim(volume, busy[volume]))
        return max(PERIOD / 5, began + PERIOD - time.monotonic())

    def _look(self) -> dict[ThinVolume, _Chores]:
        """Note which volumes have changed since the last look."""
        volumes = [each for each in self._index.all() if isinstance(each, ThinVolume) and not each.pending]
        self._chores = {each.identity: self._chores.get(each.identity) or _Chores() for each in volumes}
        looked_at = time.monotonic()
        self._changed_at = {key: last for key, last in self._changed_at.items() if last[1] > looked_at - _CHANGING_FOR}
        if not volumes:
            return {}
        uses, before = self._capacity.thin_use(), self._xfs_changes
        self._xfs_changes = xfs_sysfs.changes()
        is_quiet = before == self._xfs_changes  # so no XFS volume need be asked
        for volume in volumes:
            chores, use = self._chores[volume.identity], uses.get(volume.key)
            unchanged = is_quiet and _shows_in_xfs_count(volume, chores)
            now = chores.activity if unchanged else _activity(volume), (use.used if use else 0, volume.spec.size)
            if now != (chores.activity, chores.figures):
                chores.activity, chores.figures = now
                chores.due |= {Operation.WRITE_OUT, Operation.BACKING}
                self._changed_at[volume.key] = volume.record, looked_at
        return {volume: self._chores[volume.identity] for volume in volumes if not volume.record.growth}

    def _run(self, operation: Operation, busy: dict[ThinVolume, _Chores], work: Callable[[ThinVolume], None]) -> None:
        now = time.monotonic()
        # One that is still running is not started again, but the runner must see it to count it as late.
        due = [each for each, chores in busy.items() if chores.is_due(operation, now) or operation in chores.running]

        def paced(volume: ThinVolume) -> None:
            chores, cpu_before, pause = busy[volume], time.thread_time(), 0.0
            chores.due.discard(operation)  # first, so that a change meanwhile makes it due again
            chores.running.add(operation)
            try:
                work(volume)
            except Exception:
                chores.due.add(operation)
                pause = _PAUSE_AFTER_FAILURE
                raise
            finally:
                chores.running.discard(operation)
                if operation is not Operation.WRITE_OUT:  # whose time is the kernel's, and would be spent anyway
                    pause += (time.thread_time() - cpu_before) * len(busy) / _CPU_SHARE
                chores.not_before[operation] = time.monotonic() + pause

        self._runners[operation].run_all(due, paced)


def _shows_in_xfs_count(volume: ThinVolume, chores: _Chores) -> bool:
    """Whether any change to it would move the count that covers every XFS of the node."""
    return chores.activity is not None and volume.spec.fs_type is FsType.XFS


def _activity(volume: ThinVolume) -> object:
    try:
        return volume.activity()
    except OSError:  # as while it is being unmounted; a lasting error shows in its chores
        return None


def _back(volume: ThinVolume, chores: _Chores, room: Room) -> None:
    """Several volumes can each preallocate all the room between two readings. Backing that must not fill the disk."""
    usage = volume.read_usage()
    floor = room.lowest_floor if usage and usage.used <= FIRST_BYTES else room.shared_floor
    chores.waits_for_free = None if volume.back(floor) else floor + MIB
    chores.due.add(Operation.TRIM)  # it may have allocated what was deleted meanwhile


def _write_out(volume: ThinVolume, chores: _Chores) -> None:
    if not volume.write_out():
        chores.activity = None  # it may be about to be mounted, which its activity would not show
    chores.due.add(Operation.TRIM)  # deletions are committed now


def _trim(volume: ThinVolume, chores: _Chores) -> None:
    if not volume.trim():
        chores.due.add(Operation.TRIM)
