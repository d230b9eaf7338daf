"""Keeps the node's extended resource in step with the disk."""

import logging

from bulkhead.cluster.node import OwnNode
from bulkhead.cluster.offer import new_offer
from bulkhead.cluster.pods import PodCache
from bulkhead.model import VolumeSource
from bulkhead.volumes.quantity import format_bytes

log = logging.getLogger(__name__)

_PERIOD = 5.0  # kubelet takes up to 10 s to pass a new figure on to the scheduler


def advertise_capacity(node: OwnNode, pods: PodCache, volumes: VolumeSource) -> float:
    """Patch the node if need be. Waits while the list of pods has a gap, since the offer must cover them all."""
    known = pods.all()
    if known is None:
        return _PERIOD / 5
    offer = new_offer(volumes.disk_room(), known, volumes.volumes(), node.get().advertised)
    if offer is not None:
        node.advertise(offer)
        log.info("The node now offers %s for inline Disk volumes", format_bytes(offer))
    return _PERIOD
