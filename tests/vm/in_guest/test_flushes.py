"""After the loss of the disk's write cache, each file of a random history is in a state that the history allows."""

import pytest

from tests.node import faults
from tests.node.history import History
from tests.node.kubelet import MIB, inline, unreserved
from tests.node.workload import run
from tests.vm.in_guest import write_log

CUTS = 8
KINDS = {
    "ext4": lambda driver: inline(driver, size=32 * MIB),
    "unreserved ext4": lambda driver: unreserved(driver, 32 * MIB, "ext4"),
    "unreserved xfs": lambda driver: unreserved(driver, 32 * MIB),
    "xfs": lambda driver: inline(driver, "xfs"),
}


def play(driver, volume, kind, mount_options, driver_runs):
    """Plays the histories on a disk that logs its writes, and marks the end of each as a moment to cut the power."""
    histories = []
    with write_log.logged_disk(driver.root, 512 * MIB) as device:
        run("mkfs.ext4", "-q", "-b", "4096", "-E", "nodiscard,assume_storage_prezeroed=1", device)
        run("mount", device, driver.data_dir)
        try:
            driver.start("--allow-unreserved", "--disk-budget=100%")
            volume.publish()
            write_log.mark(0)
            if not driver_runs:
                driver.kill()
            if mount_options:
                run("mount", "-o", f"remount,{mount_options}", volume.target)
            for number in range(1, CUTS + 1):
                histories.append(History(volume.target / str(number), f"{kind} {number}").play())
                if number % 2 == 0:  # the cache loses nothing, but the volume has not committed
                    run("sync", "--file-system", driver.data_dir)
                write_log.mark(number)
        finally:
            power_off(driver)
    return histories


def objections(driver, kind, mount_options="", *, driver_runs=False):
    """A driver that runs trims unreserved volumes, which could do harm, and syncs them, which could hide harm."""
    driver.data_dir.mkdir()
    histories, cuts = play(driver, volume := KINDS[kind](driver), kind, mount_options, driver_runs), []
    for count in map(int, filter(str.isdigit, write_log.replay(driver.root, driver.root / "replayed"))):
        cuts.append(count)
        run("cp", "--sparse=always", driver.root / "replayed", driver.root / "after-the-cut")
        run("mount", "-o", "loop", driver.root / "after-the-cut", driver.data_dir)
        try:
            assert driver.start().homes() == [volume.home]
            assert volume.publish().stats().volume_condition.message == "healthy"
            found = [history.objection() for history in histories[:count]]
        finally:
            power_off(driver)
        yield from filter(None, found)
    assert cuts == list(range(CUTS + 1))


def power_off(driver):
    if driver.process:
        driver.kill()
    driver.drop_mounts()
    run("umount", driver.data_dir)


@pytest.mark.parametrize(
    ("kind", "driver_runs"), [*((kind, False) for kind in KINDS), ("unreserved ext4", True), ("unreserved xfs", True)]
)
def test_each_file_is_in_a_state_that_its_history_allows(make_driver, kind, driver_runs):
    assert list(objections(make_driver(), kind, driver_runs=driver_runs)) == []


def test_with_barriers_off_one_is_not(make_driver):
    assert next(objections(make_driver(), "ext4", "nobarrier"))


def test_in_writeback_mode_one_is_not(make_driver):
    faults.mount_ext4_in_writeback_mode(driver := make_driver())
    # With discard, as 0.2.0 mounted it. The commit's timer would hide the fault from a processor as slow as this.
    assert any(" holds b'" in objection for objection in objections(driver, "unreserved ext4", "discard,commit=600"))
