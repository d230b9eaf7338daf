"""Which pods get a gate. Pure functions, which follow the chart's policy-adopt.yaml rule for rule.

The API server could answer this itself with a dry run, but only once the policy is installed and the namespace
labelled, and only to those who may create pods. The tests hold both to the same cases.
"""

import re
from collections.abc import Sequence

from bulkhead.adoption import (
    MODES,
    WHOLE_POD,
    Adoption,
    AdoptSettings,
    Verdict,
    Why,
    gate_attributes,
    gate_name,
    gate_of,
)
from bulkhead.model import LARGEST_UNRESERVED_SIZE
from bulkhead.schema import Metadata, Object, Pod, PodSpec, Requirement, Toleration

_MOST_VOLUMES = 1000
_TERRAFORM = re.compile(rb'"manager": *"(?:HashiCorp|Terraform)"')


class Placement(Object):
    """The nodes that get the driver."""

    terms: tuple[tuple[Requirement, ...], ...]
    tolerations: tuple[Toleration, ...]


class PolicySettings(AdoptSettings):
    """The defaults are the chart's, for a cluster without Bulkhead."""

    enabled: bool = False
    largest_size: int = LARGEST_UNRESERVED_SIZE
    runtime_classes: tuple[str, ...] = ("runc", "crun", "nvidia")
    placement: Placement | None = None  # None: every Linux node


class NamespacePolicy:
    """What admission and the driver together make of a namespace's pods. With no label it counts as labelled `all`."""

    def __init__(self, driver: str, settings: PolicySettings, namespace: Metadata) -> None:
        self._driver = driver
        self._settings = settings
        self.rules = Adoption(driver, settings, gate_attributes(driver, namespace), settings.largest_size)

    def judge(self, pod: Pod, *, names_its_node: bool) -> list[Verdict]:
        """A scheduled pod has a node's name whether or not its author wrote one, so the caller says which."""
        if (gate := gate_of(pod, self._driver)) is not None:  # it has the settings from when the pod was made
            return Adoption(self._driver, self._settings, gate, self._settings.largest_size).judge(pod)
        verdicts = self.rules.judge(pod)
        if verdicts and (why := self._why_no_gate(pod, names_its_node)):
            return [
                it if it.why_not is Why.MEDIUM else Verdict(it.volume, it.size_limit, why_not=why) for it in verdicts
            ]
        return verdicts

    def judge_layers(self, pod: Pod, *, names_its_node: bool) -> list[Verdict]:
        """What each container has, or would get if the namespace were labelled whole-pod."""
        rules, why = self.rules, None
        if (gate := gate_of(pod, self._driver)) is None:
            why = self._why_no_gate(pod, names_its_node)
        elif gate.get("adopt") == WHOLE_POD:
            rules = Adoption(self._driver, self._settings, gate, self._settings.largest_size)
        return [Verdict(it.volume, None, why_not=why) if why else it for it in rules.judge_layers(pod) if it.volume]

    def _why_no_gate(self, pod: Pod, names_its_node: bool) -> Why | None:
        metadata, spec, placement = pod.metadata, pod.spec, self._settings.placement
        if self.rules.mode not in (None, *MODES):
            return Why.LABEL
        if metadata.labels.get(f"{self._driver}/adopt") == "none":
            return Why.OPTS_OUT
        if (
            pod.mirror_of is not None
            or any(owner.kind == "DaemonSet" for owner in metadata.owner_references)
            or spec.priority_class_name in ("system-node-critical", "system-cluster-critical")
        ):
            return Why.NODE_POD
        if spec.os.name == "windows" or any(_allows_windows(need) for term in _node_terms(spec) for need in term):
            return Why.WINDOWS
        if "eks.amazonaws.com/fargate-profile" in metadata.labels or any(
            toleration.key == "virtual-kubelet.io/provider" for toleration in spec.tolerations
        ):
            return Why.VIRTUAL
        if "kubevirt.io" in metadata.labels or spec.runtime_class_name not in ("", *self._settings.runtime_classes):
            return Why.SANDBOX
        if _TERRAFORM.search(metadata.managed_fields):
            return Why.TERRAFORM
        if any(each.csi and each.name == gate_name(each.csi.driver) for each in spec.volumes):
            return Why.OTHER_RELEASE
        if len(spec.volumes) >= _MOST_VOLUMES:
            return Why.TOO_LARGE
        return Why.PLACEMENT if placement and not _stays_with_driver(spec, placement, names_its_node) else None


def _node_terms(spec: PodSpec) -> list[Sequence[Requirement]]:
    """The pod's node must meet every requirement in one of these."""
    selected = tuple(Requirement(key, "In", (value,)) for key, value in spec.node_selector.items())
    terms = spec.affinity.node_affinity.required.node_selector_terms
    return [term.match_expressions + term.match_fields + selected for term in terms]


def _allows_windows(need: Requirement) -> bool:
    if need.key == "node.kubernetes.io/windows-build":
        return need.operator in ("In", "Exists")
    unwanted = {"In": "windows", "NotIn": "linux"}.get(need.operator)
    return need.key in ("kubernetes.io/os", "beta.kubernetes.io/os") and unwanted in need.values


def _stays_with_driver(spec: PodSpec, driver: Placement, names_its_node: bool) -> bool:
    meets_labels = all(
        any(all(any(_implies(given, need) for given in term) for need in needs) for needs in driver.terms)
        for term in _node_terms(spec)
    )
    # A pod that names its node passes the scheduler by, and with it most taints.
    return meets_labels and all(
        own.key.startswith("node.kubernetes.io/")
        or own.effect == "PreferNoSchedule"
        or any(_covers(its, own) for its in driver.tolerations)
        for own in ([Toleration(operator="Exists")] if names_its_node else spec.tolerations)
    )


def _implies(given: Requirement, need: Requirement) -> bool:
    if given == need:
        return True
    values = set(given.values)
    met = {"Exists": True, "In": values.issubset(need.values), "NotIn": values.isdisjoint(need.values)}
    return given.key == need.key and given.operator == "In" and met.get(need.operator, False)


def _covers(its: Toleration, own: Toleration) -> bool:
    same_value = own.operator != "Exists" and its.value == own.value
    return its.key in ("", own.key) and its.effect in ("", own.effect) and (its.operator == "Exists" or same_value)
