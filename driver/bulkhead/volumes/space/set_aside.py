"""A file that holds disk space for volumes in advance.

It must shrink when anything else needs the space, and only a running driver can see to that. So the file has no name
and is only held open, and the kernel frees it when the driver ends. A symbolic link in the data dir leads to it, for
`doctor` and for anybody who wonders what holds the disk.
"""

import errno
import fcntl
import logging
import os
from pathlib import Path

from bulkhead.linux import syscalls
from bulkhead.linux.files import opened
from bulkhead.quantity import format_bytes

log = logging.getLogger(__name__)

FILE_NAME = "set-aside"
SETTING = "--set-aside (chart value setAside)"

# Outside the driver's container the link names another process, which is unlikely to have a descriptor this high.
_DESCRIPTOR = 1000


def held_in(data_dir: Path) -> int:
    """What the running driver holds there."""
    path = data_dir / FILE_NAME
    try:
        status = path.stat()
    except OSError:
        return 0
    # The link of a driver that has died can lead to any file of the process that got its id.
    return 0 if path.is_symlink() and status.st_nlink else _held(status)


def remove_link(data_dir: Path) -> None:
    """Also removes the named file that release 0.2.0 left there."""
    path = data_dir / FILE_NAME
    if not path.is_symlink() and path.is_file():
        os.truncate(path, 0)  # XFS frees a deleted file only some time later
    if os.path.lexists(path):
        path.unlink()


class SetAside:
    """Owns the file. Callers of `resize` take turns; `size` can be read at any time."""

    def __init__(self, data_dir: Path) -> None:
        self._link = data_dir / FILE_NAME
        self._file: int | None = None
        self._length = 0  # as last set
        self._is_linked = False

    @property
    def size(self) -> int:
        """Measured each time, since anybody on the node can truncate the file."""
        return 0 if self._file is None else _held(os.fstat(self._file))

    def resize(self, size: int) -> None:
        """A full disk leaves it smaller than asked."""
        try:
            if self._file is None:
                with opened(self._link.parent, os.O_RDWR | os.O_TMPFILE) as file:
                    self._file = fcntl.fcntl(file, fcntl.F_DUPFD_CLOEXEC, _DESCRIPTOR)
            self._set_length(self._file, size)
            self._keep_linked(self._file)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise

    def _set_length(self, file: int, size: int) -> None:
        status = os.fstat(file)
        if not status.st_size == _held(status) == self._length:
            change = f"{self._link} went from {format_bytes(self._length)} to {format_bytes(_held(status))}"
            log.warning("%s, and is taken again as far as there is room; to free it, lower %s", change, SETTING)
            os.ftruncate(file, 0)
            self._length = 0
        if size < self._length:
            os.ftruncate(file, size)
        elif size > self._length:
            try:
                syscalls.fallocate(file, size, start=self._length)
            except OSError:
                os.ftruncate(file, self._length)
                raise
        self._length = size

    def _keep_linked(self, file: int) -> None:
        if self._link.is_symlink():
            return
        if self._is_linked:
            log.warning("%s was deleted, which frees nothing; to free that space, lower %s", self._link, SETTING)
        self._is_linked = False
        remove_link(self._link.parent)
        self._link.symlink_to(f"/proc/{os.getpid()}/fd/{file}")
        self._is_linked = True


def _held(status: os.stat_result) -> int:
    return min(status.st_size, status.st_blocks * 512)
