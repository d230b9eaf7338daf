"""XFS in a sparse image: its geometry, its format, and a limit that moves while it is mounted.

XFS retries a failed metadata write until its retry timeout, but a failed log write shuts it down at once. So with its
log allocated, it survives a disk that is full for a short time.
"""

import errno
import functools
import mmap
import os
import re
import struct
from dataclasses import dataclass

from bulkhead.backends import statfs
from bulkhead.backends.image import files
from bulkhead.backends.image.layout import Layout
from bulkhead.backends.image.thin import backing
from bulkhead.backends.image.xfs import Xfs, XfsLayout
from bulkhead.errors import NoRoom
from bulkhead.linux import fs_control, programs
from bulkhead.linux.loop import LoopDevice
from bulkhead.model import BLOCK, GIB, MIB, Spec

OLDEST_KERNEL = (5, 10)  # the first with bigtime; an older one refuses to mount the image

_LOG = 10 * MIB
INODE_SIZE = 512
# Growth adds groups of the first one's size, and each occupies some of the disk. With groups of 4 GiB or else just one,
# growth to a thousand times the size, or to 4 TiB, ends with about a thousand.
_WANTED_GROUP, _MOST_NEW_GROUPS = 4 * GIB, 8
_WRITTEN_IN_A_GROUP = 9 * BLOCK  # four headers, and five roots of trees
_OCCUPIED_BY_GROUP = 16 * BLOCK  # those, its free list, and the data dir's map of them
_OCCUPIED_BESIDES = MIB // 2  # the first inodes, and the two ends of the image, which mkfs clears
_FIRST_INODE_BLOCKS = 64 * INODE_SIZE // BLOCK
_FEWEST_COUNTS_IN_A_LEAF, _FEWEST_COUNTS_IN_A_NODE = 168, 252  # of the tree that counts the users of shared blocks
_ATTEMPTS = 8

_FEATURES = ("crc", "finobt", "reflink", "bigtime")

# Of the superblock: the magic number, the log's first block, a group's blocks, the log's blocks, and the bits that a
# block's number within its group takes.
_SUPERBLOCK = struct.Struct(">4s44xQ28xI8xI24xB")


