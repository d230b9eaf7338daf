"""What thin volumes may hold, and how soon to look again. Pure functions.

Every volume is allowed all the room that there is. An equal share each would not work: a quick writer spends its share
between two readings, and would get ENOSPC on a disk that has room. So one writer stops at the floor, and several pass
it by what they write until the next reading. Only where that could be enough to reach kubelet's eviction threshold is
the room divided after all.
"""

import math
from dataclasses import dataclass, replace
from fractions import Fraction

from bulkhead.backends.volume import Unwritten
from bulkhead.capacity.room import Room
from bulkhead.model import GIB, KIB, MIB, Usage
from bulkhead.quantity import round_down

# What every volume can hold after others have taken all the shared room. The extra is for the files' indexes.
FIRST_BYTES = 32 * MIB + 256 * KIB
FASTEST_WRITING = 8 * GIB  # a second, into the page cache
SLOWEST_LOOK = 0.5

_UNCOUNTED_INODES, _BYTES_AN_INODE_TAKES = 16384, 256
_FAR_FROM_SHORT = 96 * MIB
_QUICKEST_LOOK, _QUICKEST_IDLE_LOOK = 0.02, 0.1
_SECONDS_FOR_EACH_VOLUME, _SLOWEST_READING = 0.04, 20.0


@dataclass(frozen=True, slots=True)
class ThinUse:
    """What a thin volume has taken from the node's disk."""

    used: int  # by its files
    occupied: int
    unwritten: Unwritten
    adopted: bool = False

    @property
    def owed(self) -> int:
        return self.unwritten.buffered + self.unwritten.preallocated

    def at(self, occupied: int) -> "ThinUse":
        """A little later. What has reached the disk since is no longer owed, as it no longer shows as free."""
        landed = min(self.owed, max(0, occupied - self.occupied))
        buffered = max(0, self.unwritten.buffered - landed)
        unwritten = Unwritten(buffered, self.owed - landed - buffered)
        return replace(self, occupied=self.occupied + landed, unwritten=unwritten)


def is_divided(room: Room) -> bool:
    """Whether each volume gets only a share, since together they could reach kubelet's threshold between two looks."""
    near = room.for_first_bytes + room.margin < FASTEST_WRITING * _QUICKEST_IDLE_LOOK
    return near and room.on_kubelets_disk and room.thin_volumes > 1


def limit(usage: Usage, room: Room, reusable: int = 0, bands: int = 1) -> int:
    """The most that a volume may hold: what it holds, plus the room, or else what it has freed and may use again.

    Each of the `bands` takes 1/128 of the room off that, but at most 64 MiB.
    """
    shares = room.thin_volumes if is_divided(room) else 1
    shared = room.shared // shares
    shared -= bands * min(shared // 128, 64 * MIB)
    first = min(_first_bytes(usage), usage.used + room.for_first_bytes // shares)
    return round_down(min(usage.capacity, max(usage.used + max(shared, reusable), first)))


def needs_new_limit(usage: Usage, room: Room, reusable: int = 0) -> bool:
    """Hysteresis: the limit is set a band below the room, and rewritten only when it has drifted a band either way."""
    lowest, highest = (limit(usage, room, reusable, bands) for bands in (2, 0))
    return not lowest <= usage.used + usage.available <= highest


def shares_at_a_stop(count: int, growing: int) -> tuple[Fraction, Fraction]:
    """The share of the room for each volume that has been growing, and for each of the others. Together they make 1."""
    of_an_idle_one = Fraction(1, 4 * count if growing else count)
    return of_an_idle_one + Fraction(3, 4 * max(1, growing)), of_an_idle_one


def limit_at_a_stop(usage: Usage, room: Room, share: Fraction) -> int:
    """Nobody will lower it again, so it gives only a share of the room."""
    first = min(_first_bytes(usage), usage.used + int(room.for_first_bytes * share))
    return round_down(min(usage.capacity, max(usage.used + int(room.shared * share), first)))


def _first_bytes(usage: Usage) -> int:
    """ext4's inodes take the node's disk but do not show as used bytes. So a volume with very many gets fewer."""
    return FIRST_BYTES - max(0, usage.inodes_used - _UNCOUNTED_INODES) * _BYTES_AN_INODE_TAKES


def is_short(usage: Usage, allowed: int, *, grown: int, was_short: bool) -> bool:
    """Whether the node's disk, and not the volume's size, stops its writes or will before the next reading."""
    if allowed >= usage.capacity:
        return False
    if usage.used <= FIRST_BYTES:
        return allowed - usage.used < MIB
    # ext4 refuses a large write with up to 4 MiB free. A volume that was short stays so until it has much more, so
    # that hovering at the mark gives one event.
    mark = _FAR_FROM_SHORT if was_short else min(max(4 * MIB, 2 * grown), _FAR_FROM_SHORT)
    return allowed - usage.used < mark


def has_moved(moved: int, room: Room) -> bool:
    """Whether so many bytes of the node's disk or page cache have changed that the limits could be wrong."""
    return moved > max(MIB, (room.shared or room.for_first_bytes) // 8)


def seconds_to_next_look(room: Room, *, moving: bool) -> float:
    """A look at the disk as a whole is cheap. The next must come before the room could be used up."""
    left: float
    if moving:
        quickest, left = _QUICKEST_LOOK, room.shared
    else:
        # With no shared room only first bytes can be taken, and at the lowest floor nothing can.
        quickest, left = _QUICKEST_IDLE_LOOK, room.shared or room.for_first_bytes or math.inf
    return min(max(quickest, left / FASTEST_WRITING), SLOWEST_LOOK)


def seconds_to_next_reading(volumes: int) -> float:
    """Reading each volume is dear. It is also done when nothing moved, because `fallocate` shows nowhere else."""
    return min(volumes * _SECONDS_FOR_EACH_VOLUME, _SLOWEST_READING)
