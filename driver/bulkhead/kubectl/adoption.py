"""What adoption makes of a pod's emptyDirs. Pure functions, which follow the chart's policy-adopt.yaml rule for rule.

The API server could answer this itself with a dry run, but only once the policy is installed and the namespace
labelled, and only to those who may create pods. The tests hold both to the same cases.
"""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, StrEnum

from bulkhead.kube.schema import Container, EmptyDir, Metadata, Object, Pod, PodSpec, Requirement, Toleration
from bulkhead.model import BLOCK, GIB, MIB
from bulkhead.quantity import exact_quantity

MODES = ("all", "sized")

_SMALLEST = MIB
_MOST_VOLUMES = 1000
_MOST_ANNOTATIONS = 256 * 1024
_GUARD = "-drain-guard"


class Placement(Object):
    """The nodes that get the driver."""

    terms: tuple[tuple[Requirement, ...], ...]
    tolerations: tuple[Toleration, ...]


class AdoptSettings(Object):
    """The defaults are the chart's, for a cluster without Bulkhead."""

    enabled: bool = False
    default_size: str = "10Gi"
    largest_size: int = 4096 * GIB
    keep_volumes: tuple[str, ...] = ("gke-gcsfuse-tmp",)
    runtime_classes: tuple[str, ...] = ("runc", "crun", "nvidia")
    placement: Placement | None = None  # None: every Linux node


class Why(Enum):
    """Why a volume is left alone: a word for the table, and a sentence."""

    MEDIUM = "not on disk", "It has a medium, such as Memory, so it is not on the node's disk."
    LABEL = "ns label", "Its namespace has the adopt label, with a value other than all or sized."
    OPTS_OUT = "opts out", "Its pod has the adopt label with the value none."
    NODE_POD = "node's pod", "Static, DaemonSet and system-critical pods must start while the driver is down."
    WINDOWS = "Windows", "Its pod may run on Windows, where there is no driver."
    VIRTUAL = "virtual node", "Its pod is for Fargate or a virtual kubelet, where there is no driver."
    SANDBOX = "sandboxed", "Its pod is KubeVirt's, or has a RuntimeClass that is not in adopt.runtimeClasses."
    TOO_LARGE = "huge pod", "Its pod has so many volumes or annotations that it could be refused with more."
    MAX_SIZE = "max-size", "Its namespace's max-size is below the smallest volume, 1Mi."
    UNSIZED = "unsized", "It has no sizeLimit, and its namespace is labelled sized. Label it all."
    KEPT = "kept", "It is named in a keep-emptydir annotation, or in the chart's adopt.keepVolumes."
    PROPAGATION = "propagation", "It is mounted with mountPropagation, to pass mounts to or from the node."
    ODD = "odd volume", "Its name ends in -drain-guard, or its sizeLimit is too long to read."
    PLACEMENT = "placement", "Its pod may run on a node that the chart keeps the driver off."

    def __init__(self, word: str, sentence: str) -> None:
        self.word, self.sentence = word, sentence


class SizedBy(StrEnum):
    SIZE_LIMIT = "sizeLimit"
    POD_LIMIT = "ephemeral-storage limit"
    DEFAULT = "default size"
    LARGEST = "largest size"


@dataclass(frozen=True, slots=True)
class Verdict:
    volume: str
    size_limit: str | None  # as written
    size: int | None = None  # what it gets, unless there is a `why_not`
    sized_by: SizedBy | None = None
    why_not: Why | None = None


