"""What protects an unreserved volume that stays ext4."""

from pathlib import Path

import pytest

from tests.node.kubelet import GIB, MIB, unreserved
from tests.node.workload import occupied, run, save, shut_down, take, write_back
from tests.support.driver import clean_environment, start_command
from tests.support.waiting import wait_until


def discards(driver):
    (device,) = driver.loop_devices()
    return "discard" in Path(f"/proc/fs/ext4/{device.name}/options").read_text().split()


@pytest.mark.parametrize("reboot", [False, True], ids=["mounted", "after a reboot"])
def test_one_of_the_last_release_gets_its_journal_allocated_and_stops_discarding(on_own_disk, releases, reboot):
    driver = on_own_disk(GIB, "--allow-unreserved", spawn=start_command)
    driver.environment = releases("0.2.0").environment
    save((volume := unreserved(driver.restart()).publish()).target / "file", b"kept")
    assert (volume.mount().fs_type, discards(driver), occupied(volume.image) < 8 * MIB) == ("ext4", True, True)
    driver.environment = clean_environment()
    driver.reboot() if reboot else driver.restart()
    assert (volume.publish().target / "file").read_bytes() == b"kept"
    wait_until(lambda: occupied(volume.image) > 16 * MIB and not discards(driver), "it is protected")
    save(volume.target / "deleted", bytes(50 * MIB))
    (volume.target / "deleted").unlink()
    wait_until(lambda: occupied(volume.image) < 24 * MIB, "it is trimmed instead")


@pytest.mark.kernel
def test_a_replacement_that_was_never_committed_leaves_the_old_file_whole(on_own_disk):
    """Neither the kernel nor the driver may discard the blocks that the lost transaction freed."""
    driver, content = on_own_disk(GIB, "--allow-unreserved"), b"\xa5" * 4 * MIB
    volume, witness = (unreserved(driver, fs_type="ext4").publish() for _ in range(2))
    for each in (volume, witness):
        save(each.target / "file", content)
    driver.kill()  # or it would commit the replacement
    run("mount", "-o", "remount,commit=600", volume.target)
    (volume.target / "new").write_bytes(b"new")
    write_back(volume.target / "new")
    (volume.target / "new").rename(volume.target / "file")
    shut_down(volume.target)
    before = occupied(witness.image)
    (witness.target / "file").unlink()
    driver.start()
    wait_until(lambda: occupied(witness.image) < before - 3 * MIB, "the driver has trimmed what it can")
    assert volume.stats().volume_condition.abnormal
    driver.reboot()
    assert (volume.publish().target / "file").read_bytes() == content


@pytest.mark.kernel
def test_space_that_was_preallocated_and_never_written_goes_back_to_the_node(on_own_disk):
    volume = unreserved(on_own_disk(GIB, "--allow-unreserved"), fs_type="ext4").publish()
    take(volume.target / "file", 300 * MIB)
    wait_until(lambda: occupied(volume.image) > 300 * MIB, "it is backed")
    (volume.target / "file").unlink()
    wait_until(lambda: occupied(volume.image) < 24 * MIB, "it is trimmed")
