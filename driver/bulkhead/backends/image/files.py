"""Image files, and who is using one.

An image is locked with flock before it is attached. The loop device holds the same open file, so the lock lasts exactly
as long as the attachment, even after the driver dies. An image that can be locked has no loop device of ours.
"""

import contextlib
import errno
import os
import time
from collections.abc import Iterator
from pathlib import Path

from bulkhead.errors import NoRoom
from bulkhead.linux import loop, loop_pool, mount_table, syscalls
from bulkhead.linux.files import opened, try_lock
from bulkhead.linux.loop import LoopDevice
from bulkhead.quantity import format_bytes

_CHUNK = 64 * 1024


def reserves_space(directory: Path) -> bool:
    """Whether preallocated space stays an image's own there. Copy-on-write file systems give it up."""
    return mount_table.entry_under(directory).fs_type in ("ext4", "xfs")


def allocate(path: Path, size: int, *, sparse: bool) -> None:
    with opened(path, os.O_RDWR | os.O_CREAT | os.O_EXCL) as image:
        if sparse or not _fallocate(image, size):
            os.ftruncate(image, size)


def extend(image: int, size: int, *, sparse: bool) -> None:
    """The new length is on disk when this returns, so no power cut leaves a file system longer than its image."""
    if sparse or not _fallocate(image, size, start=os.fstat(image).st_size):
        os.ftruncate(image, size)
    os.fsync(image)


def allocate_again(image: int) -> None:
    """Fill the holes that a copy of the data dir has made, if the disk has room for all of them."""
    status, disk = os.fstat(image), os.fstatvfs(image)
    if status.st_size - status.st_blocks * 512 <= disk.f_bavail * disk.f_frsize:
        try:
            _fallocate(image, status.st_size)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):  # XFS wants room even where there is no hole
                raise


def require_room(image: int, wanted: int) -> None:
    """Raise unless the disk can fill that much of the image's holes."""
    status, disk = os.fstat(image), os.fstatvfs(image)
    needed, free = min(wanted, status.st_size - status.st_blocks * 512), disk.f_bavail * disk.f_frsize
    if needed > free:
        raise NoRoom(
            f"the node's disk has {format_bytes(free)} free, and the volume's journal needs {format_bytes(needed)}; "
            "free some of that disk, and the pod starts with its data"
        )


def has_lost_space(path: Path) -> bool:
    """Whether an image has holes, in a place where it would otherwise keep its space."""
    status = os.lstat(path)
    return status.st_blocks * 512 < status.st_size and reserves_space(path)


def free_zeros_in_memory(image: int) -> None:
    """On a tmpfs, give back the zeros that mkfs wrote, such as XFS's log. They would stay charged to the driver."""
    if not _is_in_memory(image):
        return
    zeros, offset = bytes(_CHUNK), 0
    try:
        while True:
            offset = os.lseek(image, offset, os.SEEK_DATA)
            if os.pread(image, _CHUNK, offset) == zeros:
                syscalls.punch_hole(image, offset, _CHUNK)
            offset += _CHUNK
    except OSError as error:
        if error.errno != errno.ENXIO:  # no more data
            raise


def wipe(image: int, size: int, *, sparse: bool) -> None:
    """Make an image read as zeros again. Unless it is sparse, it keeps its space if possible."""
    if os.fstat(image).st_size > size:  # it had begun to grow
        os.ftruncate(image, size)
    if sparse or not _fallocate(image, size, zero=True):
        os.ftruncate(image, 0)
        if sparse or not _fallocate(image, size):
            os.ftruncate(image, size)


def lock(image: int, *, patience: float = 0) -> bool:
    """Patience is for just after an unmount, when udev may still have the device open."""
    deadline = time.monotonic() + patience
    pause = 0.001
    while not try_lock(image):
        if time.monotonic() >= deadline:
            return False
        time.sleep(pause)
        pause = min(2 * pause, 0.05)
    return True


@contextlib.contextmanager
def pinned_device(image: int) -> Iterator[LoopDevice | None]:
    """Our device for `image`, if it has one. It is held open, so that it cannot pass to another image."""
    wanted = os.fstat(image)

    def is_for_image(device: LoopDevice) -> bool:
        status = device.status() if device.backing_path() else None
        return status is not None and status.backing_file == (wanted.st_dev, wanted.st_ino)

    device = next(filter(is_for_image, filter(loop_pool.is_private, loop.devices())), None)
    with device.open() if device else contextlib.nullcontext():
        yield device if device and is_for_image(device) else None


def foreign_device(path: Path) -> LoopDevice | None:
    """A device that somebody else attached, as an admin might. Matched by name, so as not to open it."""
    first_private = loop.number_limit() // 2
    ending = f"/{path.parent.name}/{path.name}"
    return next(
        (each for each in loop.devices() if each.number < first_private and each.backing_path().endswith(ending)), None
    )


def in_use(path: Path, *, patience: float = 0) -> bool:
    try:
        with opened(path, os.O_RDONLY | os.O_NOFOLLOW) as image:
            return not lock(image, patience=patience)
    except FileNotFoundError:
        return False


def occupied(path: Path) -> int:
    try:
        return os.lstat(path).st_blocks * 512
    except FileNotFoundError:
        return 0


def _is_in_memory(image: int) -> bool:
    return os.major(os.fstat(image).st_dev) == 0 and mount_table.entry_of(image).fs_type in ("tmpfs", "devtmpfs")


def _fallocate(image: int, size: int, *, zero: bool = False, start: int = 0) -> bool:
    """False where the file system cannot, and on a tmpfs, whose pages would be charged to the driver."""
    if _is_in_memory(image):
        return False
    try:
        syscalls.fallocate(image, size, zero=zero, start=start)
    except OSError as error:
        if error.errno != errno.EOPNOTSUPP:
            raise
        return False
    return True
