"""Unpublish in bad weather: it ends, it loses nothing that is in use, and it touches nothing that is not ours."""

import errno
import os
import subprocess

import pytest

from bulkhead.linux.files import opened
from bulkhead.rpc.generated import csi_pb2 as csi
from tests.node import faults
from tests.node.kubelet import DISK_FS_TYPES, FS_TYPES, MIB, Claim, inline, refused
from tests.node.workload import run, shut_down

pytestmark = pytest.mark.kernel


@pytest.mark.parametrize("fs_type", ["tmpfs", "ext4"])
def test_a_volume_that_was_unmounted_by_hand_goes_with_what_was_written_since(driver, fs_type):
    volume = inline(driver, fs_type).publish()
    outside = driver.root / "outside"
    (outside / "kept").mkdir(parents=True)
    run("umount", volume.target)
    (volume.target / "stray").mkdir()
    (volume.target / "stray" / "link").symlink_to(outside)
    run("mkdir", "-p", "d/" * 1500, cwd=volume.target)
    volume.unpublish()
    assert not volume.target.exists()
    assert os.listdir(outside) == ["kept"]
    assert not driver.leftovers()


@pytest.mark.parametrize("fs_type", ["tmpfs", "ext4"])
def test_mounts_in_or_over_a_volume_go_with_it_and_their_sources_stay(driver, fs_type):
    volume = inline(driver, fs_type).publish()
    source = driver.root / "source"
    (source / "inner").mkdir(parents=True)
    run("mount", "-t", "tmpfs", "inner", source / "inner")
    (source / "inner" / "kept").touch()
    nested = volume.target / "with space\nand newline"
    nested.mkdir()
    run("mount", "--rbind", source, nested)
    run("mount", "-t", "tmpfs", "over", volume.target)
    volume.unpublish()
    assert not volume.target.exists()
    assert os.listdir(source / "inner") == ["kept"]
    assert [entry.path for entry in driver.leftovers()] == [str(source / "inner")]


