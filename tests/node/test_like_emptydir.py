"""First contents, permissions and mount flags, and that they last."""

import errno
import os
import shutil
import stat
from pathlib import Path

import pytest

from tests.node.kubelet import DISK_FS_TYPES, FS_TYPES, MIB, SMALL, Claim, inline
from tests.node.workload import as_user, available, container, fill, is_allocated, run, save, takes

pytestmark = pytest.mark.kernel


def mode_and_group(path):
    return stat.S_IMODE(path.stat().st_mode), path.stat().st_gid


@pytest.mark.parametrize("fs_type", FS_TYPES)
def test_a_new_volume_is_empty_and_anybody_can_write_to_it(driver, fs_type):
    volume = inline(driver, fs_type).publish()
    assert volume.mount().fs_type == fs_type
    assert os.listdir(volume.target) == []
    assert mode_and_group(volume.target) == (0o777, 0)
    assert as_user("echo hello > file", volume.target).returncode == 0
    volume.unpublish()
    assert not volume.target.exists()
    assert not driver.leftovers()


@pytest.mark.dealt
@pytest.mark.parametrize("fs_type", FS_TYPES)
def test_the_mode_can_be_sticky(driver, fs_type):
    assert mode_and_group(inline(driver, fs_type, mode="1777").publish().target) == (0o1777, 0)


@pytest.mark.dealt
@pytest.mark.parametrize("fs_type", FS_TYPES)
def test_fs_group_owns_the_root_and_new_files(driver, fs_type):
    volume = inline(driver, fs_type, mode="0700", group=2000).publish()
    assert mode_and_group(volume.target) == (0o2770, 2000)
    assert as_user("touch file", volume.target, groups=[2000]).returncode == 0
    assert (volume.target / "file").stat().st_gid == 2000
    assert as_user("touch other", volume.target).returncode != 0


@pytest.mark.dealt
@pytest.mark.parametrize("fs_type", FS_TYPES)
def test_data_and_changed_permissions_survive_restarts(driver, fs_type):
    volume = inline(driver, fs_type, group=2000).publish()
    (volume.target / "pgdata").mkdir(0o700)
    (volume.target / "pgdata").chmod(0o700)
    save(volume.target / "pgdata" / "table", b"rows")
    volume.target.chmod(0o750)
    for restart in (driver.restart, driver.reboot) if fs_type != "tmpfs" else (driver.restart,):
        restart()
        volume.publish()
        assert os.listdir(volume.target) == ["pgdata"]
        assert (volume.target / "pgdata" / "table").read_bytes() == b"rows"
        assert mode_and_group(volume.target) == (0o750, 2000)
        assert mode_and_group(volume.target / "pgdata") == (0o700, 2000)
        assert len(driver.mounts()) == 1


@pytest.mark.dealt
@pytest.mark.parametrize("fs_type", FS_TYPES)
def test_nosuid_and_nodev_are_on_by_default_and_noexec_is_a_choice(driver, fs_type):
    plain, noexec = inline(driver, fs_type).publish(), inline(driver, fs_type, noexec="true").publish()
    for volume in (plain, noexec):
        shutil.copy(shutil.which("id"), volume.target)
        (volume.target / "id").chmod(0o4755)
        os.mknod(volume.target / "null", stat.S_IFCHR | 0o666, os.makedev(1, 3))
        with pytest.raises(PermissionError):
            (volume.target / "null").read_bytes()
    assert as_user("./id -u", plain.target).stdout == "1000\n"
    assert "Permission denied" in as_user("./id -u", noexec.target).stderr


def inline_and_claim(driver, fs_type, group="", **attributes):
    claim = Claim(driver, fs_type, **attributes).create()
    return inline(driver, fs_type, group=group, **attributes), claim.in_pod(group=group)


@pytest.mark.dealt
@pytest.mark.parametrize("fs_type", FS_TYPES)
def test_setuid_programs_and_devices_work_where_asked_for_and_after_a_reboot(driver, fs_type):
    with_suid, with_dev = (inline_and_claim(driver, fs_type, **{key: "false"}) for key in ("nosuid", "nodev"))
    for name in ("first", "second"):
        for volume in (*with_suid, *with_dev):
            shutil.copy(shutil.which("id"), volume.publish().target)
            (volume.target / "id").chmod(0o4755)
            os.mknod(volume.target / name, stat.S_IFCHR | 0o666, os.makedev(1, 3))
            assert as_user("./id -u", volume.target).stdout == ("0\n" if volume in with_suid else "1000\n")
            assert (as_user(f"cat {name}", volume.target).returncode == 0) == (volume in with_dev)
        driver.reboot()


