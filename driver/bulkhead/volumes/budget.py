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

Amount = int | Fraction  # bytes, or a share of the whole

IMAGE_CACHE_HINT = (
    "on a busy node the container image cache fills the disk to 85%: lower kubelet's imageGCHighThresholdPercent and "
    "imageGCLowThresholdPercent, or put the data dir on a disk of its own"
)

_ADMISSION_TIMEOUT = 60


@dataclass(frozen=True, slots=True)
class Limits:
    disk_budget: Amount = 0
    memory_budget: Amount = 0
    min_free: Amount = 0
    max_volume_size: int | None = None
    default_disk_size: int | None = None
    allow_unreserved: bool = False


class Budget:
    """Owns the decision to admit a new volume. It keeps no totals: they are added up from the store each time."""

    def __init__(self, limits: Limits, store: Store) -> None:
        self.limits = limits
        self._store = store
        self._admitting = {medium: threading.Lock() for medium in Medium}

    @contextmanager
    def admit(self, volume: Volume, footprint: int) -> Iterator[None]:
        """Check that `volume` fits, and admit no other until the block has recorded it and allocated its space."""
        if not volume.charge:
            yield
            return
        admitting = self._admitting[volume.spec.medium]
        if not admitting.acquire(timeout=_ADMISSION_TIMEOUT):
            raise Unavailable(f"allocating another volume in {self._store.root} hangs; check the health of that disk")
        try:
            if volume.spec.medium is Medium.DISK:
                self._check_disk(volume, footprint)
            else:
                _check_budget(volume, *self.memory_room(), "--memory-budget")
            yield
        finally:
            admitting.release()

    def disk_room(self) -> DiskRoom:
        before = self._inline_footprints()
        budget, free, floor = self._disk_figures()
        after = self._inline_footprints()
        # A volume that came or went meanwhile may be in `free` too, and must not count twice.
        inline_images = sum(min(size, after.get(key, 0)) for key, size in before.items())
        return DiskRoom(
            budget=budget,
            reserved=self._reserved(Medium.DISK),
            claimed=sum(entry.charge(Medium.DISK) for entry in self._store.entries() if entry.kind is Kind.CLAIM),
            free=free,
            floor=floor,
            inline_images=inline_images,
        )

    def memory_room(self) -> tuple[int, int]:
        """The budget for Memory claims, and what is reserved of it."""
        return _resolve(self.limits.memory_budget, physical_memory()), self._reserved(Medium.MEMORY)

    def _check_disk(self, volume: Volume, footprint: int) -> None:
        budget, free, floor = self._disk_figures()
        _check_budget(volume, budget, self._reserved(Medium.DISK), "--disk-budget")
        if free - footprint < floor:
            self._store.reaper.finish(_ADMISSION_TIMEOUT / 2)
            _, free, _ = self._disk_figures()
        if free - footprint < floor:
            raise NoRoom(
                f"no room on the node's disk for {format_bytes(volume.spec.size)}: it needs {format_bytes(footprint)}, "
                f"{format_bytes(free)} is free and {format_bytes(floor)} must stay free (--min-free), "
                f"so {format_bytes(max(0, free - floor))} is left; {IMAGE_CACHE_HINT}"
            )

    def _inline_footprints(self) -> dict[str, int]:
        return {entry.key: entry.occupied for entry in self._store.entries() if entry.kind is Kind.INLINE}

    def _disk_figures(self) -> tuple[int, int, int]:
        disk = psutil.disk_usage(str(self._store.root))
        return _resolve(self.limits.disk_budget, disk.total), disk.free, _resolve(self.limits.min_free, disk.total)

    def _reserved(self, medium: Medium) -> int:
        return sum(entry.charge(medium) for entry in self._store.entries())


@functools.cache
def physical_memory() -> int:
    total: int = psutil.virtual_memory().total
    return total


def _resolve(amount: Amount, whole: int) -> int:
    return int(amount * whole) if isinstance(amount, Fraction) else amount


def _check_budget(volume: Volume, budget: int, reserved: int, flag: str) -> None:
    if reserved + volume.charge > budget:
        raise NoRoom(
            f"no room in the node's budget for {format_bytes(volume.spec.size)}: it is charged "
            f"{format_bytes(volume.charge)}, and {format_bytes(max(0, budget - reserved))} of {format_bytes(budget)} "
            f"is left; ask for less, wait for other pods to end, or have {flag} raised"
        )
