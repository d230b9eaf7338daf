"""A thin volume with ext4.

ext4 gives up at the first write of metadata that fails. With its journal allocated, programs that only read, write or
delete come through a full disk. One that makes files can still break the volume until it is mounted again.

It is not mounted with `discard`. Once its journal has aborted, Linux 6.1 discards the blocks that the lost transaction
freed, and the files that own them again after the replay hold zeros. So it is trimmed, and only while it is sound.
"""

import os
import time
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

from bulkhead.backends.image import ext4, ext4_superblock
from bulkhead.backends.image.ext4 import Ext4
from bulkhead.backends.image.ext4_layout import INODE_SIZE
from bulkhead.backends.image.loop_image import device_under
from bulkhead.backends.image.thin import backing
from bulkhead.backends.image.thin.volume import ThinImageVolume
from bulkhead.backends.image.volume import has_failed
from bulkhead.errors import NoRoom
from bulkhead.linux import extents, fs_control, mounts, programs
from bulkhead.linux.syscalls import kernel_version
from bulkhead.model import MIB, Spec, Usage

# The whole image of such a volume takes little more than the log of an empty XFS. So it gains nothing by being sparse.
LARGEST_ALLOCATED_SIZE = 8 * MIB

_SIZE_PER_EMPTY_BYTE = 2**14  # mkfs writes only the group descriptors


class ThinExt4(Ext4):
    # meta_bg keeps three copies of the group descriptors. The usual twenty would be most of an empty image.
    features = f"{Ext4.features},meta_bg"
    largest_journal_mib = 16

    def format(self, image: int, spec: Spec, timeout: float) -> programs.Outcome:
        outcome = super().format(image, spec, timeout)
        if not outcome.status and backing.allocate(image, _essential(image, spec)):
            raise NoRoom("the node's disk has no room for the volume's journal; free some of that disk")
        return outcome

    def mount_options(self, spec: Spec) -> dict[str, str | None]:
        # The kernel would otherwise read a bitmap for every group of the whole size into the page cache.
        options = super().mount_options(spec)
        return options | {"no_prefetch_block_bitmaps": None} if kernel_version() >= (5, 13) else options

    def prepare_replay(self, image: int, spec: Spec) -> None:
        """Release 0.2.0 left the journal sparse."""
        super().prepare_replay(image, spec)
        backing.allocate(image, _essential(image, spec))


@dataclass(slots=True)
class _LastSeen:
    journal: int | None = None  # its bytes
    inodes: int = 0  # the most that were in use; their tables stay in the image when they are deleted


@dataclass(frozen=True, eq=False, kw_only=True)
class ThinExt4Volume(ThinImageVolume):
    fs: ThinExt4
    seen: _LastSeen = field(default_factory=_LastSeen)

    @property
    def is_allocated(self) -> bool:
        return self.spec.size <= LARGEST_ALLOCATED_SIZE

    @cached_property
    def footprint(self) -> int:
        spec = self.record.grown().spec
        if spec.size <= LARGEST_ALLOCATED_SIZE:
            return self.fs.image_size(spec)
        return MIB + self.fs.journal_size(spec) + self.fs.image_size(spec) // _SIZE_PER_EMPTY_BYTE

    def usage_from(self, counters: os.statvfs_result) -> Usage:
        """The blocks that its limit withholds are neither available nor used."""
        usage = super().usage_from(counters)
        used = self.spec.size - (counters.f_bfree - self.record.withheld_blocks) * counters.f_frsize
        return replace(usage, used=min(max(0, used), usage.used))

    def usage_at(self, root: int) -> Usage:
        return self.usage_from(os.fstatvfs(root))

    def activity(self) -> object:
        return (ext4.unwritten_bytes(device), self.occupied) if (device := self.image.device()) else None

    def write_out(self) -> bool:
        with self._open_root() as root:
            if root is not None and ext4.has_option(device_under(root), "discard"):  # release 0.2.0 mounted it so
                mounts.reconfigure(root, {"nodiscard": None})
        return super().write_out()

    def trim(self) -> bool:
        """A trim of the whole volume would take time and memory for its whole size, however little it occupies."""
        if self.is_allocated:
            return True
        with self.image.open() as file:
            for piece in backing.occupied_pieces(file):
                with self._open_root() as root:  # for each piece, so that an unpublish has to wait for one at most
                    if root is None or has_failed(root):
                        break
                    fs_control.trim(root, piece)
                time.sleep(0.001)
        return True

    def stop_waiting(self) -> None:
        """ext4 never waits for room."""

    def _overhead(self, usage: Usage) -> int:
        if self.is_allocated:
            return (self.record.image_size or 0) - usage.used
        if self.seen.journal is None:
            with self.image.open() as file:
                self.seen.journal = sum(map(len, ext4_superblock.journal(file)))
        self.seen.inodes = max(self.seen.inodes, usage.inodes_used)
        return self.seen.journal + self.seen.inodes * INODE_SIZE

    def _in_use(self, file: int, root: int) -> Iterable[range]:
        """Listing all of it reads a bitmap for every group, so that is done only when something is preallocated."""
        usage, delayed = self.usage_at(root), ext4.unwritten_bytes(device_under(root))
        preallocated = usage.used + self._overhead(usage) - delayed - self.occupied
        return _essential(file, self.spec) if self.is_allocated or preallocated < MIB else extents.in_use(root)


def _essential(image: int, spec: Spec) -> list[range]:
    """What is allocated from the start: the journal, or all of a small volume."""
    size = os.fstat(image).st_size
    if spec.size <= LARGEST_ALLOCATED_SIZE:
        return [range(size)]
    # A damaged superblock must not lengthen the image.
    parts = (part for part in ext4_superblock.journal(image) if part.stop <= size)
    return sorted(parts, key=lambda part: part.start)
