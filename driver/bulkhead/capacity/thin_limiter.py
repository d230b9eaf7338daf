"""Keeps what each thin volume may still take within the room on the node's disk.

A sparse volume would otherwise accept a write that the disk cannot hold, and fail it later. With a limit the write
itself gets ENOSPC. The kernel enforces it, also while the driver is down. The manual calls it the allowance.
"""

import logging
import math
import os
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from bulkhead.backends.runner import Failures, Operation, Runner
from bulkhead.backends.volume import ThinVolume, Unwritten, VolumeIndex
from bulkhead.capacity import thin_rules
from bulkhead.capacity.accounts import Capacity
from bulkhead.capacity.reuse import Reuse
from bulkhead.capacity.room import Room
from bulkhead.capacity.thin_rules import ThinUse
from bulkhead.concurrency.timeouts import Timeouts
from bulkhead.errors import BulkheadError
from bulkhead.events import EventRecorder, volume_events
from bulkhead.linux.page_cache import unwritten_bytes
from bulkhead.model import Usage
from bulkhead.quantity import format_bytes

log = logging.getLogger(__name__)

_CALL_TIMEOUT = 0.5  # while one volume hangs, the others must still be held to the room
_LONGEST_CALL = 2.0
_STOP_TIMEOUT = 3.0
_MOVING_SECONDS = 1.0
_GROWING_SECONDS = 60.0


@dataclass(frozen=True, slots=True)
class ThinTotals:
    count: int
    occupied: int
    short_of_room: int


@dataclass(frozen=True, slots=True)
class _Reading:
    use: ThinUse
    usage: Usage | None  # None if it has no limit to keep up, because it is broken or wholly allocated


