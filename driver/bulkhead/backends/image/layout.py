"""How much data a file system gains as it is given more blocks. Pure functions.

A volume grows under running writers, so what it has gained cannot be measured. It is worked out from the geometry.
"""

from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Layout(ABC):
    """ext4 and XFS are both a row of equal groups, of which the last may be shorter."""

    blocks: int
    group_blocks: int

    @abstractmethod
    def capacity(self, blocks: int) -> int:
        """The blocks for data if it had `blocks` in all, plus a constant."""

    @abstractmethod
    def shortest_group(self) -> int:
        """The kernel drops a last group that is shorter."""

    @abstractmethod
    def most_blocks(self) -> int: ...

    def groups(self, blocks: int) -> int:
        return -(-blocks // self.group_blocks)

    def gain(self, blocks: int) -> int:
        return self.capacity(self._whole(blocks)) - self.capacity(self.blocks)

    def fewest_that_gain(self, wanted: int, at_least: int) -> int | None:
        """None if the file system cannot be that large."""
        sizes = range(at_least, self.most_blocks() + 1)
        index = bisect_left(sizes, wanted, key=self.gain)
        if index == len(sizes):
            return None
        dropped = sizes[index] - self._whole(sizes[index])
        return sizes[index] + (self.shortest_group() - dropped if dropped else 0)

    def most_that_gain(self, allowed: int, at_most: int) -> int:
        sizes = range(self.blocks, at_most + 1)
        return self._whole(sizes[max(0, bisect_right(sizes, allowed, key=self.gain) - 1)])

    def _whole(self, blocks: int) -> int:
        """Without a new last group that would be dropped."""
        last = blocks % self.group_blocks
        is_new = self.groups(blocks) > self.groups(self.blocks)
        return blocks - last if is_new and last < self.shortest_group() else blocks
