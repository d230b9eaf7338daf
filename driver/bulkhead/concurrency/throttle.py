"""Keeps a burst of heavy calls from crowding out the light ones."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager


class Throttle:
    """Lets `width` callers in at a time. One that stays past its `turn` stops counting, so a hang starves nobody.

    While there are no more than `few` callers in all, none has to wait.
    """

    def __init__(self, width: int, turn: float, few: int = 0) -> None:
        self._width = width
        self._turn = turn
        self._few = few
        self._queue = threading.Lock()  # so that only the first in line is ever woken
        self._changed = threading.Condition()
        self._callers: set[object] = set()
        self._turn_ends: dict[object, float] = {}

    @contextmanager
    def enter(self) -> Iterator[None]:
        self._callers.add(caller := object())
        with self._queue, self._changed:
            while len(self._callers) > self._few and len(ends := self._running_turns()) >= self._width:
                self._changed.wait(min(ends) - time.monotonic())
            self._turn_ends[caller] = time.monotonic() + self._turn
        try:
            yield
        finally:
            with self._changed:
                self._callers.remove(caller)
                del self._turn_ends[caller]
                self._changed.notify()

    def _running_turns(self) -> list[float]:
        return [end for end in self._turn_ends.values() if end > time.monotonic()]
