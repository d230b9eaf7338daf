"""Whether the driver can do in the cluster what its settings ask of it. For `bulkhead doctor`; changes nothing."""

from dataclasses import dataclass

from msgspec import Struct

from bulkhead.kube.client.api import Api
from bulkhead.kube.decoding import ApiFailure

_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"


@dataclass(frozen=True, slots=True)
class Right:
    verb: str
    resource: str  # as a role spells it, such as nodes/stats
    group: str = ""
    name: str = ""  # where the driver touches one object only, so that a role which names it is enough

    def __str__(self) -> str:
        return f"{self.verb} {self.resource}"


# What external-provisioner needs in the whole cluster. The chart runs it under the driver's account.
PROVISIONER_RIGHTS = (
    *(Right(verb, "persistentvolumes") for verb in ("get", "list", "watch", "create", "patch", "delete")),
    *(Right(verb, "persistentvolumeclaims") for verb in ("get", "list", "watch", "update")),
    *(Right(verb, "storageclasses", "storage.k8s.io") for verb in ("get", "list", "watch")),
    Right("patch", "events"),
)


# The chart grants this only from Kubernetes 1.30, where an admission policy can confine it to the driver's own node.
DELETE_PODS = Right("delete", "pods")


def driver_rights(
    node: str, *, reads_summary: bool, evicts: bool, advertises: bool, removes_taint: bool
) -> list[Right]:
    rights = [Right(verb, "pods") for verb in ("get", "list", "watch")]
    rights += [Right("get", "nodes", name=node), Right("create", "events"), Right("list", "events")]
    if reads_summary:
        rights.append(Right("get", "nodes/stats", name=node))
    if evicts:
        rights.append(Right("create", "pods/eviction"))
    if advertises:
        rights.append(Right("patch", "nodes/status", name=node))
    if removes_taint:
        rights += [Right(verb, "nodes", name=node) for verb in ("watch", "patch")]
    return rights


class _Decision(Struct):
    allowed: bool


class _Review(Struct):
    status: _Decision


def allows(api: Api, right: Right) -> bool:
    resource, _, subresource = right.resource.partition("/")
    asked = {"verb": right.verb, "group": right.group, "resource": resource, "subresource": subresource}
    review = {
        "apiVersion": "authorization.k8s.io/v1",
        "kind": "SelfSubjectAccessReview",
        "spec": {"resourceAttributes": asked | {"name": right.name}},
    }
    return api.review(_REVIEWS, review, _Review).status.allowed


def advice_on_reading_the_node(error: ApiFailure) -> str:
    match error.status:
        case 401:
            return "renew the driver's token or client certificate"
        case 403:
            return "grant the driver get on nodes"
        case 404:
            return "set --node-id to the node's name"
        case None if "CERTIFICATE_VERIFY_FAILED" in str(error):
            return "give the driver the authority that signed the API server's certificate"
        case _:
            return "check the API server, and any NetworkPolicy or firewall on the way to it"
