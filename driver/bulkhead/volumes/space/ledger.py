"""How much of the data dir's disk volumes may still take."""

import os
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace

import psutil

from bulkhead.backends.interface import Unwritten
from bulkhead.errors import Unavailable
from bulkhead.model import BLOCK, GIB, MIB, Amount, Medium, Volume, resolve
from bulkhead.quantity import format_bytes
from bulkhead.volumes.space.rules import Space, seconds_to_next_set_aside_look
from bulkhead.volumes.space.set_aside import SETTING, SetAside, held_in, remove_link
from bulkhead.volumes.store.index import Store

LOCK_TIMEOUT = 60
SETTLE_PERIOD = 2.0

_MOST_SET_ASIDE_AT_ONCE = 64 * GIB  # so that no publish waits long for the lock


@dataclass(frozen=True, slots=True)
class Admitted:
    """A volume that has been let in, and may not be in the store or have its space yet."""

    volume: Volume
    footprint: int


@dataclass(frozen=True, slots=True)
class Taken:
    """What an unreserved volume has taken from the disk."""

    occupied: int
    unwritten: Unwritten
    surplus: int = 0  # what it occupies beyond what its files hold

    @property
    def owed(self) -> int:
        return self.unwritten.buffered + self.unwritten.preallocated

    def at(self, occupied: int) -> "Taken":
        """A little later. What has reached the disk since is no longer owed, as it no longer shows as free."""
        landed = min(self.owed, max(0, occupied - self.occupied))
        buffered = max(0, self.unwritten.buffered - landed)
        return Taken(self.occupied + landed, Unwritten(buffered, self.owed - landed - buffered), self.surplus)


class Ledger:
    """Owns the set-aside file, and the count of space that is promised but still shows as free."""

    def __init__(self, store: Store, min_free: Amount, set_aside: Amount, *, on_kubelets_disk: bool) -> None:
        self._store = store
        self._min_free = min_free
        self._wanted = set_aside
        self._on_kubelets_disk = on_kubelets_disk
        self._set_aside: SetAside | None = None
        if store.owned and not store.failure:
            remove_link(store.root)
            self._set_aside = SetAside(store.root) if set_aside else None
        self._settled = Space(0, 0, 0)
        self._settling_due = 0.0
        self._lock = threading.Lock()
        self._taken_before: int | None = None
        self.admitted: dict[str, Admitted] = {}  # by key; added to under the lock
        # By key, as last read. One that is not mounted, as after a reboot, is still owed what it had preallocated.
        self.unreserved: Mapping[str, Taken] = {
            entry.key: Taken(entry.allocated, entry.backend.unwritten(entry.home, None, entry.allocated))
            for entry in store.entries()
            if entry.unreserved and entry.finished
        }
        self.short: frozenset[str] = frozenset()  # the keys of those that the node has no more room for

    @contextmanager
    def locked(self) -> Iterator[None]:
        if not self._lock.acquire(timeout=LOCK_TIMEOUT):
            raise Unavailable(f"counting the room in {self._store.root} hangs; check the health of that disk")
        try:
            yield
        finally:
            self._lock.release()

    def space(self) -> Space:
        """Takes no lock. Space that moves meanwhile may count as taken twice, but never as room twice."""
        unreserved = self._live().values()
        owed, held = self._owed_to_reserved() + sum(each.owed for each in unreserved), self._held()
        disk = psutil.disk_usage(str(self._store.root))
        floor, preallocated = (
            resolve(self._min_free, disk.total),
            sum(each.unwritten.preallocated for each in unreserved),
        )
        held, count = min(held, self._held()), len(unreserved)
        return Space(disk.total, disk.free, floor, owed, held, preallocated, self._on_kubelets_disk, count)

    def note(self, readings: Mapping[str, Taken]) -> Space:
        """Take in new readings of unreserved volumes, and settle. The others keep what they were last seen to have."""
        with self.locked():
            # On a busy node the readings are old by now. Data that counted twice would cost a writer its room.
            owing = ((key, each, self._store.get(key)) for key, each in readings.items() if each.owed)
            caught_up = {key: each.at(entry.occupied) for key, each, entry in owing if entry}
            self.unreserved = {**self._live(), **readings, **caught_up}
            return self.settle()

    def settle(self) -> Space:
        """Shrink the set-aside file by what volumes took and what the node needs, or top it up. Hold the lock."""
        space = self.space()
        if self._set_aside is None:
            return space
        taken = self._taken()
        drawn = min(space.set_aside, max(0, taken - (taken if self._taken_before is None else self._taken_before)))
        left = replace(space, free=space.free + drawn, set_aside=space.set_aside - drawn)
        # Whole MiB, and one to spare for the file's own index, so that it never goes below the floor.
        top_up = min(max(0, (left.above_shared_floor // MIB - 1) * MIB), _MOST_SET_ASIDE_AT_ONCE)
        size = left.set_aside + top_up - left.set_aside_to_release
        self._set_aside.resize(min(size, max(0, resolve(self._wanted, space.total) - taken)) // BLOCK * BLOCK)
        self._taken_before = taken
        self._settled = self.space()
        return self._settled

    def watch_set_aside(self) -> float:
        """A periodic step. It settles now and then, and at once when the node needs some of what is set aside."""
        disk = os.statvfs(self._store.root)
        space = replace(self._settled, free=disk.f_bavail * disk.f_frsize)
        if space.set_aside_to_release or time.monotonic() >= self._settling_due:
            with self.locked():
                space = self.settle()
            self._settling_due = time.monotonic() + SETTLE_PERIOD
        return min(seconds_to_next_set_aside_look(space), SETTLE_PERIOD)

    def set_aside_warning(self) -> str | None:
        """If more is to be set aside than the disk has, even when it is empty."""
        space = self.space()
        wanted, most = resolve(self._wanted, space.total), max(0, space.total - space.floor)
        if wanted <= most:
            return None
        return (
            f"{SETTING} asks for {format_bytes(wanted)}, but the disk has only {format_bytes(most)} above minFree, "
            "so it takes all that is free there; lower it"
        )

    def _held(self) -> int:
        if self._store.owned:
            return self._set_aside.size if self._set_aside else 0
        return held_in(self._store.root)

    def _live(self) -> dict[str, Taken]:
        return {key: each for key, each in self.unreserved.items() if self._store.get(key)}

    def _owed_to_reserved(self) -> int:
        admitted, entries = self.admitted.copy(), self._store.entries()  # a volume leaves the first once in the second
        allocated = {entry.key: entry.occupied for entry in entries if entry.pending and entry.key in admitted}
        owed = {entry.key: entry.shortfall for entry in entries if not entry.unreserved and entry.sparse}
        owed |= {key: max(0, each.footprint - allocated.get(key, 0)) for key, each in admitted.items()}
        return sum(owed.values())

    def _taken(self) -> int:
        """All that Disk volumes occupy or were promised."""
        admitted = self.admitted.copy()
        entries = [entry for entry in self._store.entries() if entry.medium is Medium.DISK]
        taken = {key: each.occupied + each.owed for key, each in self._live().items()}
        taken |= {entry.key: entry.occupied + entry.shortfall for entry in entries if entry.key not in taken}
        # With a little more for its record and its image's index, in case the rest of the disk is full.
        taken |= {key: each.footprint + MIB for key, each in admitted.items()}
        return sum(taken.values())
