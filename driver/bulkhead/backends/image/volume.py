"""Making, mounting and growing the file system in an image.

The image is a little larger than the volume's size. The surplus blocks are withheld from the file system at every
mount, so that exactly the size is available.
"""

import logging
import os
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

from bulkhead.backends import statfs
from bulkhead.backends.image import ext4, files
from bulkhead.backends.image.file_system import FileSystem
from bulkhead.backends.image.growth import ImageGrowth
from bulkhead.backends.image.loop_image import LoopImage, device_under
from bulkhead.backends.volume import DiskVolume, ReadyMount, Unmounting, with_group
from bulkhead.errors import NotPossible, Unavailable
from bulkhead.linux import fs_control, loop, mounts
from bulkhead.linux.files import reopened_directory
from bulkhead.linux.loop import LoopDevice
from bulkhead.model import BLOCK, FsType, Kind, Usage

log = logging.getLogger(__name__)

FORMAT_TIMEOUT = 60
TRIM_WARNING = "this kernel lets fstrim give a volume's reserved space away; upgrade to Linux 5.19+, or trim no volume"


@dataclass(frozen=True, eq=False, kw_only=True)
class ImageVolume(DiskVolume):
    """What reserved and thin volumes share."""

    image: LoopImage
    fs: FileSystem
    sparse: ClassVar[bool]

    def create(self, flags: Collection[str]) -> AbstractContextManager[ReadyMount]:
        files.allocate(self.image.path, self.fs.image_size(self.spec), sparse=self.sparse)
        return self.format(flags)

    @contextmanager
    def format(self, flags: Collection[str]) -> Iterator[ReadyMount]:
        """Make and mount the file system in an image that is there and empty."""
        with self.image.open() as file:
            if not files.lock(file, patience=1):
                raise Unavailable("another process has locked the new image")
            with self._formatted(file, flags, loop.sector_size_for(file)) as mount:
                yield mount

    @contextmanager
    def reopen(self, flags: Collection[str]) -> Iterator[ReadyMount]:
        with ExitStack() as stack:
            file = stack.enter_context(self.image.open())
            sector_size = self.record.sector_size or loop.LARGEST_SECTOR
            if foreign := files.foreign_device(self.image.path):
                raise Unavailable(f"somebody attached its image to {foreign.path}; detach that first")
            # A mount elsewhere, such as a container's, keeps the file system alive. Share it.
            shared = None if files.lock(file) else stack.enter_context(files.pinned_device(file))
            if shared:
                device = shared
            elif not files.lock(file, patience=1):  # a device that is being detached keeps the lock for a moment
                raise Unavailable("another process has locked its image; this passes when that process ends")
            elif self.spec.crash_safe:
                self._prepare_replay(file)
                device = stack.enter_context(self.image.attached(file, sector_size, discards=self.sparse))
                self._replay_and_repair(file, device)
            else:
                # With no journal and no flushes, nothing in the image can be trusted.
                files.wipe(file, self.record.image_size or self.fs.image_size(self.spec), sparse=self.sparse)
                yield stack.enter_context(self._formatted(file, flags, sector_size))
                return
            with self._mounted(device, _writable(flags)) as mount, reopened_directory(mount) as root:
                if shared and has_failed(root):
                    raise Unavailable("its file system has shut down, and something on the node still has it mounted")
                self.fs.tune(device)
                self.fs.restore_clashes(root)
                if not self.sparse:  # a thin volume that is shared must keep the lower limit that it has
                    self.fs.withhold(device, root, self.record.withheld_blocks)
                final = stack.enter_context(self._mounted(device, flags))
            yield ReadyMount(final, self.record, is_shared=shared is not None)

    def usage_from(self, counters: os.statvfs_result) -> Usage:
        return statfs.usage(counters, size=self.spec.size, own_inodes=self.fs.own_inodes)

    def fault(self, root: int) -> str | None:
        if fault := self.image.fault(root):
            return fault
        if not os.path.exists(self.image.path):
            return f"the volume works, but {self.image.path} was deleted; it will not survive a reboot"
        return None

    def is_broken(self) -> bool:
        if self.spec.fs_type is FsType.XFS:
            return fs_control.has_xfs_shut_down(self.mount_path)
        with self.root() as root:
            return root is not None and has_failed(root)

    def tune(self) -> None:
        # The descriptor keeps the volume mounted, so the settings cannot reach the device's next user.
        with self.root() as root:
            if root is not None:
                self.fs.tune(device_under(root))

    def has_unsafe_journal(self, root: int) -> bool:
        """Release 0.2.0 mounted ext4 with this option, which cannot be changed on a live mount."""
        return self.spec.crash_safe and ext4.has_option(device_under(root), "data=writeback")

    def discard_warning(self, root: int) -> str | None:
        """A reserved volume must refuse discards, and a thin one needs them. `root` is its open root directory."""
        if fs_control.can_trim(root) == self.sparse:
            return None
        if self.sparse:
            return "the data dir cannot take back what an unreserved volume deletes; set --data-dir to ext4 or XFS"
        return TRIM_WARNING

    def plan_growth(self, root: int) -> tuple[Self, int]:
        if error := fs_control.shutdown_error(root):
            raise NotPossible(f"its file system has shut down ({error.strerror}); replace the pod")
        if not os.path.exists(self.image.path):
            raise NotPossible(f"{self.image.path} was deleted; replace the pod")
        with reopened_directory(root) as directory:
            planned = self.with_record(self._growth(directory).plan())
        return planned, planned.footprint - self.with_record(replace(planned.record, growth=None)).footprint

    def grow(self, root: int) -> None:
        with self._resizable(root) as directory:
            self._growth(directory).carry_out()

    def undo_growth(self, root: int) -> bool:
        with self._resizable(root) as directory:
            return self._growth(directory).undo()

    def in_use(self) -> bool:
        return self.image.in_use()

    def unmounting(self, root: int) -> Unmounting:
        # Unwritten data can be dropped only if no container still uses the volume. Kubelet promises that when it
        # unpublishes an inline volume, but not for a claim. And node monitors take a shutdown of XFS for a failure.
        return self.image.unmounting(root, may_discard=self.kind is Kind.INLINE and self.spec.fs_type is FsType.EXT4)

    def _prepare_replay(self, file: int) -> None:
        self.fs.prepare_replay(file, self.spec)

    @contextmanager
    def _formatted(self, file: int, flags: Collection[str], sector_size: int) -> Iterator[ReadyMount]:
        spec = self.spec
        outcome = self.fs.format(file, spec, FORMAT_TIMEOUT)
        if outcome.status:
            raise Unavailable(f"mkfs.{self.fs.name} failed ({outcome}); run `bulkhead doctor` on this node")
        files.free_zeros_in_memory(file)
        with ExitStack() as stack:
            flushes = self.kind is not Kind.LAYER  # no container outlives a reboot
            device = stack.enter_context(self.image.attached(file, sector_size, discards=self.sparse, flushes=flushes))
            mount = stack.enter_context(self._mounted(device, _writable(flags)))
            with reopened_directory(mount) as root:
                self.fs.tune(device)
                self.fs.tidy(root)
                if warning := self.discard_warning(root):
                    log.warning("%s: %s", device.path, warning)
                withheld = self._withhold_surplus(device, root)
                os.fchown(root, spec.uid, self.record.root_gid)
                os.fchmod(root, with_group(spec.mode, self.record.group))
                if spec.crash_safe:
                    os.fsync(root)
            if "ro" in flags:
                mount = stack.enter_context(self._mounted(device, flags))
            image_size = os.fstat(file).st_size
            record = replace(self.record, withheld_blocks=withheld, image_size=image_size, sector_size=sector_size)
            yield ReadyMount(mount, replace(record, growth=None))

    def _growth(self, root: int) -> ImageGrowth:
        return ImageGrowth(self.fs, self.image, device_under(root), root, self.record, self.sparse)

    @contextmanager
    def _resizable(self, root: int) -> Iterator[int]:
        """A writable mount. The journal waits for the pod's writes, so their limit is lifted meanwhile."""
        try:
            self.image.lift_io_limits(root)
            with self._mounted(device_under(root), ()) as mount, reopened_directory(mount) as directory:
                yield directory
        finally:
            if self.record.publications:
                self.image.limit_io(root, self.spec)

    def _replay_and_repair(self, file: int, device: LoopDevice) -> None:
        """The kernel replays the journal, because it keeps the image whole if a write fails, and e2fsck does not."""
        # A file system that is too damaged to mount may still be repaired.
        with suppress(OSError), self._mounted(device, ()) as mount, reopened_directory(mount) as root:
            if not self.fs.needs_check(device):
                return
            self.fs.hide_clashes(root)
        files.require_room(file, self.fs.room_to_mount(self.spec))  # the mount may have failed for want of it
        with device.open(os.O_RDWR) as unmounted:
            self.fs.check(unmounted)
        with self._mounted(device, ()) as mount, reopened_directory(mount) as root:
            self.fs.tidy(root)

    def _withhold_surplus(self, device: LoopDevice, root: int) -> int:
        size = self.spec.size
        withheld = self.fs.withheld(device, root) + os.fstatvfs(root).f_bavail - size // BLOCK
        self.fs.withhold(device, root, max(0, withheld))
        available = os.fstatvfs(root).f_bavail * BLOCK
        if available != size:
            raise Unavailable(f"the new {self.fs.name} offers {available} bytes, not {size}; report this as a bug")
        return withheld

    def _mounted(self, device: LoopDevice, flags: Collection[str]) -> AbstractContextManager[int]:
        return mounts.detached(self.fs.name, {"source": device.path, **self.fs.mount_options(self.spec)}, flags)


class ReservedImageVolume(ImageVolume):
    """Its whole image is allocated."""

    sparse = False

    @cached_property
    def footprint(self) -> int:
        return (self.record.growth or self.record).image_size or self.fs.image_size(self.spec)

    def fault(self, root: int) -> str | None:
        if (fault := super().fault(root)) or not files.has_lost_space(self.image.path):
            return fault
        return (
            f"the volume works, but its space is no longer reserved, as {self.image.path} has holes; "
            "free some of the node's disk, and replace the pod"
        )

    def _prepare_replay(self, file: int) -> None:
        files.allocate_again(file)
        super()._prepare_replay(file)


def has_failed(root: int) -> bool:
    """Return whether a file system has shut down, or is an ext4 that has turned read-only. This can block on XFS."""
    return bool(fs_control.shutdown_error(root)) or ext4.has_met_errors(device_under(root))


def _writable(flags: Collection[str]) -> set[str]:
    return set(flags) - {"ro"}
