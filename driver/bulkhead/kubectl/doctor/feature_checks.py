"""Each optional feature: whether it is on, and whether the cluster expects otherwise."""

from collections import defaultdict

from bulkhead.adoption import MODES, WHOLE_POD
from bulkhead.kubectl.client.api import Resource
from bulkhead.kubectl.client.nodes import by_cause
from bulkhead.kubectl.doctor.facts import Facts, Use
from bulkhead.kubectl.doctor.finding import Finding, Findings, Level
from bulkhead.kubectl.installation import BOUND_LAYERS, STORAGE_API
from bulkhead.kubectl.terminal import counted, some
from bulkhead.schema import Named

_MOST_CAUSES = 5


class _StorageClass(Named):
    provisioner: str = ""


def unreserved(facts: Facts) -> Findings:
    if "ALLOW_UNRESERVED" in facts.settings:
        yield Finding(Level.OK, 'Volumes with reserve: "false" are accepted.')
        return
    yield Finding(Level.OFF, "Every Disk volume takes its whole size at once (unreserved.enabled).")
    if pods := facts.users[Use.UNRESERVED]:
        text = f'These pods have reserve: "false", and no new one like them can start: {some(pods)}.'
        yield Finding(Level.WARN, text, facts.upgrade("unreserved.enabled=true"))


def adoption(facts: Facts) -> Findings:
    key, enabled = facts.session.key("adopt"), facts.release.adopt.enabled
    if not enabled:
        yield Finding(Level.OFF, "emptyDirs stay unbounded (adopt.enabled).")
    labelled = [name for name, label in facts.adopt_labels.items() if label in MODES]
    if enabled and labelled:
        yield Finding(Level.OK, f"The emptyDirs of new pods are adopted in {some(labelled)}.")
    elif enabled:
        text = f"No namespace has the label {key}, so nothing is adopted."
        yield Finding(Level.NOTE, text, facts.session.plugin("audit", "-A"))
    elif labelled:
        text = f"The label {key} on {some(labelled)} does nothing, unless Kyverno runs the policy."
        yield Finding(Level.WARN, text, facts.upgrade("adopt.enabled=true"))
    if slips := [name for name, label in facts.adopt_labels.items() if label not in (*MODES, "none")]:
        yield Finding(Level.WARN, f"The label {key} on {some(slips)} does nothing; write all, sized or whole-pod.")
    if faults := {node: report.layout_fault for node, report in facts.reports.by_node.items() if report.layout_fault}:
        yield Finding(Level.FAIL if labelled else Level.WARN, f"On {some(faults)}, {faults[min(faults)]}.")


def layers(facts: Facts) -> Findings:
    key, enabled = facts.session.key("adopt"), BOUND_LAYERS in facts.settings
    if not enabled:
        yield Finding(Level.OFF, "Containers' writable layers stay unbounded (layers.enabled).")
    labelled = [name for name, label in facts.adopt_labels.items() if label == WHOLE_POD]
    if not enabled:
        if labelled:
            text = f"The label {key}={WHOLE_POD} on {some(labelled)} bounds only emptyDirs."
            yield Finding(Level.WARN, text, facts.upgrade("layers.enabled=true"))
        return
    reports, causes = facts.reports.by_node, defaultdict(list)
    faults = {node: report.layers_fault.rstrip(".") for node, report in reports.items() if report.layers_fault}
    for fault in by_cause(faults):
        yield Finding(Level.FAIL if labelled else Level.WARN, f"No layer can be bounded on {fault}.")
    for each in (each for report in reports.values() for each in report.unbounded_layers):
        causes[each.cause.rstrip(".")].append(f"{each.namespace}/{each.pod}/{each.container}")
    for cause, names in sorted(causes.items(), key=lambda pair: -len(pair[1]))[:_MOST_CAUSES]:
        yield Finding(Level.WARN, f"These containers run with no ceiling: {some(names)}. The cause: {cause}.")
    if not labelled:
        text = f"No namespace has the label {key}={WHOLE_POD}, so no layer is bounded."
        yield Finding(Level.NOTE, text, facts.session.plugin("audit", "-A"))
    elif not (faults or causes):
        yield Finding(Level.OK, f"The layers of new pods are bounded in {some(labelled)}.")


