"""What volumes need to know from the Kubernetes API. A driver with no access to it has no `Cluster`."""

from collections.abc import Sequence
from typing import Protocol

from bulkhead.model import MemoryCeiling, PodRef, Record
from bulkhead.schema import Pod


class Cluster(Protocol):
    def memory_ceiling(self, pod: PodRef) -> MemoryCeiling:
        """Answer within a few seconds, or raise `Unavailable`."""

    def stored_pod(self, pod: PodRef) -> Pod:
        """The same."""

    def kubelet_version(self, patience: float) -> tuple[int, int] | None:
        """As last read. If the node has never been read, wait that many seconds for it, and else give None."""

    def requested_by_starting_pods(self, records: Sequence[Record]) -> int:
        """What pods have requested of the disk, and their volumes among `records` have not taken yet."""
