"""This node's own object, read now and then."""

import re
from dataclasses import dataclass

from msgspec import Struct, field

from bulkhead.cluster.client.api import TIMEOUT, Api, path_of
from bulkhead.quantity import quantity_bytes

_ADDRESS_TYPES = ("InternalIP", "ExternalIP", "InternalDNS", "Hostname")


@dataclass(frozen=True, slots=True)
class NodeInfo:
    allocatable_memory: int | None
    kubelet_version: tuple[int, int]
    kubelet_url: str | None
    host_name: str | None
    advertised: int | None  # of the driver's extended resource


class _Address(Struct):
    type: str
    address: str


class _Endpoint(Struct):
    port: int = field(name="Port", default=0)


class _Endpoints(Struct, rename="camel"):
    kubelet_endpoint: _Endpoint = field(default_factory=_Endpoint)


class _Info(Struct, rename="camel"):
    kubelet_version: str = ""


class _Status(Struct, rename="camel"):
    capacity: dict[str, str] = {}
    allocatable: dict[str, str] = {}
    addresses: tuple[_Address, ...] = ()
    daemon_endpoints: _Endpoints = field(default_factory=_Endpoints)
    node_info: _Info = field(default_factory=_Info)


class _Node(Struct):
    status: _Status = field(default_factory=_Status)


class NodeCache:
    def __init__(self, api: Api, name: str, disk_resource: str) -> None:
        self._api = api
        self._name = name
        self._disk_resource = disk_resource
        self.latest: NodeInfo | None = None

    def get(self, timeout: float = TIMEOUT) -> NodeInfo:
        """As last read, however long ago. Calls the API only if the node has never been read."""
        return self.latest or self.refresh(timeout)

    def refresh(self, timeout: float = TIMEOUT) -> NodeInfo:
        # Version 0 is served from the API server's cache.
        return self._keep(self._api.get(path_of("nodes", self._name), _Node, {"resourceVersion": "0"}, timeout))

    def advertise(self, capacity: int) -> None:
        patch = {"status": {"capacity": {self._disk_resource: str(capacity)}}}
        self._keep(self._api.merge(path_of("nodes", self._name, "status"), patch, _Node))

    def _keep(self, node: _Node) -> NodeInfo:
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