@dataclass(slots=True)
class _History:
    used: int
    reuse: Reuse
    grew_at: float = -math.inf
    is_short: bool = False  # of room on the node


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
        self._stopped = False
        # The rest is as of the last reading.
        self._room = Room(0, 0, 0)
        self._histories: dict[object, _History] = {}  # by each volume's identity
        self._free_and_unwritten = (0, 0)  # of the whole node
        self._reading_due = self._rest_until = self._moving_until = 0.0

    def set_limit_now(self, volume: ThinVolume, root: int) -> Room:
        """Limit a mount that nobody can see yet, or a volume that has just grown, and return the node's space."""
        volume.calibrate(root)
        usage = volume.usage_at(root)
        whole = self._capacity.update_thin_use({volume: _use(volume, usage, volume.occupied)})
        room = whole.seen_by(volume.record)
        with volume.limit_lock:
            volume.set_limit(root, usage.capacity if volume.is_allocated else thin_rules.limit(usage, room))
        if thin_rules.is_divided(room):
            self._reading_due = 0.0  # the others' shares have shrunk
        self._new_volume.set()
        return whole

    def totals(self) -> ThinTotals:
        volumes = [each for each in self._index.all() if isinstance(each, ThinVolume)]
        occupied = sum(use.occupied for use in self._capacity.thin_use().values())
        short = sum(history.is_short for each in volumes if (history := self._histories.get(each.identity)))
        return ThinTotals(len(volumes), occupied, short)

    def step(self) -> float:
        """Look at the disk as a whole, and read the volumes only if that has moved or it is time."""
        if not self._room.thin_volumes and not any(isinstance(each, ThinVolume) for each in self._index.all()):
            self._new_volume.wait()
            self._new_volume.clear()
            return 0
        now, disk = time.monotonic(), os.statvfs(self._data_dir)
        figures = disk.f_bavail * disk.f_frsize, unwritten_bytes()
        moved = sum(abs(new - old) for new, old in zip(figures, self._free_and_unwritten, strict=True))
        has_moved = any(thin_rules.has_moved(moved, room) for room in self._rooms())
        if now >= self._reading_due or (now >= self._rest_until and has_moved):
            self._free_and_unwritten = figures
            self._adjust()
            # With very many volumes, reading them must leave most of the time to the driver's calls.
            self._rest_until = now + 3 * (time.monotonic() - now)
            self._reading_due = now + thin_rules.seconds_to_next_reading(self._room.thin_volumes)
        return min(thin_rules.seconds_to_next_look(room, moving=now < self._moving_until) for room in self._rooms())

    def divide_and_stop(self) -> None:
        """Give the volumes that kubelet cannot see limits that together fit the disk, while no driver runs.

        Adopted volumes keep their limits, because kubelet evicts the right pod if they fill the disk.
        """
        self._stopped = True
        if volumes := [each for each in self._volumes() if not each.record.may_cause_pressure]:
            try:
                Timeouts(_STOP_TIMEOUT).run("stop", lambda: self._divide_the_room(volumes), "the data dir")
            except (BulkheadError, OSError) as error:
                log.warning("Cannot divide the room among the unreserved volumes: %s", error)

    def _rooms(self) -> list[Room]:
        """That of each kind of thin volume on the node."""
        return [room for room in (self._room.of_adopted, self._room.of_unreserved) if room.thin_volumes] or [self._room]

    def _divide_the_room(self, volumes: list[ThinVolume]) -> None:
        usages, _, room = self._read_all(volumes)
        recently = time.monotonic() - _GROWING_SECONDS
        growing = {it for it in usages if (past := self._histories.get(it.identity)) and past.grew_at > recently}
        larger, smaller = thin_rules.shares_at_a_stop(len(volumes), len(growing))
        shares = {volume: larger if volume in growing else smaller for volume in usages}
        limits = {it: thin_rules.limit_at_a_stop(usages[it], room.seen_by(it.record), shares[it]) for it in usages}
        self._setter.run_all(limits, lambda volume: self._set_limit(volume, limits[volume], final=True))

    def _volumes(self) -> list[ThinVolume]:
        return [each for each in self._index.all() if isinstance(each, ThinVolume) and not each.pending]

    def _read_all(self, volumes: list[ThinVolume]) -> tuple[dict[ThinVolume, Usage], dict[ThinVolume, ThinUse], Room]:
        """The usage of those that have a limit, what each has taken from the disk, and the room that this leaves."""
        results = self._reader.run_all(volumes, _read)
        readings = {volume: result for volume, result in results.items() if isinstance(result, _Reading)}
        uses = {volume: each.use for volume, each in readings.items()}
        usages = {volume: each.usage for volume, each in readings.items() if each.usage}
        return usages, uses, self._capacity.update_thin_use(uses)

    def _adjust(self) -> None:
        volumes, now, limits = self._volumes(), time.monotonic(), {}
        usages, uses, whole = self._read_all(volumes)
        # One that gave no reading keeps its history, or a slow answer would repeat its event and reset its alert.
        histories = {it.identity: past for it in volumes if (past := self._histories.get(it.identity))}
        for volume, usage in usages.items():
            room = whole.seen_by(volume.record)
            history = histories.get(volume.identity) or _History(usage.used, Reuse.starting(uses[volume], room))
            history.reuse = history.reuse.after(uses[volume], room)
            limit, grown = thin_rules.limit(usage, room, history.reuse.allowed), usage.used - history.used
            if thin_rules.needs_new_limit(usage, room, history.reuse.allowed):
                limits[volume] = limit
            is_short = thin_rules.is_short(usage, limit, grown=grown, was_short=history.is_short)
            if is_short and not history.is_short:
                self._warn(volume, usage)
            if grown:
                self._moving_until = now + _MOVING_SECONDS
            if grown > 0:
                history.grew_at = now
            history.used, history.is_short = usage.used, is_short
            histories[volume.identity] = history
        self._room, self._histories = whole, histories
        self._setter.run_all(limits, lambda volume: self._set_limit(volume, limits[volume], final=False))

    def _set_limit(self, volume: ThinVolume, limit: int, *, final: bool) -> None:
        # The descriptor keeps the volume mounted, so the setting cannot reach its device's next user.
        with volume.root() as root, volume.limit_lock:
            present = self._index.get(volume.key)
            has_not_grown = isinstance(present, ThinVolume) and present.record == volume.record
            if root is not None and has_not_grown and (final or not self._stopped):
                volume.set_limit(root, limit)

    def _warn(self, volume: ThinVolume, usage: Usage) -> None:
        problem = (
            f"holds {format_bytes(usage.used)} of its {format_bytes(usage.capacity)}, but can take "
            "little or no more: the node, not the volume, is short of room."
        )
        log.warning("the volume in %s %s", volume.directory.path, problem)
        self._events.record(*volume_events(volume.record, "NodeDiskLow", problem))


def _read(volume: ThinVolume) -> _Reading | None:
    """None for one that is not mounted, or is growing."""
    if volume.record.growth:
        return None
    # What it occupies is read first, so data that is written meanwhile counts twice, and never not at all.
    occupied = volume.occupied
    if volume.is_broken():  # what it has not written is lost, and so is owed to it no longer
        return _Reading(ThinUse(0, occupied, Unwritten(0, 0), volume.record.may_cause_pressure), None)
    if (usage := volume.read_usage()) is None:
        return None
    return _Reading(_use(volume, usage, occupied), None if volume.is_allocated else usage)


def _use(volume: ThinVolume, usage: Usage, occupied: int) -> ThinUse:
    return ThinUse(usage.used, occupied, volume.unwritten(usage, occupied), volume.record.may_cause_pressure)
