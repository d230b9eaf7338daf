"""Whether the parts of the release are there and work, and what depends on them."""

from collections.abc import Callable, Mapping
from contextlib import suppress

from msgspec import field

from bulkhead import __version__
from bulkhead.adoption import MODES
from bulkhead.kube.decoding import ApiFailure
from bulkhead.kubectl.client.api import Forbidden, Resource
from bulkhead.kubectl.client.nodes import by_cause
from bulkhead.kubectl.doctor.facts import Facts, Use
from bulkhead.kubectl.doctor.finding import Finding, Findings, Level
from bulkhead.kubectl.installation import STORAGE_API
from bulkhead.kubectl.low_disks import culprits, is_low
from bulkhead.kubectl.terminal import counted, some
from bulkhead.kubectl.volumes import NEARLY_FULL, Bounded, fullness, name_of
from bulkhead.quantity import format_bytes
from bulkhead.report import LOW_MIN_FREE, UNSAFE_JOURNAL, DiskReport, NodeReport
from bulkhead.schema import NameAndValue, Named, Node, Object

_ADMISSION = "admissionregistration.k8s.io"
_DISK_TROUBLES: dict[str, tuple[Level, Callable[[DiskReport], object]]] = {
    "Disk volumes cannot be made": (Level.FAIL, lambda disk: not disk.usable),
    "writes to unreserved volumes fail for want of room": (Level.FAIL, lambda disk: disk.volumes_short_of_room),
    "the disk is down to minFree, so new volumes wait": (Level.WARN, lambda disk: not disk.room_bytes),
    LOW_MIN_FREE: (Level.WARN, lambda disk: disk.min_free_too_low),
    "over 90% of diskBudget is reserved": (Level.WARN, lambda disk: disk.reserved_bytes > 0.9 * disk.budget_bytes),
    "something still holds the volume of a pod that has ended": (Level.WARN, lambda disk: disk.held_volumes),
    "a volume's record is damaged": (Level.WARN, lambda disk: disk.damaged_volumes),
}


class _CsiNodeSpec(Object):
    drivers: tuple[NameAndValue, ...] | None = None


class _CsiNode(Named):
    spec: _CsiNodeSpec = field(default_factory=_CsiNodeSpec)


class _BindingSpec(Object):
    policy_name: str = ""


class _Binding(Object):
    spec: _BindingSpec


def release(facts: Facts) -> Findings:
    found, status = facts.release, facts.daemon_set.status
    yield Finding(Level.OK, f"{found.name} in namespace {found.namespace} serves {facts.session.driver_name}.")
    if status.updated_number_scheduled < status.desired_number_scheduled:
        text = f"{status.updated_number_scheduled} of {status.desired_number_scheduled} nodes have its latest pod."
        yield Finding(Level.WARN, text, facts.in_release("rollout", "status", f"daemonset/{found.daemon_set}"))


def nodes(facts: Facts) -> Findings:
    drivers, machines = facts.drivers, {name for name, node in facts.nodes.items() if _can_run_a_driver(node)}
    problems = {node: f"the driver is {driver.problem}" for node, driver in drivers.items() if driver.problem}
    registered = {
        each.metadata.name
        for each in facts.api.each(Resource("csinodes", api=STORAGE_API), _CsiNode)
        if any(driver.name == facts.session.driver_name for driver in each.spec.drivers or ())
    }
    unregistered = "kubelet has not registered the driver; check the chart value kubeletDir"
    problems |= dict.fromkeys(drivers.keys() - problems.keys() - registered, unregistered)
    down = {name for name, node in facts.nodes.items() if not node.ready}
    problems |= dict.fromkeys(down & drivers.keys(), "the node itself is not ready")
    if ready := len(drivers) - len(problems):
        yield Finding(Level.OK, f"The driver is ready on {ready} of {counted(len(machines), 'Linux node')}.")
    if problems:
        command = facts.in_release("describe", "pod", drivers[min(problems)].name)
        yield Finding(Level.FAIL, " ".join(f"On {cause}." for cause in by_cause(problems)), command)
    if without := machines - drivers.keys():
        text = f"No driver is on {some(without, 20)}, so a pod with a volume cannot start or end there."
        text += " See the chart's nodeSelector, affinity and tolerations, and the DaemonSet's events."
        command = facts.in_release("describe", f"daemonset/{facts.release.daemon_set}")
        yield Finding(Level.WARN if drivers else Level.FAIL, text, command)
        if stranded := [pod for pod, node in facts.users[Use.INLINE].items() if node in without]:
            yield Finding(Level.FAIL, f"These pods are on such a node: {some(stranded)}.")


