"""The admin's limits, and whether a new volume fits them."""

import functools
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction

import psutil

from bulkhead.errors import NoRoom, Unavailable
from bulkhead.model import DiskRoom, Kind, Medium, Volume
from bulkhead.quantity import format_bytes
from bulkhead.volumes.store.index import Store
from bulkhead.volumes.store.keys import key_for

Amount = int | Fraction  # bytes, or a share of the whole

IMAGE_CACHE_HINT = (
    "on a busy node the container image cache fills the disk to 85%: lower kubelet's imageGCHighThresholdPercent and "
    "imageGCLowThresholdPercent, or put the data dir on a disk of its own"
)
# Of each medium. Each volume costs the driver some memory and time, even if it has no charge.
MOST_VOLUMES = 4096

_ADMISSION_TIMEOUT = 60
_BUDGET_SETTINGS = {
    Medium.DISK: "--disk-budget (chart value diskBudget)",
    Medium.MEMORY: "--memory-budget (chart value memoryBudget)",
}


@dataclass(frozen=True, slots=True)
class Limits:
    disk_budget: Amount = 0
    memory_budget: Amount = 0
    min_free: Amount = 0
    max_volume_size: int | None = None
    default_disk_size: int | None = None
    allow_unreserved: bool = False


class _DiskTooFull(NoRoom):
    """It may fit once the volumes that were just deleted are freed."""


class Budget:
    """Owns the decision to admit a new volume. It keeps no totals: they are added up from the store each time."""

    def __init__(self, limits: Limits, store: Store) -> None:
        self.limits = limits
        self._store = store
        self._admitting = {medium: threading.Lock() for medium in Medium}
        self._admitted: dict[str, tuple[Volume, int]] = {}  # by key, with the footprint that each is allocating

    @contextmanager
    def admit(self, volume: Volume, footprint: int) -> Iterator[None]:
        """Check that `volume` fits, and count it until the block has recorded it and allocated its space.

        The block runs under no lock, since a large allocation takes seconds.
        """
        try:
            self._count_in(volume, footprint)
        except _DiskTooFull:
            self._store.reaper.finish(_ADMISSION_TIMEOUT / 2)
            self._count_in(volume, footprint)
        try:
            yield
        finally:
            del self._admitted[key_for(volume.id)]

    def disk_room(self) -> DiskRoom:
        before = self._inline_footprints()
        total, free = self._disk_figures()
        after = self._inline_footprints()
        # A volume that came or went meanwhile may be in `free` too, and must not count twice.
        inline_images = sum(min(size, after.get(key, 0)) for key, size in before.items())
        return DiskRoom(
            budget=_resolve(self.limits.disk_budget, total),
            reserved=self._reserved(Medium.DISK),
            claimed=sum(entry.charge(Medium.DISK) for entry in self._store.entries() if entry.kind is Kind.CLAIM),
            free=free,
            floor=_resolve(self.limits.min_free, total),
            inline_images=inline_images,
        )

    def memory_room(self) -> tuple[int, int]:
        """The budget for Memory claims, and what is reserved of it."""
        return _resolve(self.limits.memory_budget, physical_memory()), self._reserved(Medium.MEMORY)

    def _count_in(self, volume: Volume, footprint: int) -> None:
        medium = volume.spec.medium
        if not self._admitting[medium].acquire(timeout=_ADMISSION_TIMEOUT):
            raise Unavailable(f"reading the free space of {self._store.root} hangs; check the health of that disk")
        try:
            if len(self._store) + len(self._admitted) >= MOST_VOLUMES and len(self._charges(medium)) >= MOST_VOLUMES:
                raise NoRoom(f"the node has {MOST_VOLUMES} {medium} volumes, which is the most; wait for pods to end")
            if medium is Medium.DISK:
                self._check_disk(volume, footprint)
            elif volume.charge:
                _check_budget(volume, *self.memory_room())
            self._admitted[key_for(volume.id)] = volume, footprint
        finally:
            self._admitting[medium].release()

    def _check_disk(self, volume: Volume, footprint: int) -> None:
        # What is owed is read first. Space that is allocated meanwhile then counts twice, and never not at all.
        owed = self._owed()
        total, free = self._disk_figures()
        _check_budget(volume, _resolve(self.limits.disk_budget, total), self._reserved(Medium.DISK))
        floor, size = _resolve(self.limits.min_free, total), format_bytes(volume.spec.size)
        must_stay = f"{format_bytes(floor)} must stay free (--min-free, chart value minFree)"
        if footprint > total - floor:
            raise NoRoom(
                f"no room on the node's disk for {size}, and it can never fit: it needs {format_bytes(footprint)}, "
                f"the disk has {format_bytes(total)} in all and {must_stay}; ask for less"
            )
        if footprint > (left := free - owed - floor):
            raise _DiskTooFull(
                f"no room on the node's disk for {size}: it needs {format_bytes(footprint)}, "
                f"{format_bytes(max(0, free - owed))} is free and {must_stay}, "
                f"so {format_bytes(max(0, left))} is left; {IMAGE_CACHE_HINT}"
            )

    def _owed(self) -> int:
        """Space that volumes were promised, and that still shows as free."""
        admitted, entries = self._admitted.copy(), self._store.entries()
        allocated = {entry.key: entry.occupied for entry in entries if entry.pending}
        owed = {entry.key: entry.shortfall for entry in entries if entry.sparse}
        owed |= {key: max(0, footprint - allocated.get(key, 0)) for key, (_, footprint) in admitted.items()}
        return sum(owed.values())

    def _inline_footprints(self) -> dict[str, int]:
        return {entry.key: entry.occupied for entry in self._store.entries() if entry.kind is Kind.INLINE}

    def _disk_figures(self) -> tuple[int, int]:
        disk = psutil.disk_usage(str(self._store.root))
        return disk.total, disk.free

    def _reserved(self, medium: Medium) -> int:
        return sum(self._charges(medium).values())

    def _charges(self, medium: Medium) -> dict[str, int]:
        admitted = self._admitted.copy()  # first, since a volume leaves it only once it is in the store
        charges = {key: volume.charge for key, (volume, _) in admitted.items() if volume.spec.medium is medium}
        return charges | {entry.key: entry.charge(medium) for entry in self._store.entries() if entry.medium is medium}


@functools.cache
def physical_memory() -> int:
    total: int = psutil.virtual_memory().total
    return total


def _resolve(amount: Amount, whole: int) -> int:
    return int(amount * whole) if isinstance(amount, Fraction) else amount


def _check_budget(volume: Volume, budget: int, reserved: int) -> None:
    if reserved + volume.charge <= budget:
        return
    setting, size, charge = _BUDGET_SETTINGS[volume.spec.medium], format_bytes(volume.spec.size), volume.charge
    if charge > budget:
        raise NoRoom(
            f"no room in the node's budget for {size}, and it can never fit: it is charged {format_bytes(charge)}, "
            f"and the whole budget is {format_bytes(budget)}; ask for less, or have {setting} raised"
        )
    raise NoRoom(
        f"no room in the node's budget for {size}: it is charged {format_bytes(charge)}, and "
        f"{format_bytes(max(0, budget - reserved))} of {format_bytes(budget)} is left; "
        f"ask for less, wait for other pods to end, or have {setting} raised"
    )
