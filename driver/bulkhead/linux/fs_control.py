"""ioctls that act on a whole mounted file system. Each takes an open directory of it."""

import contextlib
import errno
import fcntl
import os
import platform
import struct
from dataclasses import dataclass
from pathlib import Path

from bulkhead.linux.files import reopened_directory

_READ, _WRITE = (0x40000000, 0x80000000) if platform.machine().startswith("ppc") else (0x80000000, 0x40000000)

_FITHAW = _READ | _WRITE | 0x00045878
_FITRIM = _READ | _WRITE | 0x00185879
_FS_IOC_SHUTDOWN = _READ | 0x0004587D
_XFS_IOC_FSCOUNTS = _READ | 0x00205871
_XFS_IOC_SET_RESBLKS = _READ | _WRITE | 0x00105872
_XFS_IOC_GET_RESBLKS = _READ | 0x00105873
_XFS_IOC_FSGEOMETRY_V1 = _READ | 0x00705864
_XFS_IOC_FSGROWFSDATA = _WRITE | 0x0010586E
_EXT4_IOC_RESIZE_FS = _WRITE | 0x00086610
_NO_LOG_FLUSH = 2


def thaw(fd: int) -> None:
    try:
        fcntl.ioctl(fd, _FITHAW, 0)
    except OSError as error:
        if error.errno != errno.EINVAL:  # it was not frozen
            raise


def can_trim(fd: int) -> bool:
    """Asks to trim an empty range, which is refused as such only where trimming is supported."""
    try:
        fcntl.ioctl(fd, _FITRIM, bytes(24))
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.EOPNOTSUPP):
            raise
        return error.errno == errno.EINVAL
    return True


def trim(fd: int, part: range) -> None:
    """Discard the free blocks among those bytes."""
    # ext4 skips a group that it takes for trimmed, unless shorter runs are asked for than last time.
    for length, shortest in ((4096, 8192), (len(part), 0)):
        fcntl.ioctl(fd, _FITRIM, struct.pack("QQQ", part.start, length, shortest))


def shut_down(fd: int) -> None:
    """Stop all I/O and drop what is not yet written."""
    fcntl.ioctl(fd, _FS_IOC_SHUTDOWN, struct.pack("I", _NO_LOG_FLUSH))


def xfs_writable_blocks(fd: int) -> int:
    """Return an estimate, which can be off by a few MiB for each CPU."""
    blocks: int = struct.unpack_from("q", fcntl.ioctl(fd, _XFS_IOC_FSCOUNTS, bytes(32)))[0]
    return blocks


def xfs_reserve(fd: int) -> int:
    blocks: int = struct.unpack("QQ", fcntl.ioctl(fd, _XFS_IOC_GET_RESBLKS, bytes(16)))[0]
    return blocks


def xfs_reserve_filled(fd: int) -> int:
    """The blocks that the reserve really has. That is fewer than `xfs_reserve` if too few were free."""
    blocks: int = struct.unpack("QQ", fcntl.ioctl(fd, _XFS_IOC_GET_RESBLKS, bytes(16)))[1]
    return blocks


def set_xfs_reserve(fd: int, blocks: int) -> None:
    fcntl.ioctl(fd, _XFS_IOC_SET_RESBLKS, struct.pack("QQ", blocks, 0))


@dataclass(frozen=True, slots=True)
class XfsGeometry:
    group_blocks: int
    inode_size: int
    inode_share: int  # the most of its space that inodes may take, in percent
    blocks: int
    flags: int

    @property
    def has_reflinks(self) -> bool:
        return bool(self.flags & 1 << 20)


def xfs_geometry(fd: int) -> XfsGeometry:
    return XfsGeometry(*struct.unpack_from("=8xI12xIIQ52xI", fcntl.ioctl(fd, _XFS_IOC_FSGEOMETRY_V1, bytes(112))))


def grow_xfs(fd: int, blocks: int) -> None:
    fcntl.ioctl(fd, _XFS_IOC_FSGROWFSDATA, struct.pack("=QI4x", blocks, xfs_geometry(fd).inode_share))


def grow_ext4(fd: int, blocks: int) -> None:
    fcntl.ioctl(fd, _EXT4_IOC_RESIZE_FS, struct.pack("=Q", blocks))


def shutdown_error(directory: int) -> OSError | None:
    """The error with which a file system that has shut down answers. `directory` may be a pinned one."""
    try:
        # The counters of such a file system still answer. A look at an inode does not.
        os.getxattr(f"/proc/self/fd/{directory}", "user.bulkhead")
    except OSError as error:
        if error.errno not in (errno.ENODATA, errno.EOPNOTSUPP, errno.EPERM, errno.EACCES):
            return OSError(error.errno, error.strerror)
    return None


def has_xfs_shut_down(path: Path | str) -> bool:
    """Unlike `shutdown_error`, this takes no lock of the inode, so it cannot wait."""
    try:
        os.stat(path)
    except OSError as error:
        return error.errno == errno.EIO
    return False


def thaw_if_possible(root: int) -> None:
    """A frozen file system keeps its device for ever, even once it is unmounted. `root` may be pinned."""
    with contextlib.suppress(OSError), reopened_directory(root) as directory:  # one that has shut down may not open
        thaw(directory)
