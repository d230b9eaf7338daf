"""Keeps what each unreserved volume may still take within the room on the node's disk.

A sparse volume would otherwise accept a write that the disk cannot hold, fail it later, and turn read-only for good.
With an allowance the write itself gets ENOSPC. The kernel enforces it, also while the driver is down.
"""

import functools
import logging
import os
import threading
import time
from dataclasses import dataclass

from bulkhead.backends.own_mounts import OwnMounts
from bulkhead.linux.page_cache import unwritten_bytes
from bulkhead.model import Usage, Volume
from bulkhead.quantity import format_bytes
from bulkhead.volumes.failures import Failures, Operation, Runner
from bulkhead.volumes.notices import Notices
from bulkhead.volumes.space import rules
from bulkhead.volumes.space.ledger import Ledger, Taken
from bulkhead.volumes.store.index import Entry, Store

log = logging.getLogger(__name__)

_CALL_TIMEOUT = 0.5  # while one volume hangs, the others must still be held to the room
_LONGEST_CALL = 2.0
_MOVING_SECONDS = 1.0


@dataclass(frozen=True, slots=True)
class _Reading:
    entry: Entry
    volume: Volume
    usage: Usage
    taken: Taken


class Allowances:
    """Owns every unreserved volume's allowance. One thread calls `step`; it takes no volume's lock."""

    def __init__(
        self, store: Store, ledger: Ledger, own_mounts: OwnMounts, notices: Notices, failures: Failures
    ) -> None:
        self._store = store
        self._ledger = ledger
        self._mounts = own_mounts
        self._notices = notices
        self._reader = Runner(Operation.ALLOWANCE_READING, failures, _CALL_TIMEOUT, patience=_LONGEST_CALL)
        self._setter = Runner(Operation.ALLOWANCE, failures, _CALL_TIMEOUT, patience=_LONGEST_CALL)
        self._mounted = threading.Event()
        self._setting = threading.Lock()
        self._space = rules.Space(0, 0, 0)
        self._used: dict[str, int] = {}  # by key, at the last reading
        self._node_figures = (0, 0)  # free and unwritten bytes, likewise
        self._reading_due = self._rest_until = self._moving_until = 0.0

    def set_first(self, entry: Entry, volume: Volume, root: int) -> None:
        """For a mount that nobody can see yet, or a volume that has just grown."""
        usage = entry.backend.measure(os.fstatvfs(root), volume)
        space = self._ledger.note({entry.key: _taken(entry, usage, entry.occupied)})
        entry.backend.allow(volume, root, rules.allowance(usage, space))
        if space.most_for_each < space.first_room:
            self._reading_due = 0.0  # the room is divided, so the others' shares have shrunk
        self._mounted.set()

    def leave_alone(self) -> None:
        """Returns once no allowance is being set from figures that the store no longer has."""
        with self._setting:
            pass

    def step(self) -> float:
        """Look at the disk as a whole, and read the volumes only if that has moved or it is time."""
        if not self._used and not any(entry.unreserved for entry in self._store.entries()):
            self._mounted.wait()
            self._mounted.clear()
            return 0
        now, figures = time.monotonic(), self._read_node()
        moved = sum(abs(new - old) for new, old in zip(figures, self._node_figures, strict=True))
        if now >= self._reading_due or (now >= self._rest_until and rules.has_moved(moved, self._space)):
            self._node_figures = figures
            self._adjust()
            # With very many volumes, reading them must leave most of the time to the driver's calls.
            self._rest_until = now + 3 * (time.monotonic() - now)
            self._reading_due = now + rules.seconds_to_next_reading(len(self._used))
        return rules.seconds_to_next_look(self._space, moving=now < self._moving_until)

    def _read_node(self) -> tuple[int, int]:
        disk = os.statvfs(self._store.root)
        return disk.f_bavail * disk.f_frsize, unwritten_bytes()

    def _adjust(self) -> None:
        entries = [entry for entry in self._store.entries() if entry.unreserved and entry.finished]
        results = self._reader.run_all({entry.key: functools.partial(self._read, entry) for entry in entries})
        readings = {key: result for key, result in results.items() if isinstance(result, _Reading)}
        self._space = space = self._ledger.note({key: reading.taken for key, reading in readings.items()})
        due = {key: reading for key, reading in readings.items() if rules.needs_new_allowance(reading.usage, space)}
        self._setter.run_all({key: functools.partial(self._allow, due[key], space) for key in due})
        self._report(readings, space, unread={entry.key for entry in entries} - readings.keys())
        used = {key: reading.usage.used for key, reading in readings.items()}
        if used != self._used:
            self._used, self._moving_until = used, time.monotonic() + _MOVING_SECONDS

    def _read(self, entry: Entry) -> _Reading | None:
        if (volume := entry.volume) is None or volume.growth:
            return None
        # What it occupies is read first, so data that is written meanwhile counts twice, and never not at all.
        occupied = entry.occupied
        if (counters := self._mounts.counters(entry.home.label, entry.mount_path)) is None:
            return None
        usage = entry.backend.measure(counters, volume)
        return _Reading(entry, volume, usage, _taken(entry, usage, occupied))

    def _allow(self, reading: _Reading, space: rules.Space) -> None:
        # The handle keeps the volume mounted, so the setting cannot reach its device's next user.
        with self._mounts.root(reading.entry.home.label, reading.entry.mount_path) as root, self._setting:
            present = self._store.get(reading.entry.key)
            if root is not None and present and present.volume == reading.volume:  # it has not begun to grow
                reading.entry.backend.allow(reading.volume, root, rules.allowance(reading.usage, space))

    def _report(self, readings: dict[str, _Reading], space: rules.Space, unread: set[str]) -> None:
        # One that gave no reading stays as it was, or a slow answer would repeat its event and reset its alert.
        short = unread & self._ledger.short
        for key, reading in readings.items():
            usage, was_short = reading.usage, key in self._ledger.short
            grown = usage.used - self._used.get(key, usage.used)
            if not rules.is_short(usage, rules.allowance(usage, space), grown=grown, was_short=was_short):
                continue
            short.add(key)
            if not was_short:
                problem = (
                    f"holds {format_bytes(usage.used)} of its {format_bytes(usage.capacity)}, but can take "
                    "little or no more: the node, not the volume, is short of room. Delete files, or free its disk."
                )
                log.warning("the volume in %s %s", reading.entry.home.path, problem)
                self._notices.warn(reading.volume, "NodeDiskLow", problem)
        self._ledger.short = frozenset(short)


def _taken(entry: Entry, usage: Usage, occupied: int) -> Taken:
    return Taken(occupied, entry.backend.unwritten(entry.home, usage, occupied), occupied - usage.used)
