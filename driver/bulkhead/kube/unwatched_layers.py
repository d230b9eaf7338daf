"""Finds the containers that run unbounded while the runtime tells the driver nothing, from their pods' status."""

from bulkhead.kube.client.pod_cache import PodCache
from bulkhead.volumes.layers import Layers
from bulkhead.volumes.runtime_link import RuntimeLink

PERIOD = 2.0


class UnwatchedLayers:
    def __init__(self, pods: PodCache, layers: Layers, link: RuntimeLink) -> None:
        self._pods = pods
        self._layers = layers
        self._link = link
        self._seen = -1  # the version of the cache

    def step(self) -> float:
        fault, version = self._link.lasting_fault, self._pods.version
        if fault and version != self._seen and (pods := self._pods.all()) is not None:
            self._layers.synchronize({container: False for pod in pods for container in pod.running}, fault)
            self._seen = version
        return PERIOD
