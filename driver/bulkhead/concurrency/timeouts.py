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


def no_answer(what: str) -> Unavailable:
    return Unavailable(f"{what} does not answer; it may be frozen (`fsfreeze -u` thaws it) or its disk may hang")


class _Batch(Generic[_T]):
    """Calls that one thread takes from `waiting`, until none is left or the thread is given up on."""

    def __init__(self, waiting: deque[tuple[str, Callable[[], _T]]]) -> None:
        self._waiting = waiting
        self.handover = threading.Lock()
        self.done = threading.Event()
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


class Timeouts:
    """Runs calls on a thread that can be left behind. A key is skipped while its call hangs, so threads stay few."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._hung: dict[str, threading.Event] = {}
        self._idle: list[SimpleQueue[_Batch[Any]]] = []  # not an executor, whose hung threads would block the exit

    def run(self, key: str, call: Callable[[], _T], what: str) -> _T:
        results = self.run_all({key: call})
        if key not in results:
            raise no_answer(what)
        if isinstance(result := results[key], Exception):
            raise result
        return result

    def run_all(self, calls: Mapping[str, Callable[[], _T]]) -> dict[str, _T | Exception]:
        """Each call's result or exception, in turn on one thread. Those that hang are left out."""
        for key, done in self._hung.copy().items():
            if done.is_set():
                self._hung.pop(key, None)
        waiting = deque((key, call) for key, call in calls.items() if key not in self._hung)
        results: dict[str, _T | Exception] = {}
        while waiting:
            batch = _Batch(waiting)
            self._idle_thread().put(batch)
            while not batch.done.is_set() and (left := batch.since + self._timeout - time.monotonic()) > 0:
                batch.done.wait(left)
            with batch.handover:
                batch.abandoned = True
                results |= batch.results
                if batch.key is not None:
                    self._hung[batch.key] = batch.done
        return results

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
            batch.done.set()
