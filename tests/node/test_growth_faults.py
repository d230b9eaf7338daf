"""A kill, or an error, at every step of a growth leaves the old size or the new, with the data and the budget right."""

import errno
import itertools
import signal

import grpc
import pytest

from tests.node import faults
from tests.node.api import GROWING, needs_ext4_growth
from tests.node.faults import past_recovery
from tests.node.kubelet import MIB, SMALL, Claim, unreserved
from tests.node.workload import available, is_allocated, save
from tests.support.waiting import wait_until

FS_TYPES = [
    pytest.param("tmpfs", marks=pytest.mark.any_kernel),
    pytest.param("xfs", marks=[pytest.mark.xfs, pytest.mark.any_kernel]),
    pytest.param("ext4", marks=needs_ext4_growth),
]
# A reboot begins with a kill, so the emulated nodes are spared a kill alone.
FAULTS = [pytest.param("kill", marks=pytest.mark.any_kernel), "reboot", "EIO", "ENOSPC"]
OVERHEAD = {"tmpfs": 0, "ext4": 8 * MIB, "xfs": 96 * MIB}
MORE = 140 * MIB  # takes a new group
DATA = bytes(range(256)) * 16
SWEEPING = {"bulkhead.volumes.recovery.RECONCILE_PERIOD": 0.05}


def settled_size(volume, fs_type):
    wait_until(lambda: b'"growth"' not in (volume.home / "record.json").read_bytes(), "it is finished or undone")

    def agreed():
        size = volume.stats().usage[0].total
        assert available(volume.target) == size - len(DATA)
        medium = "memory" if fs_type == "tmpfs" else "disk"
        assert volume.driver.metric(f"bulkhead_{medium}_reserved_bytes") == size + OVERHEAD[fs_type]
        return size

    size = wait_until(agreed, "stats, the bound and the budget agree")
    assert (volume.target / "file").read_bytes() == DATA
    assert fs_type == "tmpfs" or (
        is_allocated(volume.image) and volume.image.stat().st_size < size + OVERHEAD[fs_type] + 32 * MIB
    )
    return size


@pytest.mark.dealt
@pytest.mark.kernel
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("fs_type", FS_TYPES)
def test_a_claim_has_its_old_size_or_its_new(make_driver, fs_type, fault):
    driver = make_driver("--controller", "--allow-growth", constants=SWEEPING).start()
    old, new, outcomes = SMALL[fs_type], SMALL[fs_type] + MORE, set()
    for step in itertools.count():
        claim = Claim(driver, fs_type).create()
        past_recovery((volume := claim.in_pod()).publish)
        save(volume.target / "file", DATA)
        faults.plan(driver, step, getattr(errno, fault, faults.KILL))
        try:
            volume.expand(new)
            if step >= len(faults.steps(driver)):
                break
        except grpc.RpcError as error:
            print(f"step {step}: {error.details()}")
            assert available(volume.target) <= new
        if fault.islower():
            assert driver.process.wait(30) == -signal.SIGKILL
            (driver.restart if fault == "kill" else driver.reboot)()
            past_recovery(volume.publish)
            if (fault, fs_type) == ("reboot", "tmpfs"):
                save(volume.target / "file", DATA)
        outcomes.add(settled_size(volume, fs_type))
        past_recovery(lambda volume=volume: volume.expand(new))
        assert settled_size(volume, fs_type) == new
        past_recovery(volume.unpublish)
        past_recovery(claim.delete)
        wait_until(lambda: not driver.leftovers(), "nothing is left")
    assert outcomes == {old, new}


@pytest.mark.dealt
@pytest.mark.kernel
@pytest.mark.parametrize(
    ("size", "step"),
    [
        *(pytest.param(8 * MIB, step, marks=needs_ext4_growth) for step in [("ioctl", 1), ("ioctl", 2), ("rename", 1)]),
        *((16 * MIB, step) for step in [("ftruncate", 0), ("ioctl", 4), ("ioctl", 7), ("ioctl", 12), ("rename", 1)]),
    ],
    ids=str,
)
def test_an_unreserved_volume_rolls_forward_after_a_kill_and_a_reboot(make_driver, api, size, step):
    """The smaller is ext4, and the larger XFS."""
    driver = api.serve(make_driver("--allow-unreserved", constants=GROWING))
    save((volume := unreserved(driver, size).publish()).target / "file", DATA)
    faults.plan(driver, step, faults.KILL)
    api.annotate(volume, "scratch=300Mi")
    assert driver.process.wait(60) == -signal.SIGKILL
    api.delete(api.pods[0])
    driver.kill()
    driver.drop_mounts()
    api.serve(driver)
    past_recovery(volume.publish)
    assert (available(volume.target), (volume.target / "file").read_bytes()) == (300 * MIB - len(DATA), DATA)
