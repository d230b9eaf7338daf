"""Takes the readings, and shows them once or again and again."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from bulkhead.disk_holders import largest_holders
from bulkhead.kube.decoding import ApiFailure
from bulkhead.kubectl.client.api import Forbidden
from bulkhead.kubectl.client.nodes import by_cause
from bulkhead.kubectl.session import Session
from bulkhead.kubectl.team_view import missing_usage, print_team_view, read_team_view
from bulkhead.kubectl.terminal import Colour, counted, note, print_json, progress, say, some, start_frame
from bulkhead.kubectl.top import output
from bulkhead.kubectl.top.ranking import BY_NAMESPACE, SOON, Options, Row, ranked_disks, ranked_rows
from bulkhead.kubectl.top.readings import Disk
from bulkhead.kubectl.top.survey import Survey

_LIMIT = 20
_INTERVAL = 8.0
_KUBELETS_PERIOD = 11.0  # of its figures for disks and layers, and a second to spare
_FEW_NODES = 10
_MOST_WARNINGS = 3
_AVERAGE = "~ is an average since the start: kubelet has not measured that again yet."


def execute(session: Session, options: Options, *, namespace_given: bool) -> int:
    """Exits with 1 if a node did not answer. It covers every namespace, unless one is given or rights are lacking."""
    began = time.monotonic()
    try:
        survey = _first_reading(session, options, namespace_given=namespace_given)
    except Forbidden as refusal:
        show = partial(_show_team_view, session, options, refusal)
        return _watch(session, options, began, show, lambda: None) if options.watch else show()
    if options.watch:
        return _watch(session, options, began, partial(_show, survey, options), survey.read_all)
    if options.interval != 0 and survey.readings:
        _measure_growth(survey, options, began)
    return _show(survey, options)


def _measure_growth(survey: Survey, options: Options, began: float) -> None:
    """A few nodes get the time for kubelet to be sure to measure again. Of many, some would always need it."""
    nodes = _worth_reading_again(survey, options)
    _wait_until(began + (options.interval or _INTERVAL), "Measuring growth")
    survey.read(nodes)
    late = [node for node, reading in survey.readings.items() if node in nodes and reading.awaits_kubelet]
    if late and options.interval is None and len(nodes) <= _FEW_NODES:
        _wait_until(began + _KUBELETS_PERIOD, "Waiting for kubelet")
        survey.read(late)


def _first_reading(session: Session, options: Options, *, namespace_given: bool) -> Survey:
    label = None if options.sum_by == BY_NAMESPACE else options.sum_by
    survey = Survey(session if namespace_given else replace(session, namespace=None), options.node, label)
    try:
        survey.read_all()
    except Forbidden:
        if survey.session.namespace == session.namespace:
            raise
        return _first_reading(session, options, namespace_given=True)
    return survey


def _watch(session: Session, options: Options, began: float, show: Callable[[], int], read: Callable[[], None]) -> int:
    is_first = True
    while True:
        try:
            if not is_first:
                read()
            if session.output != "json":
                start_frame()
            show()
        except ApiFailure as error:  # the API server is often unwell just when somebody is watching
            if is_first:
                raise
            note(f"these figures are old, since {error}", "warning: ")
        sys.stdout.flush()
        _wait_until(began + (options.interval or _INTERVAL))
        began, is_first = time.monotonic(), False


def _wait_until(deadline: float, title: str = "") -> None:
    seconds = range(max(0, round(deadline - time.monotonic())))
    for _ in progress(seconds, title, "s", len(seconds)) if title and seconds else ():
        time.sleep(max(0, min(1, deadline - time.monotonic())))
    time.sleep(max(0, deadline - time.monotonic()))


def _ranked(survey: Survey, options: Options) -> tuple[list[Disk], list[Row], int | None]:
    limit = _LIMIT if options.limit is None and survey.session.output != "json" else options.limit
    readings = survey.readings.values()
    return ranked_disks(readings), ranked_rows(readings, survey.pods, options), limit or None


def _worth_reading_again(survey: Survey, options: Options) -> set[str]:
    """Those that will be listed, unless the rates decide which those are."""
    if options.sort_by == "growth":
        return set(survey.readings)
    disks, rows, limit = _ranked(survey, options)
    return {disk.node for disk in disks[:limit]} | {reading.node for row in rows[:limit] for reading, _ in row.pods}


def _show(survey: Survey, options: Options) -> int:
    session, (disks, rows, limit) = survey.session, _ranked(survey, options)
    warnings, gaps = list(_warnings(survey, disks)), sorted(survey.gaps)
    if assumed := [it.node for it in survey.readings.values() if it.disks and it.thresholds is None]:
        gaps.append(f"kubelet's line is taken to be its default on {some(assumed)}, where its /configz cannot be read")
    if session.output == "json":
        fields = output.sum_fields if options.sum_by else output.pod_fields
        listed = {"sums" if options.sum_by else "pods": list(map(fields, rows[:limit]))}
        rest = {"unanswered": dict(sorted(survey.unanswered.items())), "warnings": warnings, "gaps": gaps}
        print_json({"nodes": list(map(output.disk_fields, disks[:limit]))} | listed | rest)
        return int(bool(survey.unanswered))
    _print_tables(survey, options, disks[:limit], rows[:limit])
    more = {"disk": len(disks) - len(disks[:limit]), "row": len(rows) - len(rows[:limit])}
    if left_out := [counted(count, noun) for noun, count in more.items() if count]:
        say(f"--limit=0 lists all, which adds {' and '.join(left_out)}.")
    if warnings:
        say()
    for warning in warnings:
        say(warning, "warning: ", Colour.YELLOW)
    for gap in gaps:
        note(gap, "note: ")
    for cause in by_cause(survey.unanswered):
        note(f"figures are missing for {cause}", "warning: ")
    return int(bool(survey.unanswered))


def _print_tables(survey: Survey, options: Options, disks: Sequence[Disk], rows: Sequence[Row]) -> None:
    session, wide = survey.session, survey.session.output == "wide"
    if disks:
        output.print_disks(disks, wide=wide)
        say()
    if not rows:
        note(f"No pods found {session.scope}.")
        return
    if options.sum_by:
        heading = "NAMESPACE" if options.sum_by == BY_NAMESPACE else f"LABEL {options.sum_by}"
        averaged = output.print_sums(heading, rows, wide=wide)
    else:
        averaged = output.print_pods(rows, namespaces=not session.namespace, nodes=len(survey.readings) > 1, wide=wide)
    if averaged:
        say(_AVERAGE + ("" if options.watch else " --watch waits for it."))


def _warnings(survey: Survey, disks: Sequence[Disk]) -> Iterator[str]:
    for disk in disks[:_MOST_WARNINGS]:
        if (seconds := disk.seconds_to_line) is not None and seconds <= SOON:
            when = f"reaches kubelet's line in {output.time_left(seconds)}" if seconds else "is past kubelet's line"
            if disk.for_images:
                yield f"The disk of the images and layers of node {disk.node} {when}."
            elif len(survey.readings) == 1 and survey.pods is None:  # the table is all about this node
                yield f"Node {disk.node} {when}."
            else:
                yield f"Node {disk.node} {when}. {largest_holders(survey.readings[disk.node].disk)}".strip()


def _show_team_view(session: Session, options: Options, refusal: Forbidden) -> int:
    view, gap = read_team_view(session, options.node or ""), missing_usage(refusal)
    if session.output == "json":
        print_json({"nodes": [], "pods": output.team_fields(view), "unanswered": {}, "warnings": [], "gaps": [gap]})
    else:
        print_team_view(session, view)
        note(gap, "note: ")
    return 0
