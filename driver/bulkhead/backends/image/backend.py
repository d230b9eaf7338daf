"""Disk volumes: an image on a loop device. It is preallocated, or for an unreserved volume sparse.

The image is a little larger than the size. The surplus is withheld from the file system at every mount, so that
exactly the size is available. An unreserved volume's allowance is set by withholding more.
"""

import functools
import logging
import os
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress

from bulkhead.backends import statfs
from bulkhead.backends.image import ext4, files, growth, teardown, traffic
from bulkhead.backends.image.file_system import FileSystem
from bulkhead.backends.image.unwritten import UnwrittenData
from bulkhead.backends.interface import Home, ReadyMount, Unwritten, with_group
from bulkhead.backends.own_mounts import device_of
from bulkhead.errors import NotPossible, StillInUse, Unavailable
from bulkhead.linux import fs_control, loop, mounts, programs, syscalls
from bulkhead.linux.cgroup import UNLIMITED, IoMax, PodsCgroup
from bulkhead.linux.files import opened, reopened_directory, require_writable
from bulkhead.linux.loop import LoopDevice
from bulkhead.linux.loop_pool import LoopPool
from bulkhead.linux.reaper import Reaper
from bulkhead.model import BLOCK, MIB, FsType, Kind, Spec, Traffic, Usage, Volume

log = logging.getLogger(__name__)

FORMAT_TIMEOUT = 60
TRIM_WARNING = "this kernel lets fstrim give a volume's reserved space away; upgrade to Linux 5.19+, or trim no volume"

_DETACH_PATIENCE = 0.5
_SIZE_PER_EMPTY_BYTE = 2**14  # of a sparse image, in which only the group descriptors are written


