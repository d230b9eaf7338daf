"""The one loop behind all background work. It retries after any fault, and logs each fault once."""

import logging
import random
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from bulkhead.errors import BulkheadError

log = logging.getLogger(__name__)

_LONGEST_RETRY = 10.0
_STOP_PATIENCE = 5.0


def backoff(failures: int, longest: float) -> float:
    """Seconds to wait. Jittered, so that a cluster's nodes do not all come back to the API server at once."""
    return min(longest, 2.0 ** min(failures - 1, 16)) * random.uniform(0.75, 1.0)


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
