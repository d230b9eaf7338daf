"""Keeps the XFS logs of unused volumes from taking the node to kubelet's eviction threshold.

A thin XFS volume needs its 10 MiB log allocated to survive a full disk. Kubelet counts the log toward no pod, so near
the threshold a few dozen empty volumes would get another pod evicted. There, an adopted volume or a layer keeps only
the start of its log until the pod uses the volume. The rest still counts as owed, so no other volume is promised it.
"""

from fractions import Fraction

from bulkhead.backends.runner import Failures, Operation, Runner
from bulkhead.backends.volume import ThinVolume, VolumeIndex
from bulkhead.capacity.accounts import Capacity
from bulkhead.capacity.room import Room
from bulkhead.model import MIB, Record

PERIOD = 1.0

# As a multiple of minFree. By default this is 20% of the disk, which is what kubelet frees when it deletes images.
_NEAR_THRESHOLD = Fraction(5, 4)
_CALL_TIMEOUT, _MAX_CALL_SECONDS = 0.2, 60.0


def may_defer_log(record: Record, room: Room) -> bool:
    """Return whether the volume's log should stay sparse for as long as the volume is unused."""
    is_near_threshold = room.on_kubelets_disk and room.above(int(room.floor * _NEAR_THRESHOLD)) < 0
    return record.is_spare_layer or (record.may_cause_pressure and is_near_threshold)


class DeferredLogs:
    """Allocates the rest of a log when its volume comes into use, or when the disk has space again."""

    def __init__(self, index: VolumeIndex, capacity: Capacity, failures: Failures) -> None:
        self._index = index
        self._capacity = capacity
        self._runner = Runner(Operation.BACKING, failures, _CALL_TIMEOUT, patience=_MAX_CALL_SECONDS)

    def step(self) -> float:
        thin = (each for each in self._index.all() if isinstance(each, ThinVolume) and not each.pending)
        if sparse := [each for each in thin if each.has_sparse_log and not each.record.is_spare_layer]:
            room, uses = self._capacity.room(), self._capacity.thin_use()

            def is_due(volume: ThinVolume) -> bool:
                has_data = volume.key in uses and uses[volume.key].used >= MIB
                return has_data or not may_defer_log(volume.record, room) or volume.is_log_in_use()

            self._runner.run_all(filter(is_due, sparse), lambda volume: volume.allocate_log())
        return PERIOD