def disks(facts: Facts) -> Findings:
    reports = facts.reports.by_node
    for cause in by_cause(facts.reports.unanswered):
        yield Finding(Level.WARN, f"The driver did not answer on {cause}.")
    if versions := {report.version for report in reports.values()} - {__version__}:
        yield Finding(Level.NOTE, f"This plugin is {__version__}, and some drivers are {some(versions)}.")
    readable = {node: report.disk for node, report in reports.items() if report.disk}
    troubles = [(Level.FAIL, "the data dir cannot be read", reports.keys() - readable.keys())]
    for trouble, (level, has_it) in _DISK_TROUBLES.items():
        troubles.append((level, trouble, {node for node, disk in readable.items() if has_it(disk)}))
    for level, trouble, where in troubles:
        if where:
            command = facts.in_release("exec", facts.drivers[min(where)].name, "--", "bulkhead", "doctor")
            yield Finding(level, f"On {some(where)}, {trouble}.", command)
    if readable and not any(where for *_, where in troubles):
        room = min(disk.room_bytes for disk in readable.values())
        budget = min(max(0, disk.budget_bytes - disk.reserved_bytes) for disk in readable.values())
        text = f"There is at least {format_bytes(room)} of room on {counted(len(readable), 'node')}"
        yield Finding(Level.OK, f"{text}, of which reserved volumes can take {format_bytes(min(room, budget))}.")


def holders(facts: Facts) -> Findings:
    reports = facts.reports.by_node
    low = {node for node, report in reports.items() if is_low(report)}
    with suppress(Forbidden):  # the check of the nodes says so
        low |= _under_pressure(facts)
    return _holders(facts, {node: reports.get(node) for node in low})


def holders_under_pressure(facts: Facts) -> Findings:
    """For a cluster with no release to check."""
    return _holders(facts, dict.fromkeys(_under_pressure(facts)))


def volumes(facts: Facts) -> Findings:
    found = [volume for report in facts.reports.by_node.values() for volume in report.volumes]
    command = facts.session.plugin("volumes", "-A", "-o", "wide")
    layers = [layer for report in facts.reports.by_node.values() for layer in report.layers]
    both: list[Bounded] = [*found, *layers]
    abnormal = [_name(it) for it in both if it.fault]
    full = [_name(it) for it in both if fullness(it) >= NEARLY_FULL]
    if abnormal:
        yield Finding(Level.FAIL, f"Broken or hung: {some(abnormal)}.", command)
    if full:
        yield Finding(Level.WARN, f"At least 90% full: {some(full)}.", command)
    if facts.reports.by_node and not abnormal and not full:
        count = counted(len(found), "volume") + (f" and {counted(len(layers), 'layer')}" if layers else "")
        yield Finding(Level.OK, f"{count}, and none is broken or 90% full.")
    if unsafe := [_name(it) for it in found if it.unsafe_journal]:
        text = f"Replace the pods of these volumes, which were {UNSAFE_JOURNAL}: {some(unsafe, 20)}."
        yield Finding(Level.WARN, text)


def policies(facts: Facts) -> Findings:
    if not (expected := set(facts.release.policies)):
        yield Finding(Level.OFF, "The release has none, so a malformed volume is refused only when it is mounted.")
        return
    in_force = _in_force(facts, "validating") | _in_force(facts, "mutating")
    if missing := expected - in_force:
        text = f"Missing, or without a binding: {some(missing, 20)}. Upgrade the release to bring them back."
        found = facts.release
        where = (found.name, "deploy/chart", "-n", found.namespace)
        yield Finding(Level.FAIL, text, facts.session.helm("upgrade", *where, "--reuse-values"))
    else:
        yield Finding(Level.OK, f"Installed and bound: {some(expected, 20)}.")


