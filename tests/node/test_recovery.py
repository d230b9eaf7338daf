"""What is reclaimed, what never is, and what happens when records or images are damaged."""

import contextlib
import itertools
import json
import os
import shutil
import threading

import grpc
import pytest

from bulkhead.linux import loop
from bulkhead.linux.loop_pool import LoopPool
from tests.node import faults
from tests.node.kubelet import DISK_FS_TYPES, FS_TYPES, MIB, SMALL, Claim, inline, refused
from tests.node.workload import available, container, is_allocated, run, save, shut_down, takes, write_back
from tests.support.waiting import wait_until

DAMAGES = {
    "torn": lambda record: record.write_bytes(record.read_bytes()[:50]),
    "empty": lambda record: record.write_bytes(b""),
    "missing": lambda record: record.unlink(),
    "newer": lambda record: record.write_text(json.dumps({**json.loads(record.read_text()), "format": 99})),
}


def wait_for_a_full_pass(driver):
    """Each bait is reclaimed by a later pass than the one before, so the one in between saw everything."""
    for _ in range(3):
        bait = inline(driver, "tmpfs").publish()
        run("umount", bait.target)
        bait.remove_pod_dir()
        wait_until(lambda bait=bait: not bait.home.exists(), "the bait is reclaimed")


@pytest.mark.parametrize("fs_type", ["tmpfs", "ext4"])
def test_a_volume_whose_pod_went_during_a_reboot_is_reclaimed_at_start(driver, fs_type):
    volume = inline(driver, fs_type).publish()
    driver.kill()
    driver.drop_mounts()
    volume.remove_pod_dir()
    driver.start()
    wait_until(lambda: not driver.leftovers(), "it is reclaimed")


def test_what_kubelet_may_still_want_is_never_reclaimed(sweeping_driver):
    driver = sweeping_driver
    waiting, moved, held, attached = (inline(driver).publish() for _ in range(4))
    moved_memory = inline(driver, "tmpfs").publish()
    claim = Claim(driver).create()
    claimed = claim.in_pod().publish()
    driver.kill()
    for volume in (moved, moved_memory):
        (driver.root / volume.uid).mkdir()
        run("mount", "--bind", volume.target, driver.root / volume.uid)
    with container(held.target, driver.root / "in-container"):
        run("umount", waiting.target, claimed.home / "mount")
        for volume in (moved, moved_memory, held, attached, claimed):
            run("umount", volume.target)
            volume.remove_pod_dir()
        device = run("losetup", "--find", "--show", attached.image).strip()
        try:
            wait_for_a_full_pass(driver.start())
            assert len(driver.homes()) == 6
        finally:
            run("losetup", "--detach", device)
    for volume in (moved, moved_memory):
        run("umount", driver.root / volume.uid)
    wait_until(lambda: driver.homes() == [claimed.home, waiting.home], "those no longer in use are reclaimed")


def test_nothing_is_reclaimed_while_the_pods_directory_is_missing(sweeping_driver):
    driver = sweeping_driver
    volume = inline(driver).publish()
    run("umount", volume.target)
    (driver.kubelet_dir / "pods").rename(driver.kubelet_dir / "away")
    for _ in range(3):  # a deleted record is put back by the next pass
        (volume.home / "record.json").unlink()
        wait_until((volume.home / "record.json").exists, "a pass has run")
    assert volume.image.exists()


@pytest.mark.parametrize("record", ["whole", "torn"])
def test_nothing_is_reclaimed_under_another_kubelet_directory(sweeping_driver, record):
    driver = sweeping_driver
    volume = inline(driver).publish()
    driver.kill()
    driver.drop_mounts()
    if record == "torn":
        DAMAGES["torn"](volume.home / "record.json")
    other = driver.root / "other"
    for name in ("pods", "plugins_registry"):
        (other / name).mkdir(parents=True)
    driver.kubelet_dir = other
    wait_for_a_full_pass(driver.start())
    assert volume.image.exists()


def test_standalone_reclaims_only_what_is_half_made(make_driver):
    driver = make_driver(kubelet=False).start()
    finished, half_made = inline(driver).publish(), inline(driver).publish()
    driver.kill()
    run("umount", finished.target)
    finished.remove_pod_dir()
    (half_made.home / "record.json").rename(half_made.home / "pending.json")
    driver.start()
    wait_until(lambda: not half_made.home.exists(), "the half-made one is reclaimed")
    driver.stop()
    assert (driver.homes(), driver.mounts()) == ([finished.home], [])


@pytest.mark.parametrize("fs_type", FS_TYPES)
@pytest.mark.kernel
def test_after_a_reboot_a_volume_is_mounted_again_and_charged_once(driver, fs_type):
    volume = inline(driver, fs_type).publish()
    save(volume.target / "file", b"data")
    charged = driver.metric("bulkhead_disk_reserved_bytes")
    driver.reboot()
    assert volume.stats().volume_condition.abnormal
    assert os.listdir(volume.publish().target) == ([] if fs_type == "tmpfs" else ["file"])
    assert driver.metric("bulkhead_disk_reserved_bytes") == charged
    assert charged == {"tmpfs": 0, "ext4": 16 * MIB, "xfs": 396 * MIB}[fs_type]


