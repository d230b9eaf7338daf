"""Usage and health of a mounted volume, from the file system's counters. Nothing here walks a directory."""

import errno
import os

from bulkhead.backends import tmpfs
from bulkhead.backends.image import ext4, xfs
from bulkhead.linux import loop, syscalls
from bulkhead.model import FsType, Spec, Usage

_OWN_INODES = {FsType.EXT4: ext4.OWN_INODES, FsType.XFS: xfs.OWN_INODES, FsType.TMPFS: tmpfs.OWN_INODES}


def usage(counters: os.statvfs_result, spec: Spec | None) -> Usage:
    """Without a spec, as when the record is lost, the totals are the file system's own."""
    available = counters.f_bavail * counters.f_frsize
    size = spec.size if spec else (counters.f_blocks - counters.f_bfree) * counters.f_frsize + available
    available = min(available, size)
    inodes = max(0, counters.f_files - (_OWN_INODES[spec.fs_type] if spec else 0))
    return Usage(size, size - available, available, inodes, max(0, inodes - counters.f_ffree))


def shutdown_error(directory: int) -> OSError | None:
    try:
        # The counters of a file system that has shut down still answer. A look at an inode does not.
        os.getxattr(f"/proc/self/fd/{directory}", "user.bulkhead")
    except OSError as error:
        if error.errno not in (errno.ENODATA, errno.EOPNOTSUPP, errno.EPERM, errno.EACCES):
            return OSError(error.errno, error.strerror)
    return None


def fault(root: int) -> str | None:
    if error := shutdown_error(root):
        return f"the file system has shut down ({error.strerror}); see the node's kernel log, and replace the pod"
    device = loop.device_for(syscalls.placement(root).device)
    if device and ext4.error_count(device):
        return "the file system has met errors; see the node's kernel log, and replace the pod"
    return None
