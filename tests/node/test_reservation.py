"""A disk volume's space is its own, and the node is never overcommitted."""

import os
import random
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import grpc
import pytest

from bulkhead.backends.builtin import BuiltinBackends
from bulkhead.backends.directory import VolumeDir
from bulkhead.backends.own_mounts import OwnMounts
from bulkhead.linux import fs_control
from bulkhead.linux.cgroup import PodsCgroup
from bulkhead.linux.files import opened
from bulkhead.linux.loop_pool import LoopPool
from bulkhead.model import FsType, Kind, Record, Spec
from tests.node import faults
from tests.node.kubelet import DISK_FS_TYPES, MIB, SMALL, Claim, inline, refused
from tests.node.workload import available, fill, is_allocated, run, takes, use_up
from tests.support.waiting import wait_until

pytestmark = pytest.mark.kernel


def outcome(call):
    try:
        call()
    except grpc.RpcError as error:
        return error.code().name
    return "OK"


def in_parallel(calls):
    with ThreadPoolExecutor(len(calls)) as threads:
        return list(threads.map(outcome, calls))


@pytest.mark.parametrize("fs_type", DISK_FS_TYPES)
def test_nothing_done_in_a_volume_gives_its_space_back(driver, fs_type):
    volume = inline(driver, fs_type).publish()
    assert is_allocated(volume.image)
    with opened(volume.target / "file", os.O_WRONLY | os.O_CREAT) as file:
        os.posix_fallocate(file, 0, 4 * MIB)
        for offset in range(0, 4 * MIB, 12 * 1024):  # ext4 zeroes short gaps out, which a loop device can punch
            os.pwrite(file, b"x", offset)
        os.fsync(file)
    run("fallocate", "--punch-hole", "--length", MIB, volume.target / "file")
    run("fallocate", "--zero-range", "--length", 2 * MIB, volume.target / "file")
    (volume.target / "file").unlink()
    run("sync", "--file-system", volume.target)
    assert subprocess.run(["fstrim", volume.target], capture_output=True).returncode != 0
    assert is_allocated(volume.image)
    driver.reboot()
    volume.publish()
    assert subprocess.run(["fstrim", volume.target], capture_output=True).returncode != 0
    assert is_allocated(volume.image)


@pytest.mark.parametrize("fs_type", DISK_FS_TYPES)
def test_the_check_for_trimming_tells_a_volume_from_a_plain_loop_mount(on_own_disk, fs_type):
    driver = on_own_disk(600 * MIB, fs_type=fs_type)
    volume = inline(driver, fs_type).publish()
    with opened(driver.data_dir, os.O_RDONLY) as plain, opened(volume.target, os.O_RDONLY) as ours:
        assert (fs_control.can_trim(plain), fs_control.can_trim(ours)) == (True, False)


def test_ext4_does_not_set_its_inode_tables_up_lazily(driver):
    device = Path(inline(driver).publish().mount().source).name
    assert "noinit_itable" in Path(f"/proc/fs/ext4/{device}/options").read_text().split()


@pytest.mark.dealt
@pytest.mark.parametrize("host", DISK_FS_TYPES)
@pytest.mark.xfs
def test_volumes_take_their_full_size_and_can_be_deleted_on_a_full_and_trimmed_disk(on_own_disk, host):
    driver = on_own_disk(600 * MIB, fs_type=host)
    volumes = {inline(driver, fs_type).publish(): SMALL[fs_type] for fs_type in ("ext4", "ext4", "xfs")}
    claim = Claim(driver).create()
    volumes[claim.in_pod().publish()] = SMALL["ext4"]
    memory = inline(driver, "tmpfs").publish()
    use_up(driver.data_dir / "filler")
    run("fstrim", driver.data_dir)
    with refused("RESOURCE_EXHAUSTED"):
        inline(driver).publish()
    for volume, size in volumes.items():
        assert fill(volume.target / "file") >= 0.99 * size
        assert not volume.stats().volume_condition.abnormal
    driver.restart()
    for volume in (memory, *reversed(volumes)):
        fill(driver.data_dir / "filler")
        volume.unpublish()
    fill(driver.data_dir / "filler")
    claim.delete()
    assert not driver.leftovers()


