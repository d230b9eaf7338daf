"""What the sampler knows of the node's volumes at one moment."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from bulkhead.model import Peak, Record, Traffic, Usage

NO_PEAK = Peak(0, 0)
NOT_MOUNTED = "the volume is no longer mounted there; replace the pod, unless the node has just restarted"


class Health(NamedTuple):
    faults: Mapping[str, str]  # what is wrong, by target; the target of a claim with no pod is empty
    unsafe_journal: bool = False  # a pod uses it, and a crash could damage its fsynced files
    is_broken: bool = False  # its file system has shut down or turned read-only


class Sample(NamedTuple):
    """One volume. Each figure is as it was last read."""

    record: Record
    usage: Usage | None = None  # None if it was not mounted, or did not answer
    last_known_usage: Usage | None = None  # a volume that gives no reading has not become empty
    peak: Peak = NO_PEAK
    health: Health = Health({})
    traffic: Traffic | None = None
    was_fragmented: bool = False  # set only in the last sample, when its pod ends


Snapshot = Sequence[Sample]
