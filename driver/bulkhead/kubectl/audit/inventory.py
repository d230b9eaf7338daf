"""The emptyDirs and layers of each workload, with adoption's verdict on each."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import StrEnum

from bulkhead.adoption import WHOLE_POD, Verdict, gate_of, is_whole_pod
from bulkhead.kubectl.client.api import Forbidden, Resource
from bulkhead.kubectl.gate_policy import NamespacePolicy, PolicySettings
from bulkhead.kubectl.session import Session
from bulkhead.kubectl.terminal import progress
from bulkhead.schema import Metadata, Named, Object, Pod

VolumeKey = tuple[str, str, str]  # namespace, pod, and volume or container

_TEMPLATED = {"Deployment": "apps/v1", "StatefulSet": "apps/v1", "CronJob": "batch/v1"}


class State(StrEnum):
    ADOPTED = "adopted"
    YES = "yes"
    IF_LABELLED = "if labelled"
    NO = "no"
    UNBOUNDED = "not bounded"  # a layer that should be


@dataclass(slots=True)
class Item:
    """One emptyDir or layer of a workload. Pods that differ in it, as during a rollout, give an item each."""

    namespace: str
    kind: str
    workload: str
    verdict: Verdict
    state: State
    size: int | None  # what it has, or would get
    pods: int = 0
    used: int | None = None  # the most of any of its pods
    peak: int | None = None
    cause: str | None = None  # why it is not bounded

    def measured(self, used: int, peak: int) -> None:
        self.used, self.peak = max(used, self.used or 0), max(peak, self.peak or 0)


@dataclass(slots=True)
class Inventory:
    items: list[Item] = field(default_factory=list)
    on_node: dict[str, dict[VolumeKey, Item]] = field(default_factory=dict)  # of the pods that have not finished
    namespaces: dict[str, NamespacePolicy] = field(default_factory=dict)
    layers: list[Item] = field(default_factory=list)
    layers_on_node: dict[str, dict[VolumeKey, Item]] = field(default_factory=dict)
    layers_enabled: bool = False  # as far as is known
    layers_unknown: str = ""  # why their usage is


class _WorkloadSpec(Object):
    replicas: int = 0  # a CronJob has none
    template: Pod | None = None
    job_template: "_Workload | None" = None


class _Workload(Named):
    spec: _WorkloadSpec | None = None


def take_inventory(session: Session, settings: PolicySettings, gap: Callable[[str], None]) -> Inventory:
    """`gap` is told what could not be read."""
    inventory, namespaces = Inventory(), _namespaces(session, gap)
    empty_dirs: dict[tuple[object, ...], Item] = {}
    layers: dict[tuple[object, ...], Item] = {}

    def add(namespace: str, workload: tuple[str, str], pod: Pod, *, names_its_node: bool, pods: int) -> None:
        if (policy := inventory.namespaces.get(namespace)) is None:
            policy = NamespacePolicy(session.driver_name, settings, namespaces.get(namespace, Metadata()))
            inventory.namespaces[namespace] = policy
        gate, mode, node = gate_of(pod, session.driver_name), policy.rules.mode, pod.spec.node_name
        of_dirs = _state(has_it=gate is not None, labelled=bool(mode))
        of_layers = _state(has_it=is_whole_pod(pod, session.driver_name), labelled=mode == WHOLE_POD)
        for judge, state, items, on_node in (
            (policy.judge, of_dirs, empty_dirs, inventory.on_node),
            (policy.judge_layers, of_layers, layers, inventory.layers_on_node),
        ):
            for verdict in judge(pod, names_its_node=names_its_node):
                fields = (namespace, *workload, verdict, State.NO if verdict.why_not else state, verdict.size)
                item = items.get(fields) or items.setdefault(fields, Item(*fields))
                item.pods += pods
                if pods and node and not pod.finished:
                    on_node.setdefault(node, {})[namespace, pod.metadata.name, verdict.volume] = item

    idle = dict(_idle_workloads(session, gap))
    with_pods = set()
    pods = session.api.each(Resource("pods", session.namespace), Pod, labels=session.selector)
    for pod in progress(pods, "Reading", "pods"):
        namespace, workload = pod.metadata.namespace, _workload_of(pod.metadata)
        # Nothing in a pod names its CronJob, but each Job has that name and a count of minutes.
        if workload[0] == "Job" and (namespace, cron := ("CronJob", re.sub(r"-\d{8,}$", "", workload[1]))) in idle:
            workload = cron
        with_pods.add((namespace, workload))
        add(namespace, workload, pod, names_its_node=settings.placement is not None and names_its_node(pod), pods=1)
    for (namespace, workload), template in idle.items():
        if (namespace, workload) not in with_pods:
            add(namespace, workload, template, names_its_node=bool(template.spec.node_name), pods=0)
    inventory.items, inventory.layers = (sorted(each.values(), key=_order) for each in (empty_dirs, layers))
    return inventory


def _state(*, has_it: bool, labelled: bool) -> State:
    return State.ADOPTED if has_it else State.YES if labelled else State.IF_LABELLED


def _order(item: Item) -> tuple[str, ...]:
    return item.namespace, item.kind, item.workload, item.verdict.volume


def names_its_node(pod: Pod) -> bool:
    """Whether its author wrote `nodeName`. The scheduler's binding leaves no trace in the managed fields."""
    return b'"f:nodeName"' in bytes(pod.metadata.managed_fields)


def _namespaces(session: Session, gap: Callable[[str], None]) -> dict[str, Metadata]:
    try:
        if session.namespace is None:
            return {each.metadata.name: each.metadata for each in session.api.each(Resource("namespaces"), Named)}
        found = session.api.find(Resource("namespaces", name=session.namespace), Named)
    except Forbidden as error:
        gap(f"namespaces are taken to have no label or annotation, since {error}")
        return {}
    if found is None:
        gap(f"there is no namespace {session.namespace}")
    return {found.metadata.name: found.metadata} if found else {}


def _idle_workloads(session: Session, gap: Callable[[str], None]) -> Iterator[tuple[tuple[str, tuple[str, str]], Pod]]:
    """The templates of those that may have no pod now. Otherwise a pod says more: it has what was injected, too."""
    for kind, api in _TEMPLATED.items():
        resource = Resource(f"{kind.lower()}s", session.namespace, api=api)
        try:
            for each in progress(session.api.each(resource, _Workload, labels=session.selector), "Reading", kind + "s"):
                spec = each.spec.job_template.spec if each.spec and each.spec.job_template else each.spec
                if spec and spec.template and not spec.replicas:
                    yield (each.metadata.namespace, (kind, each.metadata.name)), spec.template
        except Forbidden as error:
            gap(f"{kind}s that have no pod now are left out, since {error}")


def _workload_of(pod: Metadata) -> tuple[str, str]:
    owner = next((each for each in pod.owner_references if each.controller), None)
    if owner is None or owner.kind == "Node":
        return "Pod", pod.name
    revision = f"-{pod.labels.get('pod-template-hash')}"
    if owner.kind == "ReplicaSet" and owner.name.endswith(revision):
        return "Deployment", owner.name.removesuffix(revision)
    return owner.kind, owner.name
