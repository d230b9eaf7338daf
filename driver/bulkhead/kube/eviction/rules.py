"""Who is evicted. Pure functions of a pod's limit, its volumes' usage and kubelet's figure for the rest.

The volumes' usage is always fresh. Kubelet's figure is a sum of parts that it measured at different times, up to two
minutes ago, so a pod that moves a file from an emptyDir to a volume seems for a while to hold it twice. A sum above
the limit therefore only raises a suspicion, and only the parts measured after that moment can confirm it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

from bulkhead.events import Event
from bulkhead.kube.client.pod_info import PodInfo
from bulkhead.kube.summary import Part
from bulkhead.model import Medium, Record, Spec, Usage
from bulkhead.quantity import format_bytes
from bulkhead.usage.alerts import full_mark

# Kubelet measures each part at least every two minutes. An older one means that its statistics are stuck.
_OLDEST_EVIDENCE = 150.0


class Reason(StrEnum):
    EVICT_AT = "evict_at"
    STORAGE_LIMIT = "ephemeral_storage"


@dataclass(frozen=True, slots=True)
class Breach:
    reason: Reason
    figures: str


@dataclass(frozen=True, slots=True)
class Suspicion:
    since: float
    least_in_volumes: int  # since then: a part may have been measured at any moment of that time


@dataclass(frozen=True, slots=True)
class Verdict:
    breach: Breach | None = None
    suspicion: Suspicion | None = None  # to be passed to the next call


CLEAR = Verdict()


def judge(
    pod: PodInfo,
    volumes: Sequence[Record],
    usage: Mapping[str, Usage],
    others: Sequence[Part],
    suspicion: Suspicion | None,
    now: float,
) -> Verdict:
    """`volumes` are the pod's inline ones, and `others` is kubelet's figure. What is missing counts as nothing."""
    for volume in volumes:
        if volume.id in usage and (figures := _at_mark(volume.spec, usage[volume.id])):
            return Verdict(Breach(Reason.EVICT_AT, f'volume "{volume.publications[0].name}" {figures}'))
    if pod.storage_limit is None:
        return CLEAR
    return _judge_sum(pod.storage_limit, disk_used(volumes, usage), others, suspicion, now)


def has_a_limit(pod: PodInfo, volumes: Sequence[Record]) -> bool:
    """One that is the driver's to enforce. With only adopted volumes, a pod's own limit is kubelet's business."""
    hides_some = pod.storage_limit is not None and any(map(_is_hidden_from_kubelet, volumes))
    return hides_some or any(volume.spec.evict_at is not None for volume in volumes)


def can_breach(pod: PodInfo, volumes: Sequence[Record], others: Sequence[Part]) -> bool:
    """Whether writing to these volumes could lead to a breach, so that they are worth reading often."""
    if any(volume.spec.evict_at is not None for volume in volumes):
        return True
    size = disk_size(volumes)
    return pod.storage_limit is not None and size > 0 and size + _total(others) > pod.storage_limit


def size_warning(pod: PodInfo, volumes: Sequence[Record]) -> Event | None:
    """If the pod has reserved more than its limit lets it use. A thin volume's size is only a ceiling."""
    reserved = [volume for volume in volumes if volume.charge and volume.spec.medium is Medium.DISK]
    if pod.storage_limit is None or (size := disk_size(reserved)) <= pod.storage_limit:
        return None
    one = f'Volume "{reserved[0].publications[0].name}"'
    subject = one if len(reserved) == 1 else f"The pod's {len(reserved)} Disk volumes"
    message = (
        f"{subject} can hold {format_bytes(size)}, which counts toward the pod's ephemeral-storage limit "
        f"of {format_bytes(pod.storage_limit)}. Raise the limit or lower the size."
    )
    return Event(pod.ref, "VolumeLargerThanLimit", message)


def disk_size(volumes: Sequence[Record]) -> int:
    return sum(volume.spec.size for volume in volumes if _is_hidden_from_kubelet(volume))


def disk_used(volumes: Sequence[Record], usage: Mapping[str, Usage]) -> int:
    return sum(usage[volume.id].used for volume in volumes if _is_hidden_from_kubelet(volume) and volume.id in usage)


def _is_hidden_from_kubelet(volume: Record) -> bool:
    """Whether it takes the node's disk and is missing from kubelet's figure. An adopted volume is in that figure."""
    return volume.spec.medium is Medium.DISK and not volume.adopted


def _at_mark(spec: Spec, usage: Usage) -> str | None:
    """The figures, if the volume has reached its `evictAt`. A share is one of the bytes or of the inodes."""
    mark, share = spec.evict_at, spec.evict_share
    if mark is not None and usage.used >= min(mark, full_mark(spec)):
        return f"holds {format_bytes(usage.used)} of {format_bytes(spec.size)}, and its evictAt is {format_bytes(mark)}"
    if share is not None and usage.inodes_used >= usage.inodes * share > 0:
        return f"has used {usage.inodes_used} of its {usage.inodes} inodes, and its evictAt is {float(share * 100):g}%"
    return None


def _judge_sum(limit: int, in_volumes: int, others: Sequence[Part], earlier: Suspicion | None, now: float) -> Verdict:
    if in_volumes > limit:
        return Verdict(_over_limit(limit, in_volumes, 0), earlier)
    elsewhere = _total(others)
    if in_volumes == 0 or in_volumes + elsewhere <= limit:  # with empty volumes, kubelet's own rule is the same
        return CLEAR
    if earlier is None or earlier.least_in_volumes + elsewhere <= limit:
        return Verdict(suspicion=Suspicion(now, in_volumes))
    suspicion = Suspicion(earlier.since, min(earlier.least_in_volumes, in_volumes))
    after = max(suspicion.since, now - _OLDEST_EVIDENCE)
    confirmed = _total([part for part in others if after < part.sampled_at <= now])
    if suspicion.least_in_volumes + confirmed > limit:
        return Verdict(_over_limit(limit, in_volumes, confirmed), suspicion)
    if now - suspicion.since > _OLDEST_EVIDENCE:
        # Kubelet measures a configMap only once. Start again, so that what the volumes have gained since can decide.
        return Verdict(suspicion=Suspicion(now, in_volumes))
    return Verdict(suspicion=suspicion)


def _total(parts: Sequence[Part]) -> int:
    return sum(part.used for part in parts)


def _over_limit(limit: int, in_volumes: int, elsewhere: int) -> Breach:
    figures = f"its Disk volumes hold {format_bytes(in_volumes)}"
    if elsewhere:
        figures += (
            f" and its logs, writable layers and emptyDirs {format_bytes(elsewhere)},"
            f" together {format_bytes(in_volumes + elsewhere)}"
        )
    return Breach(Reason.STORAGE_LIMIT, f"{figures}, above its ephemeral-storage limit of {format_bytes(limit)}")
