"""Whether the data dir can serve calls."""

import contextlib
import os
from pathlib import Path

from bulkhead.concurrency.timeouts import Timeouts
from bulkhead.errors import BulkheadError, NotPossible, Unavailable
from bulkhead.linux import fs_control
from bulkhead.linux.files import opened

HEALTH_TIMEOUT = 3  # below the probes' own


class DataDirHealth:
    def __init__(self, data_dir: Path, failure_at_start: OSError | None) -> None:
        self._data_dir = data_dir
        self._failure_at_start = failure_at_start
        self._identity = None if failure_at_start else os.stat(data_dir)
        self._timeouts = Timeouts(HEALTH_TIMEOUT)

    def check(self, *, only_curable: bool) -> None:
        """Raise if the data dir is unusable. A full one is not: volumes must still be deleted from it.

        With `only_curable`, raise only if a restart would help. It cannot cure a failed or frozen disk, and pods need
        the driver in order to leave that node.
        """
        try:
            self._timeouts.run("health", self._check, "its file system")
        except (BulkheadError, OSError) as error:
            if not only_curable or isinstance(error, NotPossible | FileNotFoundError):
                raise NotPossible(
                    f"the data dir {self._data_dir} is unusable: {error}; mend it, and restart the driver"
                ) from error

    def _check(self) -> None:
        with opened(self._data_dir, os.O_RDONLY) as directory:
            if fault := fs_control.shutdown_error(directory):
                raise fault
            if os.fstatvfs(directory).f_flag & os.ST_RDONLY:
                raise Unavailable("it is read-only")
            if self._identity is None:
                raise NotPossible(f"it failed at start ({self._failure_at_start})")
            if not os.path.samestat(os.fstat(directory), self._identity):
                raise NotPossible("it was replaced")
            # This changes nothing, but waits as any write does while the file system is frozen.
            with contextlib.suppress(FileNotFoundError):
                os.rmdir("no such directory", dir_fd=directory)