@pytest.mark.parametrize("sector", [512, 4096])
def test_the_loop_device_has_direct_io_and_autoclear_on_either_sector_size(on_own_disk, sector):
    driver = on_own_disk(64 * MIB, sector=sector)
    inline(driver).publish()
    (device,) = driver.loop_devices()
    assert [Path(f"/sys/block/{device.name}/loop/{flag}").read_text() for flag in ("dio", "autoclear")] == ["1\n"] * 2
    assert "WARNING" not in driver.log


@pytest.mark.dealt
@pytest.mark.parametrize("fs_type", DISK_FS_TYPES)
@pytest.mark.parametrize("sector", [512, 4096])
def test_direct_io_takes_the_data_disks_sector_also_after_a_reboot(on_own_disk, fs_type, sector):
    driver = on_own_disk(1024 * MIB, sector=sector)
    volumes = [inline(driver, fs_type), Claim(driver, fs_type).create().in_pod()]
    for _ in range(2):
        for volume in volumes:
            run("dd", "if=/dev/zero", f"of={volume.publish().target}/file", f"bs={sector}", "count=9", "oflag=direct")
        assert {run("blockdev", "--getss", device.path) for device in driver.loop_devices()} == {f"{sector}\n"}
        driver.reboot()


@pytest.mark.parametrize("attributes", [{}, {"crashSafe": "false"}])
def test_random_writes_to_a_preallocated_file_log_no_error_in_the_kernel(driver, attributes):
    volume, chance = inline(driver, size=64 * MIB, **attributes).publish(), random.Random(1)
    with opened("/dev/kmsg", os.O_RDONLY | os.O_NONBLOCK) as kernel_log:
        os.lseek(kernel_log, 0, os.SEEK_END)
        with opened(volume.target / "file", os.O_RDWR | os.O_CREAT) as file:
            os.posix_fallocate(file, 0, 8 * MIB)
            for _ in range(20):
                for block in chance.sample(range(2048), 25):
                    os.pwrite(file, b"x" * 4096, block * 4096)
                os.fsync(file)
        with open(kernel_log, "rb", buffering=0, closefd=False) as lines:
            logged = b"".join(iter(lambda: lines.read(8192), None)).decode()
    assert f"error, dev {Path(volume.mount().source).name}," not in logged


def test_on_another_file_system_the_bound_holds_and_the_log_warns(make_driver):
    driver = make_driver()
    driver.data_dir.mkdir()
    run("mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", driver.data_dir)
    volume = inline(driver.start()).publish()
    assert takes(volume.target / "file", SMALL["ext4"])
    assert "not on ext4 or XFS" in driver.log


@pytest.mark.any_kernel
def test_parallel_requests_of_both_kinds_never_overdraw_the_budget(driver):
    driver.restart("--disk-budget=100Mi")
    calls = [inline(driver, size=16 * MIB).publish for _ in range(8)] + [
        Claim(driver, size=16 * MIB).create for _ in range(8)
    ]
    assert sorted(in_parallel(calls)) == ["OK"] * 4 + ["RESOURCE_EXHAUSTED"] * 12
    assert driver.metric("bulkhead_disk_reserved_bytes") == 4 * (16 + 8) * MIB
    assert len(driver.images()) == len(driver.homes()) == 4


@pytest.mark.any_kernel
@pytest.mark.parametrize("fs_type", ["tmpfs", "ext4"])
def test_a_request_that_arrives_between_anothers_check_and_its_record_waits(driver, fs_type):
    driver.restart("--disk-budget=16Mi", "--memory-budget=8Mi")
    faults.plan(driver, "mkdir", faults.HANG)
    with ThreadPoolExecutor() as threads:
        first = threads.submit(outcome, Claim(driver, fs_type).create)
        wait_until(lambda: faults.is_hanging(driver), "the first has passed the check")
        second = threads.submit(outcome, Claim(driver, fs_type).create)
        wait([second], timeout=0.3)
        faults.release(driver)
    assert (first.result(), second.result()) == ("OK", "RESOURCE_EXHAUSTED")


@pytest.mark.any_kernel
def test_parallel_requests_never_go_below_the_floor(on_own_disk):
    driver = on_own_disk(256 * MIB, "--min-free=100Mi")
    outcomes = in_parallel([inline(driver, size=16 * MIB).publish for _ in range(16)])
    assert set(outcomes) == {"OK", "RESOURCE_EXHAUSTED"}
    assert 100 * MIB <= available(driver.data_dir) < 100 * MIB + driver.images()[0].stat().st_size
    with refused("RESOURCE_EXHAUSTED", "16Mi", "100Mi must stay free", "image cache", "imageGCHighThresholdPercent"):
        inline(driver, size=16 * MIB).publish()


