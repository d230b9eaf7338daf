"""A volume holds its size, and no more."""

import mmap
import os
import signal
import subprocess
import sys

import psutil
import pytest

from bulkhead.linux.files import opened
from tests.node.kubelet import DISK_FS_TYPES, FS_TYPES, GIB, KIB, MIB, SMALL, inline
from tests.node.workload import as_user, available, fill, make_files, out_of_space

pytestmark = pytest.mark.kernel

USABLE = {"tmpfs": 0.99, "ext4": 0.99, "xfs": 0.97}


@pytest.mark.parametrize(
    ("fs_type", "size"),
    [
        ("tmpfs", 4 * KIB),
        ("tmpfs", 16 * MIB),
        ("ext4", MIB),
        ("ext4", 64 * MIB),
        ("ext4", 121 * MIB),
        pytest.param("xfs", 300 * MIB, marks=pytest.mark.xfs),
    ],
)
def test_root_can_write_the_size_and_then_gets_enospc(driver, fs_type, size):
    volume = inline(driver, fs_type, size).publish()
    assert available(volume.target) == size
    assert USABLE[fs_type] * size <= fill(volume.target / "file") <= size
    (volume.target / "file").unlink()
    (volume.target / "again").write_bytes(bytes(4 * KIB))


@pytest.mark.parametrize(("fs_type", "size"), [("ext4", 4 * GIB), pytest.param("xfs", 4 * GIB, marks=pytest.mark.xfs)])
def test_a_large_volume_takes_a_file_of_its_size(driver, fs_type, size):
    volume = inline(driver, fs_type, size).publish()
    with opened(volume.target / "file", os.O_WRONLY | os.O_CREAT) as file:
        os.posix_fallocate(file, 0, int(USABLE[fs_type] * size))
        with out_of_space():
            os.posix_fallocate(file, 0, size + 1)


def test_no_blocks_are_kept_for_root(driver):
    volume = inline(driver, "ext4", 100 * MIB).publish()
    assert "No space left" in as_user(f"head -c {101 * MIB} /dev/zero > file", volume.target).stderr
    assert (volume.target / "file").stat().st_size >= 100 * MIB - 8 * KIB  # the file's extent tree takes a block
    assert fill(volume.target / "as-root") <= 8 * KIB


@pytest.mark.parametrize("fs_type", ["tmpfs", "ext4"])
def test_a_size_is_rounded_up_to_4_kib_and_its_repeat_succeeds(driver, fs_type):
    volume = inline(driver, fs_type, 100000001).publish().publish()
    assert available(volume.target) == volume.stats().usage[0].total == 100003840


@pytest.mark.parametrize("fs_type", ["tmpfs", "ext4"])
def test_scattered_writes_to_many_files_stay_within_the_size(driver, fs_type):
    volume = inline(driver, fs_type, 4 * MIB).publish()
    written = 0
    with out_of_space():
        for number in range(1000):
            with opened(volume.target / f"{number}", os.O_WRONLY | os.O_CREAT) as file:
                for block in range(6):  # more extents than fit in an inode
                    written += os.pwrite(file, b"x" * 4096, block * MIB)
                os.fsync(file)
    assert 3 * MIB < written <= 4 * MIB
    assert not volume.stats().volume_condition.abnormal


@pytest.mark.parametrize("fs_type", ["tmpfs", "ext4"])
def test_a_write_through_mmap_past_the_size_gets_sigbus(driver, fs_type):
    volume = inline(driver, fs_type, MIB).publish()
    script = f"""if True:
        import mmap, resource
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        file = open("file", "w+b")
        file.truncate({2 * MIB})
        mmap.mmap(file.fileno(), 0).write(b"x" * {2 * MIB})"""
    assert subprocess.run([sys.executable, "-c", script], cwd=volume.target).returncode == -signal.SIGBUS
    assert (volume.target / "file").read_bytes().count(b"x") <= MIB


@pytest.mark.parametrize(
    ("fs_type", "asked", "cap"), [("tmpfs", 16, 16), ("tmpfs", 1000, 1000), ("ext4", 16, 22), ("ext4", 1000, 1014)]
)
def test_the_inode_cap_holds_and_is_reported(driver, fs_type, asked, cap):
    volume = inline(driver, fs_type, inodes=str(asked)).publish()
    assert make_files(volume.target) == cap
    inodes = volume.stats().usage[1]
    assert (inodes.total, inodes.used, inodes.available) == (cap, cap, 0)


@pytest.mark.parametrize("fs_type", ["tmpfs", "ext4"])
def test_the_default_inode_cap_grows_with_the_size(driver, fs_type):
    for size, cap in ((MIB, 256), (60 * MIB, 15360), (256 * MIB, 65536)):
        assert cap <= inline(driver, fs_type, size).publish().stats().usage[1].total < cap * 1.03


@pytest.mark.parametrize("fs_type", ["tmpfs", "ext4"])
def test_a_tree_of_the_smallest_files_runs_out_of_bytes_before_inodes(driver, fs_type):
    volume = inline(driver, fs_type).publish()
    with out_of_space():
        for number in range(10_000):
            (volume.target / f"{number}").write_bytes(b"x")
    assert available(volume.target) <= 4 * KIB


def test_memory_can_have_an_inode_for_each_kib(driver):
    assert make_files(inline(driver, "tmpfs", inodes="max").publish().target) == 8192


def test_memory_is_capped_at_the_nodes_memory_and_stays_out_of_swap(driver):
    volume = inline(driver, "tmpfs", 2**50).publish()
    assert 0 <= available(volume.target) - psutil.virtual_memory().total < mmap.PAGESIZE
    if tuple(map(int, os.uname().release.split(".")[:2])) >= (6, 4):
        with open("/proc/self/mounts") as table:
            assert "noswap" in next(line for line in table if str(volume.target) in line)


@pytest.mark.parametrize("fs_type", DISK_FS_TYPES)
def test_the_bound_is_the_same_after_a_reboot_with_data_in_the_volume(driver, fs_type):
    volume = inline(driver, fs_type).publish()
    (volume.target / "first").write_bytes(bytes(3 * MIB))
    driver.reboot()
    volume.publish()
    assert available(volume.target) == SMALL[fs_type] - 3 * MIB


@pytest.mark.parametrize("fs_type", FS_TYPES)
def test_stats_count_a_file_that_is_deleted_but_open(driver, fs_type):
    volume = inline(driver, fs_type, max(SMALL[fs_type], 16 * MIB)).publish()
    fresh = volume.stats()
    assert [(each.unit, each.used) for each in fresh.usage] == [(fresh.usage[0].BYTES, 0), (fresh.usage[0].INODES, 0)]
    assert not fresh.volume_condition.abnormal
    with opened(volume.target / "hidden", os.O_WRONLY | os.O_CREAT) as file:
        os.write(file, bytes(8 * MIB))
        (volume.target / "hidden").unlink()
        space, inodes = volume.stats().usage
    assert 8 * MIB <= space.used <= 8 * MIB + 128 * KIB
    assert inodes.used == 1
    assert space.used + space.available == space.total == max(SMALL[fs_type], 16 * MIB)
