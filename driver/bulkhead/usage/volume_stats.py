"""The readings for NodeGetVolumeStats and NodeUnpublishVolume. They are always fresh."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from bulkhead.backends.runner import Operation
from bulkhead.backends.volume import DiskVolume, StoredVolume, Volume
from bulkhead.concurrency.timeouts import Timeouts
from bulkhead.errors import NotFound, Unavailable
from bulkhead.events import EventRecorder
from bulkhead.model import Kind, Publication, Usage
from bulkhead.usage import alerts
from bulkhead.usage.sampler import READ_TIMEOUT, Sampler
from bulkhead.usage.snapshot import Sample
from bulkhead.volumes.empty_dirs import EmptyDir
from bulkhead.volumes.layers import layers_of
from bulkhead.volumes.store.index import Store
from bulkhead.volumes.store.keys import key_for


@dataclass(frozen=True, slots=True)
class Stats:
    usage: Usage
    fault: str | None


class VolumeStats:
    def __init__(self, store: Store, sampler: Sampler, events: EventRecorder) -> None:
        self._store = store
        self._sampler = sampler
        self._events = events
        self._timeouts = Timeouts(READ_TIMEOUT)

    def stats(self, volume_id: str, path: str) -> Stats:
        key, target = key_for(volume_id), os.path.normpath(path)
        volume = self._store.finished(key)
        if volume and any(each.target == target for each in volume.record.publications):
            for sample in self._sampler.snapshot(0, Operation.USAGE, Operation.HEALTH, only=[volume_id]):
                fault = sample.health.faults.get(target) or (None if sample.usage else "its usage cannot be read")
                return Stats(sample.usage or Usage(volume.spec.size, 0, 0, volume.spec.inodes or 0, 0), fault)
        # The mount may be there although the record is lost, or lacks a claim's target for want of disk space.
        elif not (volume and volume.kind is Kind.INLINE) and path.startswith("/") and "\0" not in path:
            mounted = volume or self._store.unrecorded(Kind.INLINE, key)
            with contextlib.suppress(Unavailable, OSError):
                if stats := self._timeouts.run(path, lambda: _stats_at(mounted, path), "the volume"):
                    return stats
        raise NotFound("no such volume is published at that path; check the id and the path")

    @contextlib.contextmanager
    def last_readings(self, volume_id: str, target: Path) -> Iterator[list[tuple[Publication, Sample]]]:
        """Wraps an unpublish. It reads the volumes that this ends, and afterwards records the events for their pod."""
        ending = {volume: (use, self._sampler.last_sample(volume)) for volume, use in self._ended_by(volume_id, target)}
        try:
            yield list(ending.values())
        except Exception:  # a gate may have deleted some of its volumes, which its next unpublish will not see
            ending = {volume: last for volume, last in ending.items() if not self._store.finished(volume.key)}
            raise
        finally:
            self._events.record(*filter(None, (alerts.event_at_pod_end(it, use) for use, it in ending.values())))

    def _ended_by(self, volume_id: str, target: Path) -> list[tuple[Volume, Publication]]:
        if (volume := self._store.finished(key_for(volume_id))) is None:
            return []
        uses = [(volume, each) for each in volume.record.publications if Path(each.target) == target]
        if not uses or volume.record.covers is None:
            return uses
        covered = (self._store.finished(key_for(EmptyDir.beside(target, it).volume_id)) for it in volume.record.covers)
        layers = (each for each in layers_of(self._store, volume_id) if each.record.is_reported)
        return [(each, each.record.publications[0]) for each in (*covered, *layers) if each]


def _stats_at(volume: StoredVolume, path: str) -> Stats | None:
    with volume.root_at(path) as root:
        if root is None:
            return None
        usage, to_ask = volume.usage_from(os.fstatvfs(root)), volume if isinstance(volume, DiskVolume) else volume.image
        fault = to_ask.fault(root) if to_ask else None
    if fault is None and not isinstance(volume, Volume):
        fault = "the volume works, but its record is lost; it will not survive a reboot"
    return Stats(usage, fault)
