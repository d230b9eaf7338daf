"""The tables and the JSON of `top`."""

from collections.abc import Iterator, Sequence

from bulkhead.disk_holders import NOTABLE, Holder, Part, Use
from bulkhead.kubectl.team_view import ADOPTED, LAYER, TeamView, event_fields
from bulkhead.kubectl.terminal import Cell, Colour, Column, figure, print_table
from bulkhead.kubectl.top.ranking import SOON, Row
from bulkhead.kubectl.top.readings import Disk, Rate, Reading
from bulkhead.model import KIB

_SUMS = {Use.VOLUME: "volumes", Use.EMPTY_DIR: "emptyDirs", Use.LAYER: "layers", Use.LOGS: "logs"}
_UNITS = (("d", 86400), ("h", 3600), ("m", 60))


def print_disks(disks: Sequence[Disk], *, wide: bool) -> None:
    set_aside = any(disk.set_aside for disk in disks)
    headings = "SIZE", "PODS", "IMAGES", *["ASIDE"] * set_aside, "OTHER", "FREE", "GROWTH/MIN", "TO LINE", "LINE IN"

    def cells(disk: Disk) -> list[Cell]:
        sizes = disk.capacity, disk.pods, disk.images, *[disk.set_aside] * set_aside, disk.other, disk.available
        seconds = disk.seconds_to_line
        alarm = None if seconds is None or seconds > SOON else Colour.YELLOW if seconds else Colour.RED
        return [
            disk.node + " (images)" * disk.for_images,
            *map(figure, sizes),
            _speed(None if disk.rate is None else Rate(disk.rate)),
            (figure(disk.to_line), alarm),
            ("?" if disk.rate is None and seconds is None else time_left(seconds), alarm),
        ]

    print_table([Column("NODE", name=True), *_figures(*headings)], map(cells, disks), wide=wide)


def print_pods(rows: Sequence[Row], *, namespaces: bool, nodes: bool, wide: bool) -> bool:
    """A line for each part of a pod that is worth one. Returns whether some rate is only an average."""
    names = {"NAMESPACE": namespaces, "POD": True, "NODE": nodes}
    columns = [Column(heading, name=True) for heading, shown in names.items() if shown]
    columns += [*_figures("TOTAL"), Column("IN", name=True), *_figures("HOLDS", "CEILING", "GROWTH/MIN")]
    lines = []
    for row in rows:
        first = [name or "-" for name, shown in zip(row.name, names.values(), strict=True) if shown]
        first.append(figure(row.held()))
        for number, line in enumerate(_part_lines(*row.pods[0], wide=wide)):
            lines.append([*([""] * len(first) if number else first), *line])
    print_table(columns, lines, wide=wide)
    return any(line[-1].startswith("~") for line in lines)


def print_sums(heading: str, rows: Sequence[Row], *, wide: bool) -> bool:
    """Returns whether some rate is only an average."""
    columns = [Column(heading, name=True), *_figures("PODS", "TOTAL", *map(str.upper, _SUMS.values()), "GROWTH/MIN")]
    lines = [
        [row.name[0] or "<none>", str(len(row.pods)), *map(figure, map(row.held, (None, *_SUMS))), _speed(row.rate)]
        for row in rows
    ]
    print_table(columns, lines, wide=wide)
    return any(line[-1].startswith("~") for line in lines)


def time_left(seconds: float | None) -> str:
    if seconds is None or seconds > 99 * 86400:
        return "-"
    whole = (f"{seconds / size:.0f}{unit}" for unit, size in _UNITS if seconds >= 2 * size)
    return next(whole, f"{seconds:.0f}s") if seconds else "now"


def disk_fields(disk: Disk) -> dict[str, object]:
    return {
        "node": disk.node,
        "disk": "images" if disk.for_images else "kubelet",
        "capacityBytes": disk.capacity,
        "availableBytes": disk.available,
        "podsBytes": disk.pods,
        "imagesBytes": disk.images,
        "setAsideBytes": disk.set_aside,
        "otherBytes": disk.other,
        "lineBytes": disk.line,
        "toLineBytes": disk.to_line,
        "bytesPerSecond": _whole(disk.rate),
        "secondsToLine": _whole(disk.seconds_to_line),
    }


def pod_fields(row: Row) -> dict[str, object]:
    ((reading, pod),) = row.pods
    parts = [
        {"kind": part.use, "name": part.name, "heldBytes": part.held, "ceilingBytes": part.ceiling}
        | _rate_fields(reading.rate(pod, part))
        for part in _largest_first(pod)
    ]
    names = {"namespace": pod.namespace, "pod": pod.pod, "node": reading.node}
    return names | {"heldBytes": row.held()} | _rate_fields(row.rate) | {"parts": parts}


def sum_fields(row: Row) -> dict[str, object]:
    sums = {f"{name}Bytes": row.held(use) for use, name in _SUMS.items()}
    return {"name": row.name[0], "pods": len(row.pods), "heldBytes": row.held()} | sums | _rate_fields(row.rate)


def team_fields(view: TeamView) -> list[dict[str, object]]:
    """The pods in the same form, with their ceilings alone."""
    unknown = {"heldBytes": None} | _rate_fields(None)
    parts: dict[tuple[str, str, str], list[object]] = {}
    for it in view.ceilings:
        use = {ADOPTED: Use.EMPTY_DIR, LAYER: Use.LAYER}.get(it.kind, Use.VOLUME)
        known = {"kind": use, "name": it.name, "ceilingBytes": it.size, "lastEvent": event_fields(it.event)}
        parts.setdefault((it.namespace, it.pod, it.node), []).append(known | unknown)
    return [
        {"namespace": namespace, "pod": pod, "node": node or None} | unknown | {"parts": own}
        for (namespace, pod, node), own in parts.items()
    ]


def _part_lines(reading: Reading, pod: Holder, *, wide: bool) -> Iterator[list[str]]:
    for number, part in enumerate(_largest_first(pod)):
        if wide or not number or part.held >= NOTABLE:
            place = f"{part.use} {part.name}" if part.name else "emptyDirs"
            yield [place, figure(part.held), figure(part.ceiling), _speed(reading.rate(pod, part))]


def _largest_first(pod: Holder) -> list[Part]:
    return sorted(pod.parts, key=lambda part: -part.held)


def _figures(*headings: str) -> list[Column]:
    return [Column(heading, figures=True) for heading in headings]


def _speed(rate: Rate | None) -> str:
    if rate is None:
        return "?"
    if abs(per_minute := round(rate.per_second * 60)) < KIB:
        return "~0" if rate.average else "0"
    return ("~" if rate.average else "+" if per_minute > 0 else "") + figure(per_minute)


def _rate_fields(rate: Rate | None) -> dict[str, object]:
    return {"bytesPerSecond": _whole(rate and rate.per_second), "averaged": rate and rate.average}


def _whole(number: float | None) -> int | None:
    return None if number is None else round(number)
