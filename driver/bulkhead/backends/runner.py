"""Routine work on many volumes at once, none of which may fail in silence or hold up the rest."""

import functools
import logging
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from enum import StrEnum
from typing import TypeVar

from bulkhead.backends.volume import Volume, VolumeIndex
from bulkhead.concurrency.timeouts import Timeouts, no_answer
from bulkhead.errors import BulkheadError

log = logging.getLogger(__name__)

_T = TypeVar("_T")
_V = TypeVar("_V", bound=Volume)


class Operation(StrEnum):
    """The values are those of a series' label."""

    USAGE = "usage"
    HEALTH = "health"
    TRAFFIC = "traffic"
    THIN_READING = "allowance_reading"
    THIN_LIMIT = "allowance"  # the manual's word for a thin volume's limit
    WRITE_OUT = "write_out"
    BACKING = "backing"
    TRIM = "trim"
    END_WAIT = "end_wait"


_WORDS = {
    Operation.USAGE: "read the usage of",
    Operation.HEALTH: "check the health of",
    Operation.TRAFFIC: "count the I/O of",
    Operation.THIN_READING: "work out the allowance of",
    Operation.THIN_LIMIT: "set the allowance of",
    Operation.WRITE_OUT: "write out the data of",
    Operation.BACKING: "allocate the blocks of",
    Operation.TRIM: "trim",
    Operation.END_WAIT: "end the wait for room in",
}


class Failures:
    """Counts every failure. It logs the first of each operation on a volume, and the next success."""

    def __init__(self, index: VolumeIndex) -> None:
        self._index = index
        self._lock = threading.Lock()
        self._counts = dict.fromkeys(Operation, 0)
        self._failing: set[tuple[Operation, str]] = set()

    def counts(self) -> Mapping[Operation, int]:
        return self._counts.copy()

    def failed(self, operation: Operation, volume: Volume, error: Exception) -> None:
        if (present := self._index.get(volume.key)) is None or present.pending:  # it was deleted meanwhile
            return
        with self._lock:
            self._counts[operation] += 1
            if (operation, volume.key) in self._failing:
                return
            self._failing = {each for each in self._failing if self._index.get(each[1])} | {(operation, volume.key)}
        bug = None if isinstance(error, BulkheadError | OSError) else error
        log.warning("Cannot %s the volume in %s: %s", _WORDS[operation], volume.directory.path, error, exc_info=bug)

    def succeeded(self, operation: Operation, volume: Volume) -> None:
        if self._failing and (operation, volume.key) in self._failing:
            with self._lock:
                self._failing.discard((operation, volume.key))
            log.info("Able to %s the volume in %s again", _WORDS[operation], volume.directory.path)


class Runner:
    """Runs one operation. It has threads of its own, so a volume that hangs in it still answers the others."""

    def __init__(self, operation: Operation, failures: Failures, timeout: float, patience: float = 0) -> None:
        """Callers wait `timeout` seconds for a call. It counts as failed once it has taken `patience` more."""
        self._operation = operation
        self._failures = failures
        self._timeouts = Timeouts(timeout)
        self._patience = patience
        self._late_since: dict[str, float] = {}

    def run_all(self, volumes: Iterable[_V], call: Callable[[_V], _T]) -> dict[_V, _T | Exception]:
        """The result or the exception for each volume. One that hangs gives `Unavailable`."""
        by_key = {volume.key: volume for volume in volumes}
        results = self._timeouts.run_all({key: functools.partial(self._run, call, by_key[key]) for key in by_key})
        for key in by_key.keys() - results.keys():
            results[key] = error = no_answer("the volume")
            since = self._late_since.setdefault(key, time.monotonic())
            if time.monotonic() - since >= self._patience:
                self._failures.failed(self._operation, by_key[key], error)
        return {volume: results[key] for key, volume in by_key.items()}

    def _run(self, call: Callable[[_V], _T], volume: _V) -> _T:
        """Notes the outcome itself, since nobody waits for a call that is late."""
        try:
            result = call(volume)
        except Exception as error:
            self._failures.failed(self._operation, volume, error)
            raise
        finally:
            self._late_since.pop(volume.key, None)
        self._failures.succeeded(self._operation, volume)
        return result
