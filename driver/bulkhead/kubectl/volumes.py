"""`kubectl bulkhead volumes`: every node's volumes, fullest first."""

import msgspec

from bulkhead.kubectl.client.api import Resource
from bulkhead.kubectl.client.nodes import by_cause
from bulkhead.kubectl.installation import driver_pods, find_release, node_reports
from bulkhead.kubectl.session import Session
from bulkhead.kubectl.terminal import Cell, Colour, Column, figure, note, print_json, print_table, progress
from bulkhead.report import VolumeReport, kind_shown
from bulkhead.schema import Pod

NEARLY_FULL = 0.9

_FILLING = 0.75
_BAR_WIDTH = 8
_COLUMNS = (
    Column("NAMESPACE", name=True),
    Column("POD", name=True),
    Column("VOLUME", name=True),
    *(Column(heading, figures=True) for heading in ("SIZE", "USED", "PEAK", "INODES")),
    Column("USAGE"),
)
_WIDE_COLUMNS = (Column("FILES", figures=True), Column("KIND"), Column("MEDIUM"), Column("NODE"), Column("FAULT"))


def execute(session: Session) -> int:
    """Exits with 1 if the list may be incomplete."""
    drivers = driver_pods(session, find_release(session))
    unanswered: dict[str, str] = {}
    selected = None
    if session.selector:
        selected = _selected_pods(session)
        nodes = set(selected.values())
        drivers = {node: driver for node, driver in drivers.items() if node in nodes}
    elif not drivers:
        note(f"The driver runs on no node. `{session.plugin('doctor')}` says why.")
        return 1
    found = [
        (node, volume)
        for node, report in node_reports(session, drivers, unanswered)
        for volume in report.volumes
        if session.namespace in (None, volume.namespace)
        and (selected is None or (volume.namespace, volume.pod) in selected)
    ]
    found.sort(key=lambda pair: (-fullness(pair[1]), pair[1].namespace, pair[1].pod, pair[1].volume))
    if session.output == "json":
        listed = [{"node": node} | msgspec.to_builtins(volume) for node, volume in found]
        print_json({"volumes": listed, "unanswered": dict(sorted(unanswered.items()))})
    elif found:
        wide = session.output == "wide"
        shown = slice(1 if session.namespace else 0, None if wide else len(_COLUMNS))
        print_table((_COLUMNS + _WIDE_COLUMNS)[shown], (_cells(*pair)[shown] for pair in found), wide=wide)
    else:
        note(f"No volumes found {session.scope}.")
    for cause in by_cause(unanswered):
        note(f"the list lacks {cause}", "warning: ")
    return int(bool(unanswered))


def fullness(volume: VolumeReport) -> float:
    """The share of its bytes or of its inodes, whichever is greater. Negative if it cannot be read."""
    if volume.used_bytes is None:
        return -1
    return max(volume.used_bytes / volume.size_bytes, (volume.inodes_used or 0) / (volume.inodes or 1))


def _selected_pods(session: Session) -> dict[tuple[str, str], str]:
    """The node of each, by namespace and name."""
    pods = session.api.each(Resource("pods", session.namespace), Pod, labels=session.selector)
    return {(it.metadata.namespace, it.metadata.name): it.spec.node_name for it in progress(pods, "Reading", "pods")}


def _cells(node: str, volume: VolumeReport) -> tuple[Cell, ...]:
    inodes: Cell = "-"
    if volume.inodes and volume.inodes_used is not None:
        inodes = f"{volume.inodes_used * 100 // volume.inodes}%", _colour(volume.inodes_used / volume.inodes)
    return (
        volume.namespace or "-",
        volume.pod or "-",
        volume.volume,
        figure(volume.size_bytes),
        figure(volume.used_bytes),
        figure(volume.peak_bytes),
        inodes,
        _bar(volume),
        f"{volume.inodes_used}/{volume.inodes}" if volume.inodes else "-",
        kind_shown(volume.kind, volume.medium, reserved=volume.reserved, adopted=volume.adopted),
        volume.medium,
        node,
        volume.fault or "-",
    )


def _bar(volume: VolumeReport) -> Cell:
    if volume.fault:
        return "abnormal", Colour.RED
    if (used := volume.used_bytes) is None:
        return "unmounted"
    share = used / volume.size_bytes
    bar = ("#" * round(share * _BAR_WIDTH)).ljust(_BAR_WIDTH, ".")
    return f"{bar} {used * 100 // volume.size_bytes:3}%", _colour(share) or Colour.GREEN


def _colour(share: float) -> Colour | None:
    return Colour.RED if share >= NEARLY_FULL else Colour.YELLOW if share >= _FILLING else None