@pytest.mark.parametrize("fs_type", FS_TYPES)
@pytest.mark.parametrize(("owner", "group", "gid"), [("1000", "", 0), ("1000:7", "", 7), ("1000:7", 2000, 2000)])
@pytest.mark.any_kernel
def test_the_owner_can_change_the_roots_mode_and_fs_group_decides_the_group(driver, fs_type, owner, group, gid):
    volumes = inline_and_claim(driver, fs_type, group, owner=owner)
    for _ in range(2):
        for volume in volumes:
            assert (volume.publish().target.stat().st_uid, volume.target.stat().st_gid) == (1000, gid)
            assert as_user("chmod 700 . && touch file", volume.target).returncode == 0
        driver.reboot()


@pytest.mark.dealt
@pytest.mark.parametrize("fs_type", FS_TYPES)
def test_a_read_only_volume_stays_so(driver, fs_type):
    volume = inline(driver, fs_type, read_only=True).publish()
    for _ in range(2):
        assert (os.listdir(volume.target), available(volume.target)) == ([], SMALL[fs_type])
        with pytest.raises(OSError, match=os.strerror(errno.EROFS)):
            (volume.target / "file").touch()
        driver.reboot()
        volume.publish()


def test_a_new_volume_shows_none_of_an_earlier_ones_bytes(on_own_disk):
    driver = on_own_disk(24 * MIB)  # so small that the second image must reuse the blocks of the first
    first = inline(driver).publish()
    fill(first.target / "secret")
    assert b"\xa5" * 64 in first.image.read_bytes()
    first.unpublish()
    second = inline(driver).publish()
    assert b"\xa5" * 64 not in Path(second.mount().source).read_bytes()


@pytest.mark.dealt
@pytest.mark.parametrize("fs_type", DISK_FS_TYPES)
def test_each_file_system_has_its_own_uuid(driver, fs_type):
    images = [inline(driver, fs_type).publish().image for _ in range(2)]
    assert len({run("blkid", "-p", "-s", "UUID", "-o", "value", image) for image in images}) == 2


@pytest.mark.xfs
def test_xfs_has_no_feature_that_an_old_kernel_lacks(driver):
    features = run("xfs_info", inline(driver, "xfs").publish().target)
    assert "reflink=0" in features
    for feature in ("reflink", "rmapbt", "bigtime", "inobtcount", "nrext64", "exchange", "parent", "metadir"):
        assert f"{feature}=1" not in features


@pytest.mark.dealt
@pytest.mark.parametrize("size", [MIB, 4 * MIB, 64 * MIB])
def test_even_the_smallest_ext4_has_a_journal(driver, size):
    assert "has_journal" in run("dumpe2fs", "-h", inline(driver, size=size).publish().image)


def test_without_crash_safety_data_survives_restarts_and_a_reboot_empties_the_volume(driver):
    volume = inline(driver, crashSafe="false", group=2000).publish()
    assert "has_journal" not in run("dumpe2fs", "-h", volume.image)
    assert "nobarrier" in Path(f"/proc/fs/ext4/{Path(volume.mount().source).name}/options").read_text().split()
    save(volume.target / "file", b"\xa5" * 4096)
    driver.restart()
    assert os.listdir(volume.publish().target) == ["file"]
    driver.kill()
    driver.drop_mounts()
    with open(volume.image, "r+b") as image:
        image.write(b"\xff" * MIB)  # what a power loss may do to a file system with no journal
    driver.start()
    assert os.listdir(volume.publish().target) == []
    assert b"\xa5" * 64 not in volume.image.read_bytes()
    assert mode_and_group(volume.target) == (0o2777, 2000)
    assert is_allocated(volume.image)
    assert takes(volume.target / "file", SMALL["ext4"])


@pytest.mark.dealt
@pytest.mark.parametrize(
    ("fs_type", "attributes"),
    [("ext4", {}), ("ext4", {"crashSafe": "false"}), pytest.param("xfs", {}, marks=pytest.mark.xfs)],
)
def test_an_image_that_a_container_still_uses_gets_no_second_loop_device(driver, fs_type, attributes):
    volume = inline(driver, fs_type, **attributes).publish()
    with container(volume.target, driver.root / "in-container") as inside:
        run("umount", volume.target)
        (inside / "file").write_text("written meanwhile")
        driver.restart()
        assert (volume.publish().target / "file").read_text() == "written meanwhile"
        assert len(driver.loop_devices()) == 1
