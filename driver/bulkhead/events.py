"""Kubernetes events about a pod's volumes, as any layer can record them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Protocol

from bulkhead.model import PodRef, Record

# The annotations that say which request an event about growth answers. The driver's name and a slash precede each.
VOLUME_ANNOTATION, SIZE_ANNOTATION = "volume", "size-bytes"


class GrowthReason(StrEnum):
    GROWN = "VolumeGrown"
    REFUSED = "VolumeNotGrown"
    PENDING = "VolumeGrowthPending"


@dataclass(frozen=True, slots=True)
class Event:
    pod: PodRef
    reason: str
    message: str
    warning: bool = True  # False for the type Normal
    also_on_owner: bool = False
    at_pod_end: bool = False  # such events have a rate limit of their own, which a noisy pod cannot have used up
    annotations: Mapping[str, str] = field(default_factory=dict)


class EventRecorder(Protocol):
    def record(self, *events: Event) -> None:
        """Never blocks or raises."""


class NoEvents:
    """The recorder of a driver that has no API access."""

    def record(self, *events: Event) -> None:
        pass


def volume_events(record: Record, reason: str, text: str) -> Iterator[Event]:
    """A warning for each pod that uses the volume. `text` follows the volume's name."""
    return (Event(it.pod, reason, f"{subject(record, it.name)} {text}") for it in record.publications if it.pod)


def subject(record: Record, name: str) -> str:
    """How a message begins. `name` is that of a publication."""
    return layer_subject(name) if record.layer else f'Volume "{name}"'


def layer_subject(container: str) -> str:
    return f'The writable layer of container "{container}"'


def growth_event(pod: PodRef, volume_name: str, size: int, reason: GrowthReason, message: str) -> Event:
    annotations = {VOLUME_ANNOTATION: volume_name, SIZE_ANNOTATION: str(size)}
    return Event(pod, reason, message, warning=reason is not GrowthReason.GROWN, annotations=annotations)


def growth_events(record: Record, size: int, reason: GrowthReason, text: str) -> Iterator[Event]:
    """The answer to a request for `size`, for each pod that uses the volume. `text` follows the volume's name."""
    for each in record.publications:
        if each.pod:
            yield growth_event(each.pod, each.name, size, reason, f'Volume "{each.name}" {text}')
