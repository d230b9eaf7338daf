"""Lets many clients ask for the same slow answer at the cost of one."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Generic, TypeVar

_T = TypeVar("_T")


class SharedCalls(Generic[_T]):
    """One call for each key runs at a time. Those who waited for it share the next, so no answer is stale."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._running: set[str] = set()
        self._latest: dict[str, tuple[float, Future[_T]]] = {}  # when it was begun, and its outcome

    def share(self, key: str, call: Callable[[], _T], still_wanted: Callable[[], bool]) -> _T:
        """Raises `ConnectionAbortedError` if `still_wanted` is false at first, or after a `wake`."""
        asked = time.monotonic()
        with self._changed:
            while True:
                if not still_wanted():
                    raise ConnectionAbortedError("too many clients")
                if key in self._latest and self._latest[key][0] >= asked:
                    return self._latest[key][1].result()
                if key not in self._running:
                    break
                self._changed.wait()
            self._running.add(key)
        begun = time.monotonic()
        outcome: Future[_T] = Future()
        try:
            outcome.set_result(call())
        except Exception as error:
            outcome.set_exception(error)
        with self._changed:
            self._latest[key] = begun, outcome
            self._running.remove(key)
            self._changed.notify_all()
        return outcome.result()

    def wake(self) -> None:
        with self._changed:
            self._changed.notify_all()
