"""ext4: how large an image must be, and how it is formatted, checked and held to its size."""

import errno
import functools
import logging
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from bulkhead.backends.image import ext4_layout, ext4_superblock, files
from bulkhead.backends.image.ext4_layout import INODE_SIZE
from bulkhead.backends.image.layout import Layout
from bulkhead.errors import NotPossible, Unavailable
from bulkhead.linux import fs_control, mounts, programs
from bulkhead.linux.files import read_setting, write_setting
from bulkhead.linux.loop import LoopDevice
from bulkhead.linux.syscalls import CAP_SYS_RESOURCE, has_capability
from bulkhead.model import BLOCK, MIB, Spec

log = logging.getLogger(__name__)

OWN_INODES = 10  # the reserved ones, the root among them

_INODES_PER_BLOCK = BLOCK // INODE_SIZE
_GROUP_BLOCKS = 8 * BLOCK
_MIB_BLOCKS = MIB // BLOCK
_CHECK_TIMEOUT = 600
_LOST = "lost+found"
_HIDDEN = "lost+found.hidden-from-e2fsck-by-bulkhead"

# Listed in full, so that neither mke2fs.conf nor a newer mke2fs adds one that an old kernel lacks.
_FEATURES = (
    "none,sparse_super,large_file,filetype,dir_index,ext_attr,extent,huge_file,flex_bg,metadata_csum,64bit,"
    "dir_nlink,extra_isize"
)


@dataclass(frozen=True, slots=True)
class Geometry:
    blocks: int
    inodes: int
    journal_mib: int
    group_blocks: int = _GROUP_BLOCKS