@pytest.mark.dealt
@pytest.mark.parametrize(
    ("fs_type", "reserve"),
    [("ext4", ""), ("ext4", "false"), *(pytest.param("xfs", each, marks=pytest.mark.xfs) for each in ("", "false"))],
)
@pytest.mark.kernel
def test_fsynced_data_survives_a_power_loss_in_the_middle_of_writing(driver, fs_type, reserve):
    driver.restart("--allow-unreserved")
    volume = inline(driver, fs_type, max(SMALL[fs_type], 32 * MIB), mode="1777", reserve=reserve).publish()
    synced, stop = [], threading.Event()

    def content(number):
        return f"{number:8}".encode() * 512

    def write():
        for number in range(1500):
            if stop.is_set():
                return
            (volume.target / f"unsynced-{number}").write_bytes(content(number))
            save(volume.target / f"synced-{number}", content(number))
            synced.append(number)

    copies = []

    def lose_power():
        copies.append((driver.root / f"copy-{len(copies)}", list(synced)))
        run("cp", "--sparse=always", volume.image, copies[-1][0])

    lose_power()
    writer = threading.Thread(target=write)
    writer.start()
    try:
        for count in (10, 60):
            wait_until(lambda count=count: len(synced) >= count, "files are written")
            lose_power()
    finally:
        stop.set()
        writer.join()
    for copy, promised in copies:
        driver.kill()
        driver.drop_mounts()
        copy.rename(volume.image)
        driver.start()
        names = os.listdir(volume.publish().target)
        assert "lost+found" not in names
        assert volume.target.stat().st_mode & 0o7777 == 0o1777
        assert all((volume.target / f"synced-{number}").read_bytes() == content(number) for number in promised)


@pytest.mark.kernel
@pytest.mark.parametrize("reserve", ["true", "false"])
def test_a_file_that_is_replaced_just_before_a_crash_is_one_of_its_two_versions(driver, reserve):
    volume = inline(driver.restart("--allow-unreserved"), reserve=reserve).publish()
    versions = [b"old." * 2**18, b"new." * 2**18]
    save(volume.target / "state", versions[0])
    save(volume.target / "new", versions[1])
    (volume.target / "new").rename(volume.target / "state")
    (volume.target / "other").write_bytes(b"else" * 2**18)
    write_back(volume.target / "other")
    shut_down(volume.target)
    driver.reboot()
    assert (volume.publish().target / "state").read_bytes() in versions


@pytest.mark.kernel
def test_a_repaired_image_keeps_its_data_and_shows_no_lost_and_found(driver):
    volume = inline(driver).publish()
    save(volume.target / "file", bytes(4096))
    driver.reboot()
    run("debugfs", "-w", "-R", "ssv state 2", volume.image)  # has errors, so it is checked in full
    assert os.listdir(volume.publish().target) == ["file"]
    assert is_allocated(volume.image)
    assert available(volume.target) == SMALL["ext4"] - 4096
    assert not volume.stats().volume_condition.abnormal


LOST_AND_FOUND = {
    "file": lambda path: save(path, b"the pod's"),
    "empty directory": lambda path: path.mkdir(0o700),
    "link": lambda path: path.symlink_to("elsewhere"),
}


@pytest.mark.parametrize("damaged", [False, True])
@pytest.mark.parametrize("kind", LOST_AND_FOUND)
def test_a_pods_own_lost_and_found_is_kept_and_blocks_no_repair(driver, kind, damaged):
    volumes = [inline(driver).publish(), Claim(driver).create().in_pod().publish()]
    made = {}
    for volume in volumes:
        LOST_AND_FOUND[kind](volume.target / "lost+found")
        made[volume] = (volume.target / "lost+found").lstat()
    driver.reboot()
    for volume in volumes:
        if damaged:
            run("debugfs", "-w", "-R", "ssv state 3", volume.image)
        assert os.listdir(volume.publish().target) == ["lost+found"]
        assert (volume.target / "lost+found").lstat()[:2] == made[volume][:2]
        assert "with errors" not in run("dumpe2fs", "-h", volume.image)


def test_a_kill_at_any_step_of_a_repair_keeps_the_pods_lost_and_found(driver):
    volume = inline(driver).publish()
    save(volume.target / "lost+found", b"the pod's")
    for step in itertools.count():
        driver.drop_mounts()
        run("debugfs", "-w", "-R", "ssv state 3", volume.image)
        faults.plan(driver, step, faults.KILL)
        with contextlib.suppress(grpc.RpcError):
            volume.publish()
            break
        driver.restart()
        assert os.listdir(volume.publish().target) == ["lost+found"]
        assert (volume.target / "lost+found").read_bytes() == b"the pod's"
    assert faults.steps(driver).count("rename") == 2


