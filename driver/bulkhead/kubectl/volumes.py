"""`kubectl bulkhead volumes`: every node's volumes and bounded layers, fullest first."""

from msgspec import to_builtins

from bulkhead.kubectl.client.api import Forbidden, Resource
from bulkhead.kubectl.client.nodes import by_cause
from bulkhead.kubectl.installation import driver_pods, find_release, node_reports
from bulkhead.kubectl.low_disks import culprits, is_low
from bulkhead.kubectl.session import Session
from bulkhead.kubectl.team_view import (
    ADOPTED,
    DRIVER_RIGHTS,
    LAYER,
    event_fields,
    missing_usage,
    print_team_view,
    read_team_view,
)
from bulkhead.kubectl.terminal import Cell, Colour, Column, figure, note, print_json, print_table, progress
from bulkhead.model import Kind, Medium
from bulkhead.report import LayerReport, NodeReport, VolumeReport, kind_shown
from bulkhead.schema import Pod

Bounded = VolumeReport | LayerReport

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
    """Exits with 1 if a node did not answer."""
    unanswered: dict[str, str] = {}
    try:
        drivers = driver_pods(session, find_release(session))
        selected = _selected_pods(session) if session.selector else None
        if selected is not None:
            nodes = set(selected.values())
            drivers = {node: driver for node, driver in drivers.items() if node in nodes}
        elif not drivers:
            note(f"The driver runs on no node. `{session.plugin('doctor')}` says why.")
            return 1
        reports = dict(node_reports(session, drivers, unanswered))
    except Forbidden as refusal:
        _show_team_view(session, refusal)
        return 0
    found = [
        (node, each)
        for node, report in reports.items()
        for each in bounded(report)
        if session.namespace in (None, each.namespace) and (selected is None or (each.namespace, each.pod) in selected)
    ]
    low = {node: reports[node] for node in {node for node, _ in found} if is_low(reports[node])}
    found.sort(key=lambda pair: _rank(pair[1], on_low_disk=pair[0] in low))
    warnings = [f"The disk of node {node} is low. {sentence}" for node, sentence in culprits(session, low)]
    if session.output == "json":
        listed: dict[str, list[object]] = {"volumes": [], "layers": []}
        for node, each in found:
            listed["layers" if isinstance(each, LayerReport) else "volumes"].append({"node": node} | to_builtins(each))
        print_json(listed | {"unanswered": dict(sorted(unanswered.items())), "warnings": warnings, "gaps": []})
    elif found:
        wide = session.output == "wide"
        shown = slice(1 if session.namespace else 0, None if wide else len(_COLUMNS))
        print_table((_COLUMNS + _WIDE_COLUMNS)[shown], (_cells(*pair)[shown] for pair in found), wide=wide)
        for warning in warnings:
            note(warning, "warning: ")
    else:
        note(f"No volumes found {session.scope}.")
    for cause in by_cause(unanswered):
        note(f"the list lacks {cause}", "warning: ")
    return int(bool(unanswered))


def bounded(report: NodeReport) -> list[Bounded]:
    return [*report.volumes, *report.layers]


def name_of(each: Bounded) -> str:
    return f"layer:{each.container}" if isinstance(each, LayerReport) else each.volume


def fullness(volume: Bounded) -> float:
    """The share of its bytes or of its inodes, whichever is greater. Negative if it cannot be read."""
    if volume.used_bytes is None:
        return -1
    return max(volume.used_bytes / volume.size_bytes, (volume.inodes_used or 0) / (volume.inodes or 1))


def _rank(each: Bounded, *, on_low_disk: bool) -> tuple[int, float, str, str, str]:
    """Those that share a low disk come first, by their bytes: the one that fills it may be far from its own size."""
    shares_it = on_low_disk and (isinstance(each, LayerReport) or (each.medium == Medium.DISK and not each.reserved))
    return -(each.used_bytes or 0) if shares_it else 0, -fullness(each), each.namespace, each.pod, name_of(each)


def _show_team_view(session: Session, refusal: Forbidden) -> None:
    view, gap = read_team_view(session), missing_usage(refusal, DRIVER_RIGHTS)
    if session.output != "json":
        print_team_view(session, view)
        note(gap, "note: ")
        return
    listed: dict[str, list[object]] = {"volumes": [], "layers": []}
    for it in view.ceilings:
        known = {"node": it.node or None, "namespace": it.namespace, "pod": it.pod, "podUid": it.pod_uid}
        figures = {"sizeBytes": it.size, "lastEvent": event_fields(it.event)}
        if it.kind == LAYER:
            listed["layers"].append(_unknown(LayerReport) | known | {"container": it.name} | figures)
        else:
            kind = {"volume": it.name, "kind": it.kind.replace(ADOPTED, Kind.INLINE), "adopted": it.kind == ADOPTED}
            listed["volumes"].append(_unknown(VolumeReport) | known | kind | figures)
    print_json(listed | {"unanswered": {}, "warnings": [], "gaps": [gap]})


def _unknown(shape: type[Bounded]) -> dict[str, object]:
    return dict.fromkeys(shape.__struct_encode_fields__)


def _selected_pods(session: Session) -> dict[tuple[str, str], str]:
    """The node of each, by namespace and name."""
    pods = session.api.each(Resource("pods", session.namespace), Pod, labels=session.selector)
    return {(it.metadata.namespace, it.metadata.name): it.spec.node_name for it in progress(pods, "Reading", "pods")}


def _cells(node: str, volume: Bounded) -> tuple[Cell, ...]:
    kind, medium = LAYER, str(Medium.DISK)
    if isinstance(volume, VolumeReport):
        medium = volume.medium
        kind = kind_shown(volume.kind, medium, reserved=volume.reserved, adopted=volume.adopted)
    inodes: Cell = "-"
    if volume.inodes and volume.inodes_used is not None:
        inodes = f"{volume.inodes_used * 100 // volume.inodes}%", _colour(volume.inodes_used / volume.inodes)
    return (
        volume.namespace or "-",
        volume.pod or "-",
        name_of(volume),
        figure(volume.size_bytes),
        figure(volume.used_bytes),
        figure(volume.peak_bytes),
        inodes,
        _bar(volume),
        f"{volume.inodes_used}/{volume.inodes}" if volume.inodes else "-",
        kind,
        medium,
        node,
        volume.fault or "-",
    )


def _bar(volume: Bounded) -> Cell:
    if volume.fault:
        return "abnormal", Colour.RED
    if (used := volume.used_bytes) is None:
        return "unmounted"
    share = used / volume.size_bytes
    bar = ("#" * round(share * _BAR_WIDTH)).ljust(_BAR_WIDTH, ".")
    return f"{bar} {used * 100 // volume.size_bytes:3}%", _colour(share) or Colour.GREEN


def _colour(share: float) -> Colour | None:
    return Colour.RED if share >= NEARLY_FULL else Colour.YELLOW if share >= _FILLING else None
