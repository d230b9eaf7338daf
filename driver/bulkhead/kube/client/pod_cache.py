"""A cache of this node's pods: list, then watch, and list again after any gap."""

import logging
import time
from collections.abc import Sequence

from msgspec import Raw, Struct

from bulkhead.concurrency.loops import backoff
from bulkhead.kube.client.api import Api, path_of
from bulkhead.kube.client.pod_info import Owner, PodInfo, pod_info, ref_of
from bulkhead.kube.decoding import ApiFailure, decode
from bulkhead.model import PodRef
from bulkhead.schema import Identity, Pod

log = logging.getLogger(__name__)

# The server ends each watch after this long, so a longer silence means that the connection is dead.
WATCH_SECONDS = 50

_LONGEST_PAUSE = 30.0  # between lists, while no watch works
_MOST_DEPARTED = 1000


class _Named(Struct):
    metadata: Identity


class PodCache:
    """One thread calls `follow`. Readers take no lock: each change is one step on the mapping."""

    def __init__(self, api: Api, node_name: str, driver_name: str, watch_seconds: float = WATCH_SECONDS) -> None:
        self.version = 0  # grows whenever an answer of `get` may have changed
        self._api = api
        self._driver_name = driver_name
        self._watch_seconds = watch_seconds
        self._selector = {"fieldSelector": f"spec.nodeName={node_name},status.phase!=Succeeded,status.phase!=Failed"}
        self._pods: dict[tuple[str, str], PodInfo] = {}
        self._departed: dict[PodRef, Owner | None] = {}  # a pod's volumes are unpublished after it has left the cache
        self._resource_version: str | None = None  # None while there is a gap
        self._failed_watches = 0  # in a row

    def get(self, pod: PodRef) -> PodInfo | None:
        """From the cache, which keeps answering through an outage."""
        info = self._pods.get((pod.namespace, pod.name))
        return info if info and info.ref == pod else None

    def read(self, pod: PodRef, timeout: float) -> PodInfo:
        """From the cache, or from the API if kubelet heard of the pod first."""
        if cached := self.get(pod):
            return cached
        try:
            return pod_info(self.fetch(pod, timeout), self._driver_name)
        except ApiFailure:
            if cached := self.get(pod):  # the watch has caught up meanwhile
                return cached
            raise

    def fetch(self, pod: PodRef, timeout: float) -> Pod:
        """From the API, with all that the cache leaves out."""
        found = self._api.get(path_of("namespaces", pod.namespace, "pods", pod.name), Pod, timeout=timeout)
        if ref_of(found) != pod:
            raise ApiFailure("another pod has taken its name", 410)
        return found

    def owner_of(self, pod: PodRef, timeout: float) -> Owner | None:
        """Also of a pod that has ended."""
        try:
            return self._departed[pod]
        except KeyError:
            return self.read(pod, timeout).owner

    def has_left(self, pod: PodRef) -> bool:
        """Whether it was here and is gone. One that was never seen may be new, or a static pod with no mirror."""
        return pod in self._departed and self.get(pod) is None

    def all(self) -> Sequence[PodInfo] | None:
        """Every pod, or None if some may be missing."""
        return None if self._resource_version is None else list(self._pods.copy().values())

    def follow(self) -> float:
        """List if there was a gap, or else watch until the server ends the watch.

        A list that succeeds says nothing about watches, so the pause grows until one of those works.
        """
        if self._resource_version is None:
            self._list()
            return 0
        began, version = time.monotonic(), self._resource_version
        try:
            self._watch(version)
        except Exception as error:
            self._resource_version = None
            pause = self._pause_after_watch(began, brought_news=False)
            if self._failed_watches > 1:
                log.warning("Cannot watch this node's pods, and will list them in %.0f s: %s", pause, error)
            elif not (isinstance(error, ApiFailure) and error.status == 410):
                raise
            return pause
        return self._pause_after_watch(began, brought_news=self._resource_version != version)

    def _pause_after_watch(self, began: float, *, brought_news: bool) -> float:
        if brought_news or time.monotonic() - began > self._watch_seconds / 5:
            self._failed_watches = 0
            return min(1.0, self._watch_seconds / 10)
        self._failed_watches += 1
        return backoff(self._failed_watches, _LONGEST_PAUSE)

    def _list(self) -> None:
        pods = {}

        def take(item: bytearray) -> None:
            if info := self._info(item):
                pods[info.ref.namespace, info.ref.name] = info

        # Version 0 is served from the API server's own index by node. The watch brings whatever that lags by.
        params = {**self._selector, "resourceVersion": "0"}
        listed = self._api.get_list(path_of("pods"), _Named, params, "items", take)
        before, self._pods = self._pods, pods
        for info in before.values():
            if self.get(info.ref) is None:
                self._note_departure(info)
        self.version += 1
        self._resource_version = listed.metadata.resource_version

    def _watch(self, version: str) -> None:
        params = {
            **self._selector,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": version,
            "timeoutSeconds": f"{self._watch_seconds:.0f}",
        }
        for change in self._api.watch(path_of("pods"), params, silence=self._watch_seconds * 1.2):
            identity = decode(change.object, _Named).metadata
            if change.type != "BOOKMARK":
                self._store(identity, None if change.type == "DELETED" else self._info(change.object))
            self._resource_version = identity.resource_version

    def _store(self, identity: Identity, info: PodInfo | None) -> None:
        key = (identity.namespace, identity.name)
        if info is None:
            if gone := self._pods.get(key):
                self._note_departure(gone)
            self._pods.pop(key, None)
        else:
            self._pods[key] = info
        self.version += 1

    def _note_departure(self, pod: PodInfo) -> None:
        self._departed[pod.ref] = pod.owner
        if len(self._departed) > _MOST_DEPARTED:
            del self._departed[next(iter(self._departed))]

    def _info(self, pod: Raw | bytearray) -> PodInfo | None:
        """Pods are decoded one by one, so that an odd one spoils only itself."""
        try:
            return pod_info(decode(pod, Pod), self._driver_name)
        except ApiFailure as error:
            log.warning("Leaving out a pod: %s", error)
            return None
