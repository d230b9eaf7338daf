"""Growing a mounted volume, for inline volumes and claims alike. Callers hold the volume's lock.

The new figures go into the record first, beside the old, and count against the budget from then. The volume then grows,
and the record is changed over. A record that still has both is finished by whoever meets it next. If that fails before
the file system has changed, the volume goes back to its old figures.
"""

import contextlib
import logging
from collections.abc import Iterator
from dataclasses import replace

from bulkhead.backends.volume import DiskVolume, ThinVolume, Volume
from bulkhead.capacity import charges
from bulkhead.capacity.accounts import Capacity
from bulkhead.capacity.limits import Limits
from bulkhead.capacity.thin_limiter import ThinLimiter
from bulkhead.errors import BulkheadError, NotPossible, Unavailable
from bulkhead.events import EventRecorder, GrowthReason, growth_events
from bulkhead.linux import fs_control
from bulkhead.model import Growth, Medium, Record, ScalingRules
from bulkhead.quantity import format_bytes
from bulkhead.volumes.cluster import Cluster
from bulkhead.volumes.request.attributes import figures_at
from bulkhead.volumes.request.size_limits import check_growth
from bulkhead.volumes.store.index import Store

log = logging.getLogger(__name__)

# Between the tries of a growth that keeps failing. Each one lifts the volume's limits on I/O for a moment.
LONGEST_PAUSE = 600.0


class Resizer:
    def __init__(
        self,
        limits: Limits,
        store: Store,
        capacity: Capacity,
        limiter: ThinLimiter,
        cluster: Cluster | None,
        events: EventRecorder,
    ) -> None:
        self._limits = limits
        self._store = store
        self._capacity = capacity
        self._limiter = limiter
        self._cluster = cluster
        self._events = events

    def grow(self, volume: Volume, size: int, asked: ScalingRules | None) -> Volume:
        """To at least `size`. Records of 0.1.0 lack the rules for inodes and `evictAt`, so `asked` can give them."""
        volume = self.resume(volume)
        if size <= volume.spec.size:
            return volume
        if not self._limits.allow_growth:
            raise NotPossible("growth is off on this node; have --allow-growth (chart value growth.enabled) turned on")
        check_growth(volume.record, size, self._limits.max_volume_size)
        volume = volume.with_record(_with_growth(volume.record, size, asked))
        requested_by_pods = self._requested_by_pods(volume)
        with _mounted_root(volume) as root:
            volume, needed = volume.plan_growth(root) if isinstance(volume, DiskVolume) else (volume, 0)
            with self._capacity.admit_growth(volume, needed, requested_by_pods):
                volume = self._store.commit(volume)
            return self.finish(volume, root)

    def resume(self, volume: Volume) -> Volume:
        """Finish what an interrupted call began, if anything."""
        if not volume.record.growth:
            return volume
        with _mounted_root(volume) as root:
            return self.finish(volume, root)

    def finish(self, volume: Volume, root: int) -> Volume:
        """Carry out the growth that is on record. `root` is the volume's mount, which need not be attached yet."""
        try:
            volume.grow(root)
        except (BulkheadError, OSError):
            with contextlib.suppress(BulkheadError, OSError):  # it stays on record, to be tried again
                if volume.undo_growth(root):
                    self._store.commit_or_defer(volume.with_record(replace(volume.record, growth=None)))
            raise
        grown = volume.with_record(volume.record.grown())
        if isinstance(grown, ThinVolume):
            self._limiter.set_limit_now(grown, root)
        grown = self._store.commit_or_defer(grown)
        change = f"grew from {format_bytes(volume.spec.size)} to {format_bytes(grown.spec.size)}"
        log.info("the volume in %s %s", volume.directory.path, change)
        self._events.record(*growth_events(grown.record, grown.spec.size, GrowthReason.GROWN, f"{change}."))
        return grown

    def _requested_by_pods(self, volume: Volume) -> int:
        """Pods that are starting come before a growth that needs the same disk."""
        competes = volume.medium is Medium.DISK and volume.charge > 0
        return self._cluster.requested_by_starting_pods(self._store.records()) if self._cluster and competes else 0


def thaw_if_growing(volume: Volume) -> None:
    """Needs no lock. A growth waits for as long as its volume is frozen, and must not keep the pod from ending."""
    if volume.record.growth:
        with contextlib.suppress(Unavailable), _mounted_root(volume) as root:
            fs_control.thaw_if_possible(root)


def _with_growth(record: Record, size: int, asked: ScalingRules | None) -> Record:
    spec = replace(record.spec, asked=record.spec.asked or asked)
    charge = charges.charge(spec.fs_type, size) if record.charge else 0
    return replace(record, spec=spec, growth=Growth(size, *figures_at(spec, size), charge))


@contextlib.contextmanager
def _mounted_root(volume: Volume) -> Iterator[int]:
    with volume.root() as root:
        if root is None:
            raise Unavailable("it is not mounted yet")
        yield root
