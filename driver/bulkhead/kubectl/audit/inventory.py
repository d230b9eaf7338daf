"""The emptyDirs of each workload, with adoption's verdict on each."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import StrEnum

from bulkhead.adoption import Verdict, gate_of
from bulkhead.kubectl.client.api import Forbidden, Resource
from bulkhead.kubectl.gate_policy import NamespacePolicy, PolicySettings
from bulkhead.kubectl.session import Session
from bulkhead.kubectl.terminal import progress
from bulkhead.schema import Metadata, Named, Object, Pod

VolumeKey = tuple[str, str, str]  # namespace, pod and volume

_TEMPLATED = {"Deployment": "apps/v1", "StatefulSet": "apps/v1", "CronJob": "batch/v1"}


class State(StrEnum):
    ADOPTED = "adopted"
    YES = "yes"
    IF_LABELLED = "if labelled"
    NO = "no"


@dataclass(slots=True)
class Item:
    """One emptyDir of a workload. Pods that differ in it, as during a rollout, give an item each."""

    namespace: str
    kind: str
    workload: str
    verdict: Verdict
    state: State
    size: int | None  # what it has, or would get
    pods: int = 0
    used: int | None = None  # the most of any of its pods
    peak: int | None = None

    def measured(self, used: int, peak: int) -> None:
        self.used, self.peak = max(used, self.used or 0), max(peak, self.peak or 0)


@dataclass(slots=True)
class Inventory:
    items: list[Item] = field(default_factory=list)
    on_node: dict[str, dict[VolumeKey, Item]] = field(default_factory=dict)  # of the pods that have not finished
    namespaces: dict[str, NamespacePolicy] = field(default_factory=dict)


class _WorkloadSpec(Object):
    replicas: int = 0  # a CronJob has none
    template: Pod | None = None
    job_template: "_Workload | None" = None


class _Workload(Named):
    spec: _WorkloadSpec | None = None


def take_inventory(session: Session, settings: PolicySettings, gap: Callable[[str], None]) -> Inventory:
    """`gap` is told what could not be read."""
    inventory, namespaces = Inventory(), _namespaces(session, gap)
    items: dict[tuple[object, ...], Item] = {}

    def items_of(namespace: str, workload: tuple[str, str], pod: Pod, names_its_node: bool) -> Iterator[Item]:
        if (policy := inventory.namespaces.get(namespace)) is None:
            policy = NamespacePolicy(session.driver_name, settings, namespaces.get(namespace, Metadata()))
            inventory.namespaces[namespace] = policy
        for verdict in policy.judge(pod, names_its_node=names_its_node):
            if verdict.why_not:
                state = State.NO
            elif gate_of(pod, session.driver_name) is not None:
                state = State.ADOPTED
            else:
                state = State.YES if policy.rules.mode else State.IF_LABELLED
            fields = (namespace, *workload, verdict, state, verdict.size)
            yield items.get(fields) or items.setdefault(fields, Item(*fields))

    idle = dict(_idle_workloads(session, gap))
    with_pods = set()
    pods = session.api.each(Resource("pods", session.namespace), Pod, labels=session.selector)
    for pod in progress(pods, "Reading", "pods"):
        namespace, workload = pod.metadata.namespace, _workload_of(pod.metadata)
        # Nothing in a pod names its CronJob, but each Job has that name and a count of minutes.
        if workload[0] == "Job" and (namespace, cron := ("CronJob", re.sub(r"-\d{8,}$", "", workload[1]))) in idle:
            workload = cron
        with_pods.add((namespace, workload))
        for item in items_of(namespace, workload, pod, settings.placement is not None and names_its_node(pod)):
            item.pods += 1
            if pod.spec.node_name and not pod.finished:
                key = namespace, pod.metadata.name, item.verdict.volume
                inventory.on_node.setdefault(pod.spec.node_name, {})[key] = item
    for (namespace, workload), template in idle.items():
        if (namespace, workload) not in with_pods:
            list(items_of(namespace, workload, template, bool(template.spec.node_name)))
    inventory.items = sorted(items.values(), key=lambda it: (it.namespace, it.kind, it.workload, it.verdict.volume))
    return inventory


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
