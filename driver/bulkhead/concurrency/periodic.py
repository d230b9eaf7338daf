"""The one loop behind all background work. It retries after any fault, and logs each fault once."""

import logging
import random
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

from bulkhead.errors import BulkheadError

log = logging.getLogger(__name__)

_Key = TypeVar("_Key")

_LONGEST_RETRY = 10.0
_STOP_PATIENCE = 5.0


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


def repeat(
    task: str, step: Callable[[], float], stopped: threading.Event, longest_retry: float = _LONGEST_RETRY
) -> threading.Thread:
    """Run `step` in a daemon thread until `stopped`. It returns the seconds to wait before its next run."""

    def run() -> None:
        failures, reported = 0, ""
        while not stopped.is_set():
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
            stopped.wait(pause)

    thread = threading.Thread(target=run, name=task, daemon=True)
    thread.start()
    return thread


@contextmanager
def repeating(task: str, step: Callable[[], float], longest_retry: float = _LONGEST_RETRY) -> Iterator[None]:
    """`repeat` until the block ends, and then wait a little for a step that is under way."""
    stopped = threading.Event()
    thread = repeat(task, step, stopped, longest_retry)
    try:
        yield
    finally:
        stopped.set()
        thread.join(_STOP_PATIENCE)
