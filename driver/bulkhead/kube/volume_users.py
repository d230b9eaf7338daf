"""The pods and claims of the whole cluster that need a driver. Read one object at a time."""

from collections.abc import Callable
from dataclasses import dataclass

from msgspec import field

from bulkhead.kube.client.api import Api, path_of
from bulkhead.kube.decoding import decode
from bulkhead.schema import Csi, Identity, Object, Pod

_PAGE = "500"


@dataclass(frozen=True, slots=True)
class VolumeUsers:
    """Each is named as namespace/name."""

    pods: list[str]
    ending_pods: list[str]  # deleted, and not yet gone
    idle_claims: list[str]  # that none of those pods uses


class _ListMetadata(Object):
    next_page: str = field(name="continue", default="")


class _Page(Object):
    metadata: _ListMetadata = field(default_factory=_ListMetadata)


class _VolumeSpec(Object):
    csi: Csi | None = None
    claim_ref: Identity | None = None


class _PersistentVolume(Object):
    spec: _VolumeSpec


class _Grace(Object):
    deletion_grace_period_seconds: int = 0


class _Deleted(Object):
    metadata: _Grace


def volume_users(api: Api, driver_name: str) -> VolumeUsers:
    """A gate is an inline volume, so adopted pods count."""
    claims: set[str] = set()
    used_claims: set[str] = set()
    pods: list[str] = []
    ending_pods: list[str] = []

    def take_volume(item: bytearray) -> None:
        spec = decode(item, _PersistentVolume).spec
        if spec.csi and spec.csi.driver == driver_name and spec.claim_ref:
            claims.add(f"{spec.claim_ref.namespace}/{spec.claim_ref.name}")

    def take_pod(item: bytearray) -> None:
        pod = decode(item, Pod)
        namespace = pod.metadata.namespace
        own_claims = claims & {f"{namespace}/{name}" for name in pod.claims().values()}
        if not (own_claims or pod.inline_volumes(driver_name)):
            return
        # A deleted pod shows as finished before its volumes are unmounted. Kubelet ends its grace period after that.
        if not pod.finished or decode(item, _Deleted).metadata.deletion_grace_period_seconds:
            (ending_pods if pod.metadata.deletion_timestamp else pods).append(f"{namespace}/{pod.metadata.name}")
            used_claims.update(own_claims)

    _each(api, "persistentvolumes", take_volume)
    _each(api, "pods", take_pod)
    return VolumeUsers(sorted(pods), sorted(ending_pods), sorted(claims - used_claims))


def _each(api: Api, resource: str, take: Callable[[bytearray], None]) -> None:
    params = {"limit": _PAGE}
    while next_page := api.get_list(path_of(resource), _Page, params, "items", take).metadata.next_page:
        params["continue"] = next_page
