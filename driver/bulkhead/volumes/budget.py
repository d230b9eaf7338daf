"""The admin's limits, and whether a new or larger volume fits them."""

import functools
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import psutil

from bulkhead.errors import BulkheadError, NoRoom, OutOfRange
from bulkhead.model import GIB, MIB, Amount, DiskRoom, Kind, Medium, Volume, resolve
from bulkhead.quantity import format_bytes
from bulkhead.volumes.charges import IMAGE_PER_CHARGE
from bulkhead.volumes.kubelet_dir import KubeletDir
from bulkhead.volumes.space.ledger import Admitted, Ledger
from bulkhead.volumes.space.rules import Space
from bulkhead.volumes.store.index import Entry, Store
from bulkhead.volumes.store.keys import key_for

IMAGE_CACHE_HINT = (
    "on a busy node the container image cache fills the disk to 85%: lower kubelet's imageGCHighThresholdPercent and "
    "imageGCLowThresholdPercent, or put the data dir on a disk of its own"
)
SET_ASIDE_HINT = "with those thresholds lowered, --set-aside (chart value setAside) holds more room for volumes"
# Of each medium. Each volume costs the driver some memory and time, even if it has no charge.
MOST_VOLUMES = 4096
# No budget limits unreserved volumes, and the kernel charges the driver about 0.1 MiB for each and 3.5 MiB for each TiB
# of their sizes. Small ones are let in past that sum, so that a few huge ones cannot keep every other pod off the node.
MOST_UNRESERVED_VOLUMES = 1536
MOST_UNRESERVED_SIZE = 32 * 1024 * GIB
_ALWAYS_ALLOWED_SIZE = 16 * GIB

_REAPER_PATIENCE = 30
_MIN_FREE = "--min-free, chart value minFree"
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
    set_aside: Amount = 0
    allow_growth: bool = False


class _DiskTooFull(NoRoom):
    """It may fit once the volumes that were just deleted are freed."""


class Budget:
    """Owns the decision to admit a new volume. It keeps no totals: they are added up from the store each time."""

    def __init__(self, limits: Limits, store: Store, kubelet: KubeletDir | None = None) -> None:
        self.limits = limits
        shared = kubelet is not None and kubelet.is_on_the_disk_of(store.root)
        self.ledger = Ledger(store, limits.min_free, limits.set_aside, on_kubelets_disk=shared)
        self._store = store
        self._admitting_memory = threading.Lock()

    @contextmanager
    def admit(self, volume: Volume, footprint: int) -> Iterator[None]:
        """Check that `volume` fits, and count it until the block has recorded it and allocated its space.

        The block runs under no lock, since a large allocation takes seconds.
        """
        try:
            try:
                self._count_in(volume, footprint)
            except _DiskTooFull:
                self._store.reaper.finish(_REAPER_PATIENCE)
                self._count_in(volume, footprint)
            yield
        finally:
            self.ledger.admitted.pop(key_for(volume.id), None)

    def admit_growth(self, entry: Entry, volume: Volume, promised: int) -> Entry:
        """Check that `volume.growth` fits beside the charges `promised` to pods, and count it in the store's index."""
        grown, growing = volume.grown(), replace(entry, volume=volume)
        with self.ledger.locked() if entry.medium is Medium.DISK else self._admitting_memory:
            if entry.unreserved:
                more = entry.backend.footprint(grown.spec) - entry.backend.footprint(volume.spec)
                self._check_unreserved(grown, more, self.ledger.settle())
            elif entry.medium is Medium.DISK:
                space, more = self.ledger.settle(), (grown.image_size or 0) - (volume.image_size or 0)
                _check_whole_budget(grown, resolve(self.limits.disk_budget, space.total), OutOfRange)
                _check_whole_disk(grown, grown.image_size or 0, space, OutOfRange)
                self._check_reserved(grown, more, space, own=volume.charge)
                left = resolve(self.limits.disk_budget, space.total) - self._reserved(Medium.DISK)
                if grown.charge - volume.charge + promised > left or more + promised * IMAGE_PER_CHARGE > space.room:
                    raise NoRoom(
                        f"pods that are starting on this node have requested {format_bytes(promised)} of its room; "
                        "ask for less, or wait for other pods to end"
                    )
            elif grown.charge:
                budget, reserved = self.memory_room()
                _check_whole_budget(grown, budget, OutOfRange)
                _check_budget(grown, budget, reserved - volume.charge)
            self._store.index(growing)
            if entry.medium is Medium.DISK and self.limits.set_aside:
                self.ledger.settle()
        return growing

    def disk_room(self) -> DiskRoom:
        before = self._inline_footprints()
        space = self.ledger.space()
        after = self._inline_footprints()
        return DiskRoom(
            budget=resolve(self.limits.disk_budget, space.total),
            reserved=self._reserved(Medium.DISK),
            claimed=sum(entry.charge(Medium.DISK) for entry in self._store.entries() if entry.kind is Kind.CLAIM),
            free=space.free,
            floor=space.floor,
            # A volume that came or went meanwhile may be in `free` too, and must not count twice.
            inline_images=sum(min(size, after.get(key, 0)) for key, size in before.items()),
            owed=space.owed,
            set_aside=space.set_aside,
            floor_is_too_low=space.floor_is_too_low,
        )

    def memory_room(self) -> tuple[int, int]:
        """The budget for Memory claims, and what is reserved of it."""
        return resolve(self.limits.memory_budget, physical_memory()), self._reserved(Medium.MEMORY)

    def _count_in(self, volume: Volume, footprint: int) -> None:
        medium = volume.spec.medium
        with self.ledger.locked() if medium is Medium.DISK else self._admitting_memory:
            may_be_many = len(self._store) + len(self.ledger.admitted) >= MOST_VOLUMES
            if may_be_many and len(self._charges(medium)) >= MOST_VOLUMES:
                raise NoRoom(f"the node has {MOST_VOLUMES} {medium} volumes, which is the most; wait for pods to end")
            if medium is Medium.DISK:
                check = self._check_reserved if volume.spec.reserve else self._check_unreserved
                check(volume, footprint, self.ledger.settle())
            elif volume.charge:
                _check_budget(volume, *self.memory_room())
            self.ledger.admitted[key_for(volume.id)] = Admitted(volume, footprint)
            if medium is Medium.DISK and self.limits.set_aside:
                self.ledger.settle()

    def _check_reserved(self, volume: Volume, footprint: int, space: Space, own: int = 0) -> None:
        """`own` is what the volume is charged already."""
        _check_budget(volume, resolve(self.limits.disk_budget, space.total), self._reserved(Medium.DISK) - own)
        _check_whole_disk(volume, footprint, space, NoRoom)
        if footprint > space.room:
            raise _DiskTooFull(
                f"no room on the node's disk for {format_bytes(volume.spec.size)}: it needs {format_bytes(footprint)}, "
                f"{_free(space)} and {_must_stay(space)}, "
                f"so {format_bytes(space.room)} is left; {room_hint(self.limits)}"
            )

    def _check_unreserved(self, volume: Volume, footprint: int, space: Space) -> None:
        others = {key: each.volume for key, each in self.ledger.admitted.copy().items()}
        others |= {entry.key: entry.volume for entry in self._store.entries() if entry.volume}
        sizes = [each.grown().spec.size for each in others.values() if not each.spec.reserve and each.id != volume.id]
        if len(sizes) >= MOST_UNRESERVED_VOLUMES:
            raise NoRoom(f"the node has {len(sizes)} unreserved volumes, which is the most; wait for pods to end")
        if sum(sizes) + volume.spec.size > MOST_UNRESERVED_SIZE and volume.spec.size > _ALWAYS_ALLOWED_SIZE:
            raise NoRoom(
                f"the node's unreserved volumes would have sizes of over {format_bytes(MOST_UNRESERVED_SIZE)} in all; "
                f"ask for at most {format_bytes(_ALWAYS_ALLOWED_SIZE)}, or wait for other pods to end"
            )
        if footprint > space.first_room:
            raise _DiskTooFull(
                f"no room on the node's disk, even for an unreserved volume: "
                f"{_free(space)}, and {format_bytes(space.lowest_floor)} must stay free ({_MIN_FREE}); "
                "free some of the node's disk"
            )

    def _inline_footprints(self) -> dict[str, int]:
        entries = (entry for entry in self._store.entries() if entry.kind is Kind.INLINE and not entry.unreserved)
        return {entry.key: entry.occupied + entry.shortfall for entry in entries}

    def _reserved(self, medium: Medium) -> int:
        return sum(self._charges(medium).values())

    def _charges(self, medium: Medium) -> dict[str, int]:
        admitted = self.ledger.admitted.copy()  # first, since a volume leaves it only once it is in the store
        charges = {key: each.volume.charge for key, each in admitted.items() if each.volume.spec.medium is medium}
        return charges | {entry.key: entry.charge(medium) for entry in self._store.entries() if entry.medium is medium}


