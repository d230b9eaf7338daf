"""Returns to the node the deleted data that an unreserved volume has failed to discard.

ext4 drops its queue of discards while a write is waiting for room. That is just what happens when a pod meets ENOSPC,
deletes a file and writes again. The volume would then keep the space, and be short of room for good.
A crash drops the queue too.
"""

import functools
import time
from dataclasses import dataclass

from bulkhead.backends.own_mounts import OwnMounts
from bulkhead.model import MIB
from bulkhead.volumes.failures import Failures, Operation, Runner
from bulkhead.volumes.space.ledger import Ledger
from bulkhead.volumes.store.index import Entry, Store

PERIOD = 3.0

_WORTH_TRIMMING = 32 * MIB  # more than a journal and bitmaps
_LONGEST_PAUSE = 600.0
_LONGEST_TRIM = 60.0


@dataclass(frozen=True, slots=True)
class _Attempt:
    surplus: int
    pause: float
    at: float


class Trimmer:
    """One thread calls `step`. It takes no volume's lock."""

    def __init__(self, store: Store, ledger: Ledger, own_mounts: OwnMounts, failures: Failures) -> None:
        self._store = store
        self._ledger = ledger
        self._mounts = own_mounts
        self._runner = Runner(Operation.TRIM, failures, PERIOD, patience=_LONGEST_TRIM)
        self._attempts: dict[str, _Attempt] = {}

    def step(self) -> float:
        """Inode tables look the same as deleted data, so a volume that gives nothing back is tried ever more seldom."""
        now, earlier, self._attempts, due = time.monotonic(), self._attempts, {}, {}
        for key, taken in self._ledger.unreserved.items():
            entry = self._store.get(key) if taken.surplus > _WORTH_TRIMMING else None
            if not (entry and entry.finished):
                continue
            last = earlier.get(key)
            if last and taken.surplus < last.surplus + _WORTH_TRIMMING:
                self._attempts[key] = last = _Attempt(min(last.surplus, taken.surplus), last.pause, last.at)
                if now < last.at + last.pause:
                    continue
                pause = min(2 * last.pause, _LONGEST_PAUSE)
            else:
                pause = PERIOD
            self._attempts[key], due[key] = _Attempt(taken.surplus, pause, now), functools.partial(self._trim, entry)
        self._runner.run_all(due)
        return PERIOD

    def _trim(self, entry: Entry) -> None:
        for stretch in entry.backend.occupied_stretches(entry.home):
            # Looked up each time, so that an unpublish has to wait for one stretch at most.
            with self._mounts.root(entry.home.label, entry.mount_path) as root:
                if root is None:
                    return
                entry.backend.trim(root, stretch)
            time.sleep(0.001)
