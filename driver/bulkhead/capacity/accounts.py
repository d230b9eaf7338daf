"""The one owner of the accounts of the node's disk and memory."""

import functools
import os
import threading
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TypeGuard

import psutil

from bulkhead.backends.volume import Backends, DiskVolume, StoredVolume, ThinVolume, Volume, VolumeIndex
from bulkhead.capacity import admission, set_aside
from bulkhead.capacity.limits import Limits
from bulkhead.capacity.room import Budget, DiskCapacity, Room
from bulkhead.capacity.set_aside import SetAside
from bulkhead.capacity.thin_rules import ThinUse
from bulkhead.errors import BulkheadError, NoRoom, NotPossible, OutOfRange, Unavailable
from bulkhead.linux.reaper import Reaper
from bulkhead.model import MIB, FsType, Kind, Medium, resolve

LOCK_TIMEOUT = 60
SETTLE_PERIOD = 2.0

_REAPER_PATIENCE = 30


class Capacity:
    """Keeps no totals: it adds them up from the volumes each time.

    Its own state is the volumes that it has admitted and the store may not have yet, the last reading of each thin
    volume, and the set-aside file. Reading takes no lock. Space that moves meanwhile may count as taken twice, but
    never as room twice.
    """

    def __init__(
        self,
        limits: Limits,
        data_dir: Path,
        index: VolumeIndex,
        backends: Backends,
        reaper: Reaper,
        set_aside_file: SetAside | None,
        *,
        on_kubelets_disk: bool,
    ) -> None:
        self._limits = limits
        self._data_dir = data_dir
        self._index = index
        self._backends = backends
        self._reaper = reaper
        self._set_aside = set_aside_file
        self._on_kubelets_disk = on_kubelets_disk
        self._locks = {medium: threading.Lock() for medium in Medium}  # so that a hung disk holds up no Memory volume
        self._admitted: dict[str, Volume] = {}  # by key
        self._thin: Mapping[str, ThinUse] = {}  # by key
        self._settled = Room(0, 0, 0)
        self._settling_due = 0.0
        self._taken_when_settled: int | None = None

    @contextmanager
    def admit(self, volume: Volume) -> Iterator[None]:
        """Check that a new volume fits, and count it while the block makes it. The block runs under no lock."""
        try:
            try:
                self._admit_new(volume)
            except admission.DiskTooFull:
                self._reaper.finish(_REAPER_PATIENCE)
                self._admit_new(volume)
            yield
        finally:
            self._admitted.pop(volume.key, None)

    @contextmanager
    def admit_growth(self, volume: Volume, needed: int, requested_by_pods: int) -> Iterator[None]:
        """The same for a volume whose record has a `growth`, which the block stores."""
        try:
            with self._locked(volume.medium):
                charged = volume.record.charge  # that of its old size
                self._check(volume, needed, already_charged=charged, never_fits=OutOfRange, requested=requested_by_pods)
                self._count_in(volume)
            yield
        finally:
            self._admitted.pop(volume.key, None)

    def room(self) -> Room:
        thin, set_aside_before = self.thin_use().values(), self._set_aside_size()
        admitted = self._admitted.copy()
        owing = {each.key: each for each in self._index.all() if _has_a_reservation(each)} | admitted
        owed = sum(each.shortfall for each in owing.values() if isinstance(each, DiskVolume))
        disk = psutil.disk_usage(str(self._data_dir))
        return Room(
            total=disk.total,
            free=disk.free,
            floor=self._limits.floor(disk.total),
            owed=owed + sum(each.owed for each in thin),
            set_aside=min(set_aside_before, self._set_aside_size()),
            preallocated=sum(each.unwritten.preallocated for each in thin),
            on_kubelets_disk=self._on_kubelets_disk,
            thin_volumes=len(thin),
            adopted_volumes=sum(each.adopted for each in thin),
            adopted_floor=self._limits.adopted_floor(disk.total),
        )

    def disk(self) -> DiskCapacity:
        before, room, after = self._inline_images(), self.room(), self._inline_images()
        volumes = self._volumes(Medium.DISK)
        return DiskCapacity(
            room=room,
            budget=self._disk_budget(room),
            claims_charged=sum(each.charge for each in volumes if each.kind is Kind.CLAIM),
            # A volume that came or went meanwhile may be in the room too, and must not count twice.
            inline_images=sum(min(size, after.get(key, 0)) for key, size in before.items()),
            usable=self._can_make_disk_volumes(),
        )

    def memory(self) -> Budget:
        """Only claims are charged to it."""
        charged = sum(each.charge for each in self._volumes(Medium.MEMORY))
        return Budget(resolve(self._limits.memory_budget, physical_memory()), charged)

    def thin_use(self) -> dict[str, ThinUse]:
        """Of each thin volume by key, as last read."""
        return {key: use for key, use in self._thin.items() if self._index.get(key)}

    def update_thin_use(self, readings: Mapping[ThinVolume, ThinUse]) -> Room:
        """Take in new readings, and return the room that is left. The other volumes keep their last ones."""
        with self._locked(Medium.DISK):
            # On a busy node the readings are old by now. Data that counted twice would cost a writer its room.
            present = {each.key: use.at(each.occupied) if use.owed else use for each, use in readings.items()}
            self._thin = self.thin_use() | present
            return self._resize_set_aside()

    def keep_set_aside(self) -> float:
        """A loop's step. It resizes the file now and then, and at once when the node needs some of it."""
        disk = os.statvfs(self._data_dir)
        room = replace(self._settled, free=disk.f_bavail * disk.f_frsize)
        if room.set_aside_to_release or time.monotonic() >= self._settling_due:
            with self._locked(Medium.DISK):
                room = self._resize_set_aside()
            self._settling_due = time.monotonic() + SETTLE_PERIOD
        return min(set_aside.seconds_to_next_look(room), SETTLE_PERIOD)

    def _admit_new(self, volume: Volume) -> None:
        with self._locked(volume.medium):
            if len(self._index.all()) + len(self._admitted) >= admission.MOST_VOLUMES:  # quicker than a count by medium
                admission.check_count(volume.medium, len(self._volumes(volume.medium)))
            needed = volume.footprint if isinstance(volume, DiskVolume) else 0
            self._check(volume, needed, already_charged=0, never_fits=NoRoom)  # it may fit another node
            self._count_in(volume)

    def _check(
        self, volume: Volume, needed: int, *, already_charged: int, never_fits: type[BulkheadError], requested: int = 0
    ) -> None:
        """`needed` is what it would newly take of the disk. The charges `requested` by pods must fit after that."""
        record = volume.record.grown()
        if isinstance(volume, ThinVolume):
            admission.check_thin(
                record, needed, self._resize_set_aside().seen_by(record), self._other_thin_sizes(volume)
            )
        elif isinstance(volume, DiskVolume):
            room = self._resize_set_aside()
            budget = self._disk_budget(room)
            admission.check_whole_budget(record, budget, never_fits)
            admission.check_whole_disk(record, volume.footprint, room, never_fits)
            admission.check_budget(record, budget, already_charged)
            admission.check_room(record, needed, room, self._limits)
            budget_left = budget.left + already_charged - record.charge
            admission.check_starting_pods(requested, budget_left, room.available - needed)
        elif record.charge:
            admission.check_whole_budget(record, budget := self.memory(), never_fits)
            admission.check_budget(record, budget, already_charged)

    def _count_in(self, volume: Volume) -> None:
        self._admitted[volume.key] = volume
        if volume.medium is Medium.DISK and self._set_aside:
            self._resize_set_aside()  # hands the volume's space over to it

    def _resize_set_aside(self) -> Room:
        """Bring the set-aside file in line with what volumes have taken, and return the room. Hold the disk's lock."""
        room = self.room()
        if self._set_aside is None:
            return room
        taken, before = self._taken(), self._taken_when_settled
        wanted = resolve(self._limits.set_aside, room.total) - taken
        self._set_aside.resize(set_aside.next_size(room, wanted, newly_taken=0 if before is None else taken - before))
        self._taken_when_settled, self._settled = taken, self.room()
        return self._settled

    def _taken(self) -> int:
        """All that Disk volumes occupy or were promised."""
        admitted, volumes = self._admitted.copy(), self._volumes(Medium.DISK)
        taken = {key: use.occupied + use.owed for key, use in self.thin_use().items()}
        taken |= {each.key: _occupied_or_reserved(each) for each in volumes if each.key not in taken}
        # A new one gets a little more, for its record and its image's index, in case the rest of the disk is full.
        new = (each for each in admitted.values() if isinstance(each, DiskVolume) and each.pending)
        return sum((taken | {each.key: each.footprint + MIB for each in new}).values())

    def _volumes(self, medium: Medium) -> Collection[StoredVolume]:
        admitted = self._admitted.copy()  # first, since a volume leaves it only once it is in the index
        stored = {each.key: each for each in self._index.all()}
        return [each for each in (stored | admitted).values() if each.medium is medium]

    def _disk_budget(self, room: Room) -> Budget:
        charged = sum(each.charge for each in self._volumes(Medium.DISK))
        return Budget(resolve(self._limits.disk_budget, room.total), charged)

    def _other_thin_sizes(self, volume: Volume) -> list[int]:
        thin = (each for each in self._volumes(Medium.DISK) if isinstance(each, ThinVolume))
        return [(each.record.growth or each.spec).size for each in thin if each.key != volume.key]

    def _inline_images(self) -> dict[str, int]:
        inline = (each for each in self._index.all() if each.kind is Kind.INLINE and not isinstance(each, ThinVolume))
        return {each.key: _occupied_or_reserved(each) for each in inline}

    def _set_aside_size(self) -> int:
        return self._set_aside.size if self._set_aside else 0

    def _can_make_disk_volumes(self) -> bool:
        try:
            self._backends.check_node(FsType.EXT4)
        except (NotPossible, OSError):
            return False
        return True

    @contextmanager
    def _locked(self, medium: Medium) -> Iterator[None]:
        if not self._locks[medium].acquire(timeout=LOCK_TIMEOUT):
            raise Unavailable(f"counting the room in {self._data_dir} hangs; check the health of that disk")
        try:
            yield
        finally:
            self._locks[medium].release()


@functools.cache
def physical_memory() -> int:
    total: int = psutil.virtual_memory().total
    return total


def _has_a_reservation(volume: StoredVolume) -> TypeGuard[DiskVolume]:
    return isinstance(volume, DiskVolume) and not isinstance(volume, ThinVolume) and not volume.pending


def _occupied_or_reserved(volume: StoredVolume) -> int:
    return max(volume.occupied, volume.footprint) if _has_a_reservation(volume) else volume.occupied
