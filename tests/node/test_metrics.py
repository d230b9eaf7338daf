"""What a scrape shows."""

import contextlib
import os
import socket
import subprocess

import psutil
import pytest

from bulkhead.metrics.endpoint import MOST_CONNECTIONS
from tests.node.kubelet import DISK_FS_TYPES, MIB, Claim, PodVolume, inline, refused
from tests.node.workload import run, shut_down
from tests.support.needs import need
from tests.support.waiting import wait_until


def series(driver, name):
    return {
        tuple(sample.labels[key] for key in ("namespace", "pod", "volume", "medium")): sample.value
        for sample in driver.samples(f"bulkhead_volume_{name}")
    }


def test_each_volume_has_series_with_its_pods_labels_until_it_is_deleted(driver):
    disk, memory = inline(driver, inodes="22").publish(), inline(driver, "tmpfs", inodes="22").publish()
    labels = [("team", disk.pod_name, "scratch", "Disk"), ("team", memory.pod_name, "scratch", "Memory")]
    for volume in (disk, memory):
        (volume.target / "file").write_bytes(bytes(MIB))
    driver.restart()
    wanted = {"capacity_bytes": 8 * MIB, "used_bytes": MIB, "available_bytes": 7 * MIB, "inodes": 22, "inodes_used": 1}
    for name, value in wanted.items():
        assert series(driver, name) == dict.fromkeys(labels, value)
    disk.unpublish()
    assert list(series(driver, "used_bytes")) == labels[1:]


def test_a_claim_is_labelled_with_each_pod_that_uses_it(driver):
    claim = Claim(driver).create()
    assert list(series(driver, "used_bytes")) == [("", "", claim.id, "Disk")]
    pods = [claim.in_pod().publish() for _ in range(2)]
    assert list(series(driver, "used_bytes")) == [("team", pod.pod_name, claim.request.name, "Disk") for pod in pods]


def test_a_pod_and_its_namesake_successor_give_one_series(driver):
    old, new = inline(driver).publish(), inline(driver, size=2 * MIB)
    new.request.volume_context["csi.storage.k8s.io/pod.name"] = old.pod_name
    new.publish()
    assert [sample.value for sample in driver.samples("bulkhead_volume_capacity_bytes")] == [2 * MIB]


def test_calls_are_counted_by_method_and_code(driver):
    inline(driver).publish()
    with refused("INVALID_ARGUMENT"):
        PodVolume(driver).publish()
    counts = {
        (s.labels["method"], s.labels["code"]): s.value for s in driver.samples("bulkhead_call_duration_seconds_count")
    }
    assert {key: count for key, count in counts.items() if count} == {
        ("NodePublishVolume", "OK"): 1,
        ("NodePublishVolume", "INVALID_ARGUMENT"): 1,
    }


@contextlib.contextmanager
def dead_fuse_mount(path):
    """Every lookup below `path` hangs until the block ends."""
    device = os.open("/dev/fuse", os.O_RDWR)
    try:
        options = f"fd={device},rootmode=40000,user_id=0,group_id=0"
        subprocess.run(["mount", "-i", "-t", "fuse", "-o", options, "dead", path], pass_fds=[device], check=True)
        yield
    finally:
        os.close(device)
        run("umount", "-c", "--lazy", path)


def test_a_hung_volume_hangs_neither_a_scrape_nor_its_stats(make_driver):
    need(os.path.exists("/dev/fuse"), "hanging a volume needs FUSE")
    driver = make_driver(constants={"bulkhead.usage.sampler.READ_TIMEOUT": 1}).start()
    hung, healthy = inline(driver).publish(), inline(driver).publish()
    with dead_fuse_mount(hung.pod_dir):
        for _ in range(3):
            assert list(series(driver, "used_bytes")) == [("team", healthy.pod_name, "scratch", "Disk")]
        assert driver.metric("bulkhead_volumes_unreadable") == 1
        assert series(driver, "abnormal")["team", hung.pod_name, "scratch", "Disk"] == 1
        assert "does not answer" in hung.stats().volume_condition.message
    wait_until(lambda: len(series(driver, "used_bytes")) == 2, "the volume is read again")


@pytest.mark.parametrize("fs_type", DISK_FS_TYPES)
@pytest.mark.parametrize("kind", ["inline", "claim"])
def test_a_volume_whose_file_system_has_failed_is_abnormal(driver, fs_type, kind):
    broken = inline(driver, fs_type) if kind == "inline" else Claim(driver, fs_type).create().in_pod()
    healthy = inline(driver, "tmpfs").publish()
    shut_down(broken.publish().target)
    by_pod = {pod: value for (_, pod, _, _), value in series(driver, "abnormal").items()}
    assert by_pod == {broken.pod_name: 1, healthy.pod_name: 0}


@pytest.mark.xfs
def test_a_failed_data_disk_takes_only_its_own_series_from_a_scrape(on_own_disk):
    driver = on_own_disk(512 * MIB, fs_type="xfs")
    ending, _, memory = inline(driver).publish(), inline(driver).publish(), inline(driver, "tmpfs").publish()
    shut_down(driver.data_dir)
    ending.unpublish()
    assert ("team", memory.pod_name, "scratch", "Memory") in series(driver, "used_bytes")
    assert driver.metric("bulkhead_memory_budget_bytes") > 0
    assert driver.samples("bulkhead_call_duration_seconds_count")


def test_idle_or_endless_requests_cost_little_and_keep_no_probe_out(driver):
    host, port = driver.metrics_address.split(":")
    process = psutil.Process(driver.pid)
    before = process.num_fds()
    with contextlib.ExitStack() as stack:
        connections = [stack.enter_context(socket.create_connection((host, int(port)), 30)) for _ in range(100)]
        assert driver.http("/healthz") == "ok\n"
        wait_until(lambda: process.num_fds() <= before + MOST_CONNECTIONS + 4, "the oldest are dropped", timeout=8)
        with pytest.raises(ConnectionError):
            connections[-1].sendall(b"GET /metrics HTTP/1.1\r\n" + (b"X: " + b"x" * 60_000 + b"\r\n") * 99)
