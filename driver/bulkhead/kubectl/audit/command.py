"""Runs the audit and prints it."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from bulkhead.adoption import Why
from bulkhead.kubectl.audit import advice, layers
from bulkhead.kubectl.audit.inventory import Inventory, Item, State, take_inventory
from bulkhead.kubectl.audit.usage import measure
from bulkhead.kubectl.client.api import Forbidden
from bulkhead.kubectl.client.workloads import SHORT_KINDS
from bulkhead.kubectl.gate_policy import PolicySettings
from bulkhead.kubectl.installation import NotInstalled, Outdated, Release, find_release, upgrade_command
from bulkhead.kubectl.session import Session
from bulkhead.kubectl.terminal import (
    Cell,
    Colour,
    Column,
    counted,
    figure,
    note,
    print_json,
    print_table,
    say,
    say_command,
)
from bulkhead.model import DEFAULT_DRIVER_NAME

_USUAL_RELEASE = Release("bulkhead", "kube-system", "bulkhead", PolicySettings())  # as the docs install it
_COLUMNS = (
    Column("NAMESPACE", name=True),
    Column("WORKLOAD", name=True),
    Column("VOLUME", name=True),
    *(Column(heading, figures=True) for heading in ("LIMIT", "USED", "SUGGEST", "GETS")),
    Column("ADOPTION"),
)
_WIDE_COLUMNS = (Column("PEAK", figures=True), Column("PODS", figures=True), Column("SIZED BY"))


def execute(session: Session) -> int:
    gaps: list[str] = []
    release, set_up = _installation(session, gaps.append)
    inventory = take_inventory(session, release.adopt if release else PolicySettings(), gaps.append)
    measure(session, release, inventory, gaps.append)
    items = inventory.items
    warnings = [advice.warning(item) for item in items if advice.is_too_small(item)]
    warnings += advice.restart_warnings(items)
    layer_warnings, layer_steps = list(layers.warnings(inventory.layers)), list(layers.steps(session, inventory))
    if layer_steps and not inventory.layers_enabled:
        layer_steps.insert(0, upgrade_command(session, release or _USUAL_RELEASE, "layers.enabled=true"))
    steps, further = advice.namespace_steps(session, inventory)
    if steps:
        steps = [*set_up, *steps]
    if any(item.state is not State.NO for item in items):
        steps.append(session.plugin("volumes", *(["-n", session.namespace] if session.namespace else ["-A"])))
    if session.output == "json":
        listed = {"emptyDirs": list(map(_fields, items)), "layers": list(map(_layer_fields, inventory.layers))}
        texts = {"warnings": warnings + layer_warnings, "gaps": gaps, "next": steps, "nextForLayers": layer_steps}
        print_json(listed | texts)
        return 0
    if items:
        _print_items(session, items)
    else:
        note(f"No emptyDirs found {session.scope}.")
    if inventory.layers:
        _print_layers(session, inventory)
    if warnings or layer_warnings:
        say()
    for warning in layer_warnings + warnings:
        say(warning, "warning: ", Colour.YELLOW)
    for gap in gaps:
        note(gap, "note: ")
    if steps:
        say()
        say("Next:" if not further else f"Next, for {advice.MOST_NAMESPACES} namespaces (-n gives {further} more):")
        for step in steps:
            if " rollout restart " in step:
                say_command("# This replaces the pods, which erases what their emptyDirs hold.")
            say_command(step)
    if layer_steps:
        say()
        say("To bound the layers of new pods:")
        for step in layer_steps:
            say_command(step)
    return 0


def _installation(session: Session, gap: Callable[[str], None]) -> tuple[Release | None, list[str]]:
    """The release if it can be read, and the command that turns adoption on unless it is."""
    defaults = "verdicts follow the chart's defaults"
    try:
        release = find_release(session)
    except NotInstalled:
        gap(f"Bulkhead is not installed, so {defaults}")
        instance = [] if session.driver_name == DEFAULT_DRIVER_NAME else [f"driverName={session.driver_name}"]
        values = ",".join(["image.repository=REGISTRY/bulkhead", *instance])
        return None, [session.helm("install", "bulkhead", "deploy/chart", "-n", "kube-system", "--set", values)]
    except (Outdated, Forbidden) as error:
        gap(f"{defaults}, since {error}")
        return None, []
    if release.adopt.enabled:
        return release, []
    gap("adopt.enabled is off, so nothing is adopted yet, unless Kyverno runs the policy")
    return release, [upgrade_command(session, release, "adopt.enabled=true")]


def _print_table(session: Session, items: Sequence[Item], *, of_layers: bool) -> None:
    renamed = {"VOLUME": "LAYER OF", "ADOPTION": "WHOLE-POD"} if of_layers else {}
    wide = session.output == "wide"
    shown = slice(1 if session.namespace else 0, None if wide else len(_COLUMNS))
    columns = [replace(it, heading=renamed.get(it.heading, it.heading)) for it in _COLUMNS + _WIDE_COLUMNS]
    print_table(columns[shown], (_cells(item, is_layer=of_layers)[shown] for item in items), wide=wide)


def _print_layers(session: Session, inventory: Inventory) -> None:
    rows = [it for it in inventory.layers if session.output == "wide" or layers.worth_a_row(it)]
    if inventory.items:
        say()
    if rows:
        _print_table(session, rows, of_layers=True)
        say()
    say(f"{layers.totals(inventory.layers, len(rows))} {inventory.layers_unknown}")
    _print_reasons(rows)


def _print_items(session: Session, items: Sequence[Item]) -> None:
    _print_table(session, items, of_layers=False)
    adopted, to_adopt = sum(it.state is State.ADOPTED for it in items), sum(map(advice.is_to_be_adopted, items))
    say()
    say(
        f"{counted(len(items), 'emptyDir')}: {adopted:,} adopted, {to_adopt:,} that adoption would take, "
        f"and {len(items) - adopted - to_adopt:,} that it would leave alone."
    )
    _print_reasons(items)


def _print_reasons(items: Sequence[Item]) -> None:
    reasons = {item.verdict.why_not for item in items if item.state is State.NO}
    for why in Why:
        if why in reasons:
            say(why.sentence, f"  {why.word}: ")


def _cells(item: Item, *, is_layer: bool) -> tuple[Cell, ...]:
    verdict, alarm = item.verdict, Colour.RED if advice.is_too_small(item) else None
    adoption: Cell = item.state, Colour.GREEN if item.state is State.ADOPTED else None
    if item.state is State.NO and verdict.why_not:
        adoption = f"no: {verdict.why_not.word}"
    return (
        item.namespace,
        f"{SHORT_KINDS.get(item.kind, item.kind.lower())}/{item.workload}",
        verdict.volume,
        figure(verdict.size_limit or (verdict.evicted_above if is_layer else None)),
        (figure(item.used), alarm),
        figure(advice.suggested_size(item)),
        (("!" if alarm else "") + figure(item.size), alarm),
        adoption,
        figure(item.peak),
        str(item.pods),
        verdict.sized_by or "-",
    )


def _layer_fields(item: Item) -> dict[str, object]:
    fields = _fields(item) | {"limitBytes": item.verdict.evicted_above, "readOnly": item.verdict.read_only}
    fields["whyNot"] = item.cause or fields["whyNot"]
    return {"container" if key == "volume" else key: value for key, value in fields.items()}


def _fields(item: Item) -> dict[str, object]:
    why_not = item.verdict.why_not if item.state is State.NO else None
    return {
        "namespace": item.namespace,
        "kind": item.kind,
        "workload": item.workload,
        "volume": item.verdict.volume,
        "pods": item.pods,
        "limitBytes": item.verdict.size_limit,
        "usedBytes": item.used,
        "peakBytes": item.peak,
        "suggestedBytes": advice.suggested_size(item),
        "adoption": item.state,
        "whyNot": why_not and why_not.sentence,
        "sizeBytes": item.size,
        "sizedBy": item.verdict.sized_by,
        "tooSmall": advice.is_too_small(item),
    }