@dataclass(frozen=True, slots=True)
class ThinXfsLayout(XfsLayout):
    """With reflinks the kernel keeps back room for a second tree in each group. The log is in the first group."""

    has_reflinks: bool = True

    def capacity(self, blocks: int) -> int:
        whole, rest = divmod(blocks, self.group_blocks)
        plain = whole * self._capacity_of(self.group_blocks) + (self._capacity_of(rest) if rest else 0)
        with_log = min(blocks, self.group_blocks)
        # No room is kept back on account of the log's own blocks.
        return plain - self._capacity_of(with_log) + self._capacity_of(with_log - _LOG // BLOCK)

    def _capacity_of(self, blocks: int) -> int:
        if not self.has_reflinks:
            return self._group_capacity(blocks)
        tree = level = -(-blocks // _FEWEST_COUNTS_IN_A_LEAF)
        while level > 1:
            level = -(-level // _FEWEST_COUNTS_IN_A_NODE)
            tree += level
        return self._group_capacity(blocks) - tree


class ThinXfs(Xfs):
    def image_size(self, spec: Spec) -> int:
        """As small as it can be, because `df` shows all that exceeds the size as used."""
        return _new_layout(spec.size).blocks * BLOCK

    def format(self, image: int, spec: Spec, timeout: float) -> programs.Outcome:
        features = [name for name in _FEATURES if spec.clones or name != "reflink"]
        options = ["-l", f"size={_LOG},agnum=0", "-m", ",".join(f"{name}=1" for name in features)]
        # By default inodes may take only a quarter of the space, and a write to a clone sets 128 KiB aside.
        options += ["-i", f"size={INODE_SIZE},maxpct=100", "-d", f"agcount={_new_groups(spec.size)}"]
        options += ["-d", "cowextsize=1"] if spec.clones else []
        if self._version >= (5, 19):
            options.append("--unsupported")  # or it insists on 300 MiB, two groups and a log of 64 MiB
        outcome = self._mkfs(image, options, timeout, keeping=features)
        if not outcome.status and backing.allocate(image, log_range(image)):
            raise NoRoom("the node's disk has no room for the volume's log; free some of that disk")
        return outcome

    def mount_options(self, spec: Spec) -> dict[str, str | None]:
        # XFS sets space aside past the end of a growing file, and `du` counts it. A page is the least that it accepts.
        return {"allocsize": str(mmap.PAGESIZE), "discard": None}

    def prepare_replay(self, image: int, spec: Spec) -> None:
        """A copy of the data dir may have made holes in the log."""
        if backing.allocate(image, log_range(image)):
            files.require_room(image, self.room_to_mount(spec))

    def room_to_mount(self, spec: Spec) -> int:
        """For the blocks that the replay of the log writes. Without it the mount would fail, though harmlessly."""
        return 2 * _LOG

    def withhold(self, device: LoopDevice, root: int, blocks: int) -> None:
        """If fewer are free, it takes those, and then takes blocks as they are freed."""
        for _ in range(_ATTEMPTS):
            try:
                fs_control.set_xfs_reserve(root, blocks)
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise
            filled = fs_control.xfs_reserve_filled(root)
            if filled == blocks or _stays_full(root):
                return
            # A writer took some of the blocks first, and the kernel then took none. It tries only on an increase.
            fs_control.set_xfs_reserve(root, filled)
        fs_control.set_xfs_reserve(root, blocks)

    def least_withheld(self, spec: Spec) -> int:
        return _least_withheld(spec.size)

    def layout(self, device: LoopDevice, root: int) -> Layout:
        geometry = fs_control.xfs_geometry(root)
        return ThinXfsLayout(geometry.blocks, geometry.group_blocks, geometry.inode_size, geometry.has_reflinks)

    @functools.cached_property
    def _version(self) -> tuple[int, ...]:
        output = programs.run([programs.locate("mkfs.xfs", self.package), "-V"], timeout=10).output
        return tuple(map(int, re.findall(r"[0-9]+", output)[:2]))


def most_occupied_when_empty(size: int) -> int:
    """What the image of a new volume takes of the node's disk."""
    return _LOG + _OCCUPIED_BESIDES + _new_groups(size) * _OCCUPIED_BY_GROUP


def most_occupied_by_growth(layout: Layout, blocks: int) -> int:
    """What an image takes in addition when its file system grows to that many blocks."""
    return (layout.groups(blocks) - layout.groups(layout.blocks)) * _OCCUPIED_BY_GROUP


def least_occupied(groups: int) -> int:
    """What the image of a mounted volume takes besides what counts as used."""
    return _LOG + groups * _WRITTEN_IN_A_GROUP


def counters(root: int) -> tuple[os.statvfs_result, int]:
    """What statfs says, and the blocks in the reserve pool, which XFS leaves out of `f_bfree`.

    Blocks pass between the two figures, so the pool is read before and after. Do not call `withhold` meanwhile.
    """
    after = fs_control.xfs_reserve_filled(root)
    for _ in range(_ATTEMPTS):
        before, figures, after = after, os.fstatvfs(root), fs_control.xfs_reserve_filled(root)
        if before == after:
            break
    return figures, min(before, after)


def _stays_full(root: int) -> bool:
    """A write that is being refused takes its blocks for a moment, so one look can miss some that are free."""
    for _ in range(_ATTEMPTS):
        if statfs.sound(os.fstatvfs(root)).f_bavail:
            return False
        os.sched_yield()  # that writer may be waiting for this processor
    return True


def _least_withheld(size: int) -> int:
    """The kernel's own rule. It draws on its reserve pool to finish writes that it has accepted."""
    return min(size // BLOCK // 20, 8192)


def _new_groups(size: int) -> int:
    return min(max(1, size // _WANTED_GROUP), _MOST_NEW_GROUPS)


@functools.lru_cache(maxsize=64)
def _new_layout(size: int) -> ThinXfsLayout:
    groups, wanted = _new_groups(size), size // BLOCK + _least_withheld(size) + _FIRST_INODE_BLOCKS
    group_blocks = (wanted + _LOG // BLOCK) // groups
    while True:
        layout = ThinXfsLayout(groups * group_blocks, group_blocks, INODE_SIZE)
        if (missing := wanted - layout.capacity(layout.blocks)) <= 0:
            return layout
        group_blocks += -(-missing // groups)


def log_range(image: int) -> list[range]:
    """Return the bytes of the backing file that hold the log, or an empty list if the superblock is damaged."""
    header = os.pread(image, _SUPERBLOCK.size, 0).ljust(_SUPERBLOCK.size, b"\0")
    magic, first, group_blocks, blocks, bits = _SUPERBLOCK.unpack(header)
    group, within = divmod(first, 1 << bits)
    start = (group * group_blocks + within) * BLOCK
    is_sound = (magic, blocks * BLOCK) == (b"XFSB", _LOG) and start + _LOG <= os.fstat(image).st_size
    return [range(start, start + _LOG)] if is_sound else []
