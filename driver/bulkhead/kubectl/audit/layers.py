"""The part of the audit that is about containers' writable layers."""

from collections.abc import Iterator, Sequence

from bulkhead.adoption import WHOLE_POD, SizedBy
from bulkhead.disk_holders import NOTABLE
from bulkhead.kubectl.audit import advice
from bulkhead.kubectl.audit.inventory import Inventory, Item, State
from bulkhead.kubectl.session import Session
from bulkhead.kubectl.terminal import counted
from bulkhead.quantity import format_bytes


def worth_a_row(layer: Item) -> bool:
    """Most containers write next to nothing, and every pod has one."""
    return (layer.peak or 0) >= NOTABLE or layer.state is State.UNBOUNDED


def totals(layers: Sequence[Item], shown: int) -> str:
    bounded, left = (sum(it.state is state for it in layers) for state in (State.ADOPTED, State.NO))
    text = (
        f"{counted(len(layers), 'layer')}: {bounded:,} bounded, {len(layers) - bounded - left:,} that "
        f"{WHOLE_POD} would bound, and {left:,} that it would leave alone."
    )
    return text + " -o wide also lists those that are not seen to hold 1Mi." * (shown < len(layers))


def warnings(layers: Sequence[Item]) -> Iterator[str]:
    for it in layers:
        subject = f'The layer of container "{it.verdict.volume}" of {it.kind} {it.namespace}/{it.workload}'
        if it.cause:
            yield f"{subject} has no ceiling: {it.cause.rstrip('.')}."
        if advice.is_too_small(it):
            held, size, wanted = map(format_bytes, (it.peak or 0, it.size or 0, advice.suggested_size(it) or 0))
            fix = f"from its {it.verdict.sized_by}. Raise that to {wanted}."
            yield f"{subject} holds {held}, and would get only {size}, {fix}"


def steps(session: Session, inventory: Inventory) -> Iterator[str]:
    """For the namespaces whose layers hold the most. One whose manifests must change first is not labelled."""
    waiting: dict[str, list[Item]] = {}
    for layer in sorted(filter(worth_a_row, inventory.layers), key=lambda it: -(it.peak or 0)):
        if layer.state is State.IF_LABELLED:
            waiting.setdefault(layer.namespace, []).append(layer)
    # The label adopts the emptyDirs too, and the earlier commands may not have covered this namespace.
    unready = {it.namespace for it in inventory.items if advice.is_too_small(it)}
    for name, layers in list(waiting.items())[: advice.MOST_NAMESPACES]:
        small, largest = list(filter(advice.is_too_small, layers)), inventory.namespaces[name].rules.largest
        if name in unready or any(
            it.verdict.sized_by is not SizedBy.DEFAULT or (it.peak or 0) > largest for it in small
        ):
            continue
        if small:
            size = format_bytes(max(advice.suggested_size(it) or 0 for it in small))
            yield session.kubectl("annotate", "namespace", name, "--overwrite", f"{session.key('default-size')}={size}")
        yield session.kubectl("label", "namespace", name, "--overwrite", f"{session.key('adopt')}={WHOLE_POD}")
