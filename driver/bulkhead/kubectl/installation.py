"""Finds the release and its pods, and asks each for its node's report.

The search starts from the CSIDriver, which only an admin can write. Anybody can give a pod the driver's labels.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import msgspec

from bulkhead.errors import NotFound
from bulkhead.kube.decoding import ApiFailure
from bulkhead.kubectl.client.api import Resource
from bulkhead.kubectl.client.nodes import ask_all
from bulkhead.kubectl.gate_policy import PolicySettings
from bulkhead.kubectl.session import Session
from bulkhead.report import ROUTE, NodeReport
from bulkhead.schema import Container, Named, Object, Pod

STORAGE_API = "storage.k8s.io/v1"
BOUND_LAYERS = "BOUND_LAYERS"  # the setting that layers.enabled gives the driver


class NotInstalled(NotFound):
    pass


class Outdated(NotFound):
    """It is installed, but does not describe itself."""


class Release(Object):
    """The annotation that the chart's _release.tpl writes."""

    name: str
    namespace: str
    daemon_set: str
    adopt: PolicySettings
    policies: tuple[str, ...] = ()

    @property
    def selector(self) -> str:
        return f"app.kubernetes.io/name=bulkhead,app.kubernetes.io/instance={self.name}"


@dataclass(frozen=True, slots=True)
class DriverPod:
    resource: Resource  # the proxy to its port
    name: str
    running: bool
    problem: str  # empty if it is ready
    settings: Mapping[str, str]


def find_release(session: Session) -> Release:
    name = session.driver_name
    if (driver := session.api.find(Resource("csidrivers", name=name, api=STORAGE_API), Named)) is None:
        raise NotInstalled(
            f"the cluster has no CSIDriver {name}; install Bulkhead, or give its name with --driver-name"
        )
    try:
        return msgspec.json.decode(driver.metadata.annotations.get(session.key("release"), ""), type=Release)
    except msgspec.DecodeError:
        raise Outdated(f"the CSIDriver {name} is not from the chart of 0.2.0 or later; upgrade the release") from None


def upgrade_command(session: Session, release: Release, *values: str) -> str:
    where = (release.name, "deploy/chart", "-n", release.namespace)
    return session.helm("upgrade", *where, "--reuse-values", "--set", ",".join(values))


def settings_of(containers: Iterable[Container]) -> dict[str, str]:
    """The driver's flags, named as its variables are, but without their prefix. A switch that is off is absent."""
    variables = (each for container in containers if container.name == "driver" for each in container.env)
    return {it.name.removeprefix("BULKHEAD_"): it.value for it in variables if it.value.lower() != "false"}


def driver_pods(session: Session, release: Release, node: str = "") -> dict[str, DriverPod]:
    """Return each node's driver. While one pod replaces another, that is the older one until it is deleted."""
    found: dict[str, tuple[tuple[bool, bool, str], DriverPod]] = {}
    fields = f"spec.nodeName={node}" if node else ""
    for pod in session.api.each(Resource("pods", release.namespace), Pod, labels=release.selector, fields=fields):
        running = any(each.state.running for each in pod.status.container_statuses if each.name == "driver")
        rank = pod.metadata.deletion_timestamp is not None, not running, pod.status.start_time or ""
        if (on := pod.spec.node_name) and (on not in found or rank <= found[on][0]):
            ports = [port for each in pod.spec.containers for port in each.ports if port.name == "metrics"]
            name = pod.metadata.name
            proxy = Resource("pods/proxy", release.namespace, f"{name}:{ports[0].container_port}" if ports else name)
            found[on] = rank, DriverPod(proxy, name, running, _problem(pod), settings_of(pod.spec.containers))
    return {on: pod for on, (_, pod) in found.items()}


def node_report(session: Session, pod: DriverPod) -> NodeReport:
    if not pod.running:
        raise ApiFailure(f"its driver is {pod.problem}")
    try:
        return session.api.get(pod.resource, NodeReport, ROUTE, session.node_seconds)
    except ApiFailure as error:
        if error.status == 404:
            raise ApiFailure("its driver is being replaced, or is older than 0.2.0") from error
        raise


def node_reports(
    session: Session, pods: Mapping[str, DriverPod], unanswered: dict[str, str]
) -> Iterator[tuple[str, NodeReport]]:
    return ask_all("Asking the drivers", pods, lambda node: node_report(session, pods[node]), unanswered)


def _problem(pod: Pod) -> str:
    statuses = pod.status.container_statuses
    for status in statuses:
        if cause := status.state.waiting or status.state.terminated:
            # The chart has kubelet keep the end of the log, whose last line says why the driver would not start.
            ended = status.state.terminated or status.last_state.terminated
            last_line = (ended.message if ended else cause.message).strip().rpartition("\n")[2]
            container = "" if status.name == "driver" else f" of container {status.name}"
            return f"not running ({cause.reason}{container}{': ' if last_line else ''}{last_line[:300]})"
    if not statuses:
        return f"not running ({pod.status.reason or pod.status.phase})"
    return "" if all(status.ready for status in statuses) else "not ready"
