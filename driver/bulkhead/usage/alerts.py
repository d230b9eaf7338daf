"""Which events a volume's pods get about its usage and health. Pure functions of samples."""

from collections.abc import Callable, Iterator, Set
from dataclasses import dataclass, replace
from enum import StrEnum

from bulkhead.adoption import just_below
from bulkhead.backends.volume import FRAGMENTED
from bulkhead.events import Event, subject
from bulkhead.model import (
    DEFAULT_DRIVER_NAME,
    KIB,
    LARGEST_UNRESERVED_SIZE,
    MIB,
    FsType,
    InodeRule,
    Kind,
    Medium,
    PodRef,
    Publication,
    Record,
    Spec,
    Usage,
)
from bulkhead.quantity import format_bytes, quantity_bytes, round_down
from bulkhead.usage.snapshot import NOT_MOUNTED, Sample, Snapshot

_NEARLY = 0.9
_EXT4_GROUP = 128 * MIB  # ext4 gains inodes only with a new group of blocks

VolumeAndPod = tuple[str, PodRef]  # the volume's id comes first


@dataclass(frozen=True, slots=True)
class GrowthOffer:
    """What a volume can grow to on a node where growth is on."""

    driver_name: str
    largest_size: int | None
    pod_limit: Callable[[PodRef, Medium], int | None]  # its memory or ephemeral-storage limit
    grows_ext4: bool


class Alarm(StrEnum):
    """The values are the reasons of events."""

    NEARLY_FULL = "VolumeNearlyFull"
    FULL = "VolumeFull"
    OUT_OF_INODES = "VolumeOutOfInodes"


def _reason(alarm: Alarm, record: Record) -> str:
    if record.layer is None:
        return alarm
    return "LayerNearlyFull" if alarm is Alarm.NEARLY_FULL else "LayerFull"


