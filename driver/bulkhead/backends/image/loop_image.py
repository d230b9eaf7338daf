"""An image file and its loop device."""

import functools
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path

from bulkhead.backends.directory import VolumeDir
from bulkhead.backends.image import ext4, files, teardown, traffic
from bulkhead.backends.own_mounts import device_of
from bulkhead.errors import NotPossible, StillInUse
from bulkhead.linux import fs_control, loop, syscalls
from bulkhead.linux.cgroup import UNLIMITED, IoMax, PodsCgroup
from bulkhead.linux.files import opened
from bulkhead.linux.loop import LoopDevice
from bulkhead.linux.loop_pool import LoopPool
from bulkhead.linux.reaper import Reaper
from bulkhead.model import Spec, Traffic

log = logging.getLogger(__name__)

_DETACH_PATIENCE = 0.5


class LoopImage:
    """Implements `Image`."""

    def __init__(self, directory: VolumeDir, loops: LoopPool, pods: PodsCgroup) -> None:
        self._directory = directory
        self._loops = loops
        self._pods = pods
        self.path: Path = directory.image

    def open(self) -> AbstractContextManager[int]:
        return opened(self.path, os.O_RDWR | os.O_NOFOLLOW)

    @contextmanager
    def attached(self, file: int, sector_size: int, *, discards: bool, flushes: bool = True) -> Iterator[LoopDevice]:
        """`file` is the open and locked image. The device stays for as long as it is mounted."""
        label = self._directory.label
        with self._loops.attach(file, label, sector_size, discards=discards, flushes=flushes) as (device, status):
            if not status.direct_io:
                log.warning(
                    "%s uses buffered I/O, which caches each page twice: the data dir has no direct I/O", device.path
                )
            self._pods.limit(device.device_number(), UNLIMITED)  # its last user may have been unmounted by hand
            traffic.start_counting(file, device)
            yield device

    def device(self) -> LoopDevice | None:
        """The one that it was last attached to. After an unmount by hand, that may have passed to another image."""
        return self._loops.device_of(self._directory.label)

    def occupied(self) -> int:
        return files.occupied(self.path)

    def in_use(self) -> bool:
        return files.in_use(self.path) or files.foreign_device(self.path) is not None

    def fault(self, root: int) -> str | None:
        if error := fs_control.shutdown_error(root):
            return f"the file system has shut down ({error.strerror}); see the node's kernel log, and replace the pod"
        device = loop.device_for(syscalls.placement(root).device)
        if device and ext4.has_met_errors(device):
            return "the file system has met errors; see the node's kernel log, and replace the pod"
        if device and ext4.warning_count(device):  # a failed write of file data is only a warning to ext4
            return (
                "the file system has logged warnings, as it does when the node's disk fails a write; see the kernel log"
            )
        return None

    def traffic(self) -> Traffic | None:
        device = self.device()
        if device and device.backing_path().endswith(f"/{self._directory.path.name}/{self.path.name}"):
            return traffic.counted(self.path, device)
        return None

    def limit_io(self, root: int, spec: Spec) -> None:
        if spec.limits_io:
            require_io_limits(self._pods)
            self._pods.limit(device_of(root), IoMax(spec.max_bandwidth, spec.max_iops))

    def lift_io_limits(self, root: int) -> None:
        self._pods.limit(device_of(root), UNLIMITED)

    @contextmanager
    def unmounting(self, root: int, *, may_discard: bool) -> Iterator[Callable[[], None] | None]:
        self.lift_io_limits(root)  # first, or the unmount would write out at that pace
        fs_control.thaw_if_possible(root)
        self._loops.detach_stacked_on(device_of(root))
        with teardown.pinned_for_discard(root) if may_discard else nullcontext() as pinned:
            yield None if pinned is None else functools.partial(teardown.discard_unwritten, pinned)

    def wait_until_unused(self) -> None:
        if files.in_use(self.path, patience=_DETACH_PATIENCE):
            teardown.free_unreachable(self.path)
            if files.in_use(self.path, patience=_DETACH_PATIENCE):
                raise StillInUse(
                    f"{self.path} is still in use, by a mount elsewhere, a container or a swap file; "
                    "it is deleted when that ends (`losetup -j` names the device)"
                )

    def delete(self, reaper: Reaper) -> None:
        with suppress(FileNotFoundError), reaper.deferring(self.path):
            os.unlink(self.path)
        self._loops.release(self._directory.label)


def require_io_limits(pods: PodsCgroup) -> None:
    try:
        pods.io_max_file()
    except NotPossible as error:
        raise NotPossible(f"{error}; or remove maxBandwidth and maxIOPS") from None


def device_under(root: int) -> LoopDevice:
    device = loop.device_for(device_of(root))
    assert device is not None
    return device
