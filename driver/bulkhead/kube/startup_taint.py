"""Removes the taint that keeps pods off a new node, once the driver can serve them."""

import logging
from collections.abc import Callable

from msgspec import field

from bulkhead.kube.client.api import TIMEOUT, Api, path_of
from bulkhead.kube.decoding import ApiFailure, decode
from bulkhead.schema import Identity, Object

log = logging.getLogger(__name__)

_WATCH_SECONDS = 300
_UNREADY_PAUSE = 0.2
_PAUSE_BETWEEN_WATCHES = 1.0


class _Spec(Object):
    taints: list[dict[str, object]] = field(default_factory=list)  # whole, since the others are written back


class _Node(Object):
    metadata: Identity = field(default_factory=Identity)
    spec: _Spec = field(default_factory=_Spec)


class StartupTaint:
    """Watches the node for good, because an autoscaler can add the taint after the driver has started."""

    def __init__(self, api: Api, node_name: str, driver_name: str, can_serve: Callable[[], bool]) -> None:
        self._api = api
        self._node_name = node_name
        self._key = f"{driver_name}/agent-not-ready"
        self._can_serve = can_serve

    def step(self) -> float:
        """One watch. It begins with the node as it is, so nothing is missed between two."""
        if not self._can_serve():
            return _UNREADY_PAUSE
        params = {"watch": "true", "fieldSelector": f"metadata.name={self._node_name}"}
        # Without version 0 the server first waits for its cache to catch up with etcd. With an older etcd that fails
        # for as long as no node changes.
        params |= {"resourceVersion": "0", "timeoutSeconds": str(_WATCH_SECONDS)}
        for change in self._api.watch(path_of("nodes"), params, silence=_WATCH_SECONDS + TIMEOUT):
            node = decode(change.object, _Node)
            others = [taint for taint in node.spec.taints if taint.get("key") != self._key]
            if change.type != "DELETED" and others != node.spec.taints:
                if not self._can_serve():
                    return _UNREADY_PAUSE
                self._set_taints(others, node.metadata.resource_version)
        return _PAUSE_BETWEEN_WATCHES

    def _set_taints(self, taints: list[dict[str, object]], version: str) -> None:
        """The patch replaces the whole list. With the version it fails if anybody has changed the node since."""
        patch = {"metadata": {"resourceVersion": version}, "spec": {"taints": taints}}
        try:
            self._api.merge(path_of("nodes", self._node_name), patch, Object)
        except ApiFailure as error:
            if error.status != 409:  # after a conflict the watch brings the newer node
                raise
        else:
            log.info("Removed the taint %s from the node", self._key)
