"""Threads that are given back once their work is done."""

import functools
import threading
from collections.abc import Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

_T = TypeVar("_T")

_MOST_IDLE_THREADS = 16
_MOST_SIDE_BY_SIDE = 5


def side_by_side(call: Callable[[_T], object], items: Collection[_T]) -> None:
    """Call it for each item, a few at a time. A failure begins no more, and is raised when all have ended."""
    if len(items) < 2:
        for item in items:
            call(item)
        return
    with ThreadPoolExecutor(_MOST_SIDE_BY_SIDE) as threads:
        list(threads.map(call, items))


class ShrinkingPool:
    """A `ThreadPoolExecutor` keeps every thread that it ever started, so one that has grown is replaced."""

    def __init__(self, most_threads: int, name: str) -> None:
        self._new_executor = functools.partial(ThreadPoolExecutor, most_threads, name)
        self._executor = self._new_executor()
        self._changed = threading.Condition()
        self._calls = 0
        self._has_grown = False

    def submit(self, call: Callable[..., _T], /, *arguments: object) -> Future[_T]:
        with self._changed:
            future = self._executor.submit(call, *arguments)
            self._calls += 1
            self._has_grown |= self._calls > _MOST_IDLE_THREADS
        future.add_done_callback(self._finished)
        return future

    def shutdown(self, timeout: float) -> None:
        """Wait that many seconds at most for the calls that are under way."""
        with self._changed:
            self._changed.wait_for(lambda: not self._calls, timeout)
            self._executor.shutdown(wait=False)

    def _finished(self, _: object) -> None:
        with self._changed:
            self._calls -= 1
            self._changed.notify_all()
            # Not only at zero, which one call that hangs would prevent.
            if self._has_grown and self._calls <= _MOST_IDLE_THREADS // 2:
                self._executor.shutdown(wait=False)
                self._executor, self._has_grown = self._new_executor(), False
