"""One node's figures, with rates from the reading before. Pure functions.

Kubelet measures a disk and its layers about every ten seconds, and a plain emptyDir every minute or two. So a rate is
taken between the times of two measurements, and not between the times at which they were fetched.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from bulkhead.disk_holders import NOTABLE, Figure, Holder, NodeDisk, Part, Summary, Use
from bulkhead.kubectl.client.kubelet import DEFAULT_THRESHOLDS, IMAGE_FS, NODE_FS, Thresholds

_RECENT = range(5, 181)  # the age in seconds of an older figure of free space that is worth comparing with

_PartKey = tuple[str, str, Use, str, float | None]


class Rate(NamedTuple):
    per_second: float
    average: bool = False  # since its container or pod started, for want of a second measurement


@dataclass(frozen=True, slots=True)
class Answer:
    summary: Summary
    disk: NodeDisk
    thresholds: Thresholds | None  # None if kubelet does not tell
    set_aside: int
    at: float  # by this machine's clock


@dataclass(frozen=True, slots=True)
class Disk:
    node: str
    for_images: bool  # the runtime's own, as opposed to kubelet's
    capacity: int
    available: int
    line: int  # kubelet evicts when less than this is available
    pods: int
    images: int | None
    set_aside: int
    other: int | None
    measured_at: float | None
    rate: float | None
    is_remeasured: bool  # otherwise a rate is from figures within one summary

    @property
    def to_line(self) -> int:
        return self.available - self.line

    @property
    def seconds_to_line(self) -> float | None:
        """None unless it is past the line, or is seen to fill."""
        if self.to_line <= 0:
            return 0
        return self.to_line / self.rate if self.rate and self.rate > 0 else None


@dataclass(frozen=True, slots=True)
class Reading:
    node: str
    disk: NodeDisk
    disks: list[Disk]  # none if only the driver could be asked
    thresholds: Thresholds | None
    rates: Mapping[_PartKey, float]
    at: float

    @property
    def awaits_kubelet(self) -> bool:
        """Whether its disk or a layer that is worth a line has been measured only once."""
        layers = ((pod, part) for pod in self.disk.holders for part in pod.parts if part.use is Use.LAYER)
        if any(part.held >= NOTABLE and _key(pod, part) not in self.rates for pod, part in layers):
            return True
        return any(not disk.is_remeasured for disk in self.disks)

    def rate(self, holder: Holder, part: Part) -> Rate | None:
        if (measured := self.rates.get(_key(holder, part))) is not None:
            return Rate(measured)
        if part.measured_at and part.started_at and part.measured_at > part.started_at:
            return Rate(part.held / (part.measured_at - part.started_at), average=True)
        return None


def next_reading(node: str, answer: Answer, before: Reading | None) -> Reading:
    rates = dict(_rates(answer, before)) if before else {}
    return Reading(node, answer.disk, list(_disks(node, answer, before)), answer.thresholds, rates, answer.at)


def _key(holder: Holder, part: Part) -> _PartKey:
    """With the start, so that a container that was restarted is not compared with its earlier run."""
    return holder.namespace, holder.pod, part.use, part.name, part.started_at


def _rates(answer: Answer, before: Reading) -> Iterator[tuple[_PartKey, float]]:
    earlier = {_key(holder, part): part for holder in before.disk.holders for part in holder.parts}
    for holder in answer.disk.holders:
        for part in holder.parts:
            old = earlier.get(key := _key(holder, part))
            if old is None or (old.measured_at is None) != (part.measured_at is None):
                continue
            seconds = answer.at - before.at if part.measured_at is None else part.measured_at - (old.measured_at or 0)
            if seconds > 0:
                yield key, (part.held - old.held) / seconds
            elif key in before.rates:
                yield key, before.rates[key]


def _disks(node: str, answer: Answer, before: Reading | None) -> Iterator[Disk]:
    disk, thresholds = answer.disk, answer.thresholds or DEFAULT_THRESHOLDS
    earlier = {each.for_images: each for each in before.disks} if before else {}
    for for_images, fs in ((False, disk.fs), (True, disk.image_fs)):
        if not (fs and fs.capacity_bytes and fs.available_bytes is not None):
            continue
        signals = [IMAGE_FS] if for_images else [NODE_FS] if disk.image_fs else [NODE_FS, IMAGE_FS]
        parts = (part for holder in disk.holders for part in holder.parts)
        pods = sum(part.held for part in parts if (part.on_image_disk if for_images else not part.elsewhere))
        set_aside, other = (0, None) if for_images else (answer.set_aside, disk.unaccounted)
        rate = _disk_rate(fs, earlier.get(for_images))
        yield Disk(
            node,
            for_images,
            fs.capacity_bytes,
            fs.available_bytes,
            thresholds.line(fs.capacity_bytes, *signals),
            pods,
            disk.images if for_images or not disk.image_fs else None,
            set_aside,
            other and max(0, other - set_aside),
            fs.time.timestamp() if fs.time else None,
            _rate_within(answer.summary) if rate is None and not for_images else rate,
            rate is not None,
        )


def _disk_rate(fs: Figure, old: Disk | None) -> float | None:
    if not (old and old.measured_at and fs.time):
        return None
    if (seconds := fs.time.timestamp() - old.measured_at) > 0:
        return (old.available - (fs.available_bytes or 0)) / seconds
    return old.rate if old.is_remeasured else None


def _rate_within(summary: Summary) -> float | None:
    """From one summary: a plain emptyDir's figure has the free space of the whole disk at the time it was measured."""
    fs = summary.node.fs
    older = [
        (age, volume.available_bytes)
        for pod in summary.pods or ()
        for volume in pod.volume or ()
        if fs.time and volume.time and volume.capacity_bytes == fs.capacity_bytes and not volume.pvc_ref
        if (age := round((fs.time - volume.time).total_seconds())) in _RECENT and volume.available_bytes is not None
    ]
    if not older:
        return None
    age, available = min(older)
    return (available - (fs.available_bytes or 0)) / age