@pytest.mark.any_kernel
def test_the_refusal_gives_the_figures_and_an_unpublish_makes_room(driver):
    driver.restart("--disk-budget=40Mi")
    first, second = inline(driver, size=16 * MIB).publish(), inline(driver, size=12 * MIB)
    with refused("RESOURCE_EXHAUSTED", "for 12Mi", "charged 20Mi", "16Mi of 40Mi is left", "--disk-budget"):
        second.publish()
    first.unpublish()
    second.publish()


@pytest.mark.any_kernel
def test_a_volume_that_can_never_fit_is_not_told_to_wait(on_own_disk):
    driver = on_own_disk(128 * MIB, "--disk-budget=40Mi", "--memory-budget=4Mi")
    for call, *phrases in (
        (inline(driver, size=33 * MIB).publish, "whole budget is 40Mi", "chart value diskBudget"),
        (Claim(driver, size=33 * MIB).create, "whole budget is 40Mi", "chart value diskBudget"),
        (Claim(driver, "tmpfs").create, "whole budget is 4Mi", "chart value memoryBudget"),
    ):
        with refused("RESOURCE_EXHAUSTED", "can never fit", *phrases):
            call()
    with refused("RESOURCE_EXHAUSTED", "can never fit", "chart value minFree"):
        inline(driver.restart("--disk-budget=1Gi"), size=128 * MIB).publish()
    assert "wait" not in driver.log


@pytest.mark.any_kernel
def test_a_share_is_of_the_data_dirs_file_system(on_own_disk):
    driver = on_own_disk(128 * MIB, "--disk-budget=50%", "--min-free=25%")
    total = shutil.disk_usage(driver.data_dir).total
    assert driver.metric("bulkhead_disk_budget_bytes") == total // 2
    assert driver.metric("bulkhead_disk_min_free_bytes") == total // 4


@pytest.mark.any_kernel
@pytest.mark.parametrize("fs_type", ["tmpfs", "ext4"])
def test_the_largest_size_holds_for_both_media(driver, fs_type):
    driver.restart("--max-volume-size=8Mi")
    inline(driver, fs_type, 8 * MIB).publish()
    with refused("OUT_OF_RANGE", "at most 8388608"):
        inline(driver, fs_type, 8 * MIB + 1).publish()


@pytest.mark.any_kernel
def test_tighter_flags_do_not_hurt_an_existing_volume(driver):
    driver.restart("--default-disk-size=16Mi")
    volume = inline(driver, **{"csi.storage.k8s.io/size": ""}).publish()
    tighter = ("--default-disk-size=1Mi", "--max-volume-size=1Mi", "--disk-budget=0", "--min-free=100%")
    for restart in (driver.restart, driver.reboot):
        restart(*tighter)
        assert available(volume.publish().target) == 16 * MIB


@pytest.mark.any_kernel
def test_a_full_nodes_worth_of_volumes_can_be_asked_for_at_once(driver):
    volumes = [inline(driver, size=MIB) for _ in range(110)]
    assert set(in_parallel([volume.publish for volume in volumes])) == {"OK"}
    assert len(driver.loop_devices()) == 110
    assert {available(volume.target) for volume in volumes} == {MIB}
    assert set(in_parallel([volume.unpublish for volume in volumes])) == {"OK"}
    assert not driver.leftovers()


def test_without_direct_io_or_preallocation_the_log_warns_and_the_bound_holds(make_driver, caplog):
    # ramfs has neither. It reports no free space either, so this goes to the medium and not through the budget.
    directory = VolumeDir(make_driver().data_dir)
    directory.path.mkdir()
    run("mount", "-t", "ramfs", "ramfs", directory.path)
    backends = BuiltinBackends(OwnMounts(), LoopPool(str(directory.path)), PodsCgroup())
    with backends.volume(directory, Record("id", Kind.INLINE, Spec(FsType.EXT4, MIB, 16), "", 0)).create(()) as mount:
        assert takes(f"/proc/self/fd/{mount.fd}/file", MIB)
    assert "uses buffered I/O" in caplog.text
