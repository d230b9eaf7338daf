"""What volumes need to know from the Kubernetes API. A driver with no access to it has no `Cluster`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from bulkhead.model import PodRef, Record


@dataclass(frozen=True, slots=True)
class MemoryCeiling:
    """The most that a pod's Memory volume may hold."""

    size: int
    reason: str  # what sets it, such as "the pod's memory limit"


class Cluster(Protocol):
    def memory_ceiling(self, pod: PodRef) -> MemoryCeiling:
        """Answer within a few seconds, or raise `Unavailable`."""

    def kubelet_version(self, patience: float) -> tuple[int, int] | None:
        """As last read. If the node has never been read, wait that many seconds for it, and else give None."""

    def requested_by_starting_pods(self, records: Sequence[Record]) -> int:
        """What pods have requested of the disk, and their volumes among `records` have not taken yet."""
