"""Why a pod is Pending, does not start or does not end, and how its volumes are."""

import hashlib
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import cached_property

from bulkhead.adoption import gate_of
from bulkhead.errors import NotFound
from bulkhead.kubectl import installation
from bulkhead.kubectl.audit.inventory import names_its_node
from bulkhead.kubectl.client.api import Resource
from bulkhead.kubectl.client.pods import pod_events
from bulkhead.kubectl.doctor.facts import Facts
from bulkhead.kubectl.doctor.finding import Finding, Findings, Level
from bulkhead.kubectl.gate_policy import NamespacePolicy
from bulkhead.kubectl.terminal import some
from bulkhead.kubectl.volumes import NEARLY_FULL, fullness
from bulkhead.model import Kind
from bulkhead.quantity import format_bytes, quantity_bytes
from bulkhead.report import UNSAFE_JOURNAL, VolumeReport
from bulkhead.schema import Event, Named, Node, Pod

_NOT_OURS = "That is not Bulkhead's doing."
_LOG_LINES = "2000"
_MOST_EVENTS = 10
_OWN_REASONS = ("Volume", "NodeDiskLow", "Evicti")
# The driver's messages name their own fix. These add what only the cluster's side can tell.
_MOUNT_ADVICE = {
    "not found in the list of registered CSI drivers": "The node's driver was not running.",
    "no room in the node's budget": "Delete the pod so that it is placed anew. scheduling.enabled prevents this.",
    "no room on the node's disk": "Free space on the node, or delete the pod so that it is placed anew.",
    "code = InvalidArgument": "A pod's volumes cannot be edited: correct its manifest, and replace it.",
    "code = OutOfRange": "A pod's volumes cannot be edited: correct its manifest, and replace it.",
}


def recorded(events: Sequence[Event]) -> Findings:
    """The driver's latest event of each reason about each volume."""
    own = [event for event in events if event.reason.startswith(_OWN_REASONS)]
    latest = {(event.reason, *event.message.split('"')[1:2]): event for event in own}
    for event in sorted(latest.values(), key=lambda event: event.at)[-_MOST_EVENTS:]:
        yield Finding(Level.NOTE, f"{event.at} {event.reason}: {event.message}")


