"""What each emptyDir holds: from the node's driver where that watches them, and otherwise from its kubelet."""

from collections.abc import Callable

from bulkhead.kubectl.audit.inventory import Inventory, State
from bulkhead.kubectl.client.api import Forbidden, Resource
from bulkhead.kubectl.client.nodes import ask_all, by_cause
from bulkhead.kubectl.installation import Release, driver_pods, node_reports
from bulkhead.kubectl.session import Session
from bulkhead.report import VolumeReport
from bulkhead.schema import Object


class _Volume(Object):
    name: str = ""
    used_bytes: int | None = None


class _PodRef(Object):
    namespace: str
    name: str


class _PodStats(Object):
    pod_ref: _PodRef
    volume: list[_Volume] | None = None


class _Summary(Object):
    pods: list[_PodStats] | None = None


def measure(session: Session, release: Release | None, inventory: Inventory, gap: Callable[[str], None]) -> None:
    """Fills in the items' figures."""
    left, refusals = set(inventory.on_node), []
    unanswered: dict[str, str] = {}
    try:
        if release and left:
            left -= _from_drivers(session, release, inventory, unanswered)
    except Forbidden as error:
        refusals.append(str(error))
    try:
        _from_kubelets(session, left, inventory, unanswered)
    except Forbidden as error:
        instead = "With the chart value metrics.emptyDirs, the driver reports it instead"
        instead += f", but {refusals[0]}." if refusals else "."
        gap(f"usage is unknown on {len(left)} of {len(inventory.on_node)} nodes, since {error}. {instead}")
    for cause in by_cause(unanswered):
        gap(f"usage may be missing for {cause}")


def _from_drivers(session: Session, release: Release, inventory: Inventory, unanswered: dict[str, str]) -> set[str]:
    """Returns the nodes for which that was all."""
    worth_asking = {
        node: driver
        for node, driver in driver_pods(session, release).items()
        if (items := inventory.on_node.get(node))
        and ("WATCH_EMPTYDIRS" in driver.settings or any(item.state is State.ADOPTED for item in items.values()))
    }
    done = set()
    for node, report in node_reports(session, worth_asking, unanswered):
        items = inventory.on_node[node]
        for each in report.volumes + (report.empty_dirs or []):
            if (item := items.get((each.namespace, each.pod, each.volume))) and each.used_bytes is not None:
                item.measured(each.used_bytes, each.peak_bytes)
                if isinstance(each, VolumeReport):  # it may have grown, or been cut to the size of the disk
                    item.size = each.size_bytes
                del items[each.namespace, each.pod, each.volume]
        # Kubelet may have measured a new pod since the driver last asked it, but that is no reason to need a right.
        if report.empty_dirs is not None or not items:
            done.add(node)
    return done


def _from_kubelets(session: Session, nodes: set[str], inventory: Inventory, unanswered: dict[str, str]) -> None:
    def summary(node: str) -> _Summary:
        return session.api.get(Resource("nodes/proxy", name=node), _Summary, "/stats/summary", session.node_seconds)

    for node, answer in ask_all("Asking the kubelets", nodes, summary, unanswered):
        unanswered.pop(node, None)
        for pod in answer.pods or ():
            for volume in pod.volume or ():
                item = inventory.on_node[node].get((pod.pod_ref.namespace, pod.pod_ref.name, volume.name))
                if item and volume.used_bytes is not None:
                    item.measured(volume.used_bytes, volume.used_bytes)
