"""What unreserved volumes may hold, and how soon to look again. Pure functions.

Every volume is allowed all the room that there is. An equal share each would not work: a quick writer spends its share
between two readings, and would get ENOSPC on a disk that has room. So one writer stops at the floor, and several pass
it by what they write until the next reading.
"""

import math
from dataclasses import dataclass

from bulkhead.model import BLOCK, GIB, KIB, MIB, Usage

# What every volume can hold while others have taken the node down to its floor. The extra is for the files' indexes.
FIRST_BYTES = 32 * MIB + 256 * KIB

_FREE_INODES, _BYTES_AN_INODE_TAKES = 16384, 256
_FAR_FROM_SHORT = 96 * MIB
_FASTEST_WRITING = 8 * GIB  # a second, into the page cache
_QUICKEST_LOOK, _QUICKEST_IDLE_LOOK, _SLOWEST_LOOK = 0.02, 0.1, 0.5
_SECONDS_FOR_EACH_VOLUME, _SLOWEST_READING = 0.04, 20.0


@dataclass(frozen=True, slots=True)
class Space:
    """The data dir's file system at one moment."""

    total: int
    free: int
    floor: int
    owed: int = 0  # the part of `free` that volumes were promised or have accepted data for
    set_aside: int = 0
    preallocated: int = 0  # the part of `owed` that is files in unreserved volumes, which may never be written

    @property
    def above_floor(self) -> int:
        """Negative below it."""
        return self.free - self.owed - self.floor

    @property
    def room(self) -> int:
        """For a reserved volume. What is set aside stays room when others take the disk below the floor."""
        return self.set_aside + max(0, self.above_floor)

    @property
    def above_half_floor(self) -> int:
        """Preallocation counts only down to the floor, or two calls of `fallocate` would starve every other volume."""
        return max(self.above_floor, min(0, self.above_floor + self.preallocated)) + self.floor // 2

    @property
    def shared_room(self) -> int:
        """For unreserved volumes. Their data can land before the set-aside file has shrunk, and needs that margin."""
        return self.room if self.above_half_floor >= 0 else 0

    @property
    def first_room(self) -> int:
        """For new unreserved volumes, and for the first bytes of each."""
        return max(0, self.above_half_floor) + (self.set_aside if self.shared_room else 0)


def allowance(usage: Usage, space: Space, margins: int = 1) -> int:
    """The most that a volume may hold.

    It is set one margin below the room. It is then left alone while it lies from two margins below the room to none.
    """
    shared = space.shared_room - margins * min(space.shared_room // 128, 64 * MIB)
    first = min(_first_bytes(usage), usage.used + space.first_room)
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
        # Below the floor only first bytes can be taken, and below half of it nothing can.
        quickest, room = _QUICKEST_IDLE_LOOK, space.shared_room or space.first_room or math.inf
    return min(max(quickest, room / _FASTEST_WRITING), _SLOWEST_LOOK)


def seconds_to_next_reading(volumes: int) -> float:
    """Reading each volume is dear, and is also done when nothing moved, because `fallocate` shows nowhere else."""
    return min(volumes * _SECONDS_FOR_EACH_VOLUME, _SLOWEST_READING)
