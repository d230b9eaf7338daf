"""Frees the blocks of deleted files off the caller's path. On a disk that is mounted with `discard`, that is slow."""

import contextlib
import os
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


class Reaper:
    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="reaper")

    @contextlib.contextmanager
    def deferring(self, path: Path) -> Iterator[None]:
        """If the block deletes `path`, its blocks are freed just afterwards, or when the process dies."""
        handle = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        try:
            yield
        finally:
            self._thread.submit(os.close, handle)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Removing a directory waits for a file of it that is being freed, so that must not begin until afterwards."""
        over = threading.Event()
        self._thread.submit(over.wait)
        try:
            yield
        finally:
            over.set()

    def finish(self, timeout: float) -> None:
        """Wait until what was deleted so far is free."""
        with contextlib.suppress(TimeoutError):
            self._thread.submit(lambda: None).result(timeout)
