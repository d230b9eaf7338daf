"""Lets background work share something until its owner needs it alone."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class SharedLock:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._inside = 0
        self._closed = False

    @contextmanager
    def try_shared(self) -> Iterator[bool]:
        """Never waits. Yields False while the owner has it or waits for it."""
        with self._changed:
            allowed = not self._closed
            self._inside += allowed
        try:
            yield allowed
        finally:
            with self._changed:
                self._inside -= allowed
                self._changed.notify_all()

    @contextmanager
    def exclusive(self, patience: float) -> Iterator[None]:
        """Keeps others out, and first waits that many seconds at most for those who are inside."""
        with self._changed:
            self._closed = True
            self._changed.wait_for(lambda: not self._inside, patience)
        try:
            yield
        finally:
            self._closed = False
