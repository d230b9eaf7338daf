"""Which disks and pods are listed, and in what order. Pure functions."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from bulkhead.disk_holders import Holder, Use
from bulkhead.kubectl.top.readings import Disk, Rate, Reading

BY_NAMESPACE = "namespace"
SOON = 3600  # seconds

_USES = {"volumes": Use.VOLUME, "emptydirs": Use.EMPTY_DIR, "layers": Use.LAYER, "logs": Use.LOGS}
ORDERS = ("size", "growth", *_USES, "name")


@dataclass(frozen=True, slots=True)
class Options:
    node: str | None
    sort_by: str
    sum_by: str | None
    limit: int | None
    interval: float | None
    watch: bool


@dataclass(frozen=True, slots=True)
class Row:
    """A pod, or with --sum-by the pods that have something in common."""

    name: tuple[str, ...]
    pods: list[tuple[Reading, Holder]]

    def held(self, use: Use | None = None) -> int:
        return sum(part.held for _, pod in self.pods for part in pod.parts if use in (None, part.use))

    @property
    def rate(self) -> Rate | None:
        rates = [rate for reading, pod in self.pods for part in pod.parts if (rate := reading.rate(pod, part))]
        if not rates:
            return None
        return Rate(sum(it.per_second for it in rates), any(it.average and it.per_second for it in rates))


def ranked_disks(readings: Iterable[Reading]) -> list[Disk]:
    """First those that will soon be at kubelet's line, and then those with the smallest share left above it."""

    def urgency(disk: Disk) -> tuple[float, float, str]:
        seconds = disk.seconds_to_line
        return math.inf if seconds is None or seconds > SOON else seconds, disk.to_line / disk.capacity, disk.node

    return sorted((disk for reading in readings for disk in reading.disks), key=urgency)


def ranked_rows(
    readings: Iterable[Reading], chosen: Mapping[tuple[str, str], str] | None, options: Options
) -> list[Row]:
    groups = defaultdict(list)
    for reading in readings:
        for pod in reading.disk.holders:
            name: tuple[str, ...] = pod.namespace, pod.pod, reading.node
            if chosen is None or name[:2] in chosen:
                if options.sum_by == BY_NAMESPACE:
                    name = (pod.namespace,)
                elif options.sum_by and chosen:
                    name = (chosen[pod.namespace, pod.pod],)
                groups[name].append((reading, pod))
    weight = _weight(options.sort_by)
    return sorted((Row(*group) for group in groups.items()), key=lambda row: (-weight(row), row.name))


def _weight(order: str) -> Callable[[Row], float]:
    if order == "growth":
        return lambda row: (row.rate or Rate(0)).per_second
    return lambda row: 0 if order == "name" else row.held(_USES.get(order))
