"""Answers what volumes ask of the cluster, from the caches wherever it can."""

import time
from collections.abc import Sequence
from contextlib import suppress

from bulkhead import pod_resources
from bulkhead.errors import Unavailable
from bulkhead.kube.client.node_cache import NodeCache
from bulkhead.kube.client.pod_cache import PodCache
from bulkhead.kube.decoding import ApiFailure
from bulkhead.kube.extended_resource.offer import requested_and_not_taken
from bulkhead.model import MemoryCeiling, PodRef, Record
from bulkhead.schema import Pod

READ_SECONDS = 3.0  # how long a publish waits for the API


class WaitingForCluster(Unavailable):
    """The cluster, and not the volume, is what a growth waits for."""


class ApiCluster:
    """Implements `Cluster`."""

    def __init__(self, pods: PodCache, node: NodeCache) -> None:
        self._pods = pods
        self._node = node

    def memory_ceiling(self, pod: PodRef) -> MemoryCeiling:
        deadline = time.monotonic() + READ_SECONDS
        try:
            limit = self._pods.read(pod, READ_SECONDS).memory_limit
        except ApiFailure as error:
            raise _unreadable(pod, error) from error
        try:
            node = self._node.get(timeout=max(0.5, deadline - time.monotonic()))
            if node.allocatable_memory is None:
                raise ApiFailure("it reports no allocatable memory")
        except ApiFailure as error:
            if limit:  # nearly always the smaller of the two, and better than no ceiling
                return pod_resources.pod_ceiling(limit)
            raise Unavailable(f"cannot read node {self._node.name} from the API: {error}") from error
        return pod_resources.memory_ceiling(limit, node.allocatable_memory, node.kubelet_version)

    def stored_pod(self, pod: PodRef) -> Pod:
        try:
            return self._pods.fetch(pod, READ_SECONDS)
        except ApiFailure as error:
            raise _unreadable(pod, error) from error

    def kubelet_version(self, patience: float) -> tuple[int, int] | None:
        with suppress(ApiFailure):
            node = self._node.get(patience) if patience else self._node.latest
            return node.kubelet_version if node else None
        return None

    def requested_by_starting_pods(self, records: Sequence[Record]) -> int:
        if (pods := self._pods.all()) is None:
            raise WaitingForCluster("the driver cannot list this node's pods, whose requests come first")
        return requested_and_not_taken(pods, records)


def _unreadable(pod: PodRef, error: ApiFailure) -> Unavailable:
    return Unavailable(f"cannot read pod {pod.namespace}/{pod.name} from the API: {error}")
