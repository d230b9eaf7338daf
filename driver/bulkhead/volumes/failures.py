"""Routine work on many volumes at once, none of which may fail in silence or hold up the rest."""

import functools
import logging
import threading
import time
from collections.abc import Callable, Mapping
from enum import StrEnum
from typing import TypeVar

from bulkhead.concurrency.timeouts import Timeouts, no_answer
from bulkhead.errors import BulkheadError
from bulkhead.volumes.store.index import Store

log = logging.getLogger(__name__)

_T = TypeVar("_T")


class Operation(StrEnum):
    """The values are those of a series' label."""

    USAGE = "usage"
    HEALTH = "health"
    TRAFFIC = "traffic"
    ALLOWANCE_READING = "allowance_reading"
    ALLOWANCE = "allowance"
    TRIM = "trim"


_WORDS = {
    Operation.USAGE: "read the usage of",
    Operation.HEALTH: "check the health of",
    Operation.TRAFFIC: "count the I/O of",
    Operation.ALLOWANCE_READING: "work out the allowance of",
    Operation.ALLOWANCE: "set the allowance of",
    Operation.TRIM: "trim",
}


class Failures:
    """Counts every failure. It logs the first of each operation on a volume, and the next success."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._counts = dict.fromkeys(Operation, 0)
        self._failing: set[tuple[Operation, str]] = set()

    def counts(self) -> Mapping[Operation, int]:
        return self._counts.copy()

    def failed(self, operation: Operation, key: str, error: Exception) -> None:
        if not ((entry := self._store.get(key)) and entry.finished):  # it was deleted meanwhile
            return
        with self._lock:
            self._counts[operation] += 1
            if (operation, key) in self._failing:
                return
            self._failing = {each for each in self._failing if self._store.get(each[1])} | {(operation, key)}
        bug = None if isinstance(error, BulkheadError | OSError) else error
        log.warning("Cannot %s the volume in %s: %s", _WORDS[operation], entry.home.path, error, exc_info=bug)

    def succeeded(self, operation: Operation, key: str) -> None:
        if (operation, key) in self._failing and (entry := self._store.get(key)):
            with self._lock:
                self._failing.discard((operation, key))
            log.info("Able to %s the volume in %s again", _WORDS[operation], entry.home.path)


class Runner:
    """Runs one operation. It has threads of its own, so a volume that hangs in it still answers the others."""

    def __init__(self, operation: Operation, failures: Failures, timeout: float, patience: float = 0) -> None:
        """Callers wait `timeout` seconds for a call. It counts as failed once it has taken `patience` more."""
        self._operation = operation
        self._failures = failures
        self._timeouts = Timeouts(timeout)
        self._patience = patience
        self._late_since: dict[str, float] = {}

    def run_all(self, calls: Mapping[str, Callable[[], _T]]) -> dict[str, _T | Exception]:
        """By the volumes' keys, each call's result or exception. One that hangs gives `Unavailable`."""
        results = self._timeouts.run_all({key: functools.partial(self._run, key, call) for key, call in calls.items()})
        for key in calls.keys() - results.keys():
            results[key] = error = no_answer("the volume")
            since = self._late_since.setdefault(key, time.monotonic())
            if time.monotonic() - since >= self._patience:
                self._failures.failed(self._operation, key, error)
        return results

    def _run(self, key: str, call: Callable[[], _T]) -> _T:
        """Notes the outcome itself, since nobody waits for a call that is late."""
        try:
            result = call()
        except Exception as error:
            self._failures.failed(self._operation, key, error)
            raise
        finally:
            self._late_since.pop(key, None)
        self._failures.succeeded(self._operation, key)
        return result
