"""What a thin volume may write again after it has deleted files, even on a disk that has no room for it. Pure.

It may take back what it has freed for as long as nobody else has. The node is then no worse off than before.
"""

from dataclasses import dataclass, replace
from typing import Self

from bulkhead.capacity.room import Room
from bulkhead.capacity.thin_rules import ThinUse
from bulkhead.model import MIB

# Deleted data takes a moment to leave the image. This much of it counts as returned already.
_MOST_ON_ITS_WAY = 64 * MIB


@dataclass(frozen=True, slots=True)
class _Moment:
    used: int
    surplus: int  # what the volume has taken from the disk beyond that
    free: int  # on the disk, and owed to nobody

    def allows(self, now: "_Moment") -> int:
        on_its_way = min(max(0, now.surplus - self.surplus), _MOST_ON_ITS_WAY)
        return max(0, min(self.used - now.used, now.free + on_its_way - self.free))


@dataclass(frozen=True, slots=True)
class Reuse:
    allowed: int
    before_deleting: _Moment
    last: _Moment

    @classmethod
    def starting(cls, use: ThinUse, room: Room) -> Self:
        return cls(0, now := _moment(use, room), now)

    def after(self, use: ThinUse, room: Room) -> "Reuse":
        now = _moment(use, room)
        # The last reading is the better start if others have taken what the volume freed earlier.
        start = max(self.before_deleting, self.last, key=lambda each: each.allows(now))
        if (freed := start.used - now.used) <= 0:
            return Reuse(0, now, now)
        # Once the disk has recovered, the volume loses the right to take it down to where it was.
        return Reuse(start.allows(now), replace(start, free=max(start.free, now.free - freed)), now)


def _moment(use: ThinUse, room: Room) -> _Moment:
    return _Moment(use.used, use.occupied + use.owed - use.used, room.above(0) + room.set_aside)
