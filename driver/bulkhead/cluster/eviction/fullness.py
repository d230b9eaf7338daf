"""When a volume counts as nearly full or full. Pure functions."""

from enum import StrEnum

from bulkhead.model import DEFAULT_DRIVER_NAME, MIB, Kind, Medium, Publication, Spec, Usage, Volume
from bulkhead.quantity import format_bytes

_NEARLY = 0.9


class Alarm(StrEnum):
    """The values are the reasons of events."""

    NEARLY_FULL = "VolumeNearlyFull"
    FULL = "VolumeFull"
    OUT_OF_INODES = "VolumeOutOfInodes"


def full_mark(spec: Spec) -> int:
    """The usage at which writes may start to fail. ext4 and XFS refuse a large one with up to 4 MiB free."""
    return spec.size - (min(spec.size // 50, 5 * MIB) if spec.medium is Medium.DISK else 0)


def alarms(spec: Spec, usage: Usage, before: frozenset[Alarm]) -> frozenset[Alarm]:
    """An alarm stays on until usage is 5% below its mark, so that hovering there is one crossing."""
    levels = (
        (Alarm.NEARLY_FULL, usage.used, spec.size * _NEARLY),
        (Alarm.NEARLY_FULL, usage.inodes_used, usage.inodes * _NEARLY),
        (Alarm.FULL, usage.used, full_mark(spec)),
        (Alarm.OUT_OF_INODES, usage.inodes_used, usage.inodes),
    )
    return frozenset(alarm for alarm, used, mark in levels if used >= mark * (0.95 if alarm in before else 1) > 0)


def describe(alarm: Alarm, name: str, spec: Spec, usage: Usage) -> str:
    held = f"{format_bytes(usage.used)} of {format_bytes(spec.size)}"
    setting = "size" if spec.inodes is None else "inodes attribute"
    match alarm:
        case Alarm.NEARLY_FULL if usage.used < spec.size * _NEARLY:
            return (
                f'Volume "{name}" is at least 90% full: it has used {usage.inodes_used} of its {usage.inodes} inodes. '
                f"Delete files or raise its {setting}."
            )
        case Alarm.NEARLY_FULL:
            return f'Volume "{name}" is at least 90% full: it holds {held}.'
        case Alarm.FULL:
            return f'Volume "{name}" is full, so writes fail: it holds {held}. Delete files or raise its size.'
        case Alarm.OUT_OF_INODES:
            return f'Volume "{name}" has used all its {usage.inodes} inodes. Delete files or raise its {setting}.'


def how_to_grow(volume: Volume, publication: Publication, driver_name: str) -> str:
    if volume.kind is Kind.CLAIM or publication.pod is None:
        return "It grows when its claim's storage request is raised."
    pod, size = publication.pod, format_bytes(2 * volume.spec.size)
    # Not `kubectl annotate`, which would erase the requests for the pod's other volumes.
    command = f"kubectl bulkhead grow {pod.name} {publication.name} {size} -n {pod.namespace}"
    flag = "" if driver_name == DEFAULT_DRIVER_NAME else f" --driver-name={driver_name}"
    return f"To grow it: `{command}{flag}`"