class PodChecks:
    def __init__(self, facts: Facts, pod: Pod) -> None:
        self._facts = facts
        self._session = facts.session
        self._pod = pod
        self._name, self._namespace, self._node = pod.metadata.name, pod.metadata.namespace, pod.spec.node_name
        self._inline = pod.inline_volumes(facts.session.driver_name)
        self._may_use_driver = bool(self._inline or pod.claims())

    def state(self) -> Findings:
        status = self._pod.status
        if self._pod.metadata.deletion_timestamp:
            yield from self._why_not_ending(self._pod.metadata.deletion_timestamp)
        elif status.reason == f"OutOf{self._session.key('disk')}":
            yield Finding(Level.FAIL, f"Node {self._node} refused it: {status.message}. Replace the pod.")
        elif self._pod.finished:
            yield Finding(Level.NOTE, f"It has ended as {status.phase}. {status.reason} {status.message}")
        elif not self._node:
            yield from self._why_not_scheduled()
        elif status.phase == "Pending":
            yield from self._why_not_starting()
        else:
            yield Finding(Level.OK, f"It is {status.phase} on node {self._node}.")

    def driver(self) -> Findings:
        if not (self._node and self._may_use_driver):
            return
        # Without a claim's volume at hand, there is no telling whether it is this driver's.
        level = Level.FAIL if self._inline else Level.WARN
        if (driver := self._driver) is None:
            text = f"Node {self._node} has no driver, so no volume of its can be mounted or unmounted there."
            text += " Widen the chart's nodeSelector, affinity and tolerations, or keep the pod off that node."
            yield Finding(level, text, self._session.plugin("doctor"))
        elif driver.problem:
            text = f"On node {self._node} it is {driver.problem}. Pods start and end there once it is back."
            yield Finding(level, text, self._facts.in_release("describe", "pod", driver.name))
        else:
            yield Finding(Level.OK, f"It is ready on node {self._node}.")

    def volumes(self) -> Findings:
        if not self._may_use_driver:
            yield Finding(Level.NOTE, f"It has none of {self._session.driver_name}.")
        elif self._node and self._driver and self._driver.running:
            report = installation.node_report(self._session, self._driver)
            for volume in report.volumes:
                if volume.pod_uid == self._pod.metadata.uid:
                    yield self._about(volume)
                    if volume.unsafe_journal:
                        yield Finding(Level.WARN, f'Volume "{volume.volume}" was {UNSAFE_JOURNAL}. Replace the pod.')

    def unmounting(self) -> Findings:
        """Kubelet makes no event of a failed unmount, so the driver's log is the only witness."""
        if not (self._pod.metadata.deletion_timestamp and self._inline and self._node and self._driver):
            return
        if not self._driver.running:
            return
        log = Resource("pods/log", self._facts.release.namespace, self._driver.name)
        lines = self._facts.api.text(log, container="driver", tailLines=_LOG_LINES).splitlines()
        for name in self._inline:
            subject = "volume=csi-" + hashlib.sha256((self._pod.metadata.uid + name).encode()).hexdigest()
            last = next((line for line in reversed(lines) if "NodeUnpublishVolume" in line and subject in line), "")
            if cause := last.partition(f"{subject}: ")[2]:
                yield Finding(Level.FAIL, f'Volume "{name}" cannot be unmounted: {cause}. Kubelet tries again.')

    def adoption(self) -> Findings:
        if not any(volume.empty_dir for volume in self._pod.spec.volumes):
            return
        namespace = self._facts.api.get(Resource("namespaces", name=self._namespace), Named).metadata
        settings, key = self._facts.release.adopt, self._session.key("adopt")
        policy = NamespacePolicy(self._session.driver_name, settings, namespace)
        if not settings.enabled:
            waits_for = "adopt.enabled is off."
        elif policy.rules.mode is None:
            waits_for = f"Its namespace lacks the label {key}."
        else:
            waits_for = "Only new pods are adopted, so replace this one."
        causes: dict[str, list[str]] = {}
        for verdict in policy.judge(self._pod, names_its_node=names_its_node(self._pod)):
            if verdict.why_not or gate_of(self._pod, self._session.driver_name) is None:
                causes.setdefault(verdict.why_not.sentence if verdict.why_not else waits_for, []).append(verdict.volume)
        for cause, names in causes.items():
            yield Finding(Level.NOTE, f"Not adopted: {some(names)}. {cause}")

    def events(self) -> Findings:
        return recorded(self._events)

    @cached_property
    def _events(self) -> list[Event]:
        return pod_events(self._facts.api, self._namespace, self._name, self._pod.metadata.uid)

    @cached_property
    def _driver(self) -> installation.DriverPod | None:
        try:
            return installation.driver_pods(self._session, self._facts.release, self._node).get(self._node)
        except installation.NotInstalled:
            if self._inline:
                raise NotFound("Bulkhead is not installed; install it again with the same values") from None
            return None

    def _why_not_scheduled(self) -> Findings:
        resource = self._session.key("disk")
        cause = next((each.message for each in self._pod.status.conditions if each.type == "PodScheduled"), "")
        if not cause:
            yield Finding(Level.WARN, "It is Pending, and no scheduler has looked at it yet.")
        elif f"Insufficient {resource}" in cause:
            yield Finding(Level.FAIL, f"It is Pending, as no node has room for its volumes: {cause}")
            yield self._room_for_request(resource)
        elif "enough free storage" in cause or "PersistentVolumeClaim" in cause or "persistentvolumeclaim" in cause:
            text = f"It is Pending, and waits for a claim: {cause} Lower its size, or check its StorageClass."
            claims = self._pod.claims().values()
            yield Finding(Level.FAIL, text, self._session.kubectl("-n", self._namespace, "describe", "pvc", *claims))
        else:
            yield Finding(Level.FAIL, f"It is Pending: {cause} {_NOT_OURS}")

    def _room_for_request(self, resource: str) -> Finding:
        containers = self._pod.spec.containers
        asked = sum(quantity_bytes(each.resources.requests.get(resource, "0")) or 0 for each in containers)
        most = max(self._facts.offers.values(), default=0)
        if not most:
            return Finding(Level.FAIL, f"No node offers any {resource}.", self._session.plugin("doctor"))
        figures = f"It requests {format_bytes(asked)}, and the most that a node offers is {format_bytes(most)}"
        if asked > most:
            return Finding(Level.FAIL, f"{figures}, so it can never fit. Lower its sizes, or raise diskBudget.")
        advice = "It starts when other pods give theirs back. Otherwise add nodes, or raise diskBudget."
        return Finding(Level.NOTE, f"{figures}. {advice}", self._session.plugin("volumes", "-A"))

    def _why_not_starting(self) -> Findings:
        status = self._pod.status
        states = [(it.name, it.state) for it in status.init_container_statuses + status.container_statuses]
        waiting = [(name, state.waiting) for name, state in states if state.waiting]
        if busy := [name for name, state in states if state.running]:
            yield Finding(Level.OK, f"Its volumes are mounted, and it is starting: {some(busy)} is running.")
            return
        for name, cause in waiting:
            if cause.reason not in ("ContainerCreating", "PodInitializing"):  # so kubelet is past the volumes
                yield Finding(Level.FAIL, f"Container {name} waits: {cause.reason}. {cause.message} {_NOT_OURS}")
                return
        failures = {tuple(it.message.split('"')[1:2]): it.message for it in self._events if it.reason == "FailedMount"}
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
        if finalizers := self._pod.metadata.finalizers:
            yield Finding(Level.WARN, f"It stays until these finalizers are removed: {some(finalizers)}. {_NOT_OURS}")
        node = self._facts.api.find(Resource("nodes", name=self._node), Node) if self._node else None
        if node and not node.ready:
            yield Finding(Level.FAIL, f"Node {self._node} is not ready. The pod ends when it is back, or is deleted.")

    def _about(self, volume: VolumeReport) -> Finding:
        subject = f'"{volume.volume}"'
        if volume.fault or volume.used_bytes is None:
            return Finding(Level.FAIL, f"{subject} is abnormal: {volume.fault or 'it is not mounted'}.")
        size, used, peak = map(format_bytes, (volume.size_bytes, volume.used_bytes, volume.peak_bytes))
        text = f"{subject} holds {used} of {size} (peak {peak}), and {volume.inodes_used} of {volume.inodes} inodes."
        if fullness(volume) >= NEARLY_FULL:
            double = format_bytes(2 * volume.size_bytes)
            command = self._session.plugin("grow", self._name, volume.volume, double, "-n", self._namespace)
            text += " Delete files, or grow it."
            return Finding(Level.WARN, text, command if volume.kind == Kind.INLINE else None)
        if volume.available_bytes == 0:
            return Finding(Level.FAIL, f"{text} Writes fail, as the node's disk is down to minFree. Free space there.")
        return Finding(Level.OK, text)
