"""maxBandwidth and maxIOPS, for processes in cgroups like those of pods."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.node.kubelet import DISK_FS_TYPES, MIB, Claim, inline
from tests.node.workload import run
from tests.support.waiting import wait_until

PODS = Path("/sys/fs/cgroup/kubepods")
SECONDS = 4


@pytest.fixture(autouse=True)
def cgroups():
    (PODS.parent / "cgroup.subtree_control").write_text("+io +memory")
    (PODS / "pod").mkdir(parents=True)
    (PODS / "cgroup.subtree_control").write_text("+io +memory")
    yield
    run("find", PODS, "-depth", "-type", "d", "-delete")


@pytest.fixture
def driver(make_driver):
    return make_driver("--controller", "--allow-unreserved", "--allow-growth").start()


def dd(*arguments):
    command = ["sh", "-c", f'echo $$ >{PODS}/pod/cgroup.procs; exec dd "$@"', "dd", *arguments]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True)


def seconds(*arguments):
    return float(re.search(r"copied, ([0-9.]+) s", dd(*arguments).communicate()[1])[1])


def write_seconds(volume, how="oflag=direct"):
    return seconds("if=/dev/zero", f"of={volume.target}/file", "bs=64k", f"count={16 * SECONDS}", how)


def limited():
    return (PODS / "io.max").read_text().splitlines()


def at_the_limit():
    return pytest.approx(SECONDS, rel=0.1)


@pytest.mark.parametrize("fs_type", DISK_FS_TYPES)
def test_bandwidth_holds_from_the_first_write_and_for_reads(driver, fs_type):
    volume = inline(driver, fs_type, maxBandwidth="1Mi").publish()
    assert write_seconds(volume) == at_the_limit()
    assert seconds(f"if={volume.target}/file", "of=/dev/null", "bs=64k", "iflag=direct") == at_the_limit()


def test_operations_are_limited_too(driver):
    volume = inline(driver, maxIOPS="20", reserve="false").publish()
    file = f"of={volume.target}/file"
    assert seconds("if=/dev/zero", file, "bs=4k", f"count={20 * SECONDS}", "oflag=direct") == at_the_limit()


@pytest.mark.parametrize("kind", ["inline", "claim"])
def test_a_limit_outlasts_a_restart_and_a_reboot_and_holds_for_fsync(driver, kind):
    limit = {"maxBandwidth": "1Mi"}
    volume = (inline(driver, **limit) if kind == "inline" else Claim(driver, **limit).create().in_pod()).publish()
    driver.restart()
    assert len(limited()) == 1
    driver.kill()
    driver.drop_mounts()
    (PODS / "io.max").write_text(f"{limited()[0].split()[0]} rbps=max wbps=max")
    driver.start()
    assert write_seconds(volume.publish(), "conv=fsync") == at_the_limit()


def test_a_claim_keeps_its_limit_when_it_grows_and_for_its_next_pod(driver):
    claim = Claim(driver, maxBandwidth="1Mi").create()
    first = claim.in_pod().publish()
    before = limited()
    first.expand(64 * MIB)
    assert limited() == before != []
    first.unpublish()
    assert limited() == []
    claim.in_pod().publish()
    assert limited() == before


@pytest.mark.parametrize("by_hand", [False, True])
def test_a_limit_never_passes_to_the_devices_next_user(driver, by_hand):
    volume = inline(driver, maxBandwidth="64Ki").publish()
    device = volume.mount().device
    if by_hand:
        run("umount", volume.target)
    volume.unpublish()
    assert inline(driver).publish().mount().device == device
    assert limited() == []


def test_a_throttled_pod_holds_up_neither_a_neighbour_nor_the_driver(driver):
    slow, neighbour = inline(driver, size=64 * MIB, maxBandwidth="64Ki").publish(), inline(driver).publish()
    with dd("if=/dev/zero", f"of={slow.target}/synced", "bs=64k", "count=10", "conv=fsync") as syncing:
        wait_until(lambda: os.path.exists(slow.target / "synced"))
        seconds("if=/dev/zero", f"of={neighbour.target}/file", "bs=64k", "count=20", "oflag=sync")
        assert not slow.stats().volume_condition.abnormal
        inline(driver).publish().unpublish()
        assert syncing.poll() is None
    # At the limit this would take five minutes to write out, and the call would time out.
    seconds("if=/dev/zero", f"of={slow.target}/cached", "bs=1M", "count=20")
    slow.unpublish()
    assert not slow.home.exists()
    assert limited() == []