class Adoption:
    """In one namespace. One with no label is judged as if it were labelled `all`."""

    def __init__(self, driver: str, settings: AdoptSettings, namespace: Metadata) -> None:
        self._driver = driver
        self._settings = settings
        self.label = namespace.labels.get(f"{driver}/adopt")
        self.kept = self._kept_by(namespace)
        default, largest = (_annotated(namespace, f"{driver}/{name}-size") for name in ("default", "max"))
        self._default = default or _bytes(settings.default_size)
        self.largest = min(settings.largest_size, math.inf if largest is None else largest)

    def judge(self, pod: Pod, *, names_its_node: bool) -> list[Verdict]:
        """A scheduled pod has a node's name whether or not its author wrote one, so the caller says which."""
        if not (empty_dirs := dict(self._empty_dirs(pod))):
            return []
        containers = pod.spec.containers + pod.spec.init_containers
        propagated = {it.name for each in containers for it in each.volume_mounts if it.mount_propagation != "None"}
        kept = {*self._settings.keep_volumes, *self.kept, *self._kept_by(pod.metadata)}
        whole_pod, placement = self._why_not_the_pod(pod), self._settings.placement
        strays = placement is not None and not _stays_with_driver(pod.spec, placement, names_its_node)
        unsized = (limit, SizedBy.POD_LIMIT) if (limit := _pod_limit(pod.spec)) else (self._default, SizedBy.DEFAULT)

        def judge_one(name: str, source: EmptyDir) -> Verdict:
            limit = exact_quantity(source.size_limit or "0")
            reasons = (
                source.medium and Why.MEDIUM,
                whole_pod,
                (limit is None or name.endswith(_GUARD)) and Why.ODD,
                name in kept and Why.KEPT,
                name in propagated and Why.PROPAGATION,
                strays and Why.PLACEMENT,
                self.label == "sized" and not limit and Why.UNSIZED,
            )
            if why_not := next((reason for reason in reasons if isinstance(reason, Why)), None):
                return Verdict(name, source.size_limit, why_not=why_not)
            size, sized_by = (float(limit), SizedBy.SIZE_LIMIT) if limit else unsized
            if size > self.largest:
                size, sized_by = self.largest, SizedBy.LARGEST
            return Verdict(name, source.size_limit, int(max(size, _SMALLEST) + 0.5), sized_by)

        return [judge_one(name, source) for name, source in empty_dirs.items()]

    def _empty_dirs(self, pod: Pod) -> Iterator[tuple[str, EmptyDir]]:
        """As they were written: with those that are already adopted, and without the guard that adoption added."""
        record = pod.metadata.annotations.get(f"{self._driver}/was-emptydir", "")
        earlier = {name: limit for name, _, limit in (entry.partition("=") for entry in record.split(","))}
        mounted = {it.name for each in pod.spec.containers + pod.spec.init_containers for it in each.volume_mounts}
        for volume in pod.spec.volumes:
            if volume.empty_dir and (volume.name in mounted or not volume.name.endswith(_GUARD)):
                yield volume.name, volume.empty_dir
            elif volume.csi and volume.csi.driver == self._driver and volume.name in earlier:
                if (limit := earlier[volume.name]) == "unsized":
                    yield volume.name, EmptyDir()
                elif exact_quantity(limit) is not None:
                    yield volume.name, EmptyDir(size_limit=limit)

    def _why_not_the_pod(self, pod: Pod) -> Why | None:
        metadata, spec = pod.metadata, pod.spec
        if self.label not in (None, *MODES):
            return Why.LABEL
        if metadata.labels.get(f"{self._driver}/adopt") == "none":
            return Why.OPTS_OUT
        if (
            "kubernetes.io/config.mirror" in metadata.annotations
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
        if self._is_too_large(pod):
            return Why.TOO_LARGE
        return Why.MAX_SIZE if self.largest < _SMALLEST else None

    def _is_too_large(self, pod: Pod) -> bool:
        own = (f"{self._driver}/was-emptydir", f"{self._driver}/not-adopted")
        annotations = pod.metadata.annotations
        taken = sum(len(key) + len(value.encode()) for key, value in annotations.items() if key not in own)
        volumes = len(pod.spec.volumes) - (own[0] in annotations)  # less the guard
        return volumes >= _MOST_VOLUMES or taken + 160 * (volumes + 1) > _MOST_ANNOTATIONS

    def _kept_by(self, metadata: Metadata) -> list[str]:
        names = metadata.annotations.get(f"{self._driver}/keep-emptydir", "")
        return [name.lower() for name in re.findall("[A-Za-z0-9-]+", names)]


def _bytes(quantity: str) -> float:
    """The policy counts in floats. The API server has checked the text, so one too long to read is enormous."""
    return math.inf if (value := exact_quantity(quantity)) is None else float(value)


def _annotated(namespace: Metadata, key: str) -> float | None:
    """None for a malformed size, such as the slip `500m`."""
    text = namespace.annotations.get(key, "").strip(" \t\n\v\f\r")
    value = exact_quantity(text)
    return None if value is None or (text.endswith(("m", "u", "n")) and value <= BLOCK - 1) else float(value)


def _pod_limit(spec: PodSpec) -> float:
    def limit(holder: Container | PodSpec) -> float:
        return _bytes(text) if (text := holder.resources.limits.get("ephemeral-storage")) else 0.0

    if "ephemeral-storage" in spec.resources.limits:
        return limit(spec)
    sidecars = most = 0.0
    for container in spec.init_containers:
        most = max(most, sidecars + limit(container))
        sidecars += limit(container) if container.restart_policy == "Always" else 0
    return max(most, sidecars + sum(map(limit, spec.containers)))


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
