"""The limits hold while other pods request and use all of the node's CPU.

BULKHEAD_TEST_CPU gives the driver another CPU request than the chart's, to measure the effect.
"""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from bulkhead.model import MIB
from tests.cluster.harness.commands import eventually
from tests.cluster.harness.nodes import small_node
from tests.support.adoption import empty_dir

pytestmark = [pytest.mark.release, pytest.mark.timeout(900)]

CPU = os.environ.get("BULKHEAD_TEST_CPU")
LIMIT = 256 * MIB
REQUESTS = {"requests": {"cpu": "60m", "ephemeral-storage": "1Mi"}}
LIMITED = {"resources": {"limits": {"ephemeral-storage": "128Mi"}, **REQUESTS}}
VOLUMES = {name: empty_dir() for name in "abcde"}


@pytest.fixture(scope="module")
def node(scratch):
    with small_node(scratch, {"resources": {"requests": {"cpu": CPU}}} if CPU else {}) as node:
        # They leave 700m unrequested, for the driver and the tests' other pods.
        cores = os.cpu_count()
        requests = {"resources": {"requests": {"cpu": f"{(cores * 1000 - 700) // cores}m"}}}
        script = "trap exit TERM; for each in 1 2; do while :; do :; done & done; wait"
        for number in range(cores):
            node.plain.create_pod(f"busy-{number}", script=script, container=requests).wait_running()
        yield node


def test_every_restarted_container_gets_its_limit(node):
    script = "size=$(($(stat -f -c '%b * %S' /))); echo $size >>/v/sizes; sleep 2; exit 1"
    pods = [
        node.adopting.create_pod(f"crashing-{number}", {"v": empty_dir()}, script=script, container=LIMITED)
        for number in range(6)
    ]

    def sizes(pod):
        path = node.empty_dir(pod, "v") / "sizes"
        return [int(each) for each in path.read_text().split()] if path.exists() else []

    eventually(
        lambda: all(len(sizes(pod)) >= 3 for pod in pods), "each to have restarted twice", timeout=400, interval=2
    )
    found = [size for pod in pods for size in sizes(pod)]
    unlimited = [size for size in found if not LIMIT <= size < 1.1 * LIMIT]
    print(f"{len(unlimited)} of {len(found)} containers had no limit")
    for pod in pods:
        pod.delete(wait=False)
    for pod in pods:
        pod.wait_gone()
    assert unlimited == []


def test_adopted_pods_start(node):
    """The times are printed for comparison with the plain control."""
    for namespace, fs_type in [(node.plain, "ext4"), (node.adopting, "xfs")] * 3:
        began = time.monotonic()
        pod = namespace.create_pod("starting", VOLUMES, container={"resources": REQUESTS}).wait_running()
        print(f"A pod on {fs_type} started in {time.monotonic() - began:.1f} s")
        assert (pod.mount("/a")[1], pod.events("FailedMount"), pod.events("LayerNotBounded")) == (fs_type, [], [])
        pod.delete()


def test_writers_do_not_fill_the_disk(node):
    """This comes last, because kubelet then evicts the writers."""
    script = (
        "until test -e /v/go; do sleep 0.1; done; cat /dev/zero >/v/file; sync /v/file; touch /dev/shm/done; sleep 600"
    )
    requests = {"resources": {"requests": {"cpu": "100m"}}}
    pods = [
        node.adopting.create_pod(f"writer-{number}", {"v": empty_dir()}, script=script, container=requests)
        for number in range(4)
    ]
    triggers = [node.empty_dir(pod.wait_running(), "v") / "go" for pod in pods]
    node.disk.fill_to(0.3)
    time.sleep(5)  # so that the driver has set its limits for the space that is left
    stopped = threading.Event()

    def least_free():
        least = 1
        while not stopped.wait(0.02):
            least = min(least, node.disk.free())
        return least

    with ThreadPoolExecutor(1) as thread:
        least = thread.submit(least_free)
        try:
            for trigger in triggers:
                trigger.touch()
            eventually(lambda: "Failed" in {pod.phase for pod in pods}, "kubelet to evict a writer", timeout=240)
        finally:
            stopped.set()
    print(f"The disk had {least.result():.2%} free at its fullest, and adopt.minFree is 5%")
    assert least.result() > 0.045
