"""What each emptyDir and layer holds: from the node's driver where that knows, and otherwise from its kubelet."""

from collections.abc import Callable
from functools import partial

from bulkhead.kubectl.audit.inventory import Inventory, Item, State
from bulkhead.kubectl.client.api import Forbidden
from bulkhead.kubectl.client.kubelet import read_summary
from bulkhead.kubectl.client.nodes import ask_all, by_cause
from bulkhead.kubectl.installation import BOUND_LAYERS, Release, driver_pods, node_reports
from bulkhead.kubectl.session import Session
from bulkhead.report import NodeReport, VolumeReport


def measure(session: Session, release: Release | None, inventory: Inventory, gap: Callable[[str], None]) -> None:
    """Fills in the items' figures."""
    left, refusals = set(inventory.on_node), []
    unanswered: dict[str, str] = {}
    try:
        if release and (left or inventory.layers_on_node):
            left -= _from_drivers(session, release, inventory, unanswered)
    except Forbidden as error:
        refusals.append(str(error))
    try:
        nodes = left | {node for node, layers in inventory.layers_on_node.items() if layers}
        _from_kubelets(session, nodes, inventory, unanswered)
    except Forbidden as error:
        instead = "With the chart value metrics.emptyDirs, the driver reports it instead"
        instead += f", but {refusals[0]}." if refusals else "."
        if left:
            gap(f"usage is unknown on {len(left)} of {len(inventory.on_node)} nodes, since {error}. {instead}")
        else:
            inventory.layers_unknown = f"What unbounded layers hold is unknown without the right to {error.right}."
    for cause in by_cause(unanswered):
        gap(f"usage may be missing for {cause}")


def _from_drivers(session: Session, release: Release, inventory: Inventory, unanswered: dict[str, str]) -> set[str]:
    """Returns the nodes for which that was all, as far as their emptyDirs go."""
    worth_asking, drivers = {}, driver_pods(session, release)
    inventory.layers_enabled = any(BOUND_LAYERS in driver.settings for driver in drivers.values())
    for node, driver in drivers.items():
        items, layers = (each.get(node, {}).values() for each in (inventory.on_node, inventory.layers_on_node))
        if BOUND_LAYERS not in driver.settings:
            for layer in layers:
                _mark_unbounded(layer, "layers.enabled is off")
        watched = items and "WATCH_EMPTYDIRS" in driver.settings
        if watched or any(item.state in (State.ADOPTED, State.UNBOUNDED) for item in (*items, *layers)):
            worth_asking[node] = driver
    done = set()
    for node, report in node_reports(session, worth_asking, unanswered):
        _take_layers(report, inventory, node)
        items_left = inventory.on_node.get(node, {})
        for each in report.volumes + (report.empty_dirs or []):
            if (item := items_left.get((each.namespace, each.pod, each.volume))) and each.used_bytes is not None:
                item.measured(each.used_bytes, each.peak_bytes)
                if isinstance(each, VolumeReport):  # it may have grown, or been cut to the size of the disk
                    item.size = each.size_bytes
                del items_left[each.namespace, each.pod, each.volume]
        # Kubelet may have measured a new pod since the driver last asked it, but that is no reason to need a right.
        if report.empty_dirs is not None or not items_left:
            done.add(node)
    return done


def _take_layers(report: NodeReport, inventory: Inventory, node: str) -> None:
    layers = inventory.layers_on_node.get(node, {})
    for each in report.layers:
        if each.used_bytes is not None and (item := layers.pop((each.namespace, each.pod, each.container), None)):
            item.measured(each.used_bytes, each.peak_bytes)
            item.size = each.size_bytes
    for unbounded in report.unbounded_layers:
        if item := layers.get((unbounded.namespace, unbounded.pod, unbounded.container)):
            _mark_unbounded(item, unbounded.cause)


def _mark_unbounded(layer: Item, cause: str) -> None:
    if layer.state is State.ADOPTED:
        layer.state, layer.cause = State.UNBOUNDED, cause


def _from_kubelets(session: Session, nodes: set[str], inventory: Inventory, unanswered: dict[str, str]) -> None:
    ask = partial(read_summary, session.api, seconds=session.node_seconds)
    for node, summary in ask_all("Asking the kubelets", nodes, ask, unanswered):
        unanswered.pop(node, None)
        items, layers = inventory.on_node.get(node, {}), inventory.layers_on_node.get(node, {})
        for pod in summary.pods or ():
            figures = [(items, volume.name, volume) for volume in pod.volume or ()]
            figures += [(layers, each.name, each.rootfs) for each in pod.containers or () if each.rootfs]
            for wanted, name, figure in figures:
                item = wanted.get((pod.pod_ref.namespace, pod.pod_ref.name, name))
                if item and figure.used_bytes is not None:
                    item.measured(figure.used_bytes, figure.used_bytes)
