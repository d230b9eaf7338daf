"""The node's capacity at one moment, and all that follows from it. Sizes are bytes.

Volumes stop at three levels of free space. From the top:

    shared floor    thin volumes that hold more than their first 32 MiB
    floor           reserved volumes; this is `minFree`
    lowest floor    new thin volumes, and the first 32 MiB of each

With the default `minFree` they lie at 17%, 16% and 16% of the disk.

Kubelet sees adopted volumes, and evicts the right pod for them. So they have the same levels further down, around
`adopt.minFree`: by default at 5.3% and 5%.
"""

from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property

from bulkhead.capacity.charges import IMAGE_PER_CHARGE
from bulkhead.model import Record

# By default kubelet evicts pods when less than 15% of its disk is free. It cannot see the volumes, so it picks others.
CLEAR_OF_KUBELET = Fraction(16, 100)


@dataclass(frozen=True)
class Room:
    """The data dir's file system."""

    total: int
    free: int
    floor: int
    owed: int = 0  # the part of `free` that volumes were promised or have accepted data for
    set_aside: int = 0
    preallocated: int = 0  # the part of `owed` that is files in thin volumes, which may never be written
    on_kubelets_disk: bool = False
    thin_volumes: int = 0
    adopted_volumes: int = 0  # among those
    adopted_floor: int = 0

    def seen_by(self, volume: Record) -> "Room":
        """With the floor and the count of the volume's own kind."""
        return self.of_adopted if volume.may_cause_pressure else self.of_unreserved

    @cached_property
    def of_adopted(self) -> "Room":
        """They need not stay clear of kubelet's threshold, so they are treated as if on another disk."""
        return replace(self, floor=self.adopted_floor, on_kubelets_disk=False, thin_volumes=self.adopted_volumes)

    @cached_property
    def of_unreserved(self) -> "Room":
        return replace(self, thin_volumes=self.thin_volumes - self.adopted_volumes, adopted_volumes=0)

    def above(self, floor: int) -> int:
        """The free space that is owed to nobody, down to that level. Negative below it."""
        return self.free - self.owed - floor

    @property
    def balance(self) -> int:
        """Like `available`, but -2Gi on a disk that is 2Gi below the floor. What is set aside counts even there."""
        return self.set_aside + max(0, self.above(self.floor)) if self.set_aside else self.above(self.floor)

    @property
    def available(self) -> int:
        """For reserved volumes."""
        return max(0, self.balance)

    @cached_property
    def shared(self) -> int:
        """For thin volumes. Their data can land before the set-aside file has shrunk, so it needs free space too."""
        return self.set_aside + max(0, self.above(self.shared_floor)) if self._above_lowest_floor >= 0 else 0

    @cached_property
    def for_first_bytes(self) -> int:
        """For new thin volumes, and for the first bytes of each. No thin volume is ever allowed more than this."""
        return max(0, self._above_lowest_floor) + (self.set_aside if self.shared else 0)

    @cached_property
    def lowest_floor(self) -> int:
        """It is below the floor only if that is a generous one."""
        return max(self.floor // 2, self._kubelets_floor)

    @cached_property
    def shared_floor(self) -> int:
        return max(self.floor, self.lowest_floor + self.margin)

    @cached_property
    def margin(self) -> int:
        """With the default floor this is 1% of the disk, as is the way from that floor to kubelet's threshold."""
        return self._kubelets_floor // 16

    @property
    def set_aside_to_release(self) -> int:
        """The set-aside file gives way to everything else on the node before the lowest floor is reached."""
        return min(self.set_aside, max(0, -self.above(self.lowest_floor + self.margin)))

    @property
    def floor_is_too_low(self) -> bool:
        """Whether volumes can take the node so near to kubelet's default threshold that it evicts pods."""
        return self.on_kubelets_disk and self.floor < int(self.total * CLEAR_OF_KUBELET)

    @cached_property
    def _kubelets_floor(self) -> int:
        """An admin who sets a floor below kubelet's default threshold is taken to have lowered that too."""
        return min(self.floor, int(self.total * CLEAR_OF_KUBELET))

    @property
    def _above_lowest_floor(self) -> int:
        """Preallocated files do not eat into the room between the shared floor and the lowest.

        Two pods that each preallocate all the room would otherwise leave no volume its first bytes.
        """
        above = self.above(self.shared_floor)
        return max(above, min(0, above + self.preallocated)) + self.shared_floor - self.lowest_floor


@dataclass(frozen=True, slots=True)
class Budget:
    """The most that the volumes of one medium may be charged together, and what they are charged."""

    total: int
    charged: int

    @property
    def left(self) -> int:
        return self.total - self.charged


@dataclass(frozen=True, slots=True)
class DiskCapacity:
    """The room and the budget together, for those who offer them to the scheduler or report them."""

    room: Room
    budget: Budget
    claims_charged: int  # the part of the budget that claims take
    inline_images: int  # what the images of reserved inline volumes occupy
    usable: bool  # False on a node that cannot make Disk volumes

    @property
    def for_inline(self) -> int:
        """The sum of charges, existing inline volumes included, that is sure to fit both the budget and the disk."""
        on_disk = int((self.room.balance + self.inline_images) / IMAGE_PER_CHARGE)
        return max(0, min(self.budget.total - self.claims_charged, on_disk)) if self.usable else 0

    @property
    def spare(self) -> int:
        """The largest further charge that is sure to fit."""
        return max(0, min(self.budget.left, int(self.room.available / IMAGE_PER_CHARGE)))
