"""Reads the volumes for everybody but the thin limiter, whose loop is too quick to share.

It takes no volume's lock and changes nothing, so it also works beside a driver.
"""

import contextlib
import math
import os
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from bulkhead.backends.runner import Failures, Operation, Runner
from bulkhead.backends.volume import DiskVolume, ThinVolume, Volume
from bulkhead.model import Peak, Record, Traffic, Usage
from bulkhead.usage.peaks import PeaksFile
from bulkhead.usage.snapshot import NO_PEAK, NOT_MOUNTED, Health, Sample, Snapshot
from bulkhead.volumes.store.index import Store
from bulkhead.volumes.store.keys import key_for

READ_TIMEOUT = 2
SAMPLE_PERIOD = 10.0
FOLLOW_PERIOD = 0.25
RECENT = 11.0  # a `max_age` just above that period, so that asking with it seldom causes a reading

_VOLUMES_A_PERIOD = 250  # with more the period grows, since pods choose how many there are


@dataclass(slots=True)
class _History:
    sample: Sample
    read_at: dict[Operation, float] = field(default_factory=dict)  # when each reading began

    def take(self, reading: Operation, began: float, result: object) -> None:
        """`result` may be an exception."""
        sample = self.with_peak_of(result)
        if began < self.read_at.get(reading, began):
            return  # a later reading has overtaken it
        self.read_at[reading] = began
        if reading is Operation.USAGE:
            usage = result if isinstance(result, Usage) else None
            self.sample = sample._replace(usage=usage, last_known_usage=usage or sample.last_known_usage)
        elif reading is Operation.TRAFFIC:
            self.sample = sample._replace(traffic=result if isinstance(result, Traffic) else None)
        elif isinstance(result, Health):
            self.sample = sample._replace(health=result)
        else:
            self.sample = sample._replace(health=Health(dict.fromkeys(_targets(sample.record), str(result))))

    def with_peak_of(self, result: object) -> Sample:
        """Every reading of usage counts toward the peak, whoever asked for it."""
        peak = self.sample.peak
        if isinstance(result, Usage) and (result.used > peak.used or result.inodes_used > peak.inodes_used):
            peak = Peak(max(peak.used, result.used), max(peak.inodes_used, result.inodes_used))
            self.sample = self.sample._replace(peak=peak)
        return self.sample


