"""How soon a pod is evicted once a volume passes its mark."""

import time

from bench.results import Row, Target
from tests.cluster.harness.commands import eventually
from tests.cluster.harness.pods import inline

CAUSES = {
    "`evictAt` is reached": ({"evictAt": "8Mi"}, None),
    "A volume alone passes the pod's limit": ({}, {"resources": {"limits": {"ephemeral-storage": "8Mi"}}}),
}


def eviction_delay(bench):
    node, rows = bench.lab_node, []
    with node.release.reconfigured({"eviction": "enforce"}), node.namespace() as namespace:
        for cause, (title, (attributes, container)) in enumerate(CAUSES.items()):
            volumes = {"scratch": inline(size="16Mi", **attributes)}
            names = (f"pod-{cause}-{number}" for number in range(bench.scale.evictions))
            pods = [namespace.create_pod(name, volumes, container=container) for name in names]
            delays = [_seconds_until_evicted(node, pod.wait_running()) for pod in pods]
            rows.append(Row(title, "s", delays, target=Target("under", 5, "max")))
    return rows


def _seconds_until_evicted(node, pod):
    def is_evicted():
        found = pod.get()
        return not found or "deletionTimestamp" in found["metadata"]

    file = node.volumes_of(pod) / "kubernetes.io~csi/scratch/mount/data"
    start = time.monotonic()
    file.write_bytes(bytes(9 * 2**20))
    eventually(is_evicted, f"{pod.name} to be evicted", interval=0.02)
    return time.monotonic() - start
