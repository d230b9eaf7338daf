"""What unreserved volumes may hold, and how soon to look again. Pure functions.

Every volume is allowed all the room that there is. An equal share each would not work: a quick writer spends its share
between two readings, and would get ENOSPC on a disk that has room. So one writer stops at the floor, and several pass
it by what they write until the next reading. Only where that could be enough to reach kubelet's eviction threshold is
the room divided after all.
"""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

from bulkhead.model import BLOCK, GIB, KIB, MIB, Usage

# By default kubelet evicts pods when less than 15% of its disk is free. It cannot see the volumes, so it picks others.
CLEAR_OF_KUBELET = Fraction(16, 100)

# What every volume can hold after others have taken all the shared room. The extra is for the files' indexes.
FIRST_BYTES = 32 * MIB + 256 * KIB

_FREE_INODES, _BYTES_AN_INODE_TAKES = 16384, 256
_FAR_FROM_SHORT = 96 * MIB
_FASTEST_WRITING = 8 * GIB  # a second, into the page cache
_QUICKEST_LOOK, _QUICKEST_IDLE_LOOK, _SLOWEST_LOOK = 0.02, 0.1, 0.5
_QUICKEST_SET_ASIDE_LOOK = 0.05
_SECONDS_FOR_EACH_VOLUME, _SLOWEST_READING = 0.04, 20.0


@dataclass(frozen=True)
class Space:
    """The data dir's file system at one moment."""

    total: int
    free: int
    floor: int
    owed: int = 0  # the part of `free` that volumes were promised or have accepted data for
    set_aside: int = 0
    preallocated: int = 0  # the part of `owed` that is files in unreserved volumes, which may never be written
    on_kubelets_disk: bool = False
    unreserved_volumes: int = 0

    @property
    def above_floor(self) -> int:
        """Negative below it."""
        return self.free - self.owed - self.floor

    @property
    def room(self) -> int:
        """For a reserved volume."""
        return self.set_aside + max(0, self.above_floor)

    @property
    def floor_is_too_low(self) -> bool:
        """Whether volumes can take the node so near to kubelet's default threshold that it evicts pods."""
        return self.on_kubelets_disk and self.floor < int(self.total * CLEAR_OF_KUBELET)

    @property
    def lowest_floor(self) -> int:
        """Where the first bytes of unreserved volumes stop. It is below the floor only if that is a generous one."""
        return max(self.floor // 2, self._clear_floor)

    @property
    def margin(self) -> int:
        """With the default floor this is 1% of the disk, as is the way from that floor to kubelet's threshold."""
        return self._clear_floor // 16

    @property
    def above_shared_floor(self) -> int:
        """Past their first bytes, unreserved volumes stop at the floor, but at least a margin above the lowest one."""
        return self.free - self.owed - self._shared_floor

    @property
    def set_aside_to_release(self) -> int:
        """The set-aside file gives way to everything else on the node before the lowest floor is reached."""
        return min(self.set_aside, max(0, self.lowest_floor + self.margin - (self.free - self.owed)))

    @cached_property
    def shared_room(self) -> int:
        """For unreserved volumes. Their data can land before the set-aside file has shrunk, and needs space to."""
        return self.set_aside + max(0, self.above_shared_floor) if self._above_lowest_floor >= 0 else 0

    @cached_property
    def first_room(self) -> int:
        """For new unreserved volumes, and for the first bytes of each."""
        return max(0, self._above_lowest_floor) + (self.set_aside if self.shared_room else 0)

    @cached_property
    def most_for_each(self) -> int:
        """What one unreserved volume may take before the next reading."""
        could_reach_kubelet = self.first_room + self.margin < _FASTEST_WRITING * _QUICKEST_IDLE_LOOK
        divided = self.on_kubelets_disk and could_reach_kubelet
        return self.first_room // max(1, self.unreserved_volumes) if divided else self.first_room

    @cached_property
    def _clear_floor(self) -> int:
        """An admin who sets a floor below kubelet's default threshold is taken to have lowered that too."""
        return min(self.floor, int(self.total * CLEAR_OF_KUBELET))

    @property
    def _shared_floor(self) -> int:
        return max(self.floor, self.lowest_floor + self.margin)

    @property
    def _above_lowest_floor(self) -> int:
        """Preallocation counts only down to the shared floor, or two calls of `fallocate` would starve every volume."""
        above = self.above_shared_floor
        return max(above, min(0, above + self.preallocated)) + self._shared_floor - self.lowest_floor


def allowance(usage: Usage, space: Space, margins: int = 1) -> int:
    """The most that a volume may hold.

    It is set a little below the room, and is left alone while it lies between the values for 2 and for 0 `margins`.
    """
    shared = min(space.shared_room, space.most_for_each)
    shared -= margins * min(shared // 128, 64 * MIB)
    first = min(_first_bytes(usage), usage.used + space.most_for_each)
    return min(usage.capacity, max(usage.used + shared, first)) // BLOCK * BLOCK


def _first_bytes(usage: Usage) -> int:
    """Inode tables count toward them, past a few. One block of a directory can lead to twenty of those."""
    return FIRST_BYTES - max(0, usage.inodes_used - _FREE_INODES) * _BYTES_AN_INODE_TAKES


def needs_new_allowance(usage: Usage, space: Space) -> bool:
    return not allowance(usage, space, 2) <= usage.used + usage.available <= allowance(usage, space, 0)


def is_short(usage: Usage, allowed: int, *, grown: int, was_short: bool) -> bool:
    """Whether the node's disk, and not the volume's size, stops its writes or will before the next reading."""
    if allowed >= usage.capacity:
        return False
    if usage.used <= FIRST_BYTES:
        return allowed - usage.used < MIB
    # ext4 refuses a large write with up to 4 MiB free. The higher mark makes hovering there one crossing.
    mark = _FAR_FROM_SHORT if was_short else min(max(4 * MIB, 2 * grown), _FAR_FROM_SHORT)
    return allowed - usage.used < mark


def has_moved(moved: int, space: Space) -> bool:
    """Whether so many bytes of the node's disk or page cache have changed that the allowances could be wrong."""
    return moved > max(MIB, (space.shared_room or space.first_room) // 8)


def seconds_to_next_look(space: Space, *, moving: bool) -> float:
    """A look at the disk as a whole is cheap. The next must come before the room could be used up."""
    room: float
    if moving:
        quickest, room = _QUICKEST_LOOK, space.shared_room
    else:
        # With no shared room only first bytes can be taken, and at the lowest floor nothing can.
        quickest, room = _QUICKEST_IDLE_LOOK, space.shared_room or space.first_room or math.inf
    return min(max(quickest, room / _FASTEST_WRITING), _SLOWEST_LOOK)


def seconds_to_next_set_aside_look(space: Space) -> float:
    """The next look must come before other programs could take the disk to kubelet's threshold."""
    distance = space.free - space.owed - space.lowest_floor + space.margin
    return min(max(_QUICKEST_SET_ASIDE_LOOK, distance / _FASTEST_WRITING), _SLOWEST_LOOK)


def seconds_to_next_reading(volumes: int) -> float:
    """Reading each volume is dear, and is also done when nothing moved, because `fallocate` shows nowhere else."""
    return min(volumes * _SECONDS_FOR_EACH_VOLUME, _SLOWEST_READING)
