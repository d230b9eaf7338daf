"""A cache of this node's pods: list, then watch, and list again after any gap."""

import logging
from collections.abc import Sequence

from msgspec import Raw, Struct

from bulkhead.cluster.client.api import Api, ApiFailure, decode, path_of, refusal
from bulkhead.cluster.client.pod_info import PodInfo, pod_info
from bulkhead.cluster.client.pod_schema import Identity, Pod
from bulkhead.model import PodRef

log = logging.getLogger(__name__)

# The server ends each watch after this long, so a longer silence means that the connection is dead.
WATCH_SECONDS = 50


class _PodList(Struct):
    metadata: Identity
    items: list[Raw] | None = None  # decoded one by one, so that an odd pod spoils only itself


class _Change(Struct):
    type: str
    object: Raw


class _Named(Struct):
    metadata: Identity


class PodCache:
    """One thread calls `follow`. Readers take no lock: they see the mapping before a change or after it."""

    def __init__(self, api: Api, node_name: str, disk_resource: str, watch_seconds: float = WATCH_SECONDS) -> None:
        self.changes = 0  # grows whenever an answer of `get` may have changed
        self._api = api
        self._disk_resource = disk_resource
        self._watch_seconds = watch_seconds
        self._selector = {"fieldSelector": f"spec.nodeName={node_name},status.phase!=Succeeded,status.phase!=Failed"}
        self._pods: dict[tuple[str, str], PodInfo] = {}
        self._version: str | None = None  # None while there is a gap

    def get(self, pod: PodRef) -> PodInfo | None:
        """From the cache, which keeps answering through an outage."""
        info = self._pods.get((pod.namespace, pod.name))
        return info if info and info.ref == pod else None

    def read(self, pod: PodRef, timeout: float) -> PodInfo:
        """From the cache, or from the API if kubelet heard of the pod first."""
        if cached := self.get(pod):
            return cached
        found = self._api.get(path_of("namespaces", pod.namespace, "pods", pod.name), Pod, timeout=timeout)
        info = pod_info(found, self._disk_resource)
        if info.ref != pod:
            raise ApiFailure("another pod has taken its name")
        return info

    def all(self) -> Sequence[PodInfo] | None:
        """Every pod, or None if some may be missing."""
        return None if self._version is None else list(self._pods.values())

    def follow(self) -> float:
        """List if there was a gap, or else watch until the server ends the watch."""
        if self._version is None:
            self._list()
            return 0
        try:
            self._watch(self._version)
        except Exception as error:
            self._version = None
            if not (isinstance(error, ApiFailure) and error.status == 410):
                raise
        return min(1.0, self._watch_seconds / 10)  # a server that ends each watch at once must not make this spin

    def _list(self) -> None:
        # Version 0 is served from the API server's own index by node. The watch brings whatever that lags by.
        listed = self._api.get(path_of("pods"), _PodList, {**self._selector, "resourceVersion": "0"})
        known = filter(None, map(self._info, listed.items or ()))
        self._pods = {(info.ref.namespace, info.ref.name): info for info in known}
        self.changes += 1
        self._version = listed.metadata.resource_version

    def _watch(self, version: str) -> None:
        params = {
            **self._selector,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": version,
            "timeoutSeconds": f"{self._watch_seconds:.0f}",
        }
        for line in self._api.lines(path_of("pods"), params, silence=self._watch_seconds * 1.2):
            change = decode(line, _Change)
            if change.type == "ERROR":
                raise refusal(change.object)
            identity = decode(change.object, _Named).metadata
            if change.type != "BOOKMARK":
                self._store(identity, None if change.type == "DELETED" else self._info(change.object))
            self._version = identity.resource_version

    def _store(self, identity: Identity, info: PodInfo | None) -> None:
        pods, key = dict(self._pods), (identity.namespace, identity.name)
        if info is None:
            pods.pop(key, None)
        else:
            pods[key] = info
        self._pods = pods
        self.changes += 1

    def _info(self, pod: Raw) -> PodInfo | None:
        try:
            return pod_info(decode(pod, Pod), self._disk_resource)
        except ApiFailure as error:
            log.warning("Leaving out a pod: %s", error)
            return None
