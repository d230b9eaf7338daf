"""Asks each node's kubelet, and its driver if it has one. Either answer alone is of use."""

import time
from collections.abc import Collection
from contextlib import suppress

from bulkhead.disk_holders import Summary
from bulkhead.errors import NotFound
from bulkhead.kube.decoding import ApiFailure
from bulkhead.kubectl.client.api import Forbidden, Resource
from bulkhead.kubectl.client.kubelet import read_summary, read_thresholds
from bulkhead.kubectl.client.nodes import ask_all
from bulkhead.kubectl.installation import DriverPod, driver_pods, find_release, node_report
from bulkhead.kubectl.low_disks import disk_of, has_own_disk
from bulkhead.kubectl.session import Session
from bulkhead.kubectl.team_view import DRIVER_RIGHTS
from bulkhead.kubectl.terminal import progress
from bulkhead.kubectl.top.readings import Answer, Reading, next_reading
from bulkhead.schema import Metadata, Node, Object

_NO_KUBELETS = "only what Bulkhead bounds is shown; the rest needs the right to get nodes/proxy"
_NO_DRIVERS = f"ceilings are not shown, and Bulkhead's inline volumes count as OTHER; they need: {DRIVER_RIGHTS}"


class _Placement(Object):
    node_name: str = ""


class _PlacedPod(Object):
    metadata: Metadata
    spec: _Placement


class Survey:
    """Holds each node's latest reading."""

    def __init__(self, session: Session, node: str | None, label: str | None) -> None:
        self.session = session
        self.readings: dict[str, Reading] = {}
        self.unanswered: dict[str, str] = {}
        self.gaps: set[str] = set()
        # The pods that -n and -l choose, by namespace and name, each with its value of `label`. None: every pod.
        self.pods: dict[tuple[str, str], str] | None = None
        self._node = node
        self._label = label
        self._drivers: dict[str, DriverPod] = {}
        self._runtimes: dict[str, str] = {}

    def read_all(self) -> None:
        """Raises `Forbidden` if no figure at all may be read."""
        self.gaps.clear()
        self.unanswered.clear()
        self._drivers = self._find_drivers()
        nodes = self._find_nodes()
        answered = self.read(nodes)
        self.readings = {node: self.readings[node] for node in answered}

    def read(self, nodes: Collection[str]) -> list[str]:
        """Returns those that answered. Another keeps its earlier reading."""
        answered = []
        for node, reading in ask_all("Asking the nodes", nodes, self._ask, self.unanswered):
            self.readings[node] = reading
            answered.append(node)
        return answered

    def _find_drivers(self) -> dict[str, DriverPod]:
        try:
            return driver_pods(self.session, find_release(self.session), self._node or "")
        except Forbidden:
            self.gaps.add(_NO_DRIVERS)
        except NotFound:
            pass
        return {}

    def _find_nodes(self) -> set[str]:
        session, fields = self.session, f"metadata.name={self._node}" if self._node else ""
        with suppress(Forbidden):  # the drivers or the pods then say which nodes there are
            listed = session.api.each(Resource("nodes"), Node, fields=fields)
            self._runtimes = {it.metadata.name: it.status.node_info.container_runtime_version for it in listed}
            if self._node and not self._runtimes:
                raise NotFound(f"the cluster has no node {self._node}; `{session.kubectl('get', 'nodes')}` lists them")
        nodes = {self._node} if self._node else set(self._runtimes or self._drivers)
        if nodes and not (session.namespace or session.selector or self._label):
            return nodes
        fields, used = f"spec.nodeName={self._node}" if self._node else "", set()
        pods = session.api.each(Resource("pods", session.namespace), _PlacedPod, labels=session.selector, fields=fields)
        self.pods = {}
        for pod in progress(pods, "Reading", "pods"):
            self.pods[pod.metadata.namespace, pod.metadata.name] = pod.metadata.labels.get(self._label or "", "")
            used.add(pod.spec.node_name)
        return nodes if self._node else used - {""}

    def _ask(self, node: str) -> Reading:
        """Runs on many threads at once, each for another node."""
        api, seconds, before = self.session.api, self.session.node_seconds, self.readings.get(node)
        summary, thresholds, report, refusal = Summary(), before.thresholds if before else None, None, None
        try:
            summary = read_summary(api, node, seconds)
        except Forbidden as error:
            refusal = error
        if before is None and refusal is None:
            with suppress(ApiFailure):
                thresholds = read_thresholds(api, node, seconds)
        try:
            report = node_report(self.session, self._drivers[node]) if node in self._drivers else None
        except Forbidden:
            self.gaps.add(_NO_DRIVERS)
        except ApiFailure as error:
            if refusal:
                raise
            self.unanswered[node] = f"{error}, so only kubelet's figures are shown"
        if refusal:
            if report is None:
                raise refusal
            self.gaps.add(_NO_KUBELETS)
        disk = disk_of(summary, report, self._runtimes.get(node, ""))
        set_aside = report.disk.set_aside_bytes if report and report.disk and not has_own_disk(report) else 0
        return next_reading(node, Answer(summary, disk, thresholds, set_aside, time.monotonic()), before)
