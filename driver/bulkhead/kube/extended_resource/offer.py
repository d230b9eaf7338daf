"""How much of the extended resource a node advertises, and when that is worth a patch.

The figure is a total, not what is left: the scheduler subtracts the pods' requests itself. Take a budget of 100Gi, of
which claims hold 10Gi, and a disk with 60Gi free above `minFree`, on which inline volumes occupy 30Gi. The budget
leaves 90Gi. The disk has 90Gi for inline volumes, which is sure to hold charges of 80Gi, since an image can be an
eighth larger than its charge. So the node advertises a little under 80Gi, and never less than its pods request.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from bulkhead.capacity.room import DiskCapacity
from bulkhead.kube.client.pod_info import PodInfo
from bulkhead.model import MIB, Kind, Medium, PodRef, Record
from bulkhead.quantity import MAX_BYTES

_MARGIN_SHARE = 50
_LEAST_MARGIN = 16 * MIB


def capacity_to_advertise(
    disk: DiskCapacity, pods: Sequence[PodInfo], volumes: Sequence[Record], advertised: int | None, stuck: int
) -> int | None:
    """The total to advertise, or None if the present one will do. `stuck` is what has long been `without_a_pod`.

    Free space moves all the time, and an offer above what fits has to be corrected at once. So where the disk
    rather than the budget sets the total, the offer stays a margin below it, and small moves need no patch.
    """
    least = _requested(pods, plausible=max(disk.budget.total, advertised or 0))
    unseen = _unrequested(pods, volumes) + stuck
    most = max(least, disk.for_inline - unseen)
    margin = max(_LEAST_MARGIN, (disk.room.balance + disk.inline_images) // _MARGIN_SHARE)
    wanted = max(least, replace(disk, room=replace(disk.room, free=disk.room.free - margin)).for_inline - unseen)
    if wanted == advertised:
        return None
    if not advertised or not least <= advertised <= most:
        return wanted
    is_the_whole_budget = wanted == disk.budget.total - disk.claims_charged - unseen
    return wanted if wanted - advertised > margin or is_the_whole_budget else None


def without_a_pod(disk: DiskCapacity, pods: Sequence[PodInfo], volumes: Sequence[Record]) -> int:
    """The charges of inline volumes whose pod has ended, or whose record is lost. The scheduler counts none of them."""
    charged = _charges_by_pod(volumes)
    accounted_for = charged[None] + sum(charged[pod.ref] for pod in pods if not pod.finished)
    return max(0, disk.budget.charged - disk.claims_charged - accounted_for)


def requested_and_not_taken(pods: Sequence[PodInfo], volumes: Sequence[Record]) -> int:
    """What pods that are starting have requested, and their volumes have not taken yet."""
    charged = _charges_by_pod(volumes)
    return sum(max(0, pod.disk_request - charged[pod.ref]) for pod in pods if pod.pending)


def _unrequested(pods: Sequence[PodInfo], volumes: Sequence[Record]) -> int:
    """What pods have beyond their requests, which the scheduler takes for free. Such a pod escaped the policy."""
    charged = _charges_by_pod(volumes)
    return charged[None] + sum(max(0, charged[pod.ref] - pod.disk_request) for pod in pods if not pod.finished)


def _charges_by_pod(volumes: Sequence[Record]) -> Counter[PodRef | None]:
    charged: Counter[PodRef | None] = Counter()
    for volume in volumes:
        if volume.kind is Kind.INLINE and volume.spec.medium is Medium.DISK:
            charged[volume.pod] += volume.charge
    return charged


def _requested(pods: Sequence[PodInfo], plausible: int) -> int:
    """What the pods request. A restarted kubelet fails the pods that the offer does not cover."""
    requested = sum(
        pod.disk_request for pod in pods if not pod.finished and (pod.admitted or pod.disk_request <= plausible)
    )
    admitted = sum(pod.disk_request for pod in pods if pod.admitted and not pod.finished)
    # A pod can name its node and request anything. Kubelet will refuse it, unless the offer is raised to meet it.
    return min(MAX_BYTES, max(admitted, min(requested, plausible)))