class ImageBackend:
    """Implements `Backend`. Owns each volume's image file, and its loop device while it is mounted."""

    def __init__(self, file_system: FileSystem, loops: LoopPool, pods: PodsCgroup | None = None) -> None:
        self._fs = file_system
        self._loops = loops
        self._pods = pods or PodsCgroup()
        self._unwritten = UnwrittenData()

    def check_node(self) -> None:
        loop.load()
        require_writable("/sys/block")
        programs.locate(f"mkfs.{self._fs.name}", self._fs.package)
        if not mounts.is_supported(self._fs.name):
            raise NotPossible(f"the kernel lacks {self._fs.name}; run `modprobe {self._fs.name}` on the node")

    def footprint(self, spec: Spec) -> int:
        image_size = self._fs.image_size(spec)
        return image_size if spec.reserve else MIB + image_size // _SIZE_PER_EMPTY_BYTE

    def allocate(self, home: Home, spec: Spec) -> None:
        files.allocate(home.image, self._fs.image_size(spec), sparse=not spec.reserve)

    @contextmanager
    def create(self, home: Home, volume: Volume, flags: Collection[str]) -> Iterator[ReadyMount]:
        with opened(home.image, os.O_RDWR | os.O_NOFOLLOW) as image:
            if not files.lock(image, patience=1):
                raise Unavailable("another process has locked the new image")
            with self._formatted(image, home, volume, flags, loop.sector_size_for(image)) as mount:
                yield mount

    @contextmanager
    def reopen(self, home: Home, volume: Volume, flags: Collection[str]) -> Iterator[ReadyMount]:
        with ExitStack() as stack:
            image = stack.enter_context(opened(home.image, os.O_RDWR | os.O_NOFOLLOW))
            sector_size = volume.sector_size or loop.LARGEST_SECTOR
            if foreign := files.foreign_device(home.image):
                raise Unavailable(f"somebody attached its image to {foreign.path}; detach that first")
            if not files.lock(image):
                # A mount elsewhere, such as a container's, keeps the file system alive. Share it.
                device = stack.enter_context(files.pinned_device(image))
                if device is None:
                    raise Unavailable("another process has locked its image; this passes when that process ends")
            elif volume.spec.crash_safe:
                if volume.spec.reserve:
                    files.allocate_again(image)
                files.require_room(image, self._fs.room_to_mount(volume.spec))
                self._fs.prepare_replay(image)
                device = stack.enter_context(self._attached(image, home, volume.spec, sector_size))
                self._replay_and_repair(image, device, volume.spec)
            else:
                # With no journal and no flushes, nothing in the image can be trusted.
                self._unwritten.forget(home)
                files.wipe(image, volume.image_size or self._fs.image_size(volume.spec), sparse=not volume.spec.reserve)
                yield stack.enter_context(self._formatted(image, home, volume, flags, sector_size))
                return
            with self._mounted(device, volume.spec, _writable(flags)) as mount, reopened_directory(mount) as root:
                self._fs.tune(device)
                self._fs.restore_clashes(root)
                if volume.spec.reserve:
                    self._fs.withhold(device, root, volume.withheld_blocks)
                final = stack.enter_context(self._mounted(device, volume.spec, flags))
            yield ReadyMount(final, volume.withheld_blocks, volume.image_size, volume.sector_size, is_new=False)

    def recognises(self, home: Home) -> bool:
        return os.path.lexists(home.image)

    def measure(self, counters: os.statvfs_result, volume: Volume | None) -> Usage:
        return statfs.usage(counters, volume, self._fs.own_inodes)

    def fault(self, home: Home, volume: Volume | None, root: int) -> str | None:
        if fault := file_system_fault(root):
            return fault
        if volume and not os.path.exists(home.image):
            return f"the volume works, but {home.image} was deleted; it will not survive a reboot"
        if volume and volume.spec.reserve and files.has_lost_space(home.image):
            return (
                f"the volume works, but its space is no longer reserved, as {home.image} has holes; "
                "free some of the node's disk, and replace the pod"
            )
        return None

    def has_unsafe_journal(self, volume: Volume, root: int) -> bool:
        return volume.spec.crash_safe and ext4.is_in_writeback_mode(_device(root))

    def occupied(self, home: Home) -> int:
        return files.occupied(home.image)

    def unwritten(self, home: Home, usage: Usage | None, occupied: int) -> Unwritten:
        if usage is None:
            return self._unwritten.of_unmounted(home)
        return self._unwritten.of_mounted(home, usage, occupied, self._loops.device_of(home.label))

    def allow(self, volume: Volume, root: int, most: int) -> None:
        self._fs.withhold(_device(root), root, volume.withheld_blocks + (volume.spec.size - most) // BLOCK)

    def occupied_stretches(self, home: Home) -> Iterator[range]:
        return files.occupied_stretches(home.image)

    def trim(self, root: int, stretch: range) -> None:
        with reopened_directory(root) as directory:
            fs_control.trim(directory, stretch)

    def plan_growth(self, home: Home, volume: Volume, root: int) -> Volume:
        if error := fs_control.shutdown_error(root):
            raise NotPossible(f"its file system has shut down ({error.strerror}); replace the pod")
        if not os.path.exists(home.image):
            raise NotPossible(f"{home.image} was deleted; replace the pod")
        with reopened_directory(root) as directory:
            return growth.plan(self._fs, home, _device(root), directory, volume)

    def grow(self, home: Home, volume: Volume, root: int) -> None:
        with self._resizable(volume, root) as directory:
            growth.carry_out(self._fs, home, _device(root), directory, volume)

    def undo_growth(self, home: Home, volume: Volume, root: int) -> bool:
        with self._resizable(volume, root) as directory:
            return growth.undo(self._fs, home, _device(root), directory, volume)

    def check_io_limits(self) -> None:
        try:
            self._pods.io_max_file()
        except NotPossible as error:
            raise NotPossible(f"{error}; or remove maxBandwidth and maxIOPS") from None

    def limit_io(self, volume: Volume, root: int) -> None:
        if volume.spec.limits_io:
            self.check_io_limits()
            self._pods.limit(device_of(root), IoMax(volume.spec.max_bandwidth, volume.spec.max_iops))

    def traffic(self, home: Home) -> Traffic | None:
        device = self._loops.device_of(home.label)
        # After an unmount by hand, the device may have passed to another volume.
        is_its_own = device and device.backing_path().endswith(f"/{home.path.name}/{home.image.name}")
        return traffic.counted(home, device) if device and is_its_own else None

    def in_use(self, home: Home) -> bool:
        return files.in_use(home.image) or files.foreign_device(home.image) is not None

    @contextmanager
    def unmounting(self, volume: Volume | None, root: int) -> Iterator[Callable[[], None] | None]:
        self._pods.limit(device_of(root), UNLIMITED)  # first, or the unmount would write out at that pace
        fs_control.thaw_if_possible(root)
        self._loops.detach_stacked_on(device_of(root))
        # A mount in another namespace cannot be seen from here. Kubelet unpublishes only once the pod's containers
        # have ended, but nothing says as much of a claim. And node monitors take a shutdown of XFS for a failure.
        may_discard = volume and volume.kind is Kind.INLINE and volume.spec.fs_type is FsType.EXT4
        with teardown.held_for_discard(root) if may_discard else nullcontext() as held:
            yield None if held is None else functools.partial(teardown.discard_unwritten, held)

    def release(self, home: Home) -> None:
        if files.in_use(home.image, patience=_DETACH_PATIENCE):
            teardown.free_unreachable(home.image)
            if files.in_use(home.image, patience=_DETACH_PATIENCE):
                raise StillInUse(
                    f"{home.image} is still in use, by a mount elsewhere, a container or a swap file; "
                    "it is deleted when that ends (`losetup -j` names the device)"
                )

    def destroy(self, home: Home, reaper: Reaper) -> None:
        with suppress(FileNotFoundError), reaper.deferring(home.image):
            os.unlink(home.image)
        self._loops.release(home.label)
        self._unwritten.forget(home)

    @contextmanager
    def _formatted(
        self, image: int, home: Home, volume: Volume, flags: Collection[str], sector_size: int
    ) -> Iterator[ReadyMount]:
        spec = volume.spec
        outcome = self._fs.format(image, spec, FORMAT_TIMEOUT)
        if outcome.status:
            raise Unavailable(f"mkfs.{self._fs.name} failed ({outcome}); run `bulkhead doctor` on this node")
        files.free_zeros_in_memory(image)
        with ExitStack() as stack:
            device = stack.enter_context(self._attached(image, home, spec, sector_size))
            mount = stack.enter_context(self._mounted(device, spec, _writable(flags)))
            with reopened_directory(mount) as root:
                self._fs.tune(device)
                self._fs.tidy(root)
                if warning := discard_warning(spec, root):
                    log.warning("%s: %s", device.path, warning)
                withheld = self._make_exact(device, root, spec.size)
                os.fchown(root, spec.uid, volume.root_gid)
                os.fchmod(root, with_group(spec.mode, volume.group))
                if spec.crash_safe:
                    os.fsync(root)
            if "ro" in flags:
                mount = stack.enter_context(self._mounted(device, spec, flags))
            yield ReadyMount(mount, withheld, os.fstat(image).st_size, sector_size)

    @contextmanager
    def _resizable(self, volume: Volume, root: int) -> Iterator[int]:
        """A writable mount. The journal waits for the pod's writes, so their limit is lifted meanwhile."""
        try:
            self._pods.limit(device_of(root), UNLIMITED)
            with self._mounted(_device(root), volume.spec, ()) as mount, reopened_directory(mount) as directory:
                yield directory
        finally:
            if volume.publications:
                self.limit_io(volume, root)

    def _replay_and_repair(self, image: int, device: LoopDevice, spec: Spec) -> None:
        """The kernel replays the journal, because it keeps the image whole if a write fails, and e2fsck does not."""
        # A file system that is too damaged to mount may still be repaired.
        with suppress(OSError), self._mounted(device, spec, ()) as mount, reopened_directory(mount) as root:
            if not self._fs.needs_check(device):
                return
            self._fs.hide_clashes(root)
        files.require_room(image, self._fs.room_to_mount(spec))  # the mount may have failed for want of it
        with device.open(os.O_RDWR) as unmounted:
            self._fs.check(unmounted)
        with self._mounted(device, spec, ()) as mount, reopened_directory(mount) as root:
            self._fs.tidy(root)

    def _make_exact(self, device: LoopDevice, root: int, size: int) -> int:
        withheld = self._fs.withheld(device, root) + os.fstatvfs(root).f_bavail - size // BLOCK
        self._fs.withhold(device, root, max(0, withheld))
        available = os.fstatvfs(root).f_bavail * BLOCK
        if available != size:
            raise Unavailable(f"the new {self._fs.name} offers {available} bytes, not {size}; report this as a bug")
        return withheld

    @contextmanager
    def _attached(self, image: int, home: Home, spec: Spec, sector_size: int) -> Iterator[LoopDevice]:
        with self._loops.attach(image, home.label, sector_size, discards=not spec.reserve) as (device, status):
            if not status.direct_io:
                log.warning(
                    "%s uses buffered I/O, which caches each page twice: the data dir has no direct I/O", device.path
                )
            self._pods.limit(device.device_number(), UNLIMITED)  # its last user may have been unmounted by hand
            traffic.start_counting(image, device)
            yield device

    def _mounted(self, device: LoopDevice, spec: Spec, flags: Collection[str]) -> AbstractContextManager[int]:
        return mounts.detached(self._fs.name, {"source": device.path, **self._fs.mount_options(spec)}, flags)


def discard_warning(spec: Spec, root: int) -> str | None:
    """A reserved volume must refuse discards, and an unreserved one needs them."""
    if fs_control.can_trim(root) != spec.reserve:
        return None
    if spec.reserve:
        return TRIM_WARNING
    return "the data dir cannot take back what an unreserved volume deletes; set --data-dir to ext4 or XFS"


def file_system_fault(root: int) -> str | None:
    if error := fs_control.shutdown_error(root):
        return f"the file system has shut down ({error.strerror}); see the node's kernel log, and replace the pod"
    device = loop.device_for(syscalls.placement(root).device)
    if device and ext4.error_count(device):
        return "the file system has met errors; see the node's kernel log, and replace the pod"
    if device and ext4.warning_count(device):  # a failed write of file data is only a warning to ext4
        return "the file system has logged warnings, as it does when the node's disk fails a write; see the kernel log"
    return None


def _device(root: int) -> LoopDevice:
    device = loop.device_for(device_of(root))
    assert device is not None
    return device


def _writable(flags: Collection[str]) -> set[str]:
    return set(flags) - {"ro"}
