"""Returns to the node the deleted data that a thin volume has failed to discard.

ext4 drops its queue of discards while a write is waiting for room. That is just what happens when a pod meets ENOSPC,
deletes a file and writes again. The volume would then keep the space, and be short of room for good.
A crash drops the queue too.
"""

import time
from dataclasses import dataclass

from bulkhead.backends.runner import Failures, Operation, Runner
from bulkhead.backends.volume import ThinVolume, VolumeIndex
from bulkhead.capacity.accounts import Capacity
from bulkhead.model import MIB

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

    def __init__(self, index: VolumeIndex, capacity: Capacity, failures: Failures) -> None:
        self._index = index
        self._capacity = capacity
        self._runner = Runner(Operation.TRIM, failures, PERIOD, patience=_LONGEST_TRIM)
        self._attempts: dict[str, _Attempt] = {}

    def step(self) -> float:
        """Inode tables look the same as deleted data, so a volume that gives nothing back is tried ever more seldom."""
        now, earlier, self._attempts, due = time.monotonic(), self._attempts, {}, []
        for key, use in self._capacity.thin_use().items():
            volume = self._index.get(key) if use.surplus > _WORTH_TRIMMING else None
            if not isinstance(volume, ThinVolume) or volume.pending:
                continue
            last = earlier.get(key)
            if last and use.surplus < last.surplus + _WORTH_TRIMMING:
                self._attempts[key] = last = _Attempt(min(last.surplus, use.surplus), last.pause, last.at)
                if now < last.at + last.pause:
                    continue
                pause = min(2 * last.pause, _LONGEST_PAUSE)
            else:
                pause = PERIOD
            self._attempts[key] = _Attempt(use.surplus, pause, now)
            due.append(volume)
        self._runner.run_all(due, lambda volume: volume.trim())
        return PERIOD
