"""Why a pod is Pending, does not start, does not end, or keeps failing."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import cached_property

from bulkhead.adoption import gate_of
from bulkhead.errors import NotFound
from bulkhead.kubectl import installation
from bulkhead.kubectl.audit.inventory import names_its_node
from bulkhead.kubectl.client.api import Forbidden, Resource
from bulkhead.kubectl.client.pods import events_about
from bulkhead.kubectl.doctor.facts import Facts
from bulkhead.kubectl.doctor.finding import Finding, Findings, Level
from bulkhead.kubectl.gate_policy import NamespacePolicy, PolicySettings
from bulkhead.kubectl.team_view import latest_events
from bulkhead.kubectl.terminal import counted, some
from bulkhead.quantity import format_bytes, quantity_bytes
from bulkhead.schema import ContainerStatus, Event, Metadata, Named, Node, Pod

_NOT_OURS = "That is not Bulkhead's doing."
_LOG_LINES = "2000"
_RECENT = timedelta(hours=1)
# The driver's messages name their own fix. These add what only the cluster's side can tell.
_MOUNT_ADVICE = {
    "not found in the list of registered CSI drivers": "The node's driver was not running.",
    "no room in the node's budget": "Delete the pod so that it is placed anew. scheduling.enabled prevents this.",
    "no room on the node's disk": "Free space on the node, or delete the pod so that it is placed anew.",
    "code = InvalidArgument": "A pod's volumes cannot be edited: correct its manifest, and replace it.",
    "code = OutOfRange": "A pod's volumes cannot be edited: correct its manifest, and replace it.",
}


def event_findings(events: Sequence[Event]) -> Findings:
    return (Finding(Level.NOTE, f"{event.at} {event.reason}: {event.message}") for event in latest_events(events))


def trouble_of(pod: Pod) -> bool:
    """Whether it has failed, or is waiting, ending or crashing."""
    if pod.status.phase == "Succeeded":
        return pod.metadata.deletion_timestamp is not None
    is_running = pod.status.phase == "Running" and not pod.metadata.deletion_timestamp
    return not is_running or any(_container_trouble(pod, each) for each in _statuses(pod))


def _statuses(pod: Pod) -> tuple[ContainerStatus, ...]:
    return pod.status.init_container_statuses + pod.status.container_statuses


def _container_trouble(pod: Pod, status: ContainerStatus) -> str:
    """A container that keeps crashing is seen in every state in turn, so a recent end counts in each."""
    state = status.state
    ended = state.terminated or status.last_state.terminated
    must_run = pod.spec.restart_policy == "Always" and any(it.name == status.name for it in pod.spec.containers)
    is_old = state.running and ended and ended.finished_at and datetime.now(UTC) - ended.finished_at > _RECENT
    if ended is None or is_old or not (ended.exit_code or must_run or state.waiting):
        if state.waiting and state.waiting.reason != "PodInitializing":
            return f"waits: {state.waiting.reason}. {state.waiting.message}"
        return "runs, but is not ready." if state.running and not status.ready else ""
    said = ended.message.strip().rpartition("\n")[2][:300]
    how = f"ended with exit code {ended.exit_code} ({ended.reason}{': ' if said else ''}{said})."
    if status.restart_count:
        how = f"been restarted {counted(status.restart_count, 'time')}, and last {how}"
    return f"waits: {state.waiting.reason}. It has {how}" if state.waiting else f"has {how}"


class PodChecks:
    def __init__(self, facts: Facts, pod: Pod) -> None:
        self.facts = facts
        self._session = facts.session
        self.pod = pod
        self._name, self._namespace, self._node = pod.metadata.name, pod.metadata.namespace, pod.spec.node_name
        self._inline = pod.inline_volumes(facts.session.driver_name)
        self.may_use_driver = bool(self._inline or pod.claims())

    def state(self) -> Findings:
        status = self.pod.status
        if self.pod.metadata.deletion_timestamp:
            yield from self._why_not_ending(self.pod.metadata.deletion_timestamp)
        elif status.reason == f"OutOf{self._session.key('disk')}":
            yield Finding(Level.FAIL, f"Node {self._node} refused it: {status.message}. Replace the pod.")
        elif self.pod.finished:
            yield Finding(Level.NOTE, f"It has ended as {status.phase}. {status.reason} {status.message}")
            if status.phase == "Failed" and not status.reason:
                yield from (replace(each, level=Level.NOTE) for each in self._findings_of(_statuses(self.pod)))
        elif not self._node:
            yield from self._why_not_scheduled()
        elif status.phase == "Pending":
            yield from self._why_not_starting()
        else:
            yield from self._how_it_runs()

    def driver(self) -> Findings:
        if not (self._node and self.may_use_driver):
            return
        # Without a claim's volume at hand, there is no telling whether it is this driver's.
        level = Level.FAIL if self._inline else Level.WARN
        if (driver := self.driver_pod) is None:
            text = f"Node {self._node} has no driver, so no volume of its can be mounted or unmounted there."
            text += " Widen the chart's nodeSelector, affinity and tolerations, or keep the pod off that node."
            yield Finding(level, text, self._session.plugin("doctor"))
        elif driver.problem:
            text = f"On node {self._node} it is {driver.problem}. Pods start and end there once it is back."
            yield Finding(level, text, self.facts.in_release("describe", "pod", driver.name))
        else:
            yield Finding(Level.OK, f"It is ready on node {self._node}.")

    def unmounting(self) -> Findings:
        """Kubelet makes no event of a failed unmount, so the driver's log is the only witness."""
        if not (self.pod.metadata.deletion_timestamp and self._inline and self._node and self.driver_pod):
            return
        if not self.driver_pod.running:
            return
        log = Resource("pods/log", self.facts.release.namespace, self.driver_pod.name)
        lines = self.facts.api.text(log, container="driver", tailLines=_LOG_LINES).splitlines()
        for name in self._inline:
            subject = "volume=csi-" + hashlib.sha256((self.pod.metadata.uid + name).encode()).hexdigest()
            last = next((line for line in reversed(lines) if "NodeUnpublishVolume" in line and subject in line), "")
            if cause := last.partition(f"{subject}: ")[2]:
                yield Finding(Level.FAIL, f'Volume "{name}" cannot be unmounted: {cause}. Kubelet tries again.')

    def adoption(self) -> Findings:
        if not any(volume.empty_dir for volume in self.pod.spec.volumes):
            return
        try:
            settings = self.facts.release.adopt
        except Forbidden:
            settings = PolicySettings(enabled=True)
        key, policy = self._session.key("adopt"), NamespacePolicy(self._session.driver_name, settings, self.namespace)
        if not settings.enabled:
            waits_for = "adopt.enabled is off."
        elif policy.rules.mode is None:
            waits_for = f"Its namespace lacks the label {key}."
        else:
            waits_for = "Only new pods are adopted, so replace this one."
        causes: dict[str, list[str]] = {}
        for verdict in policy.judge(self.pod, names_its_node=names_its_node(self.pod)):
            if verdict.why_not or gate_of(self.pod, self._session.driver_name) is None:
                causes.setdefault(verdict.why_not.sentence if verdict.why_not else waits_for, []).append(verdict.volume)
        for cause, names in causes.items():
            yield Finding(Level.NOTE, f"Not adopted: {some(names)}. {cause}")

    def events(self) -> Findings:
        return event_findings(self.recorded)

    @cached_property
    def namespace(self) -> Metadata:
        return self.facts.api.get(Resource("namespaces", name=self._namespace), Named).metadata

    @cached_property
    def recorded(self) -> list[Event]:
        return events_about(self.facts.api, self._namespace, "Pod", self._name, self.pod.metadata.uid)

    @cached_property
    def driver_pod(self) -> installation.DriverPod | None:
        try:
            return installation.driver_pods(self._session, self.facts.release, self._node).get(self._node)
        except installation.NotInstalled:
            if self._inline:
                raise NotFound("Bulkhead is not installed; install it again with the same values") from None
            return None

    def _why_not_scheduled(self) -> Findings:
        resource = self._session.key("disk")
        cause = next((each.message for each in self.pod.status.conditions if each.type == "PodScheduled"), "")
        if not cause:
            yield Finding(Level.WARN, "It is Pending, and no scheduler has looked at it yet.")
        elif f"Insufficient {resource}" in cause:
            yield Finding(Level.FAIL, f"It is Pending, as no node has room for its volumes: {cause}")
            yield self._room_for_request(resource)
        elif "enough free storage" in cause or "PersistentVolumeClaim" in cause or "persistentvolumeclaim" in cause:
            text = f"It is Pending, and waits for a claim: {cause} Lower its size, or check its StorageClass."
            claims = self.pod.claims().values()
            yield Finding(Level.FAIL, text, self._session.kubectl("-n", self._namespace, "describe", "pvc", *claims))
        else:
            yield Finding(Level.FAIL, f"It is Pending: {cause} {_NOT_OURS}")

    def _room_for_request(self, resource: str) -> Finding:
        containers = self.pod.spec.containers
        asked = sum(quantity_bytes(each.resources.requests.get(resource, "0")) or 0 for each in containers)
        most = max(self.facts.offers.values(), default=0)
        if not most:
            return Finding(Level.FAIL, f"No node offers any {resource}.", self._session.plugin("doctor"))
        figures = f"It requests {format_bytes(asked)}, and the most that a node offers is {format_bytes(most)}"
        if asked > most:
            return Finding(Level.FAIL, f"{figures}, so it can never fit. Lower its sizes, or raise diskBudget.")
        advice = "It starts when other pods give theirs back. Otherwise add nodes, or raise diskBudget."
        return Finding(Level.NOTE, f"{figures}. {advice}", self._session.plugin("volumes", "-A"))

    def _why_not_starting(self) -> Findings:
        status = self.pod.status
        states = [(it.name, it.state) for it in status.init_container_statuses + status.container_statuses]
        waiting = [(name, state.waiting) for name, state in states if state.waiting]
        if crashing := list(self._findings_of([it for it in status.init_container_statuses if it.restart_count])):
            yield from crashing
            return
        if busy := [name for name, state in states if state.running]:
            yield Finding(Level.OK, f"Its volumes are mounted, and it is starting: {some(busy)} is running.")
            return
        for name, cause in waiting:
            if cause.reason not in ("ContainerCreating", "PodInitializing"):  # so kubelet is past the volumes
                yield Finding(Level.FAIL, f"Container {name} waits: {cause.reason}. {cause.message} {_NOT_OURS}")
                return
        failures = {tuple(it.message.split('"')[1:2]): it.message for it in self.recorded if it.reason == "FailedMount"}
        for message in failures.values():
            advice = next((advice for phrase, advice in _MOUNT_ADVICE.items() if phrase in message), "")
            yield Finding(Level.FAIL, f"It cannot start on node {self._node}: {message.rstrip('.')}. {advice}")
        if not failures:
            text = f"It is starting on node {self._node}, and no mount has failed."
            yield Finding(Level.WARN, text, self._session.kubectl("-n", self._namespace, "describe", "pod", self._name))

    def _why_not_ending(self, due: datetime) -> Findings:
        if (seconds := (due - datetime.now(UTC)).total_seconds()) > 0:
            yield Finding(Level.OK, f"It is ending, and has {seconds:.0f} s of its grace period left.")
        else:
            yield Finding(Level.WARN, f"It is being deleted, and its grace period ended {-seconds:.0f} s ago.")
        if finalizers := self.pod.metadata.finalizers:
            yield Finding(Level.WARN, f"It stays until these finalizers are removed: {some(finalizers)}. {_NOT_OURS}")
        node = self.facts.api.find(Resource("nodes", name=self._node), Node) if self._node else None
        if node and not node.ready:
            yield Finding(Level.FAIL, f"Node {self._node} is not ready. The pod ends when it is back, or is deleted.")

    def _how_it_runs(self) -> Findings:
        yield from (troubles := list(self._findings_of(_statuses(self.pod))))
        if not troubles:
            yield Finding(Level.OK, f"It is {self.pod.status.phase} on node {self._node}.")

    def _findings_of(self, containers: Sequence[ContainerStatus]) -> Findings:
        for each in containers:
            if trouble := _container_trouble(self.pod, each):
                is_down = not each.state.running
                previous = ["--previous"] if each.last_state.terminated and not each.state.terminated else []
                logs = self._session.kubectl("-n", self._namespace, "logs", self._name, "-c", each.name, *previous)
                yield Finding(Level.FAIL if is_down else Level.WARN, f"Container {each.name} {trouble}", logs)
