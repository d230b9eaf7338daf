"""Pods keep writing, and lose nothing, whatever happens to the driver or to kubelet."""

from collections import Counter

import pytest

from bulkhead.model import MIB
from tests.cluster.harness.commands import eventually
from tests.cluster.harness.pods import inline

DRIVER_LIMIT = 160 * MIB
CHART_VALUES = {"resources": {"limits": {"memory": f"{DRIVER_LIMIT // MIB}Mi"}}}

# Counts upward into one open file on each volume. Any I/O error ends the pod.
WRITE = """
set -e
mkdir -m 0700 /disk/private /memory/private
chmod g-s /disk/private /memory/private
exec 3>/disk/private/numbers 4>/memory/private/numbers
for last in $(seq 500 500 5000000); do
  seq $((last - 499)) $last >&3
  seq $((last - 499)) $last >&4
  sync /disk/private/numbers
  echo $last >/memory/next && mv /memory/next /memory/written
  sleep 0.1
done
"""
# Direct I/O reads what reached the image, not what the page cache remembers.
CHECKSUMS = """
n=$(cat /memory/written)
seq $n | md5sum
dd if=/disk/private/numbers iflag=direct bs=64k 2>/dev/null | head -n $n | md5sum
head -n $n /memory/private/numbers | md5sum
"""
DRIVER_MEMORY = (
    "cat /sys/fs/cgroup/memory/memory.usage_in_bytes 2>/dev/null"  # cgroup v1
    ' || cat "/sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)/memory.current"'
)


def both_media(size):
    return {"disk": inline(size=size), "memory": inline(size=size, medium="Memory")}


@pytest.fixture(scope="module")
def writer(module_namespace):
    fields = {"restartPolicy": "Never", "securityContext": {"runAsUser": 1000, "fsGroup": 2000}}
    pod = module_namespace.create_pod("writer", both_media("64Mi"), script=WRITE, **fields).wait_running()
    eventually(lambda: written(pod), "the first write")
    return pod


def written(writer):
    return int(writer.sh("cat /memory/written"))


def assert_unharmed(writer, driver):
    so_far = written(writer)
    eventually(lambda: written(writer) > so_far, "the pod to write on")
    expected, on_disk, in_memory = writer.sh(CHECKSUMS).splitlines()
    assert on_disk == in_memory == expected
    for volume in ("disk", "memory"):
        assert driver.metric("bulkhead_volume_used_bytes", namespace=writer.namespace, pod=writer.name, volume=volume)


def wait_for_restart(driver, pod, count_before):
    """Only the count lasts: kubelet may collect the dead container, and with it the reason, at once."""
    eventually(lambda: pod.container_status("driver")["restartCount"] > count_before, "the driver to restart")
    driver.wait_ready()


def test_pods_data_is_not_charged_to_the_driver(driver, namespace):
    pod = namespace.create_pod("large", both_media(str(4 * DRIVER_LIMIT))).wait_running()
    driver_pod = driver.pod()
    before = int(driver_pod.sh(DRIVER_MEMORY))
    for volume in ("/disk", "/memory"):
        assert pod.fill(volume) > 3.9 * DRIVER_LIMIT
    pod.sh("sync /disk/fill; dd if=/disk/fill of=/dev/null iflag=direct bs=1M count=320")
    assert int(driver_pod.sh(DRIVER_MEMORY)) - before < 32 * MIB
    assert driver_pod.container_status("driver")["restartCount"] == 0


def test_a_killed_driver_loses_no_byte(lab, driver, writer):
    pod = driver.pod()
    status = pod.container_status("driver")
    lab.run("ctr", "--namespace=k8s.io", "tasks", "kill", "--signal=KILL", status["containerID"].partition("://")[2])
    wait_for_restart(driver, pod, status["restartCount"])
    assert_unharmed(writer, driver)


def test_an_upgrade_loses_no_byte(driver, writer):
    old = driver.pod()
    driver.configure(CHART_VALUES | {"logLevel": "debug"})
    assert old.get() is None
    assert_unharmed(writer, driver)


def test_an_oom_killed_driver_loses_no_byte(driver, writer):
    pod = driver.pod()
    count = pod.container_status("driver")["restartCount"]
    # The score makes the kernel choose the driver, and not the process that fills its cgroup.
    pod.sh("echo 1000 >/proc/1/oom_score_adj")
    assert pod.exec("python3", "-c", f"b'x' * {2 * DRIVER_LIMIT}", check=False).returncode != 0
    wait_for_restart(driver, pod, count)
    assert_unharmed(writer, driver)


def test_pods_wait_for_an_absent_driver_and_then_start_or_go(driver, namespace, writer):
    leaving = namespace.create_pod("leaving", both_media("8Mi")).wait_running()
    with driver.stopped():
        leaving.delete(wait=False)
        early = namespace.create_pod("early", both_media("8Mi"))
        early.wait_for_event("FailedMount", "not found in the list of registered CSI drivers")
        assert early.phase == "Pending"
        assert leaving.get() is not None
    leaving.wait_gone()
    assert early.wait_running().fill("/disk") <= 8 * MIB
    assert_unharmed(writer, driver)


def test_replaced_driver_pods_leave_no_mount_on_the_node(lab, driver, writer):
    old = driver.pod()
    uid, outside_pods = (
        old.uid,
        lambda: [t for t in lab.mounts() if not t.startswith(("/run/", "/var/lib/kubelet/pods/"))],
    )
    before = outside_pods()
    old.delete()
    driver.wait_ready()
    assert outside_pods() == before
    assert [target for target in lab.mounts() if uid in target or "termination-log" in target] == []
    assert list(Counter(target for target in lab.mounts() if writer.uid in target).values()) == [1, 1]
    assert driver.pod().container_status("driver")["restartCount"] == 0


def test_a_kubelet_restart_keeps_data_and_permissions(lab, driver, namespace, writer):
    def publishes():
        return driver.metric("bulkhead_call_duration_seconds_count", method="NodePublishVolume", code="OK") or 0

    eventually(lambda: len(driver.stored()) == 2, "the other tests' volumes to go")
    before = publishes()
    lab.restart_kubelet()
    eventually(lambda: publishes() >= before + 2, "kubelet to publish both volumes again")
    namespace.create_pod("later", both_media("8Mi")).wait_running()
    assert writer.sh("stat -c %a /disk/private /memory/private").split() == ["700", "700"]
    assert_unharmed(writer, driver)
