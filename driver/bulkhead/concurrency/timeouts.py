"""Time limits for system calls that can hang and cannot be interrupted."""

import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

from bulkhead.errors import Unavailable

_T = TypeVar("_T")

_MOST_IDLE_THREADS = 4
_STALL = 0.05  # with no result for this long, more threads take the calls that are waiting


def no_answer(what: str) -> Unavailable:
    return Unavailable(f"{what} does not answer; it may be frozen (`fsfreeze -u` thaws it) or its disk may hang")


class _Batch(Generic[_T]):
    """Calls that one or more threads take from `waiting`, until none is left."""

    def __init__(self, waiting: deque[tuple[str, Callable[[], _T]]]) -> None:
        self.waiting = waiting
        self.running: set[str] = set()
        self.results: dict[str, _T | Exception] = {}
        self.progressed_at = time.monotonic()
        self.lock = threading.Lock()
        self.done = threading.Event()

    def run(self) -> None:
        while True:
            with self.lock:
                if not self.waiting:
                    return
                key, call = self.waiting.popleft()
                self.running.add(key)
            result: _T | Exception
            try:
                result = call()
            except Exception as error:
                result = error
            with self.lock:
                self.results[key], self.progressed_at = result, time.monotonic()
                self.running.remove(key)


class Timeouts:
    """Runs calls on threads that can be left behind. A key is skipped while its call hangs, so threads stay few."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._hung: dict[str, _Batch[Any]] = {}
        self._idle: list[SimpleQueue[_Batch[Any]]] = []  # not an executor, whose hung threads would block the exit

    def hanging(self) -> int:
        """How many calls were given up, and have not returned since."""
        return sum(key in batch.running for key, batch in self._hung.copy().items())

    def run(self, key: str, call: Callable[[], _T], what: str) -> _T:
        results = self.run_all({key: call})
        if key not in results:
            raise no_answer(what)
        if isinstance(result := results[key], Exception):
            raise result
        return result

    def run_all(self, calls: Mapping[str, Callable[[], _T]]) -> dict[str, _T | Exception]:
        """Each call's result or exception. Those that hang are left out, and are waited for together."""
        for key, earlier in self._hung.copy().items():
            if key not in earlier.running:
                self._hung.pop(key, None)
        batch = _Batch(deque((key, call) for key, call in calls.items() if key not in self._hung))
        if not batch.waiting:
            return {}
        self._idle_thread().put(batch)
        while not batch.done.wait(_STALL) and (stalled := time.monotonic() - batch.progressed_at) < self._timeout:
            if stalled >= _STALL:
                for _ in range(min(len(batch.running), len(batch.waiting))):
                    self._idle_thread().put(batch)
        with batch.lock:
            batch.waiting.clear()
            self._hung.update(dict.fromkeys(batch.running, batch))
            return dict(batch.results)

    def _idle_thread(self) -> SimpleQueue[_Batch[Any]]:
        try:
            return self._idle.pop()
        except IndexError:
            inbox: SimpleQueue[_Batch[Any]] = SimpleQueue()
            threading.Thread(target=self._work, args=[inbox], name="timeouts", daemon=True).start()
            return inbox

    def _work(self, inbox: SimpleQueue[_Batch[Any]]) -> None:
        stays = True
        while stays:
            batch = inbox.get()
            batch.run()
            if stays := len(self._idle) < _MOST_IDLE_THREADS:
                self._idle.append(inbox)
            if not batch.running:
                batch.done.set()
