"""Sizes to suggest, and the commands to run next. Pure functions of the inventory."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from bulkhead.adoption import Adoption, SizedBy
from bulkhead.kubectl.audit.inventory import Inventory, Item, State
from bulkhead.kubectl.session import Session
from bulkhead.model import MIB
from bulkhead.quantity import format_bytes

MOST_NAMESPACES = 5

_SMALLEST_SUGGESTION = 256 * MIB


def suggested_size(item: Item) -> int | None:
    """Twice the most that was seen, rounded up to a power of two. Readings miss bursts, and a size costs nothing."""
    return None if item.peak is None else max(_SMALLEST_SUGGESTION, 1 << (2 * item.peak - 1).bit_length())


def is_to_be_adopted(item: Item) -> bool:
    return item.state in (State.YES, State.IF_LABELLED)


def is_too_small(item: Item) -> bool:
    return is_to_be_adopted(item) and (item.peak or 0) > (item.size or 0)


def warning(item: Item) -> str:
    held = f"{'holds' if item.peak == item.used else 'has held'} {format_bytes(item.peak or 0)}"
    return (
        f'"{item.verdict.volume}" of {item.kind} {item.namespace}/{item.workload} {held}, and would get only '
        f"{format_bytes(item.size or 0)}, from its {item.verdict.sized_by}. "
        f"Raise that to {format_bytes(suggested_size(item) or 0)}, or keep the volume from adoption."
    )


def restart_warnings(items: Sequence[Item]) -> Iterator[str]:
    """Any new pod starts with empty emptyDirs, but a StatefulSet's are the likeliest to hold the only copy of data."""
    for it in filter(is_to_be_adopted, items):
        if it.kind == "StatefulSet" and it.pods:
            held = f" ({format_bytes(it.used)} now)" if it.used else ""
            yield (
                f"Restarting StatefulSet {it.namespace}/{it.workload} erases the data in its emptyDir "
                f'"{it.verdict.volume}"{held}. '
                "Save whatever it cannot rebuild first, or let adoption wait for its next pod."
            )


def namespace_steps(session: Session, inventory: Inventory) -> tuple[list[str], int]:
    """Commands for the namespaces with the most to adopt, and how many namespaces that leaves out."""
    waiting = defaultdict(list)
    for item in filter(is_to_be_adopted, inventory.items):
        waiting[item.namespace].append(item)
    first = sorted(waiting, key=lambda name: -len(waiting[name]))[:MOST_NAMESPACES]
    steps = [step for name in first for step in _steps(session, name, inventory.namespaces[name].rules, waiting[name])]
    return steps, len(waiting) - len(first)


def _steps(session: Session, namespace: str, adoption: Adoption, items: Sequence[Item]) -> Iterator[str]:
    """Whatever would be too small is seen to before the label is set."""

    def annotate(name: str, value: str) -> str:
        return session.kubectl("annotate", "namespace", namespace, "--overwrite", f"{session.key(name)}={value}")

    sizes, to_keep = [], set()
    for item in filter(is_too_small, items):
        if item.verdict.sized_by is SizedBy.DEFAULT and (item.peak or 0) <= adoption.largest:
            sizes.append(suggested_size(item) or 0)
        else:
            to_keep.add(item.verdict.volume)
    if sizes:
        yield annotate("default-size", format_bytes(max(sizes)))
    if to_keep:
        yield annotate("keep-emptydir", ",".join(sorted({*adoption.kept, *to_keep})))
    if adoption.mode is None:
        yield session.kubectl("label", "namespace", namespace, f"{session.key('adopt')}=all")
    running = (it for it in items if it.pods and it.verdict.volume not in to_keep)
    # An owner's name is its pod's author's to choose. Behind its kind, it cannot pass for a flag.
    workloads = {f"{it.kind.lower()}/{it.workload}" for it in running if it.kind in ("Deployment", "StatefulSet")}
    if workloads:
        yield session.kubectl("-n", namespace, "rollout", "restart", *sorted(workloads))
