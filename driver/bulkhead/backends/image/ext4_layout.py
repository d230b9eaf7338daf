"""What each new block group of an ext4 spends on itself. With no `resize_inode`, it grows by `meta_bg`."""

import os
import struct
from dataclasses import dataclass

from bulkhead.backends.image import ext4_superblock
from bulkhead.backends.image.layout import Layout
from bulkhead.linux.loop import LoopDevice
from bulkhead.model import BLOCK

INODE_SIZE = 256

_DESCRIPTORS_PER_BLOCK = 64
_META_BG = 0x10
# Blocks, blocks and inodes in a group, incompatible features, the first meta group, and the high half of the blocks.
_SUPERBLOCK = struct.Struct("<4xI24xI4xI52xI160xI72xI")
_GROUPS_WITH_A_SUPERBLOCK = sorted({0, *(base**power for base in (3, 5, 7) for power in range(21))})


@dataclass(frozen=True, slots=True)
class Ext4Layout(Layout):
    group_inodes: int
    # The descriptors in this many blocks follow each superblock. Each later block has three copies in its own groups.
    early_descriptor_blocks: int

    def capacity(self, blocks: int) -> int:
        groups, early_groups = self.groups(blocks), self.early_descriptor_blocks * _DESCRIPTORS_PER_BLOCK
        copies = [group for group in _GROUPS_WITH_A_SUPERBLOCK if group < groups]
        early = self.early_descriptor_blocks * sum(group < early_groups for group in copies)
        whole, rest = divmod(max(0, groups - early_groups), _DESCRIPTORS_PER_BLOCK)
        late = 3 * whole + min(rest, 2)  # in the first, the second and the last
        return blocks - groups * self._bitmaps_and_table - len(copies) - early - late

    def shortest_group(self) -> int:
        return self._bitmaps_and_table + min(self.early_descriptor_blocks, 1024) + 64

    def most_blocks(self) -> int:
        """An inode's number has 32 bits."""
        return (2**32 - 1) // self.group_inodes * self.group_blocks

    @property
    def _bitmaps_and_table(self) -> int:
        return 2 + self.group_inodes * INODE_SIZE // BLOCK


def read(device: LoopDevice) -> Ext4Layout:
    """Through the device, whose cache holds the superblock that the kernel works on."""
    with device.open() as fd:
        fields = _SUPERBLOCK.unpack(os.pread(fd, _SUPERBLOCK.size, ext4_superblock.OFFSET))
    low, group_blocks, group_inodes, features, first_meta_group, high = fields
    blocks = high << 32 | low
    early = first_meta_group if features & _META_BG else -(-blocks // (group_blocks * _DESCRIPTORS_PER_BLOCK))
    return Ext4Layout(blocks, group_blocks, group_inodes, early)
