"""Giving a claim's files to a pod's fsGroup. Kubelet leaves that to a driver that takes the group in its calls."""

import errno
import itertools
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from bulkhead.backends.volume import with_group
from bulkhead.concurrency.timeouts import Timeouts
from bulkhead.linux import syscalls
from bulkhead.linux.files import pinned_directory, reopened_directory
from bulkhead.linux.walk import walk

_FILES_AT_A_TIME = 100
_NEARLY_NO_BLOCKS = 256  # XFS wants room for a whole transaction


def give_to_group(mountpoint: Path, group: int, timeouts: Timeouts) -> None:
    """A large tree may take any time, but a frozen one is given up on when one batch of files takes too long."""
    steps = _steps(mountpoint, group)
    while timeouts.run(str(mountpoint), lambda: list(itertools.islice(steps, _FILES_AT_A_TIME)), "the volume"):
        pass


def _steps(mountpoint: Path, group: int) -> Iterator[None]:
    with pinned_directory(mountpoint) as handle, reopened_directory(handle) as root:
        _give(root, os.fstat(root), group)
        for file, status in walk(root):
            if not stat.S_ISLNK(status.st_mode):
                _give(file, status, group)
            yield
        syscalls.call("syncfs", root)  # on XFS an fsync of the root would not cover the files after it


def _give(file: int, status: os.stat_result, group: int) -> None:
    """As kubelet does. The mode is set after the group, because chown clears the setuid bit."""
    mode = stat.S_IMODE(status.st_mode)
    mode = with_group(mode, group) if stat.S_ISDIR(status.st_mode) else mode | 0o660
    try:
        os.chown(f"/proc/self/fd/{file}", -1, group)
        os.chmod(f"/proc/self/fd/{file}", mode)
    except OSError as error:
        # An immutable file, or one whose ACL needs a block of a full volume, does not stop kubelet either.
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT) and os.fstatvfs(file).f_bavail < _NEARLY_NO_BLOCKS
        if error.errno != errno.EPERM and not is_full:
            raise
