"""A file that holds disk space for volumes in advance, so that the node's image cache grows around it.

An unreserved volume's allowance counts this space as room, and stays as it is while the driver is down. Nobody would
then shrink the file as the volume fills. So while there are such volumes the file is only held open, with no name, and
the kernel frees it if the driver dies. A symbolic link then takes its place, through which `doctor` can see it.
"""

import contextlib
import errno
import os
from pathlib import Path

from bulkhead.linux import syscalls

FILE_NAME = "set-aside"


def held_in(data_dir: Path) -> int:
    """What a driver, running or not, holds there."""
    path = data_dir / FILE_NAME
    try:
        status = path.stat()
    except OSError:
        return 0
    # The link of a driver that has died can lead to any file of the process that got its id.
    return 0 if path.is_symlink() and status.st_nlink else min(status.st_size, status.st_blocks * 512)


class SetAside:
    """Owns the file. Callers take turns; `size` can be read at any time, and is never more than is held."""

    def __init__(self, data_dir: Path) -> None:
        self._path = data_dir / FILE_NAME
        self._file: int | None = None
        self._is_named = True
        self.size = 0
        if self._path.is_file() and not self._path.is_symlink() and held_in(data_dir) == self._path.stat().st_size:
            self._file = os.open(self._path, os.O_RDWR | os.O_NOFOLLOW)
            self.size = os.fstat(self._file).st_size
        elif os.path.lexists(self._path):
            self._path.unlink()

    def resize(self, size: int, *, outlive_driver: bool) -> None:
        """A full disk leaves it smaller than asked."""
        if self._file is not None and (size == 0 or (outlive_driver and not self._is_named)):
            self._drop(self._file)  # a file that has lost its name cannot get one again
        if size == 0:
            return
        try:
            if self._file is None:
                self._file, self._is_named = os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600), True
            if self._is_named and not outlive_driver:
                self._path.unlink(missing_ok=True)
                self._is_named = False
                self._path.symlink_to(f"/proc/{os.getpid()}/fd/{self._file}")
        except OSError as error:
            _pass_if_full(error)
        if self._file is not None and size != self.size:
            self._set_length(self._file, size)

    def _set_length(self, file: int, size: int) -> None:
        if size > self.size:
            try:
                syscalls.fallocate(file, size, start=self.size)
            except OSError as error:
                os.ftruncate(file, self.size)
                _pass_if_full(error)
            else:
                self.size = size
        else:
            self.size = size
            os.ftruncate(file, size)

    def _drop(self, file: int) -> None:
        self._file, self.size = None, 0
        with contextlib.ExitStack() as stack:
            stack.callback(os.close, file)
            self._path.unlink(missing_ok=True)
            os.ftruncate(file, 0)  # XFS frees a deleted file only some time after it is closed


def _pass_if_full(error: OSError) -> None:
    if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        raise error