def growth(facts: Facts) -> Findings:
    if "ALLOW_GROWTH" in facts.settings:
        role = f"{facts.release.daemon_set}-grow"
        yield Finding(Level.OK, f"Growth is on, for those who are bound to the ClusterRole {role}.")
        return
    yield Finding(Level.OFF, "A full volume cannot be grown (growth.enabled).")
    if pods := facts.users[Use.GROWTH]:
        yield Finding(Level.WARN, f"These pods ask for growth: {some(pods)}.", facts.upgrade("growth.enabled=true"))


def eviction(facts: Facts) -> Findings:
    mode = facts.settings.get("EVICTION", "warn")
    if mode == "enforce":
        yield Finding(Level.OK, "A pod is evicted at its ephemeral-storage limit or a volume's evictAt.")
    else:
        effect = "only gets an event" if mode == "warn" else "is not noticed"
        yield Finding(Level.OFF, f"A pod above its ephemeral-storage limit {effect} (eviction={mode}).")
        if pods := facts.users[Use.EVICT_AT]:
            yield Finding(Level.WARN, f"evictAt does nothing for {some(pods)}.", facts.upgrade("eviction=enforce"))
    if mode != "off":
        yield from _summary(facts, "logs and writable layers do not count toward a pod's limit")


def scheduling(facts: Facts) -> Findings:
    resource = facts.session.key("disk")
    if "ADVERTISE_CAPACITY" not in facts.settings:
        yield Finding(Level.OFF, "A pod can be placed on a full node, and be stranded there (scheduling.enabled).")
    elif f"{facts.release.daemon_set}-add-request" in facts.release.policies:
        yield Finding(Level.OK, f"The scheduler counts reserved volumes as {resource}.")
    else:
        yield Finding(Level.WARN, f"Each pod must request {resource} itself (scheduling.addRequests is off).")


def claims(facts: Facts) -> Findings:
    if "CONTROLLER" not in facts.settings:
        yield Finding(Level.OFF, "Only inline volumes are served (claims.enabled).")
        if left := facts.persistent_volumes:
            text = f"Nothing can delete {counted(len(left), 'PersistentVolume')} that it made: {some(left)}."
            yield Finding(Level.FAIL, text, facts.upgrade("claims.enabled=true"))
        return
    listed = facts.api.each(Resource("storageclasses", api=STORAGE_API), _StorageClass)
    if classes := [each.metadata.name for each in listed if each.provisioner == facts.session.driver_name]:
        yield Finding(Level.OK, f"They are served for the StorageClasses {some(classes)}.")
    else:
        yield Finding(Level.WARN, "They are on, but no StorageClass names the driver (claims.storageClasses).")


def empty_dirs(facts: Facts) -> Findings:
    if "WATCH_EMPTYDIRS" not in facts.settings:
        yield Finding(Level.OFF, "Plain emptyDirs have no series (metrics.emptyDirs).")
    elif trouble := list(_summary(facts, "emptyDirs have no series")):
        yield from trouble
    else:
        yield Finding(Level.OK, "Their usage is exported.")


def _summary(facts: Facts, effect: str) -> Findings:
    if blind := [node for node, report in facts.reports.by_node.items() if not report.kubelet_summary_available]:
        text = f"On {some(blind)} the driver cannot read kubelet's summary, so {effect}."
        text += " A self-signed kubelet needs kubeletCA or kubeletInsecureTLS. The log gives the cause."
        yield Finding(Level.WARN, text, facts.in_release("logs", facts.drivers[min(blind)].name))
