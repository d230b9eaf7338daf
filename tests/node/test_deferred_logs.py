"""Near kubelet's eviction threshold, an adopted volume takes its log from the disk only when it is used."""

import os
import time

import pytest

from bulkhead.linux.files import sync
from bulkhead.model import GIB, MIB
from tests.node import faults, full_disk
from tests.node.kubelet import AdoptedPod
from tests.node.workload import available, occupied, run, save, shut_down, take
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.kernel, pytest.mark.xfs]

PERIOD = 0.05


@pytest.fixture
def node(on_own_disk, api):
    """Kubelet's directory is on the same disk, of which 18% is free."""
    (node := on_own_disk(GIB, "--min-free=16%", constants={"bulkhead.capacity.deferred_logs.PERIOD": PERIOD})).kill()
    run("cp", "--archive", node.kubelet_dir, node.data_dir / "kubelet")
    run("mount", "--bind", "--make-shared", node.data_dir / "kubelet", node.kubelet_dir)
    take(node.data_dir / "images", available(node.data_dir) - 180 * MIB)
    return api.serve(node)


@pytest.fixture
def pod(node, api):
    (pod := AdoptedPod(node, api, {"tmp": None})).publish()
    return pod


def has_its_log(pod):
    return occupied(pod.home("tmp") / "image") > 10 * MIB


def remount(node, pod):
    node.kill()
    run("umount", pod["tmp"])
    wait_until(lambda: not node.loop_devices(), "the device is detached")
    node.start()
    faults.past_recovery(pod.publish)


def test_an_unused_volume_takes_about_a_mib_also_when_it_is_mounted_again(node, pod):
    save(pod["tmp"] / "synced", b"kept")
    for _ in range(2):
        time.sleep(1.5)  # the driver backs the volume meanwhile
        assert occupied(pod.home("tmp") / "image") < 1.5 * MIB
        shut_down(pod["tmp"])
        remount(node, pod)
        assert (pod["tmp"] / "synced").read_bytes() == b"kept"


@pytest.mark.parametrize("cause", ["data", "commits", "free space"])
def test_the_log_is_allocated_when_the_volume_is_used_or_the_disk_has_space(node, pod, cause):
    assert not has_its_log(pod)
    if cause == "data":
        save(pod["tmp"] / "file", bytes(2 * MIB))
    elif cause == "commits":
        for _ in range(70):
            os.utime(pod["tmp"])
            sync(pod["tmp"])
    else:
        (node.data_dir / "images").unlink()
    wait_until(lambda: has_its_log(pod), "the log is allocated")


def test_an_unused_volume_survives_a_full_disk(node, pod):
    with full_disk.kept_full(node.data_dir):
        wait_until(lambda: available(pod["tmp"]) == 0, "its limit is lowered")
        for _ in range(10):
            os.utime(pod["tmp"])
            sync(pod["tmp"])
    wait_until(lambda: available(pod["tmp"]) > 8 * MIB, "its limit is raised")
    save(pod["tmp"] / "synced", data := os.urandom(4 * MIB))
    remount(node, pod)
    assert (pod["tmp"] / "synced").read_bytes() == data
