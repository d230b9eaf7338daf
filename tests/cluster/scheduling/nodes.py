"""The extended resource on Node objects."""

from contextlib import contextmanager

from bulkhead.quantity import quantity_bytes
from tests.cluster.scheduling.admission import RESOURCE


def offer(cluster, resource=RESOURCE, field="capacity"):
    """What the tests' node offers, in bytes. The driver sets `capacity`, and kubelet copies it to `allocatable`."""
    status = cluster.read(f"/api/v1/nodes/{cluster.node}").json()["status"]
    return quantity_bytes(status[field].get(resource, "0"))


def patch_status(cluster, node, change, *, query="", token=None):
    path = f"/api/v1/nodes/{node}/status{query}"
    return cluster.request("PATCH", path, change, token=token, content_type="application/merge-patch+json")


@contextmanager
def made_up_node(cluster, disk):
    """A Node object with no machine behind it. Only a pod that tolerates every taint is bound there."""
    name = "bulkhead-test-made-up"
    node = {
        "metadata": {"name": name},
        "spec": {"taints": [{"key": "bulkhead-test/made-up", "effect": "NoSchedule"}]},
        "status": {"capacity": {"cpu": "1", "memory": "1Gi", "pods": "10", RESOURCE: disk}},
    }
    reply = cluster.request("POST", "/api/v1/nodes", node)
    assert reply.status == 201, reply.text
    try:
        yield name
    finally:
        cluster.request("DELETE", f"/api/v1/nodes/{name}")