def _free(space: Space) -> str:
    promised = f" ({format_bytes(space.owed)} of it promised to other volumes)" if space.owed >= MIB else ""
    return f"{format_bytes(space.free)} is free{promised}"


def _must_stay(space: Space) -> str:
    return f"{format_bytes(space.floor)} must stay free ({_MIN_FREE})"


def room_hint(limits: Limits) -> str:
    return IMAGE_CACHE_HINT if limits.set_aside else f"{IMAGE_CACHE_HINT}; {SET_ASIDE_HINT}"


@functools.cache
def physical_memory() -> int:
    total: int = psutil.virtual_memory().total
    return total


def _check_whole_disk(volume: Volume, footprint: int, space: Space, refusal: type[BulkheadError]) -> None:
    """A new volume is refused with `NoRoom`, since it may fit another node. One that grows cannot move."""
    if footprint > space.total - space.floor:
        raise refusal(
            f"no room on the node's disk for {format_bytes(volume.spec.size)}, and it can never fit: "
            f"it needs {format_bytes(footprint)}, the disk has {format_bytes(space.total)} in all "
            f"and {_must_stay(space)}; ask for less"
        )


def _check_whole_budget(volume: Volume, budget: int, refusal: type[BulkheadError]) -> None:
    if volume.charge > budget:
        raise refusal(
            f"no room in the node's budget for {format_bytes(volume.spec.size)}, and it can never fit: "
            f"it is charged {format_bytes(volume.charge)}, and the whole budget is {format_bytes(budget)}; "
            f"ask for less, or have {_BUDGET_SETTINGS[volume.spec.medium]} raised"
        )


def _check_budget(volume: Volume, budget: int, reserved: int) -> None:
    if reserved + volume.charge <= budget:
        return
    _check_whole_budget(volume, budget, NoRoom)
    setting, size, charge = _BUDGET_SETTINGS[volume.spec.medium], format_bytes(volume.spec.size), volume.charge
    raise NoRoom(
        f"no room in the node's budget for {size}: it is charged {format_bytes(charge)}, and "
        f"{format_bytes(max(0, budget - reserved))} of {format_bytes(budget)} is left; "
        f"ask for less, wait for other pods to end, or have {setting} raised"
    )
