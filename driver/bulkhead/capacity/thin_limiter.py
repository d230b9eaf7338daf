"""Keeps what each thin volume may still take within the room on the node's disk.

A sparse volume would otherwise accept a write that the disk cannot hold, and fail it later. With a limit the write
itself gets ENOSPC. The kernel enforces it, also while the driver is down. The manual calls it the allowance.
"""

import logging
import os
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from bulkhead.backends.runner import Failures, Operation, Runner
from bulkhead.backends.volume import ThinVolume, VolumeIndex
from bulkhead.capacity import thin_rules
from bulkhead.capacity.accounts import Capacity
from bulkhead.capacity.room import Room
from bulkhead.capacity.thin_rules import ThinUse
from bulkhead.events import EventRecorder, volume_events
from bulkhead.linux.page_cache import unwritten_bytes
from bulkhead.model import Usage
from bulkhead.quantity import format_bytes

log = logging.getLogger(__name__)

_CALL_TIMEOUT = 0.5  # while one volume hangs, the others must still be held to the room
_LONGEST_CALL = 2.0
_MOVING_SECONDS = 1.0


@dataclass(frozen=True, slots=True)
class ThinTotals:
    count: int
    occupied: int
    short_of_room: int


@dataclass(frozen=True, slots=True)
class _Reading:
    usage: Usage
    use: ThinUse


class ThinLimiter:
    """Reads the thin volumes, asks `Capacity` for the room, and sets their limits. It takes no volume's lock.

    It has a loop of its own, and does not wait for the sampler, because writers can use up the room in milliseconds.
    """

    def __init__(
        self, data_dir: Path, index: VolumeIndex, capacity: Capacity, events: EventRecorder, failures: Failures
    ) -> None:
        self._data_dir = data_dir
        self._index = index
        self._capacity = capacity
        self._events = events
        self._reader = Runner(Operation.THIN_READING, failures, _CALL_TIMEOUT, patience=_LONGEST_CALL)
        self._setter = Runner(Operation.THIN_LIMIT, failures, _CALL_TIMEOUT, patience=_LONGEST_CALL)
        self._new_volume = threading.Event()
        self._setting = threading.Lock()
        # The rest is as of the last reading.
        self._room = Room(0, 0, 0)
        self._used: dict[str, int] = {}  # by key
        self._short: frozenset[str] = frozenset()  # the keys of those that the node has no more room for
        self._free_and_unwritten = (0, 0)  # of the whole node
        self._reading_due = self._rest_until = self._moving_until = 0.0

    def set_limit_now(self, volume: ThinVolume, root: int) -> None:
        """For a mount that nobody can see yet, or a volume that has just grown."""
        usage = volume.usage_from(os.fstatvfs(root))
        room = self._capacity.update_thin_use({volume: _use(volume, usage, volume.occupied)})
        volume.set_limit(root, thin_rules.limit(usage, room))
        if thin_rules.is_divided(room):
            self._reading_due = 0.0  # the others' shares have shrunk
        self._new_volume.set()

    def barrier(self) -> None:
        """Call this between storing a growth and carrying it out. After it, the loop sets no limit on that volume."""
        with self._setting:
            pass

    def totals(self) -> ThinTotals:
        keys = {each.key for each in self._index.all() if isinstance(each, ThinVolume)}
        occupied = sum(use.occupied for use in self._capacity.thin_use().values())
        return ThinTotals(len(keys), occupied, len(self._short & keys))

    def step(self) -> float:
        """Look at the disk as a whole, and read the volumes only if that has moved or it is time."""
        if not self._used and not any(isinstance(each, ThinVolume) for each in self._index.all()):
            self._new_volume.wait()
            self._new_volume.clear()
            return 0
        now, disk = time.monotonic(), os.statvfs(self._data_dir)
        figures = disk.f_bavail * disk.f_frsize, unwritten_bytes()
        moved = sum(abs(new - old) for new, old in zip(figures, self._free_and_unwritten, strict=True))
        if now >= self._reading_due or (now >= self._rest_until and thin_rules.has_moved(moved, self._room)):
            self._free_and_unwritten = figures
            self._adjust()
            # With very many volumes, reading them must leave most of the time to the driver's calls.
            self._rest_until = now + 3 * (time.monotonic() - now)
            self._reading_due = now + thin_rules.seconds_to_next_reading(len(self._used))
        return thin_rules.seconds_to_next_look(self._room, moving=now < self._moving_until)

    def _adjust(self) -> None:
        volumes = [each for each in self._index.all() if isinstance(each, ThinVolume) and not each.pending]
        results = self._reader.run_all(volumes, _read)
        readings = {volume: result for volume, result in results.items() if isinstance(result, _Reading)}
        self._room = room = self._capacity.update_thin_use({volume: each.use for volume, each in readings.items()})
        due = (volume for volume, each in readings.items() if thin_rules.needs_new_limit(each.usage, room))
        self._setter.run_all(due, lambda volume: self._set_limit(volume, readings[volume].usage, room))
        # One that gave no reading stays as it was, or a slow answer would repeat its event and reset its alert.
        unread = {volume.key for volume in volumes if volume not in readings}
        short = {volume.key for volume, each in readings.items() if self._warn_if_short(volume, each.usage, room)}
        self._short = self._short & unread | short
        used = {volume.key: each.usage.used for volume, each in readings.items()}
        if used != self._used:
            self._used, self._moving_until = used, time.monotonic() + _MOVING_SECONDS

    def _set_limit(self, volume: ThinVolume, usage: Usage, room: Room) -> None:
        # The descriptor keeps the volume mounted, so the setting cannot reach its device's next user.
        with volume.root() as root, self._setting:
            present = self._index.get(volume.key)
            if root is not None and isinstance(present, ThinVolume) and present.record == volume.record:
                volume.set_limit(root, thin_rules.limit(usage, room))

    def _warn_if_short(self, volume: ThinVolume, usage: Usage, room: Room) -> bool:
        """Returns whether it is short of room. Its pod is warned when that begins."""
        was_short, grown = volume.key in self._short, usage.used - self._used.get(volume.key, usage.used)
        is_short = thin_rules.is_short(usage, thin_rules.limit(usage, room), grown=grown, was_short=was_short)
        if is_short and not was_short:
            problem = (
                f"holds {format_bytes(usage.used)} of its {format_bytes(usage.capacity)}, but can take "
                "little or no more: the node, not the volume, is short of room. Delete files, or free its disk."
            )
            log.warning("the volume in %s %s", volume.directory.path, problem)
            self._events.record(*volume_events(volume.record, "NodeDiskLow", problem))
        return is_short


def _read(volume: ThinVolume) -> _Reading | None:
    """None for one that is not mounted, or is growing."""
    if volume.record.growth:
        return None
    # What it occupies is read first, so data that is written meanwhile counts twice, and never not at all.
    occupied, usage = volume.occupied, volume.read_usage()
    return _Reading(usage, _use(volume, usage, occupied)) if usage else None


def _use(volume: ThinVolume, usage: Usage, occupied: int) -> ThinUse:
    return ThinUse(occupied, volume.unwritten(usage, occupied), occupied - usage.used)
