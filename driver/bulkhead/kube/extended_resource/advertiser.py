"""Keeps the node's extended resource in step with the disk."""

import logging
from collections import deque

from bulkhead.capacity.accounts import Capacity
from bulkhead.kube.client.node_cache import NodeCache
from bulkhead.kube.client.pod_cache import PodCache
from bulkhead.kube.extended_resource.offer import capacity_to_advertise, without_a_pod
from bulkhead.quantity import format_bytes
from bulkhead.volumes.store.index import Store

log = logging.getLogger(__name__)

_PERIOD = 5.0  # kubelet takes up to 10 s to pass a new figure on to the scheduler
# Every volume outlives its pod for a moment, which is not worth two patches.
STEPS_UNTIL_STUCK = 6


class CapacityAdvertiser:
    def __init__(self, node: NodeCache, pods: PodCache, store: Store, capacity: Capacity) -> None:
        self._node = node
        self._pods = pods
        self._store = store
        self._capacity = capacity
        self._podless = deque([0], maxlen=STEPS_UNTIL_STUCK)

    def step(self) -> float:
        """Patch the node if need be. Waits while the list of pods has a gap, since the offer must cover them all."""
        known = self._pods.all()
        if known is None:
            return _PERIOD / 5
        disk, volumes = self._capacity.disk(), self._store.records()
        self._podless.append(without_a_pod(disk, known, volumes))
        offer = capacity_to_advertise(disk, known, volumes, self._node.get().advertised, stuck=min(self._podless))
        if offer is not None:
            self._node.advertise(offer)
            log.info("The node now offers %s for inline Disk volumes", format_bytes(offer))
        return _PERIOD
