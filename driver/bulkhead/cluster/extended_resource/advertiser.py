"""Keeps the node's extended resource in step with the disk."""

import logging
from collections import deque

from bulkhead.cluster.client.node_cache import NodeCache
from bulkhead.cluster.client.pod_cache import PodCache
from bulkhead.cluster.extended_resource.capacity import capacity_to_advertise, without_a_pod
from bulkhead.model import VolumeSource
from bulkhead.quantity import format_bytes

log = logging.getLogger(__name__)

_PERIOD = 5.0  # kubelet takes up to 10 s to pass a new figure on to the scheduler
# Every volume outlives its pod for a moment, which is not worth two patches.
STEPS_UNTIL_STUCK = 6


class CapacityAdvertiser:
    def __init__(self, node: NodeCache, pods: PodCache, volumes: VolumeSource) -> None:
        self._node = node
        self._pods = pods
        self._volumes = volumes
        self._podless = deque([0], maxlen=STEPS_UNTIL_STUCK)

    def step(self) -> float:
        """Patch the node if need be. Waits while the list of pods has a gap, since the offer must cover them all."""
        known = self._pods.all()
        if known is None:
            return _PERIOD / 5
        room, volumes = self._volumes.disk_room(), self._volumes.volumes()
        self._podless.append(without_a_pod(room, known, volumes))
        offer = capacity_to_advertise(room, known, volumes, self._node.get().advertised, stuck=min(self._podless))
        if offer is not None:
            self._node.advertise(offer)
            log.info("The node now offers %s for inline Disk volumes", format_bytes(offer))
        return _PERIOD
