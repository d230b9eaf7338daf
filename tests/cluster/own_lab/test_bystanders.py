"""With kubelet's default thresholds and the chart's defaults, no volume and no set-aside gets another pod evicted."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from bulkhead.model import MIB
from tests.cluster.harness.commands import eventually
from tests.cluster.harness.disks import KubeletDisk
from tests.cluster.harness.pods import inline

LAB_SETTINGS = {"LAB_DISK": "4G"}
CHART_VALUES = {"minFree": "", "unreserved": {"enabled": True}}

THRESHOLD = 0.15
WRITE = "dd if=/dev/zero bs=1M count=20 conv=fsync 2>/dev/null >>/tmp/file"


@pytest.fixture
def node(lab, cluster, driver):
    driver.wait_until_empty()
    yield KubeletDisk(lab, cluster)
    lab.sh("rm -f /var/lib/filler")


@pytest.fixture
def bystander(node, namespace):
    """Afterwards it must still run, and the disk must at no moment have been below kubelet's threshold."""
    pod, stopped = namespace.create_pod("bystander").wait_running(), threading.Event()

    def least_free():
        least = 1
        while not stopped.wait(0.01):
            least = min(least, node.free())
        return least

    with ThreadPoolExecutor(1) as thread:
        least = thread.submit(least_free)
        try:
            yield pod
            node.wait_for_kubelet()
        finally:
            stopped.set()
    assert least.result() > THRESHOLD
    assert not node.has_pressure()
    assert {each.phase for each in namespace.pods()} <= {"Running", "Pending"}
    assert (pod.phase, namespace.events(reason="Evicted")) == ("Running", [])
    for each in namespace.pods():
        each.delete()


def test_doctor_finds_the_default_floor_clear(driver):
    assert "ok    minFree              clear of" in driver.pod().exec("bulkhead", "doctor", check=False).stdout


def test_reserved_volumes_take_all_that_they_may(node, namespace, bystander):
    node.fill_to(0.20)
    for number, size in enumerate(("128Mi", "4Mi", "4Mi", "4Mi")):
        last = namespace.create_pod(f"holder-{number}", {"v": inline(size=size)})
        eventually(lambda last=last: last.phase == "Running" or last.events("FailedMount"), "an answer")
    last.wait_for_event("FailedMount", "no room on the node's disk")
    assert 0.159 < node.free() < 0.163
    bystander.sh(WRITE)


def test_unreserved_volumes_run_away_together_and_more_take_their_first_bytes(node, namespace, bystander):
    def run_away(name, count):
        volumes = {f"v{number}": inline(size="10Gi", reserve="false") for number in range(count)}
        pod = namespace.create_pod(name, volumes).wait_running()
        script = "for v in /v[0-9]; do (for try in 1 2 3 4 5; do cat /dev/zero >>$v/file; sleep 0.3; done) & done; wait"
        assert "No space left on device" in pod.exec("sh", "-c", script).stderr
        pod.sh("sync /v[0-9]/file")

    node.fill_to(0.22)
    run_away("first", 4)
    run_away("second", 2)  # this small disk keeps 40 MiB for new volumes, and the log of each takes 10
    assert 0.157 < node.free() < 0.165
    bystander.sh(WRITE)


def test_the_set_aside_gives_way_to_a_pod_and_grows_as_the_disk_is_freed(lab, driver, node, bystander):
    def held():
        return driver.metric("bulkhead_disk_set_aside_bytes")

    node.fill_to(0.185)
    with driver.reconfigured({"setAside": "10%"}):
        eventually(lambda: held() > 40 * MIB, "space to be set aside")
        for _ in range(5):  # more than was left free above the threshold
            bystander.sh(WRITE)
            eventually(lambda: node.free() > 0.169 or held() == 0, "it to give way")
        assert held() == 0
        node.wait_for_kubelet()
        lab.sh("rm /var/lib/filler")
        eventually(lambda: held() > 0.099 * node.total, "all of it to be held")


def test_this_node_does_evict_below_the_threshold(node, namespace):
    """Last, since kubelet then deletes the images and admits no pod for five minutes."""
    pod = namespace.create_pod("bystander").wait_running()
    node.fill_to(THRESHOLD + 0.002)
    pod.exec("sh", "-c", WRITE, check=False)
    eventually(lambda: pod.phase == "Failed", "it to be evicted")
    assert pod.get()["status"]["reason"] == "Evicted"
    eventually(node.has_pressure, "the node to report disk pressure")
