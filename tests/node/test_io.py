"""Each Disk volume's I/O series, and limits that cannot be set. Those that can are tested on emulated nodes."""

import pytest

from tests.node.kubelet import DISK_FS_TYPES, MIB, Claim, inline, refused
from tests.node.workload import run
from tests.support.waiting import wait_until

SERIES = ("reads", "read_bytes", "writes", "written_bytes")


def traffic(driver):
    return {name: driver.metric(f"bulkhead_volume_{name}_total") for name in SERIES}


def copy(source, destination, flag):
    run("dd", f"if={source}", f"of={destination}", "bs=64k", "count=64", flag)


@pytest.mark.kernel
@pytest.mark.parametrize("fs_type", DISK_FS_TYPES)
def test_series_count_a_volumes_own_reads_and_writes_across_a_restart(driver, fs_type):
    inline(driver, "tmpfs").publish()
    earlier = inline(driver, size=64 * MIB).publish()
    run("dd", "if=/dev/zero", f"of={earlier.target}/file", "bs=1M", "count=48", "oflag=direct")
    earlier.unpublish()  # its device is used again
    file = inline(driver, fs_type).publish().target / "file"
    before = traffic(driver)
    assert before["written_bytes"] < 16 * MIB
    copy("/dev/zero", file, "oflag=direct")
    copy(file, "/dev/null", "iflag=direct")
    driver.restart()
    wait_until(lambda: driver.samples("bulkhead_volume_reads_total"), "it has found the device")
    after = traffic(driver)
    gained = {name: value - before[name] for name, value in after.items()}
    assert all(64 <= gained[name] < 128 for name in ("reads", "writes")), gained
    assert all(4 * MIB <= gained[name] < 5 * MIB for name in ("read_bytes", "written_bytes")), gained


@pytest.mark.parametrize("limit", [{"maxBandwidth": "1Mi"}, {"maxIOPS": "100"}], ids=str)
def test_where_a_limit_cannot_be_set_no_volume_is_made(make_driver, tmp_path, limit):
    driver = make_driver("--controller", f"--pods-cgroup={tmp_path}").start()
    with refused("FAILED_PRECONDITION", "has no io.max", "remove maxBandwidth and maxIOPS"):
        inline(driver, **limit).publish()
    with refused("RESOURCE_EXHAUSTED", "has no io.max"):
        Claim(driver, **limit).create()
    assert Claim(driver, **limit).room() == 0
    assert not driver.leftovers()