@functools.lru_cache(maxsize=64)
def geometry(spec: Spec, largest_journal_mib: int) -> Geometry:
    """Room for the size, the metadata, and the blocks that ext4 withholds for extent trees."""
    data = spec.size // BLOCK
    inodes = (spec.inodes or 0) + OWN_INODES
    journal_mib = min(max(4, spec.size // MIB // 64), largest_journal_mib) if spec.crash_safe else 0
    # A group has at most as many inodes as a full group has blocks, so more than one a block takes smaller groups.
    group_blocks = _GROUP_BLOCKS if (spec.inodes or 0) <= data else _GROUP_BLOCKS // 4
    blocks = data
    while True:
        groups = -(-blocks // group_blocks)
        table = -(-inodes // (groups * _INODES_PER_BLOCK))
        # The superblock and the group descriptors are copied to groups 0, 1 and the powers of 3, 5 and 7.
        copy = 1 + -(-groups // 64)
        copies = 2 + sum(base**power < groups for base in (3, 5, 7) for power in range(1, 32))
        needed = data + _least_withheld(spec) + journal_mib * _MIB_BLOCKS + groups * (table + 2) + copies * copy
        # mke2fs drops a journal that would take half of the image, and a last group with little room for data.
        needed = max(needed, 2 * journal_mib * _MIB_BLOCKS + 64 if journal_mib == 4 else 0)
        needed = max(needed, (groups - 1) * group_blocks + min(table + copy + 64, group_blocks))
        if needed <= blocks:
            return Geometry(blocks, inodes, journal_mib, group_blocks)
        blocks = needed


class Ext4:
    name = "ext4"
    package = "e2fsprogs"
    own_inodes = OWN_INODES
    features = _FEATURES
    largest_journal_mib = 128

    def image_size(self, spec: Spec) -> int:
        return geometry(spec, self.largest_journal_mib).blocks * BLOCK

    def format(self, image: int, spec: Spec, timeout: float) -> programs.Outcome:
        shape = geometry(spec, self.largest_journal_mib)
        # Without nodiscard, mkfs gives the preallocated space back.
        extended = "nodiscard,lazy_itable_init=1,lazy_journal_init=1"
        if self._version >= (1, 47):
            extended += ",assume_storage_prezeroed=1"
        command = [programs.locate("mkfs.ext4", self.package), "-q", "-F", "-F", "-m", "0", "-E", extended]
        command += ["-b", str(BLOCK), "-I", str(INODE_SIZE), "-N", str(shape.inodes)]
        command += ["-g", str(shape.group_blocks)]
        if shape.journal_mib:
            command += ["-O", f"{self.features},has_journal", "-J", f"size={shape.journal_mib}"]
        else:
            command += ["-O", self.features]
        # mkfs would look at every mount of the node to see if the image is one, which the image's lock rules out.
        # This variable gives it an answer instead, and the second -F overrides that.
        outcome = programs.run(command, on_file=image, timeout=timeout, env={"EXT2FS_PRETEND_RO_MOUNT": "1"})
        return replace(outcome, output=re.sub(r".*forced anyway.*", "", outcome.output))

    def mount_options(self, spec: Spec) -> dict[str, str | None]:
        # Lazy set-up of the inode tables would punch holes in the image.
        options: dict[str, str | None] = {"noinit_itable": None, "errors": "remount-ro"}
        if spec.crash_safe:
            # Never data=writeback: ext4 then reuses and discards a file's blocks before the commit that frees them.
            # With nodioread_nolock, a file's new data reaches the disk before its new length does.
            return {**options, "data": "ordered", "nodioread_nolock": None}
        return {**options, "nobarrier": None, "nodioread_nolock": None}

    def tune(self, device: LoopDevice) -> None:
        # ext4 would have the device zero short gaps, which it cannot. The kernel logs each try as an I/O error.
        write_setting(f"/sys/fs/ext4/{device.name}/extent_max_zeroout_kb", 0)

    def room_to_mount(self, spec: Spec) -> int:
        """For the blocks that the journal's replay writes, and for the journal itself."""
        return 2 * self.journal_size(spec)

    def journal_size(self, spec: Spec) -> int:
        return geometry(spec, self.largest_journal_mib).journal_mib * MIB

    def prepare_replay(self, image: int, spec: Spec) -> None:
        files.require_room(image, self.room_to_mount(spec))
        if ext4_superblock.mend_checksum(image):
            log.warning("mended the superblock's checksum in %s", os.readlink(f"/proc/self/fd/{image}"))

    def needs_check(self, device: LoopDevice) -> bool:
        return not ext4_superblock.is_clean(device)

    def check(self, image: int) -> None:
        command = [programs.locate("e2fsck", self.package), "-p", "-E", "nodiscard"]
        outcome = programs.run(command, on_file=image, timeout=_CHECK_TIMEOUT)
        if outcome.status not in (0, 1, 2):  # clean, or repaired
            raise Unavailable(f"e2fsck cannot repair it ({outcome})")

    def hide_clashes(self, root: int) -> None:
        if _status(root, _LOST) and not _status(root, _HIDDEN):
            os.rename(_LOST, _HIDDEN, src_dir_fd=root, dst_dir_fd=root)

    def tidy(self, root: int) -> None:
        """mkfs and e2fsck make `lost+found`, and databases refuse a directory that is not empty."""
        # Never opened: another thread's child could inherit it, and its blocks would come free only after the count.
        if (found := _status(root, _LOST)) and (found.st_uid, found.st_mode) == (0, stat.S_IFDIR | 0o700):
            try:
                os.rmdir(_LOST, dir_fd=root)
            except OSError as error:
                if error.errno != errno.ENOTEMPTY:
                    raise

    def restore_clashes(self, root: int) -> None:
        if _status(root, _HIDDEN):
            self.tidy(root)
            if found := _status(root, _LOST):  # e2fsck has put files there
                os.rename(_LOST, f"{_LOST}.{found.st_ino}", src_dir_fd=root, dst_dir_fd=root)
            os.rename(_HIDDEN, _LOST, src_dir_fd=root, dst_dir_fd=root)

    def withheld(self, device: LoopDevice, root: int) -> int:
        return int(read_setting(_withheld_setting(device)))

    def withhold(self, device: LoopDevice, root: int, blocks: int) -> None:
        """Unlike the blocks reserved for root, these bind everybody."""
        write_setting(_withheld_setting(device), blocks)

    def least_withheld(self, spec: Spec) -> int:
        return _least_withheld(spec)

    def check_growth(self, device: LoopDevice) -> None:
        if not has_capability(CAP_SYS_RESOURCE):
            raise NotPossible(
                "growing ext4 needs CAP_SYS_RESOURCE, which the driver lacks on this node; "
                "give it that, or use fsType xfs"
            )
        if has_met_errors(device):
            raise NotPossible("its file system has met errors; see the node's kernel log, and replace the pod")

    def layout(self, device: LoopDevice, root: int) -> Layout:
        return ext4_layout.read(device)

    @contextmanager
    def resizing(self, root: int) -> Iterator[None]:
        """With `noinit_itable` the kernel would write out each new inode table, which already reads as zeros."""
        try:
            mounts.reconfigure(root, {"init_itable": None})
            yield
        finally:
            mounts.reconfigure(root, {"noinit_itable": None})

    def resize(self, root: int, blocks: int) -> None:
        fs_control.grow_ext4(root, blocks)

    @functools.cached_property
    def _version(self) -> tuple[int, ...]:
        output = programs.run([programs.locate("mkfs.ext4", self.package), "-V"], timeout=10).output
        match = re.search(r"mke2fs (\d+)\.(\d+)", output)
        return tuple(map(int, match.groups())) if match else ()


def error_count(device: LoopDevice) -> int:
    return _counter(device, "errors_count")


def warning_count(device: LoopDevice) -> int:
    return _counter(device, "warning_count")


def has_met_errors(device: LoopDevice) -> bool:
    """ext4 counts an aborted journal as an error only when it next tries a change."""
    if not os.path.isdir(f"/sys/fs/ext4/{device.name}"):
        return False
    return error_count(device) > 0 or ext4_superblock.has_aborted_journal(device)


def has_option(device: LoopDevice, option: str) -> bool:
    try:
        return option in read_setting(f"/proc/fs/ext4/{device.name}/options").split()
    except FileNotFoundError:  # it is not ext4
        return False


def unwritten_bytes(device: LoopDevice) -> int:
    return _counter(device, "delayed_allocation_blocks") * BLOCK


def _least_withheld(spec: Spec) -> int:
    return min(spec.size // BLOCK // 50, 4096) + 32


def _status(root: int, name: str) -> os.stat_result | None:
    try:
        return os.stat(name, dir_fd=root, follow_symlinks=False)
    except FileNotFoundError:
        return None


def _counter(device: LoopDevice, name: str) -> int:
    """0 for a file system that is not ext4."""
    try:
        return int(read_setting(f"/sys/fs/ext4/{device.name}/{name}"))
    except FileNotFoundError:
        return 0


def _withheld_setting(device: LoopDevice) -> str:
    return f"/sys/fs/ext4/{device.name}/reserved_clusters"
