"""The pods of a workload that the user names as kubectl does, such as job/backup."""

from dataclasses import dataclass

from msgspec import field

from bulkhead.errors import NotFound
from bulkhead.kubectl.client.api import Api, Resource
from bulkhead.schema import Object, Pod, Requirement

_APIS = {"Job": "batch/v1"} | dict.fromkeys(("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet"), "apps/v1")
SHORT_KINDS = {"Deployment": "deploy", "StatefulSet": "sts", "DaemonSet": "ds", "ReplicaSet": "rs"}


@dataclass(frozen=True, slots=True)
class Target:
    kind: str
    name: str


class _Selector(Object):
    match_labels: dict[str, str] = field(default_factory=dict)
    match_expressions: tuple[Requirement, ...] = ()


class _Spec(Object):
    selector: _Selector = field(default_factory=_Selector)


class _Workload(Object):
    spec: _Spec


def kind_spelled(text: str) -> str | None:
    """From any of kubectl's spellings, such as deploy, deployments or deployment.apps."""
    word = text.lower().partition(".")[0]
    kinds = {"Pod": "po"} | dict.fromkeys(_APIS) | SHORT_KINDS
    return next((kind for kind, short in kinds.items() if word in (short, kind.lower(), f"{kind.lower()}s")), None)


def pods_of(api: Api, namespace: str, target: Target) -> list[Pod]:
    resource = Resource(f"{target.kind.lower()}s", namespace, target.name, _APIS[target.kind])
    if (workload := api.find(resource, _Workload)) is None:
        missing = f"{target.kind} {target.name}"
        raise NotFound(f"namespace {namespace} has no {missing}; check the name, or give its namespace with -n")
    selector = workload.spec.selector
    terms = [f"{key}={value}" for key, value in selector.match_labels.items()]
    terms += map(_term, selector.match_expressions)
    return list(api.each(Resource("pods", namespace), Pod, labels=",".join(terms))) if terms else []


def _term(need: Requirement) -> str:
    if need.operator in ("In", "NotIn"):
        return f"{need.key} {need.operator.lower()} ({','.join(need.values)})"
    return need.key if need.operator == "Exists" else f"!{need.key}"
