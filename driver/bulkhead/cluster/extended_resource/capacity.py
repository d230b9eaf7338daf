"""How much of the extended resource a node advertises, and when that is worth a patch.

The figure is a total, not what is left: the scheduler subtracts the pods' requests itself. Take a budget of 100Gi, of
which claims hold 10Gi, and a disk with 60Gi free above `minFree`, on which inline volumes occupy 30Gi. The budget
leaves 90Gi. The disk has 90Gi for inline volumes, which is sure to hold charges of 80Gi, since an image can be an
eighth larger than its charge. So the node advertises a little under 80Gi, and never less than its pods request.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from bulkhead.cluster.client.pod_info import PodInfo
from bulkhead.model import MIB, DiskRoom, Kind, Medium, PodRef, Volume
from bulkhead.quantity import MAX_BYTES
from bulkhead.volumes.charges import inline_capacity

_MARGIN_SHARE = 50
_LEAST_MARGIN = 16 * MIB


def capacity_to_advertise(
    room: DiskRoom, pods: Sequence[PodInfo], volumes: Sequence[Volume], advertised: int | None, stuck: int = 0
) -> int | None:
    """The total to advertise, or None if the present one will do.

    Free space moves all the time, and an offer above what fits has to be corrected at once. So where the disk
    rather than the budget sets the total, the offer stays a margin below it, and small moves need no patch.
    """
    least = _promised(pods, plausible=max(room.budget, advertised or 0))
    unseen = _unrequested(pods, volumes) + stuck
    most = max(least, inline_capacity(room) - unseen)
    margin = max(_LEAST_MARGIN, (room.left + room.inline_images) // _MARGIN_SHARE)
    wanted = max(least, inline_capacity(replace(room, free=room.free - margin)) - unseen)
    if wanted == advertised:
        return None
    if not advertised or not least <= advertised <= most:
        return wanted
    return wanted if wanted - advertised > margin or wanted == room.budget - room.claimed - unseen else None


def without_a_pod(room: DiskRoom, pods: Sequence[PodInfo], volumes: Sequence[Volume]) -> int:
    """The charges of inline volumes whose pod has ended, or whose record is lost. The scheduler counts none of them."""
    held = _held(volumes)
    return max(0, room.reserved - room.claimed - held[None] - sum(held[pod.ref] for pod in pods if not pod.finished))


def not_yet_held(pods: Sequence[PodInfo], volumes: Sequence[Volume]) -> int:
    """What pods that are starting have requested, and their volumes have not taken."""
    held = _held(volumes)
    return sum(max(0, pod.disk_request - held[pod.ref]) for pod in pods if pod.pending)


def _unrequested(pods: Sequence[PodInfo], volumes: Sequence[Volume]) -> int:
    """What pods hold beyond their requests, which the scheduler takes for free. Such a pod escaped the policy."""
    held = _held(volumes)
    return held[None] + sum(max(0, held[pod.ref] - pod.disk_request) for pod in pods if not pod.finished)


def _held(volumes: Sequence[Volume]) -> Counter[PodRef | None]:
    held: Counter[PodRef | None] = Counter()
    for volume in volumes:
        if volume.kind is Kind.INLINE and volume.spec.medium is Medium.DISK and volume.publications:
            held[volume.publications[0].pod] += volume.charge
    return held


def _promised(pods: Sequence[PodInfo], plausible: int) -> int:
    """What the pods request. A restarted kubelet fails the pods that the offer does not cover."""
    requested = sum(
        pod.disk_request for pod in pods if not pod.finished and (pod.admitted or pod.disk_request <= plausible)
    )
    admitted = sum(pod.disk_request for pod in pods if pod.admitted and not pod.finished)
    # A pod can name its node and request anything. Kubelet will refuse it, unless the offer is raised to meet it.
    return min(MAX_BYTES, max(admitted, min(requested, plausible)))
