"""An fsync in a volume reaches the node's disk as a flush, so its file survives the loss of that disk's write cache."""

import grpc
import pytest

from tests.node.kubelet import MIB, inline
from tests.node.workload import run, save
from tests.vm.in_guest import write_log

FILES = 3


def content(number):
    return f"{number:8}".encode() * 3000


def lost_files(driver, fs_type, attributes, mount_options=""):
    """For each moment at which an fsync had just returned: the fsynced files that a power cut then would lose."""
    driver.data_dir.mkdir()
    volume = inline(driver, fs_type, **attributes)
    with write_log.logged_disk(driver.root, 512 * MIB) as device:
        run("mkfs.ext4", "-q", "-b", "4096", "-E", "nodiscard,assume_storage_prezeroed=1", device)
        run("mount", device, driver.data_dir)
        try:
            driver.start()
            volume.publish()
            write_log.mark(0)
            if mount_options:
                run("mount", "-o", f"remount,{mount_options}", volume.target)
            for number in range(FILES):
                (volume.target / f"unsynced-{number}").write_bytes(content(number))
                save(volume.target / f"{number}", content(number))
                write_log.mark(number + 1)
        finally:
            power_off(driver)
    lost = {}
    for count in map(int, filter(str.isdigit, write_log.replay(driver.root, driver.root / "replayed"))):
        run("cp", "--sparse=always", driver.root / "replayed", driver.root / "after-the-cut")
        run("mount", "-o", "loop", driver.root / "after-the-cut", driver.data_dir)
        try:
            assert driver.start().homes() == [volume.home]
            lost[count] = [number for number in range(count) if read(volume, number) != content(number)]
            assert not volume.publish().stats().volume_condition.abnormal
        finally:
            power_off(driver)
    assert list(lost) == list(range(FILES + 1))
    return lost


def read(volume, number):
    try:
        return (volume.publish().target / f"{number}").read_bytes()
    except (FileNotFoundError, grpc.RpcError):
        return None


def power_off(driver):
    if driver.process:
        driver.kill()
    driver.drop_mounts()
    run("umount", driver.data_dir)


@pytest.mark.parametrize(
    ("fs_type", "attributes"),
    [("ext4", {}), ("ext4", {"reserve": "false"}), ("xfs", {})],
    ids=["ext4", "sparse", "xfs"],
)
def test_at_each_point_the_fsynced_files_are_whole(make_driver, fs_type, attributes):
    assert not any(lost_files(make_driver("--allow-unreserved", "--disk-budget=100%"), fs_type, attributes).values())


def test_with_barriers_off_they_are_not(make_driver):
    assert any(lost_files(make_driver(), "ext4", {}, "nobarrier").values())
