"""The one loop behind all background work. It retries after any fault, and logs each fault once."""

import logging
import random
import threading
import time
from collections.abc import Callable, Collection
from typing import Generic, Self, TypeVar

from bulkhead.errors import BulkheadError

log = logging.getLogger(__name__)

_Key = TypeVar("_Key")

_LONGEST_RETRY = 10.0


def backoff(failures: int, longest: float) -> float:
    """Seconds to wait. Jittered, so that a cluster's nodes do not all come back to the API server at once."""
    return min(longest, 2.0 ** min(failures - 1, 16)) * random.uniform(0.75, 1.0)


class Backoff(Generic[_Key]):
    """When to try again what has failed. The pause doubles with each failure in a row."""

    def __init__(self, first: float, longest: float) -> None:
        self._first = first
        self._longest = longest
        self._failing: dict[_Key, tuple[float, float]] = {}  # the last pause, and when it ends

    def is_due(self, key: _Key) -> bool:
        return time.monotonic() >= self._failing.get(key, (0, 0))[1]

    def failed(self, key: _Key) -> None:
        pause = min(2 * self._failing[key][0], self._longest) if key in self._failing else self._first
        self._failing[key] = pause, time.monotonic() + pause

    def keep_only(self, keys: Collection[_Key]) -> None:
        for key in self._failing.copy().keys() - set(keys):
            del self._failing[key]


class Loops:
    """Runs each step again and again, on a thread of its own, until the `with` block ends.

    Ending waits for no step, since one may hang. Every step is therefore as safe to cut short as it is to kill.
    """

    def __init__(self) -> None:
        self._stopped = threading.Event()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()

    def start(self, task: str, step: Callable[[], float], longest_retry: float = _LONGEST_RETRY) -> None:
        """`step` returns the seconds to wait before its next run. `task` completes the log line "Cannot ..."."""
        threading.Thread(target=self._run, args=[task, step, longest_retry], name=task, daemon=True).start()

    def _run(self, task: str, step: Callable[[], float], longest_retry: float) -> None:
        failures, reported = 0, ""
        while not self._stopped.is_set():
            try:
                pause = step()
            except Exception as error:
                failures += 1
                pause = backoff(failures, longest_retry)
                if str(error) != reported or failures == 1:
                    reported = str(error)
                    log.warning("Cannot %s: %s", task, error, exc_info=not isinstance(error, BulkheadError))
            else:
                if failures:
                    log.info("Able to %s again", task)
                failures = 0
            self._stopped.wait(pause)
