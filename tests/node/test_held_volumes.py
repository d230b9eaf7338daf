"""A pod ends whatever it left behind, and a volume that something still holds is kept, shown and then reclaimed."""

import contextlib

import pytest

from bulkhead.linux import loop
from tests.node.commands import listed
from tests.node.kubelet import FS_TYPES, MIB, Claim, inline
from tests.node.workload import container, run
from tests.support.waiting import wait_until

pytestmark = pytest.mark.kernel


@contextlib.contextmanager
def loop_devices():
    """Yields a function that attaches a file, and a list of those that are still attached."""
    made = {}

    def attach(path):
        device = loop.LoopDevice(int(run("losetup", "--find", "--show", path).strip().removeprefix("/dev/loop")))
        made[device] = device.status().backing_file
        return device.path

    def attached():
        return [device.path for device, file in made.items() if (now := device.status()) and now.backing_file == file]

    try:
        yield attach, attached
    finally:
        for path in attached():
            run("losetup", "--detach", path)


def disk_file(path, size=2 * MIB):
    run("truncate", "--size", size, path)
    return path


@pytest.mark.dealt
@pytest.mark.parametrize("fs_type", FS_TYPES)
@pytest.mark.parametrize("kind", ["inline", "claim"])
def test_the_loop_devices_that_a_pod_left_on_its_files_are_released_and_no_other(driver, fs_type, kind):
    claim = Claim(driver, fs_type).create() if kind == "claim" else None
    volume, neighbour = (claim.in_pod() if claim else inline(driver, fs_type)).publish(), inline(driver).publish()
    with loop_devices() as (attach, attached):
        kept = attach(disk_file(neighbour.target / "disk"))
        with container(volume.target, driver.root / "in-container") as inside:
            attach(attach(disk_file(inside / "stacked")))
            attach(disk_file(inside / "deleted"))
            (inside / "deleted").unlink()
        attach(disk_file(volume.target / "through-the-target"))
        driver.restart()
        volume.unpublish()
        if claim:
            claim.delete()
        wait_until(lambda: attached() == [kept], "the pod's devices are released")
    assert driver.homes() == [neighbour.home]


def test_a_file_system_that_a_pod_mounted_from_its_own_file_goes_too(driver):
    volume = inline(driver, size=32 * MIB).publish()
    with loop_devices() as (attach, attached):
        run("mkfs.ext4", "-q", device := attach(disk_file(volume.target / "disk", 16 * MIB)))
        (volume.target / "inner").mkdir()
        run("mount", device, volume.target / "inner")
        attach(disk_file(volume.target / "inner" / "disk"))
        volume.unpublish()
        assert not attached()
    assert not driver.leftovers()


def test_loop_devices_are_released_from_a_volume_that_was_unmounted_by_hand(driver):
    volume = inline(driver).publish()
    with loop_devices() as (attach, attached):
        attach(disk_file(volume.target / "disk"))
        run("umount", "--lazy", volume.target)
        volume.unpublish()
        assert not attached()
    assert not driver.leftovers()


@pytest.mark.dealt
@pytest.mark.parametrize("restart", [False, True])
def test_a_held_volume_lets_its_pod_end_and_keeps_its_data_and_charge_until_it_is_free(sweeping_driver, restart):
    driver = sweeping_driver
    volume = inline(driver).publish()
    with container(volume.target, driver.root / "in-container") as inside:
        volume.unpublish()
        volume.remove_pod_dir()
        if restart:
            driver.restart()
        wait_until(lambda: "cannot tidy" in driver.log, "recovery has tried too")
        (inside / "file").write_text("still works")
        run("sync", inside / "file")
        assert "is still in use" in driver.log
        assert [row["state"] for row in listed(driver)] == ["held"]
        assert (driver.metric("bulkhead_volumes_held"), driver.metric("bulkhead_disk_reserved_bytes")) == (1, 16 * MIB)
    wait_until(lambda: not driver.leftovers(), "it is reclaimed")
    assert driver.metric("bulkhead_volumes_held") == 0


@pytest.mark.any_kernel
def test_a_held_volume_does_not_wait_for_the_next_whole_pass(make_driver):
    periods = {"RECONCILE_PERIOD": 3600, "_PENDING_PERIOD": 0.02}
    driver = make_driver(constants={f"bulkhead.volumes.recovery.{name}": value for name, value in periods.items()})
    volume = inline(driver.start()).publish()
    with container(volume.target, driver.root / "in-container"):
        volume.unpublish()
        assert volume.image.exists()
    wait_until(lambda: not driver.leftovers(), "it is reclaimed")