def full_mark(spec: Spec) -> int:
    """The usage at which writes may start to fail. ext4 and XFS refuse a large one with up to 4 MiB free."""
    return spec.size - (min(spec.size // 50, 5 * MIB) if spec.medium is Medium.DISK else 0)


def alarms(record: Record, usage: Usage, before: frozenset[Alarm]) -> frozenset[Alarm]:
    """Hysteresis: an alarm stays on until usage is 5% below its mark, so that hovering there gives one event."""
    levels = (
        (Alarm.NEARLY_FULL, usage.used, record.limit * _NEARLY),
        (Alarm.NEARLY_FULL, usage.inodes_used, usage.inodes * _NEARLY),
        (Alarm.FULL, usage.used, full_mark(record.spec)),
        (Alarm.OUT_OF_INODES, usage.inodes_used, usage.inodes),
    )
    return frozenset(alarm for alarm, used, mark in levels if used >= mark * (0.95 if alarm in before else 1) > 0)


def alarm_events(record: Record, usage: Usage, new: Set[Alarm], growth: GrowthOffer | None) -> Iterator[Event]:
    """`growth` is None where that is off."""
    for alarm in sorted(new, reverse=True):
        for publication in record.publications:
            if publication.pod:
                advice = _advice(record, usage, publication, growth)
                message = f"{subject(record, publication.name)} {_describe(alarm, record, usage)}{advice}"
                yield Event(publication.pod, _reason(alarm, record), message)


def _advice(record: Record, usage: Usage, publication: Publication, growth: GrowthOffer | None) -> str:
    if _is_cut_down(record):
        return " Its ceiling is the largest that its namespace's max-size, maxVolumeSize and the node's disk allow."
    if record.adopted and (limit := record.adopted.evicted_above):
        return f" Kubelet evicts the pod above {format_bytes(limit)}, so raise that limit in its manifest."
    if record.layer:
        return " The container's ephemeral-storage limit sets its ceiling, or else its namespace's default-size."
    setting = " A sizeLimit sets its ceiling, or else its namespace's default-size." if record.adopted else ""
    advice = growth and _growth_advice(record, usage, publication, growth)
    return f"{setting} {advice}" if advice else setting


def _growth_advice(record: Record, usage: Usage, publication: Publication, growth: GrowthOffer) -> str | None:
    """Twice the size, unless the driver would refuse that, the pod could not use it, or it would not help."""
    if record.spec.fs_type is FsType.EXT4 and not growth.grows_ext4:
        return None
    size, medium = 2 * record.spec.size, record.spec.medium
    largest = min(round_down(growth.largest_size or size), size if record.spec.reserve else LARGEST_UNRESERVED_SIZE)
    if largest <= record.spec.size:
        return "It cannot grow, since it has the largest size that this node allows."
    size = min(size, largest)
    if usage.inodes_used >= usage.inodes * _NEARLY and not _gains_inodes(record.spec, size):
        return None
    if record.pod and (limit := growth.pod_limit(record.pod, medium)) and limit < size:
        resource = "ephemeral-storage" if medium is Medium.DISK else "memory"
        return f"Its pod's {resource} limit is {format_bytes(limit)}, so raise that too, in the manifest."
    return how_to_grow(record, publication, growth.driver_name, size)


def _gains_inodes(spec: Spec, size: int) -> bool:
    if spec.fs_type is FsType.EXT4:
        return size - spec.size >= _EXT4_GROUP
    return spec.asked is None or isinstance(spec.asked.inodes, InodeRule)


def how_to_grow(record: Record, publication: Publication, driver_name: str, size: int | None = None) -> str:
    if record.kind is Kind.CLAIM or publication.pod is None:
        return "It grows when its claim's storage request is raised."
    # Not `kubectl annotate`, which would erase the requests for the pod's other volumes.
    quantity = _exactly(size or 2 * record.spec.size)
    command = (
        f"kubectl bulkhead grow {publication.pod.name} {publication.name} {quantity} -n {publication.pod.namespace}"
    )
    flag = "" if driver_name == DEFAULT_DRIVER_NAME else f" --driver-name={driver_name}"
    return f"To grow it: `{command}{flag}`"


def _exactly(size: int) -> str:
    """`format_bytes` rounds, which could pass a limit."""
    return text if quantity_bytes(text := format_bytes(size)) == size else f"{size // KIB}Ki"


def event_at_pod_end(sample: Sample, publication: Publication) -> Event | None:
    """From the last reading. None for a volume that was never seen above half full.

    A job can fill its volume and end between two readings, and its pod is often deleted soon after. So a full volume
    is reported to the pod's owner too.
    """
    if (pod := publication.pod) is None:
        return None
    spec, usage, peak = sample.record.spec, sample.usage, sample.peak
    inodes = usage.inodes if usage else spec.inodes or 0
    figures = (
        f"Its sampled peak was {format_bytes(peak.used)} of {format_bytes(spec.size)} ({peak.used * 100 // spec.size}%)"
    ) + (f" and {peak.inodes_used} of {inodes} inodes." if inodes else ".")
    volume, when = subject(sample.record, publication.name), "when"
    if usage and sample.record.adopted and not sample.record.layer:  # kubelet has emptied it by now
        usage, when = replace(usage, used=peak.used, inodes_used=peak.inodes_used), "before"
    raised = alarms(sample.record, usage, frozenset()) if usage else frozenset()
    for alarm, state, setting in (
        (Alarm.FULL, "full", _size_setting(sample.record)),
        (Alarm.OUT_OF_INODES, "out of inodes", _inode_setting(sample.record)),
    ):
        if alarm in raised:
            message = f"{volume} was {state} {when} pod {pod.name} ended. {figures} Raise its {setting}."
            return Event(pod, _reason(alarm, sample.record), message, also_on_owner=True, at_pod_end=True)
    if sample.was_fragmented:
        message = f"{volume} had a fault before pod {pod.name} ended: {FRAGMENTED}."
        return Event(pod, "VolumeAbnormal", message, also_on_owner=True, at_pod_end=True)
    if peak.used * 2 > sample.record.limit or peak.inodes_used * 2 > inodes > 0:
        state = "over half full" if sample.record.limit == spec.size else "above half of its limit"
        message = f"{volume} was {state} before pod {pod.name} ended. {figures}"
        return Event(pod, "VolumePeakUsage", message, warning=False, at_pod_end=True)
    return None


def abnormal_events(snapshot: Snapshot) -> dict[VolumeAndPod, Event]:
    """One for each pod that uses a volume with a fault."""
    return {
        (record.id, pod): Event(pod, "VolumeAbnormal", f"{subject(record, name)} is abnormal: {fault}.")
        for record, pod, name, fault in _faults(snapshot)
    }


def unmounted(snapshot: Snapshot) -> set[VolumeAndPod]:
    return {(record.id, pod) for record, pod, _, fault in _faults(snapshot) if fault == NOT_MOUNTED}


def _faults(snapshot: Snapshot) -> Iterator[tuple[Record, PodRef, str, str]]:
    for sample in snapshot:
        for publication in sample.record.publications:
            if publication.pod and (fault := sample.health.faults.get(publication.target)):
                yield sample.record, publication.pod, publication.name, fault


def _describe(alarm: Alarm, record: Record, usage: Usage) -> str:
    spec = record.spec
    amount = f"{format_bytes(usage.used)} of {format_bytes(spec.size)}"
    match alarm:
        case Alarm.NEARLY_FULL if usage.used < record.limit * _NEARLY:
            return (
                f"is at least 90% full: it has used {usage.inodes_used} of its {usage.inodes} inodes. "
                f"Delete files or raise its {_inode_setting(record)}."
            )
        case Alarm.NEARLY_FULL if record.limit < spec.size:
            return f"is at 90% of its limit or more: it holds {format_bytes(usage.used)}."
        case Alarm.NEARLY_FULL:
            return f"is at least 90% full: it holds {amount}."
        case Alarm.FULL:
            setting = "ceiling" if record.adopted else "size"
            return f"is full, so writes fail: it holds {amount}. Delete files or raise its {setting}."
        case Alarm.OUT_OF_INODES:
            return f"has used all its {usage.inodes} inodes. Delete files or raise its {_inode_setting(record)}."


def _is_cut_down(record: Record) -> bool:
    """Whether it is adopted, and its ceiling lies below the limit that its author declared."""
    return record.adopted is not None and record.spec.size < just_below(record.adopted.evicted_above or 0)


def _size_setting(record: Record) -> str:
    if record.adopted is None:
        return "size"
    if _is_cut_down(record):
        return "namespace's max-size, or the chart's maxVolumeSize"
    own_limit = "the container an ephemeral-storage limit" if record.layer else "it a sizeLimit"
    return "limit" if record.adopted.evicted_above else f"namespace's default-size, or give {own_limit}"


def _inode_setting(record: Record) -> str:
    return "size" if record.spec.inodes is None or record.adopted else "inodes attribute"