def test_a_claim_whose_pod_went_during_a_reboot_forgets_it_and_is_not_unreadable(sweeping_driver):
    driver, claim = sweeping_driver, Claim(sweeping_driver).create()
    gone, waiting = claim.in_pod().publish(), claim.in_pod().publish()

    def recorded():
        return [each["pod"]["name"] for each in json.loads((gone.home / "record.json").read_text())["publications"]]

    driver.reboot()
    gone.remove_pod_dir()
    wait_until(lambda: recorded() == [waiting.pod_name], "the pod that is gone is forgotten")
    assert driver.metric("bulkhead_volumes_unreadable") == 1
    waiting.remove_pod_dir()
    wait_until(lambda: driver.metric("bulkhead_volumes_unreadable") == 0, "no pod waits for the claim")
    assert recorded() == []


@pytest.mark.parametrize("fs_type", DISK_FS_TYPES)
@pytest.mark.kernel
def test_an_image_beyond_repair_is_reported_and_kept(driver, fs_type):
    volume = inline(driver, fs_type).publish()
    save(volume.target / "file", b"\xa5" * 64)
    driver.reboot()
    with open(volume.image, "r+b") as image:
        image.write(b"\xff" * 4096)
    with refused("UNAVAILABLE", "has kept it", "delete the pod"):
        volume.publish()
    with open(volume.image, "rb") as image:
        assert image.read(4096) == b"\xff" * 4096
    assert not driver.mounts()
    volume.unpublish()
    assert not driver.leftovers()


def test_a_lost_image_is_never_replaced_by_an_empty_one(driver):
    volumes = [inline(driver).publish(), Claim(driver).create().in_pod().publish()]
    for volume in volumes:
        volume.image.unlink()
        assert "was deleted" in volume.stats().volume_condition.message
    driver.reboot()
    for volume in volumes:
        with refused("UNAVAILABLE", "No such file"):
            volume.publish()
    assert not driver.images()


def test_an_image_that_an_admin_attached_gets_no_second_loop_device(driver):
    volume = inline(driver).publish()
    driver.reboot()
    device = run("losetup", "--find", "--show", volume.image).strip()
    try:
        with refused("UNAVAILABLE", device):
            volume.publish()
    finally:
        run("losetup", "--detach", device)


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_record_neither_harms_a_running_pod_nor_holds_it(sweeping_driver, damage):
    driver = sweeping_driver
    claim = Claim(driver).create()
    volumes = [inline(driver).publish(), inline(driver, "tmpfs").publish(), claim.in_pod().publish()]
    driver.kill()
    for volume in volumes:
        (volume.target / "file").write_bytes(bytes(MIB))
        DAMAGES[damage](volume.home / "record.json")
    wait_for_a_full_pass(driver.start())
    assert driver.metric("bulkhead_disk_reserved_bytes") > 2 * SMALL["ext4"]
    for volume in volumes:
        assert os.listdir(volume.publish().target) == ["file"]
        assert volume.stats().usage[0].available == 7 * MIB
        assert takes(volume.target / "file", 8 * MIB)
        volume.unpublish()
        assert not volume.target.exists()
    claim.delete()
    assert not driver.leftovers()


@pytest.mark.parametrize("damage", DAMAGES)
def test_after_a_reboot_a_damaged_record_keeps_its_image_until_its_pod_is_gone(sweeping_driver, damage):
    driver = sweeping_driver
    disk, memory, claimed = inline(driver), inline(driver, "tmpfs"), Claim(driver).create().in_pod()
    for volume in (disk, memory, claimed):
        volume.publish()
    driver.kill()
    driver.drop_mounts()
    for volume in (disk, memory, claimed):
        DAMAGES[damage](volume.home / "record.json")
    wait_for_a_full_pass(driver.start())
    for volume in (disk, claimed):
        with refused("UNAVAILABLE", "is kept", "its record"):
            volume.publish()
        volume.remove_pod_dir()
    assert available(memory.publish().target) == SMALL["tmpfs"]
    wait_for_a_full_pass(driver)
    assert driver.images() == [claimed.image]


@pytest.mark.parametrize("restart", [False, True])
def test_pods_run_and_end_after_all_state_is_deleted(driver, restart):
    volumes = [inline(driver).publish(), inline(driver, "tmpfs").publish()]
    shutil.rmtree(driver.data_dir / "inline")
    if restart:
        driver.restart()
    for volume in volumes:
        (volume.target / "file").write_bytes(bytes(MIB))
        assert volume.publish().stats().usage[0].available == 7 * MIB
        volume.unpublish()
        assert not volume.target.exists()
    inline(driver).publish().unpublish()
    assert not driver.leftovers()


@pytest.mark.kernel
def test_idle_loop_devices_are_removed_even_after_a_kill(driver):
    def present():
        return set(used) & set(loop.devices())

    volumes = [inline(driver).publish() for _ in range(3)]
    used = driver.loop_devices()
    assert {device.number in LoopPool(str(driver.data_dir)).numbers() for device in used} == {True}
    volumes[0].unpublish()
    driver.restart()
    volumes[1].unpublish()
    wait_until(lambda: len(present()) == 1, "the idle devices are removed")
    volumes[2].unpublish()
    driver.stop()
    assert not present()
