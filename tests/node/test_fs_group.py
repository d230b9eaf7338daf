"""A claim's files follow the fsGroup of the pod that mounts it, as they do where kubelet applies it."""

import contextlib
import errno
import os
import stat
import struct
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from bulkhead.linux.files import opened
from tests.node import faults
from tests.node.kubelet import DISK_FS_TYPES, FS_TYPES, MIB, Claim, refused
from tests.node.workload import as_user, fill, run, shut_down
from tests.support.waiting import wait_until


def mode_and_group(path):
    return stat.S_IMODE(path.lstat().st_mode), path.lstat().st_gid


def groups_in(directory):
    return set(run("find", directory, "!", "-type", "l", "-printf", "%G\n").split())


def written_by_a_pod(claim, group=1000):
    first = claim.in_pod(group=group).publish()
    script = "umask 077 && mkdir -p a/b c && echo 1 > a/b/file && echo 2 > top && mkfifo c/fifo"
    assert as_user(script, first.target).returncode == 0
    first.unpublish()
    return claim


@pytest.mark.dealt
@pytest.mark.parametrize("fs_type", FS_TYPES)
@pytest.mark.parametrize("first_group", [1000, ""])
@pytest.mark.kernel
def test_a_pod_with_another_group_can_write_every_file(driver, fs_type, first_group):
    second = written_by_a_pod(Claim(driver, fs_type).create(), first_group).in_pod(group=2000).publish()
    assert groups_in(second.target) == {"2000"}
    assert [mode_and_group(second.target / name)[0] for name in ("a/b", "a/b/file", "c/fifo")] == [0o2770, 0o660, 0o660]
    assert as_user("echo 3 >> a/b/file && rm top && touch c/new", second.target, uid=2000).returncode == 0


def test_links_are_not_followed_and_no_file_stops_the_rest(driver):
    claim, outside = Claim(driver).create(), driver.root / "outside"
    outside.mkdir(0o700)
    (outside / "secret").touch(0o600)
    first = claim.in_pod(group=1000).publish()
    for name, to in {"directory": outside, "file": outside / "secret", "loop": "loop", "dangling": "none"}.items():
        (first.target / name).symlink_to(to)
    for name in ("immutable", "setuid", os.fsdecode(b"\xff\n")):
        (first.target / name).touch()
    (first.target / "setuid").chmod(0o4700)
    run("chattr", "+i", first.target / "immutable")
    second = claim.in_pod(group=2000).publish()
    assert [mode_and_group(path) for path in (outside, outside / "secret")] == [(0o700, 0), (0o600, 0)]
    assert mode_and_group(second.target / "setuid") == (0o4760, 2000)
    assert mode_and_group(second.target / os.fsdecode(b"\xff\n"))[1] == 2000


@pytest.mark.parametrize("fs_type", FS_TYPES)
def test_a_tree_of_any_width_and_depth_follows(driver, fs_type):
    claim = Claim(driver, fs_type, 300 * MIB).create()
    first = claim.in_pod(group=1000).publish()
    for number in range(600):
        (first.target / f"{number:040}" / "inner").mkdir(parents=True)
    with opened(first.target, os.O_RDONLY) as level:
        for _ in range(3000):  # longer than any path can be
            os.mkdir("d", dir_fd=level)
            with opened(f"/proc/self/fd/{level}/d", os.O_RDONLY) as below:
                os.dup2(below, level)
    assert groups_in(claim.in_pod(group=2000).publish().target) == {"2000"}


def test_the_same_group_no_group_or_a_reader_changes_nothing(driver):
    claim = written_by_a_pod(Claim(driver).create())
    for options in ({"group": 1000}, {}, {"group": 2000, "read_only": True}):
        assert mode_and_group(claim.in_pod(**options).publish().target / "top") == (0o600, 1000)


@pytest.mark.parametrize("fault", [faults.KILL, errno.EIO])
@pytest.mark.parametrize("next_group", [1000, 2000])
def test_after_a_change_that_failed_at_any_step_the_next_pod_gets_its_group(driver, fault, next_group):
    claim = written_by_a_pod(Claim(driver, "tmpfs").create())
    listed = claim.in_pod(group=2000)
    faults.plan(driver)
    listed.publish()
    steps = faults.steps(driver)
    assert steps.count("chown") == 7
    for step in range(len(steps)):
        claim.in_pod(group=1000).publish().unpublish()
        failed, following = claim.in_pod(group=2000), claim.in_pod(group=next_group)
        faults.plan(driver, step, fault)
        with contextlib.suppress(grpc.RpcError):
            failed.publish()
        if fault == faults.KILL:
            driver.restart()
        faults.past_recovery(following.publish)
        assert groups_in(following.target) == {str(next_group)}
        faults.past_recovery(following.unpublish)


def test_two_changes_that_are_both_cut_short_are_not_taken_for_none(driver):
    claim = written_by_a_pod(Claim(driver, "tmpfs").create())
    for group, done in ((2000, 6), (1000, 1)):  # the second gets as far as the root
        faults.plan(driver, ["chown", done], errno.EIO)
        with refused("UNAVAILABLE"):
            claim.in_pod(group=group).publish()
    assert groups_in(claim.in_pod(group=1000).publish().target) == {"1000"}


@pytest.mark.parametrize("fs_type", DISK_FS_TYPES)
@pytest.mark.kernel
def test_a_change_is_on_disk_when_the_publish_returns(driver, fs_type):
    claim = written_by_a_pod(Claim(driver, fs_type).create())
    first, second = claim.in_pod().publish(), claim.in_pod(group=2000)
    faults.plan(driver, ["chown", 1], faults.HANG)
    with ThreadPoolExecutor() as threads:
        threads.submit(second.publish)
        wait_until(lambda: faults.is_hanging(driver), "the root has changed")
        run("sync", "--file-system", first.target)
        faults.release(driver)
    shut_down(second.target)
    driver.reboot()
    assert groups_in(second.publish().target) == {"2000"}


@pytest.mark.kernel
def test_a_full_claim_whose_acls_cannot_be_rewritten_still_mounts(driver):
    claim = Claim(driver).create()
    first = claim.in_pod(group=1000).publish()
    # The owner, many users, the group, the mask and others. It is too long for the inode, so the files share a block.
    entries = [(1, -1), *((2, user) for user in range(40)), (4, -1), (16, -1), (32, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", tag, 4, user) for tag, user in entries)
    for name in ("a", "b"):
        (first.target / name).touch()
        os.setxattr(first.target / name, "system.posix_acl_access", acl)
    fill(first.target / "filler")
    assert groups_in(claim.in_pod(group=2000).publish().target) == {"2000"}


def test_a_group_that_a_pod_gave_the_root_itself_does_not_fool_the_next(driver):
    claim = Claim(driver).create()
    os.chown(claim.in_pod(group=1000).publish().target, -1, 7)
    assert claim.in_pod(group=1000).publish().target.stat().st_gid == 1000


def test_a_change_on_a_frozen_claim_is_given_up_and_made_after_the_thaw(make_driver):
    driver = make_driver("--controller", constants={"bulkhead.volumes.claim_mounts.WRITE_TIMEOUT": 0.3}).start()
    claim = written_by_a_pod(Claim(driver).create())
    first, second = claim.in_pod().publish(), claim.in_pod(group=2000)
    run("fsfreeze", "--freeze", first.target)
    with refused("UNAVAILABLE", "frozen"):
        second.publish()
    run("fsfreeze", "--unfreeze", first.target)
    faults.past_recovery(second.publish, "UNAVAILABLE")
    assert groups_in(second.target) == {"2000"}
