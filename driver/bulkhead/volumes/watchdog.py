"""Time limits for system calls that can hang and cannot be interrupted."""

import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from typing import Generic, TypeVar

from bulkhead.errors import Unavailable

_T = TypeVar("_T")


class Watchdog:
    """Runs calls on a thread that can be left behind. A key is skipped while its call hangs, so threads stay few."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._hung: dict[str, threading.Thread] = {}

    def run(self, key: str, call: Callable[[], _T], what: str) -> _T:
        results = self.run_all({key: call})
        if key not in results:
            raise Unavailable(f"{what} does not answer; it may be frozen (`fsfreeze -u` thaws it) or its disk may hang")
        if isinstance(result := results[key], Exception):
            raise result
        return result

    def run_all(self, calls: Mapping[str, Callable[[], _T]]) -> dict[str, _T | Exception]:
        """Each call's result or exception, in turn on one thread. Those that hang are left out."""
        self._hung = {key: thread for key, thread in self._hung.copy().items() if thread.is_alive()}
        waiting = deque((key, call) for key, call in calls.items() if key not in self._hung)
        results: dict[str, _T | Exception] = {}
        while waiting:
            worker = _Worker(waiting)
            worker.start()
            while worker.is_alive() and (left := worker.since + self._timeout - time.monotonic()) > 0:
                worker.join(left)
            with worker.handover:
                worker.abandoned = True
                results |= worker.results
                if worker.key is not None:
                    self._hung[worker.key] = worker
        return results


class _Worker(threading.Thread, Generic[_T]):
    def __init__(self, waiting: deque[tuple[str, Callable[[], _T]]]) -> None:
        super().__init__(name="watchdog", daemon=True)
        self._waiting = waiting
        self.handover = threading.Lock()
        self.abandoned = False
        self.key: str | None = None
        self.since = time.monotonic()
        self.results: dict[str, _T | Exception] = {}

    def run(self) -> None:
        while True:
            with self.handover:
                if self.abandoned or not self._waiting:
                    return
                key, call = self._waiting.popleft()
                self.key, self.since = key, time.monotonic()
            result: _T | Exception
            try:
                result = call()
            except Exception as error:
                result = error
            with self.handover:
                self.results[key], self.key = result, None