def test_nested_mounts_also_leave_the_namespaces_that_they_propagated_to(driver):
    with subprocess.Popen(
        ["unshare", "--mount", "--propagation", "unchanged", "sh", "-c", "echo; exec cat"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as node:
        node.stdout.readline()
        volume = inline(driver).publish()
        (volume.target / "nested").mkdir()
        run("mount", "-t", "tmpfs", "nested", volume.target / "nested")
        assert run("cat", f"/proc/{node.pid}/mountinfo").count(str(volume.target)) == 2
        volume.unpublish()
        assert str(volume.target) not in run("cat", f"/proc/{node.pid}/mountinfo")
        assert not driver.leftovers()


@pytest.mark.parametrize("fs_type", ["tmpfs", "ext4"])
def test_a_busy_volume_keeps_its_unwritten_data_and_its_charge(driver, fs_type):
    volume = inline(driver, fs_type, 512 * MIB).publish()
    charged = driver.metric("bulkhead_disk_reserved_bytes")
    with opened(volume.target / "file", os.O_RDWR | os.O_CREAT) as file:
        os.write(file, b"x" * 100 * MIB)
        with refused("UNAVAILABLE", "busy"):
            volume.unpublish()
        os.fsync(file)
    driver.restart()
    assert (volume.publish().target / "file").stat().st_size == 100 * MIB
    assert driver.metric("bulkhead_disk_reserved_bytes") == charged
    volume.unpublish()
    assert not driver.leftovers()


@pytest.fixture
def discarding_driver(make_driver):
    """One that finds any amount worth discarding, since how much is still unwritten depends on the machine."""
    return make_driver(constants={"bulkhead.backends.image.teardown._WORTH_DISCARDING": 0}).start()


def test_unwritten_data_is_kept_while_the_volume_is_bound_elsewhere(discarding_driver):
    volume = inline(discarding_driver).publish()
    sub_path = volume.pod_dir / "volume-subpaths"
    for directory in (sub_path, volume.target / "sub"):
        directory.mkdir()
    run("mount", "--bind", volume.target / "sub", sub_path)
    (sub_path / "file").write_bytes(bytes(MIB))
    volume.unpublish()
    run("sync", sub_path / "file")
    assert volume.image.exists()


@pytest.mark.parametrize(("which", "discarded"), [("discarding_driver", True), ("driver", False)])
def test_unwritten_data_is_discarded_after_the_unmount_if_there_is_much(request, which, discarded):
    driver = request.getfixturevalue(which)
    volume = inline(driver).publish()
    (volume.target / "file").write_bytes(b"x" * MIB)
    os.link(volume.image, driver.root / "image")
    volume.unpublish()
    assert ("needs_recovery" in run("dumpe2fs", "-h", driver.root / "image")) == discarded
    assert not driver.leftovers()


@pytest.mark.dealt
@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("fs_type", DISK_FS_TYPES)
def test_a_file_system_that_has_shut_down_is_abnormal_and_can_be_unpublished(driver, fs_type, restart):
    claim = Claim(driver, fs_type).create()
    volumes = [inline(driver, fs_type).publish(), claim.in_pod().publish()]
    for volume in volumes:
        shut_down(volume.target)
    if restart:
        driver.restart()
    for volume in volumes:
        condition = volume.publish().stats().volume_condition
        assert condition.abnormal
        assert "shut down" in condition.message
        volume.unpublish()
    claim.delete()
    assert not driver.leftovers()


@pytest.mark.parametrize("fs_type", DISK_FS_TYPES)
def test_a_frozen_volume_answers_stats_and_can_be_unpublished(driver, fs_type):
    volume = inline(driver, fs_type).publish()
    run("fsfreeze", "--freeze", volume.target)
    assert volume.publish().stats().usage[0].used == 0
    volume.unpublish()
    assert not driver.leftovers()


def test_a_publish_that_must_write_to_a_frozen_claim_times_out(make_driver):
    driver = make_driver("--controller", constants={"bulkhead.volumes.claim_mounts.WRITE_TIMEOUT": 0.3}).start()
    claim = Claim(driver).create()
    first, second = claim.in_pod().publish(), claim.in_pod(group=2000)
    run("fsfreeze", "--freeze", first.target)
    for _ in range(2):
        with refused("UNAVAILABLE", "frozen"):
            second.publish()
    inline(driver).publish().unpublish()
    first.unpublish()
    claim.delete()
    assert not driver.leftovers()


@pytest.mark.dealt
@pytest.mark.parametrize("fs_type", ["tmpfs", "ext4"])
@pytest.mark.parametrize("intruder", ["mount", "symlink"])
def test_what_took_a_volumes_place_is_left_alone(driver, fs_type, intruder):
    volume, neighbour = inline(driver, fs_type).publish(), inline(driver, fs_type).publish()
    run("umount", volume.target)
    if intruder == "mount":
        run("mount", "-t", "tmpfs", "-o", "size=8m", "somebody", volume.target)
    else:
        volume.target.rmdir()
        volume.target.symlink_to(neighbour.target)
    (volume.target / "kept").touch()
    assert volume.stats().volume_condition.abnormal
    with refused("UNAVAILABLE", str(volume.target)):
        volume.publish()
    volume.unpublish()
    assert os.listdir(volume.target) == ["kept"]
    assert driver.homes() == [neighbour.home]


def test_another_tmpfs_of_the_same_size_is_left_alone_where_they_have_no_ids(make_driver):
    driver = make_driver()
    (driver.root / "no-tmpfs-ids").touch()
    volume = inline(driver.start(), "tmpfs").publish()
    device = volume.mount().device
    assert not volume.stats().volume_condition.abnormal
    run("umount", volume.target)
    # Other tests free device numbers too, so take them until the volume's comes round.
    for _ in range(50):
        run("mount", "-t", "tmpfs", "-o", "size=8m", "somebody", volume.target)
        if volume.target.stat().st_dev >= device:
            break
    (volume.target / "kept").touch()
    assert volume.stats().volume_condition.abnormal
    assert not driver.samples("bulkhead_volume_used_bytes")
    volume.unpublish()
    assert os.listdir(volume.target) == ["kept"]


@pytest.mark.dealt
@pytest.mark.parametrize("fs_type", FS_TYPES)
def test_an_unknown_id_unmounts_nothing(driver, fs_type):
    volume = inline(driver, fs_type).publish()
    faults.plan(driver)
    driver.client.unpublish("unknown", volume.target)
    assert "umount2" not in faults.steps(driver)
    assert volume.mount()


def test_nested_mounts_go_where_the_kubelet_dir_is_visible_twice(driver):
    (driver.root / "alias").mkdir()
    run("mount", "--bind", driver.kubelet_dir, driver.root / "alias")
    volume = inline(driver).publish()
    (volume.target / "nested").mkdir()
    run("mount", "-t", "tmpfs", "nested", volume.target / "nested")
    volume.unpublish()
    assert [entry.path for entry in driver.leftovers()] == [str(driver.root / "alias")]


@pytest.mark.dealt
@pytest.mark.parametrize("fs_type", DISK_FS_TYPES)
@pytest.mark.parametrize("command", [["umount"], ["mount", "-t", "tmpfs", "over"]], ids=["unmounted", "covered"])
def test_a_frozen_volume_that_no_path_reaches_can_be_unpublished(driver, fs_type, command):
    volume = inline(driver, fs_type).publish()
    run("fsfreeze", "--freeze", volume.target)
    run(*command, volume.target)
    volume.unpublish()
    assert not driver.leftovers()


@pytest.mark.dealt
@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("host", DISK_FS_TYPES)
def test_pods_can_end_after_the_data_disk_has_failed(on_own_disk, host, restart):
    driver = on_own_disk(400 * MIB, fs_type=host)
    volumes = [inline(driver).publish(), inline(driver, "tmpfs").publish(), Claim(driver).create().in_pod().publish()]
    shut_down(driver.data_dir)
    if restart:
        driver.restart()
    with refused("FAILED_PRECONDITION", "unusable"):
        driver.client.identity.Probe(csi.ProbeRequest())
    assert driver.http("/livez") == "ok\n"
    with refused("UNAVAILABLE"):
        inline(driver, "tmpfs").publish()
    for volume in volumes:
        volume.unpublish()
        assert not volume.target.exists()
    (claims_own,) = driver.mounts()
    assert claims_own.path == str(volumes[2].home / "mount")


@pytest.mark.any_kernel
def test_a_stray_file_in_a_volumes_directory_is_kept_and_blocks_nothing(driver):
    volume = inline(driver).publish()
    (volume.home / "notes").touch()
    for _ in range(2):
        volume.unpublish()
        assert os.listdir(volume.home) == ["notes"]
        volume.publish()


@pytest.mark.any_kernel
def test_a_publish_after_a_half_done_unpublish_starts_afresh(driver):
    volume = inline(driver).publish()
    (volume.target / "file").touch()
    faults.plan(driver, "unlink", errno.EBUSY)
    with refused("UNAVAILABLE"):
        volume.unpublish()
    assert (volume.home / "pending.json").exists()
    assert os.listdir(volume.publish().target) == []
    assert sorted(os.listdir(volume.home)) == ["image", "record.json"]
