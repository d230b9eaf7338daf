"""This node's own object, read now and then."""

import re
from dataclasses import dataclass

from bulkhead.kube.client.api import TIMEOUT, Api, path_of
from bulkhead.pod_resources import disk_resource
from bulkhead.quantity import quantity_bytes
from bulkhead.schema import Node

_ADDRESS_TYPES = ("InternalIP", "ExternalIP", "InternalDNS", "Hostname")


@dataclass(frozen=True, slots=True)
class NodeInfo:
    allocatable_memory: int | None
    kubelet_version: tuple[int, int]
    kubelet_url: str | None
    host_name: str | None
    advertised: int | None  # of the driver's extended resource


class NodeCache:
    def __init__(self, api: Api, name: str, driver_name: str) -> None:
        self._api = api
        self.name = name
        self._disk_resource = disk_resource(driver_name)
        self.latest: NodeInfo | None = None

    def get(self, timeout: float = TIMEOUT) -> NodeInfo:
        """As last read, however long ago. Calls the API only if the node has never been read."""
        return self.latest or self.refresh(timeout)

    def refresh(self, timeout: float = TIMEOUT) -> NodeInfo:
        # Version 0 is served from the API server's cache.
        return self._keep(self._api.get(path_of("nodes", self.name), Node, {"resourceVersion": "0"}, timeout))

    def advertise(self, capacity: int) -> None:
        patch = {"status": {"capacity": {self._disk_resource: str(capacity)}}}
        self._keep(self._api.merge(path_of("nodes", self.name, "status"), patch, Node))

    def _keep(self, node: Node) -> NodeInfo:
        status = node.status
        addresses = {each.type: each.address for each in reversed(status.addresses)}
        host = next(filter(None, map(addresses.get, _ADDRESS_TYPES)), None)
        port = status.daemon_endpoints.kubelet_endpoint.port or 10250
        version = re.match(r"v?([0-9]+)\.([0-9]+)", status.node_info.kubelet_version)
        self.latest = info = NodeInfo(
            allocatable_memory=quantity_bytes(status.allocatable.get("memory", "")) or None,
            kubelet_version=(int(version[1]), int(version[2])) if version else (0, 0),
            kubelet_url=host and (f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"),
            host_name=addresses.get("Hostname"),
            advertised=quantity_bytes(status.capacity.get(self._disk_resource, "")),
        )
        return info
