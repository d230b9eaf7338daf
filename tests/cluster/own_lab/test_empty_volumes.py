"""Pods that write nothing get no other pod evicted, on a node that is just above kubelet's threshold."""

import pytest

from bulkhead.model import MIB
from tests.cluster.harness.commands import eventually
from tests.cluster.harness.nodes import small_node
from tests.support.adoption import empty_dir

pytestmark = [pytest.mark.release, pytest.mark.timeout(600)]

VOLUMES = {name: empty_dir() for name in "abc"}


def test_pods_with_empty_volumes_start_and_evict_nobody(scratch):
    with small_node(scratch) as node:
        bystander = node.plain.create_pod("bystander", VOLUMES).wait_running()
        bystander.sh("seq 100000 >/a/synced; sync /a/synced")
        node.disk.fill_to(0.15 + 237 * MIB / node.disk.total)
        for namespace in (node.plain, node.adopting):
            before = node.free_bytes()
            pods = [namespace.create_pod(f"idle-{number}", VOLUMES) for number in range(6)]
            eventually(lambda pods=pods: "Pending" not in {pod.phase for pod in pods}, "the pods to start")
            node.disk.wait_for_kubelet()
            print(f"Six pods took {(before - node.free_bytes()) / MIB:.0f} MiB")
            assert not node.disk.has_pressure()
            assert {pod.phase for pod in (bystander, *pods)} == {"Running"}
        assert pods[0].mount("/a")[1] == "xfs"
        # Most of the space is still there for the neighbours.
        bystander.sh("dd if=/dev/zero of=/b/file bs=1M count=150 conv=fsync")
        node.disk.wait_for_kubelet()
        assert not node.disk.has_pressure()
        bystander.sh("seq 100000 | cmp - /a/synced")
