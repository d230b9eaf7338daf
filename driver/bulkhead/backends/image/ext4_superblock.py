"""What an ext4's superblock says of errors and its journal, and the repair of one that e2fsck left half written."""

import os
import struct

from bulkhead.linux.loop import LoopDevice
from bulkhead.model import BLOCK

OFFSET = 1024

_LENGTH = 1024
_FIELDS = struct.Struct("<56xHH36xI920xI")  # magic, state, incompatible features, checksum
_STATE_OFFSET, _CHECKSUM_OFFSET = 58, 1020
_MAGIC = 0xEF53
_CLEAN, _HAS_ERRORS = 0x1, 0x2
_NEEDS_RECOVERY = 0x4

_JOURNAL_TREE = struct.Struct("<56xH210x60s")  # magic, and a copy of the root of the journal's extent tree
_TREE_HEADER = struct.Struct("<HH2xH4x")  # magic, entries, depth
_TREE_LEAF = struct.Struct("<4xHHI")  # blocks, and the high and the low part of the first one's number
_TREE_MAGIC = 0xF30A
_JOURNAL_ERRNO = 0x20  # its offset in the journal's own superblock


def is_clean(device: LoopDevice) -> bool:
    """Through the device, whose cache holds the superblock that the kernel works on."""
    with device.open() as fd:
        state: int = _FIELDS.unpack(os.pread(fd, _LENGTH, OFFSET))[1]
    return state == _CLEAN


def journal(image: int) -> list[range]:
    """The bytes of the image that its journal takes, from the journal's beginning. Empty if it has none."""
    magic, tree = _JOURNAL_TREE.unpack(os.pread(image, _JOURNAL_TREE.size, OFFSET).ljust(_JOURNAL_TREE.size, b"\0"))
    tree_magic, entries, depth = _TREE_HEADER.unpack_from(tree)
    # The root holds four extents of 128 MiB, so no journal of ours needs a deeper tree.
    if (magic, tree_magic, depth) != (_MAGIC, _TREE_MAGIC, 0):
        return []
    leaves = list(_TREE_LEAF.iter_unpack(tree[_TREE_HEADER.size :]))[:entries]
    return [range((first := (high << 32 | low) * BLOCK), first + blocks * BLOCK) for blocks, high, low in leaves]


def has_aborted_journal(device: LoopDevice) -> bool:
    """Through the device, like `is_clean`."""
    with device.open() as fd:
        return any(any(os.pread(fd, 4, first.start + _JOURNAL_ERRNO)) for first in journal(fd)[:1])


def mend_checksum(image: int) -> bool:
    """Let the kernel replay the journal of an image on which e2fsck tried that while the node's disk was full.

    Earlier releases ran it so. It gave up, and wrote the checksum of the superblock that it had first read onto the one
    that it had replayed. The journal is still whole. The superblock is marked as having errors, so a full check
    follows unless the replay brings a good copy of it.
    """
    block = bytearray(os.pread(image, _LENGTH, OFFSET).ljust(_LENGTH, b"\0"))
    magic, state, features, checksum = _FIELDS.unpack(block)
    if magic != _MAGIC or not features & _NEEDS_RECOVERY or checksum == _crc32c(block[:_CHECKSUM_OFFSET]):
        return False
    struct.pack_into("<H", block, _STATE_OFFSET, state | _HAS_ERRORS)
    struct.pack_into("<I", block, _CHECKSUM_OFFSET, _crc32c(block[:_CHECKSUM_OFFSET]))
    os.pwrite(image, block, OFFSET)
    os.fsync(image)
    return True


def _crc32c(data: bytearray) -> int:
    """As ext4 stores it, without the final inversion."""
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    return crc
