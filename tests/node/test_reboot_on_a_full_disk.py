"""A node that comes back from a crash with its disk full loses no volume."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.node import faults
from tests.node.kubelet import GIB, MIB, inline, refused
from tests.node.workload import fill, run, save, use_up
from tests.support.driver import clean_environment, start_command
from tests.support.waiting import wait_until

FILES = {f"directory-{number}/file": f"{number:8}".encode() * 600 for number in range(40)}


def crash(driver, size=50 * GIB, reserve="false"):
    """Leaves a volume whose files are in its journal alone, and whose image has holes where they belong."""
    volume = inline(driver, size=size, reserve=reserve).publish()
    driver.kill()  # or it would write the files out
    save(volume.target / "deleted", b"puts the superblock in the journal")
    (volume.target / "deleted").unlink()
    for name, content in FILES.items():
        (volume.target / name).parent.mkdir()
        save(volume.target / name, content)
    run("cp", "--sparse=always", volume.image, driver.root / "at-the-crash")
    driver.drop_mounts()
    run("cp", "--sparse=always", driver.root / "at-the-crash", volume.image)
    return volume


def fill_disk(driver):
    use_up(driver.data_dir / "filler")
    run("sync", "--file-system", driver.data_dir)
    fill(driver.data_dir / "filler")


def assert_whole(volume):
    assert {name: (volume.target / name).read_bytes() for name in FILES} == FILES
    assert len(os.listdir(volume.target)) == len(FILES)
    save(volume.target / "more", bytes(MIB))
    assert volume.stats().volume_condition.message == "healthy"
    volume.driver.drop_mounts()
    run("e2fsck", "-fn", volume.image)


@pytest.mark.kernel
@pytest.mark.parametrize(("size", "reserve"), [(50 * GIB, "false"), (64 * MIB, "true")], ids=["unreserved", "copied"])
def test_a_volume_waits_for_room_and_then_has_its_data(on_own_disk, size, reserve):
    volume = crash(driver := on_own_disk(256 * MIB, "--allow-unreserved"), size, reserve)
    fill_disk(driver)
    driver.start()
    for _ in range(3):
        with refused("UNAVAILABLE", "has kept it", "free some of that disk"):
            volume.publish()
    (driver.data_dir / "filler").unlink()
    assert_whole(volume.publish())


@pytest.mark.kernel
def test_a_disk_that_fills_just_before_the_replay_does_no_harm(on_own_disk):
    volume = crash(driver := on_own_disk(256 * MIB, "--allow-unreserved"))
    faults.plan(driver.start(), "fsopen", faults.HANG)
    with ThreadPoolExecutor() as threads:
        call = threads.submit(volume.publish)
        wait_until(lambda: faults.is_hanging(driver), "it is about to be mounted")
        fill_disk(driver)
        faults.release(driver)
    with refused("UNAVAILABLE", "free some of that disk"):
        call.result()
    (driver.data_dir / "filler").unlink()
    faults.past_recovery(volume.publish, "UNAVAILABLE")
    assert_whole(volume)


@pytest.mark.parametrize("tries", [1, 3])
def test_a_volume_that_the_last_release_damaged_on_a_full_disk_has_its_data(on_own_disk, releases, tries):
    driver = on_own_disk(256 * MIB, "--allow-unreserved", spawn=start_command)
    driver.environment = releases("0.2.0").environment
    volume = crash(driver.restart())
    fill_disk(driver)
    driver.start()
    for _ in range(tries):
        with refused("UNAVAILABLE", "e2fsck cannot repair it"):
            volume.publish()
    (driver.data_dir / "filler").unlink()
    superblock = subprocess.run(["dumpe2fs", "-h", volume.image], capture_output=True, text=True)
    assert ("checksum does not match" in superblock.stderr) == (tries > 1)
    driver.environment = clean_environment()
    driver.restart()
    assert_whole(volume.publish())