def offers(facts: Facts) -> Findings:
    resource, offered = facts.session.key("disk"), facts.offers
    if "ADVERTISE_CAPACITY" not in facts.settings:
        if offered:
            patch = f'{{"status":{{"capacity":{{"{resource}":null}}}}}}'
            command = facts.session.kubectl("patch", "node", min(offered), "--subresource=status", "-p", patch)
            yield Finding(Level.WARN, f"Scheduling is off, but {some(offered)} still offer {resource}.", command)
        return
    if lacking := {node for node in facts.drivers if not offered.get(node)}:
        text = f"No {resource} is on offer on {some(lacking)}, so no pod with a reserved volume is scheduled there."
        yield Finding(Level.WARN if any(offered.values()) else Level.FAIL, text)
    if stale := {node for node, size in offered.items() if size and node not in facts.drivers}:
        yield Finding(Level.FAIL, f"{resource} is on offer on {some(stale)}, where there is no driver.")
    if sizes := [size for size in offered.values() if size]:
        span = " to ".join(dict.fromkeys(map(format_bytes, (min(sizes), max(sizes)))))
        yield Finding(Level.OK, f"{span} of {resource} is on offer on {counted(len(sizes), 'node')}.")


def uninstall(facts: Facts) -> Findings:
    pods, claims = facts.users[Use.INLINE], facts.persistent_volumes
    adopting = [name for name, label in facts.adopt_labels.items() if label in MODES]
    if pods:
        yield Finding(Level.NOTE, f"{counted(len(pods), 'pod')} could not end without the driver: {some(pods)}.")
    if claims:
        yield Finding(Level.NOTE, f"{counted(len(claims), 'PersistentVolume')} could not be deleted: {some(claims)}.")
    if adopting:
        command = facts.session.kubectl("label", "namespaces", "-l", key := facts.session.key("adopt"), f"{key}-")
        yield Finding(Level.NOTE, f"Before one, stop adopting new pods in {some(adopting)}:", command)
    if not (pods or claims or adopting):
        yield Finding(Level.OK, "Nothing would be stranded.")


def left(facts: Facts) -> Findings:
    """For a cluster with no release to check."""
    if pods := facts.users[Use.INLINE]:
        text = f"{counted(len(pods), 'pod')} cannot start or end without the driver: {some(pods)}."
        yield Finding(Level.WARN, text)
    if stuck := facts.users[Use.UNMOUNTING]:
        text = (
            f"These were deleted, and stay until Bulkhead is installed again with the same values: {some(stuck, 20)}."
        )
        yield Finding(Level.FAIL, text)


def _under_pressure(facts: Facts) -> set[str]:
    return {name for name, node in facts.nodes.items() if node.has_condition("DiskPressure")}


def _holders(facts: Facts, low: Mapping[str, NodeReport | None]) -> Findings:
    sentences = dict(culprits(facts.session, low))
    for node, sentence in sentences.items():
        yield Finding(Level.WARN, f"The disk of node {node} is low. {sentence}", facts.session.plugin("top", node))
    if others := low.keys() - sentences.keys():
        yield Finding(Level.WARN, f"The disk is low on {some(others)}.", facts.session.plugin("top"))


def _name(each: Bounded) -> str:
    return f"{each.namespace}/{each.pod}/{name_of(each)}".lstrip("/")


def _can_run_a_driver(node: Node) -> bool:
    labels = node.metadata.labels
    is_virtual = labels.get("eks.amazonaws.com/compute-type") == "fargate" or labels.get("type") == "virtual-kubelet"
    return labels.get("kubernetes.io/os", "linux") == "linux" and not is_virtual


def _in_force(facts: Facts, kind: str) -> set[str]:
    """The release's policies that have a binding, in whichever version of their API the cluster serves."""
    for version in ("v1", "v1beta1", "v1alpha1"):
        api, labels = f"{_ADMISSION}/{version}", facts.release.selector
        try:
            found = facts.api.each(Resource(f"{kind}admissionpolicies", api=api), Named, labels=labels)
            bindings = facts.api.each(Resource(f"{kind}admissionpolicybindings", api=api), _Binding, labels=labels)
            return {policy.metadata.name for policy in found} & {binding.spec.policy_name for binding in bindings}
        except ApiFailure as error:
            if error.status != 404:
                raise
    return set()
