"""Whether the driver can do in the cluster what its settings ask of it. For `bulkhead doctor`; changes nothing."""

from dataclasses import dataclass

from msgspec import Struct

from bulkhead.cluster.agent import ClusterOptions
from bulkhead.cluster.client.api import Api, ApiFailure
from bulkhead.cluster.client.connection import api_client, kubelet_client, load_config
from bulkhead.cluster.client.node_cache import NodeCache
from bulkhead.cluster.eviction.kubelet_stats import KubeletSummary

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


def driver_rights(options: ClusterOptions) -> list[Right]:
    node = options.node_name
    rights = [Right(verb, "pods") for verb in ("get", "list", "watch")]
    rights += [Right("get", "nodes", name=node), Right("create", "events")]
    if options.eviction != "off" or options.watch_emptydirs:
        rights.append(Right("get", "nodes/stats", name=node))
    if options.eviction == "enforce":
        rights.append(Right("create", "pods/eviction"))
    if options.advertise_capacity:
        rights.append(Right("patch", "nodes/status", name=node))
    return rights


class _Decision(Struct):
    allowed: bool


class _Review(Struct):
    status: _Decision


class Access:
    """Uses the same clients as the agent, so that what passes here works there."""

    def __init__(self, options: ClusterOptions) -> None:
        config = load_config(options.kubeconfig)
        self.server = config.cluster.server
        self._api = Api(api_client(config))
        self._kubelet = Api(kubelet_client(config, options.kubelet_ca_file, insecure=options.kubelet_insecure_tls))
        self._node_name = options.node_name
        self._node = NodeCache(self._api, options.node_name, f"{options.driver_name}/disk")

    def read_node(self) -> None:
        try:
            self._node.refresh()
        except ApiFailure as error:
            message = f"cannot read node {self._node_name} from {self.server}: {error}; {_advice(error)}"
            raise ApiFailure(message, error.status) from error

    def allows(self, right: Right) -> bool:
        resource, _, subresource = right.resource.partition("/")
        asked = {"verb": right.verb, "group": right.group, "resource": resource, "subresource": subresource}
        review = {
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "SelfSubjectAccessReview",
            "spec": {"resourceAttributes": asked | {"name": right.name}},
        }
        return self._api.review(_REVIEWS, review, _Review).status.allowed

    def read_summary(self) -> str:
        """Returns kubelet's address."""
        KubeletSummary(self._kubelet, self._node).poll()
        return str(self._node.get().kubelet_url)


def _advice(error: ApiFailure) -> str:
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