class Sampler:
    """Any thread can ask for a snapshot. A volume that hangs holds up a caller for `READ_TIMEOUT` at most."""

    def __init__(
        self, store: Store, failures: Failures, peaks: PeaksFile, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._store = store
        self._peaks = peaks
        self._clock = clock
        self._runners = {reading: Runner(reading, failures, READ_TIMEOUT) for reading in _READERS}
        self._lock = threading.Lock()
        self._reported: tuple[int, dict[Volume, _History]] = -1, {}  # with the store's version at that time
        saved = peaks.load()
        # By each volume's identity, so that a later volume of the same id has a peak of its own.
        self._histories = {
            each.identity: _History(Sample(each.record, peak=saved.get(each.record.id, NO_PEAK)))
            for each in store.all_finished()
        }

    def snapshot(self, max_age: float, *readings: Operation, only: Iterable[str] | None = None) -> Snapshot:
        """Every volume that is reported, or `only` those with these ids. Readings of `max_age` are renewed first.

        That applies to the `readings` named, of `USAGE`, `HEALTH` and `TRAFFIC`, and by default to the first alone.
        Usage costs one system call, and the others several.
        """
        with self._lock:
            if only is None:
                histories = self._reported_histories()
            else:
                volumes = filter(None, (self._store.finished(key_for(volume_id)) for volume_id in only))
                histories = {volume: self._history(volume) for volume in volumes}
        for reading in readings or [Operation.USAGE]:
            now = self._clock()
            due_since = now - max_age if max_age else math.inf
            if not (due := [it for it, past in histories.items() if past.read_at.get(reading, -math.inf) <= due_since]):
                continue
            results = self._runners[reading].run_all(due, _READERS[reading])
            with self._lock:
                for volume, result in results.items():
                    histories[volume].take(reading, now, result)
        return [history.sample for history in histories.values()]

    def last_sample(self, volume: Volume) -> Sample:
        """A fresh reading of a volume that is about to be unpublished. Only its peak is kept, so it raises no alarm."""
        result: object = None
        if volume.image:
            result = self._runners[Operation.USAGE].run_all([volume], _READERS[Operation.USAGE])[volume]
        else:  # a tmpfs cannot hang, and the hand-over to another thread would cost more than the reading
            with contextlib.suppress(OSError):
                result = volume.read_usage()
        with self._lock:
            sample = self._history(volume).with_peak_of(result)
        was_fragmented = isinstance(volume, ThinVolume) and volume.was_fragmented
        return sample._replace(usage=result if isinstance(result, Usage) else None, was_fragmented=was_fragmented)

    def step(self) -> float:
        """Read the volumes that nobody else has just read, so that peaks do not depend on anybody's asking."""
        count = len(self.snapshot(max_age=SAMPLE_PERIOD / 10))
        self.save_peaks()
        return SAMPLE_PERIOD * slowdown(count)

    def follow(self, changing: Callable[[], Iterable[Record]]) -> float:
        """Read the adopted volumes that are `changing`. Kubelet empties them before their last reading is taken."""
        self.snapshot(FOLLOW_PERIOD / 2, only=[record.id for record in changing() if record.adopted])
        return FOLLOW_PERIOD

    def save_peaks(self) -> None:
        """It also forgets the volumes that are gone."""
        with self._lock:
            present = {volume.identity for volume in self._store.all_finished()}
            self._histories = {identity: each for identity, each in self._histories.items() if identity in present}
            samples = [each.sample for each in self._histories.values()]
        self._peaks.save({each.record.id: each.peak for each in samples if each.peak != NO_PEAK})

    def _reported_histories(self) -> dict[Volume, _History]:
        """It is asked for every second, and seldom changes."""
        if (version := self._store.version) != self._reported[0]:
            volumes = (each for each in self._store.all_finished() if each.record.is_reported)
            self._reported = version, {volume: self._history(volume) for volume in volumes}
        return self._reported[1]

    def _history(self, volume: Volume) -> _History:
        if (history := self._histories.get(volume.identity)) is None:
            history = self._histories[volume.identity] = _History(Sample(volume.record))
        elif history.sample.record is not volume.record:  # it has grown or has other pods, so every reading is too old
            history.sample, history.read_at = history.sample._replace(record=volume.record), {}
        return history


def slowdown(volumes: int) -> float:
    """How many times less often than usual so many volumes are read."""
    return max(1, volumes / _VOLUMES_A_PERIOD)


def _read_health(volume: Volume) -> Health:
    faults, unsafe_journal = {}, False
    for target in _targets(volume.record):
        with volume.root_at(target if target and not volume.record.layer else volume.mount_path) as root:
            if root is None:
                if target:  # a claim with no pod need not be mounted, as after a reboot
                    faults[target] = NOT_MOUNTED
                continue
            volume.usage_from(os.fstatvfs(root))  # raises for one that gives no reading, which is a fault
            if isinstance(volume, DiskVolume):
                if fault := volume.fault(root):
                    faults[target] = fault
                unsafe_journal |= bool(target) and volume.has_unsafe_journal(root)
    return Health(faults, unsafe_journal, bool(faults) and isinstance(volume, DiskVolume) and volume.is_broken())


def _targets(record: Record) -> list[str]:
    return [each.target for each in record.publications] or [""]


_READERS: dict[Operation, Callable[[Volume], object]] = {
    Operation.USAGE: lambda volume: volume.read_usage(),
    Operation.HEALTH: _read_health,
    Operation.TRAFFIC: lambda volume: volume.image.traffic() if volume.image and not volume.record.layer else None,
}
