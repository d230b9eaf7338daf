"""Lets many clients ask for the same slow answer at the cost of one."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Generic, TypeVar

_T = TypeVar("_T")


class SharedCall(Generic[_T]):
    """Those who ask while the call runs share its next run, so no answer is older than its question.

    The call has a thread of its own. That leaves every caller free to give up, and keeps the memory that malloc holds
    on to for each thread from being held many times over.
    """

    def __init__(self, name: str, call: Callable[[], _T], pause: Callable[[], None] = lambda: None) -> None:
        self._call = call
        self._pause = pause  # after each run
        self._changed = threading.Condition()
        self._next: Future[_T] | None = None
        threading.Thread(target=self._work, name=name, daemon=True).start()

    def result(self, still_wanted: Callable[[], bool]) -> _T:
        """`still_wanted` is asked again at each `wake`."""
        with self._changed:
            if self._next is None:
                self._next = Future()
                self._changed.notify_all()
            outcome = self._next
            self._changed.wait_for(lambda: outcome.done() or not still_wanted())
        if not outcome.done():
            raise ConnectionAbortedError("too many clients")
        return outcome.result()

    def wake(self) -> None:
        with self._changed:
            self._changed.notify_all()

    def _work(self) -> None:
        while True:
            self._run_next()
            self.wake()
            self._pause()

    def _run_next(self) -> None:
        with self._changed:
            while self._next is None:
                self._changed.wait()
            outcome, self._next = self._next, None
        try:
            outcome.set_result(self._call())
        except Exception as error:
            outcome.set_exception(error)
