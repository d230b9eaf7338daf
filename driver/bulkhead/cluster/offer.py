"""How much of the extended resource a node offers, and when that is worth a patch."""

from collections.abc import Sequence
from dataclasses import replace

from bulkhead.cluster.facts import PodFacts
from bulkhead.model import MIB, DiskRoom
from bulkhead.volumes.charges import inline_capacity
from bulkhead.volumes.quantity import MAX_BYTES

_MARGIN_SHARE = 50
_LEAST_MARGIN = 16 * MIB


def new_offer(room: DiskRoom, pods: Sequence[PodFacts], advertised: int | None) -> int | None:
    """The total to advertise, or None if the present one will do.

    Free space moves all the time, and an offer above what fits has to be corrected at once. So where the disk
    rather than the budget sets the total, the offer stays a margin below it, and small moves need no patch.
    """
    least = _promised(pods, plausible=max(room.budget, advertised or 0))
    most = max(least, inline_capacity(room))
    margin = max(_LEAST_MARGIN, (room.free + room.inline_images - room.floor) // _MARGIN_SHARE)
    wanted = max(least, inline_capacity(replace(room, free=room.free - margin)))
    if wanted == advertised:
        return None
    if not advertised or not least <= advertised <= most:
        return wanted
    return wanted if wanted - advertised > margin or wanted == room.budget - room.claimed else None


def _promised(pods: Sequence[PodFacts], plausible: int) -> int:
    """What the pods request. A restarted kubelet fails the pods that the offer does not cover."""
    requested = sum(pod.disk_request for pod in pods if not pod.finished)
    admitted = sum(pod.disk_request for pod in pods if pod.admitted and not pod.finished)
    # A pod can name its node and request anything. Kubelet will refuse it, unless the offer is raised to meet it.
    return min(MAX_BYTES, max(admitted, min(requested, plausible)))
