"""One lock for each key, which is a volume's."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from bulkhead.errors import InProgress


class KeyedLock:
    def __init__(self) -> None:
        self._guard = threading.Lock()
        self._locked: set[str] = set()

    @contextmanager
    def hold(self, key: str) -> Iterator[None]:
        """Never waits: kubelet's retries of a hung call would queue up behind it and use up the threads."""
        with self._guard:
            if key in self._locked:
                raise InProgress("another call on this volume is still running; this passes when it ends")
            self._locked.add(key)
        try:
            yield
        finally:
            with self._guard:
                self._locked.remove(key)
