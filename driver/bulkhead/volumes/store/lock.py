"""The lock that keeps a second driver out of the data dir, and the sign that a replacement is waiting for it."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bulkhead.linux.files import opened, try_lock
from bulkhead.model import Kind
from bulkhead.volumes.store.index import DIRECTORIES, DISK_FAILURES


class DataDirLock:
    """Both locks are on directories, so they need no free space. The kernel releases them when the process exits."""

    def __init__(self, root: Path) -> None:
        self.is_held = False
        self._root = root
        self._sign = root / DIRECTORIES[Kind.INLINE]

    def try_acquire(self) -> bool:
        """Create the data dir if it is missing, and lock it until the process exits."""
        try:
            with suppress(FileExistsError):
                self._root.mkdir(0o700, parents=True)
            lock = os.open(self._root, os.O_RDONLY | os.O_DIRECTORY)
        except OSError as error:
            if error.errno not in DISK_FAILURES:
                raise
            self.is_held = True  # the driver must still start, to unmount the volumes of pods that end
        else:
            self.is_held = try_lock(lock)
            if not self.is_held:
                os.close(lock)
        return self.is_held

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Show the running driver that its replacement is ready."""
        with opened(self._sign, os.O_RDONLY | os.O_DIRECTORY) as sign:
            fcntl.flock(sign, fcntl.LOCK_SH)
            yield

    def has_waiter(self) -> bool:
        with suppress(OSError), opened(self._sign, os.O_RDONLY | os.O_DIRECTORY) as sign:
            return not try_lock(sign)
        return False
