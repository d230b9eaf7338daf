"""Mount flags survive the remounts of the runtime and of kubelet, wherever those can bear it."""

import contextlib
import os
import subprocess

import pytest

from tests.node.commands import doctor
from tests.node.kubelet import FS_TYPES, Claim, inline, refused
from tests.node.workload import run
from tests.support.waiting import wait_until

FLAGS = {"ro": os.ST_RDONLY, "nosuid": os.ST_NOSUID, "nodev": os.ST_NODEV, "noexec": os.ST_NOEXEC}
DEFAULTS = {"nosuid", "nodev"}


def locked(volume):
    """The flags that a remount of a bind cannot clear, whichever of the others it keeps."""
    present = {name for name, bit in FLAGS.items() if os.statvfs(volume.target).f_flag & bit}
    (bind := volume.driver.root / "bind").mkdir(exist_ok=True)
    found = set()
    for flag in present:
        run("mount", "--bind", volume.target, bind)
        remount = ["mount", "-o", ",".join(["bind", "remount", *present - {flag}]), volume.target, bind]
        if subprocess.run(remount, capture_output=True).returncode:
            found.add(flag)
        run("umount", bind)
    return found


@contextlib.contextmanager
def shared_memory(*options):
    run("mount", "-t", "tmpfs", *options, "/dev/shm")
    try:
        yield
    finally:
        run("umount", "/dev/shm")


def put_on_path(driver, program, script):
    (directory := driver.root / "bin").mkdir(exist_ok=True)
    (directory / program).write_text(f"#!/bin/sh\n{script}\n")
    (directory / program).chmod(0o755)
    driver.environment["PATH"] = f"{directory}:{os.environ['PATH']}"


@pytest.mark.dealt
@pytest.mark.kernel
@pytest.mark.parametrize("fs_type", FS_TYPES)
def test_they_are_locked_for_each_kind_of_volume_also_after_a_reboot(driver, fs_type):
    claim = Claim(driver, fs_type, nodev="false").create()
    expected = {
        inline(driver, fs_type): DEFAULTS,
        inline(driver, fs_type, noexec="true", nosuid="false"): {"nodev", "noexec"},
        claim.in_pod(flags=["noexec", "ro", "noatime"]): {"nosuid", "noexec", "ro"},
        claim.in_pod(): {"nosuid"},
    }
    for _ in ("new", "after a reboot"):
        assert {volume: locked(volume.publish()) for volume in expected} == expected
        driver.reboot()


def test_a_volume_that_has_none_of_them_can_be_remounted_in_any_way(driver):
    volume = inline(driver, nosuid="false", nodev="false").publish()
    run("mount", "-o", "bind,remount,noatime", volume.target)
    assert os.statvfs(volume.target).f_flag & os.ST_NOATIME


def test_the_lock_keeps_no_mount_of_the_node_alive(driver):
    volume = inline(driver).publish()
    driver.restart()
    volume.unpublish()
    assert not driver.leftovers()


def test_under_an_old_runc_only_noexec_is_locked(make_driver):
    with shared_memory("-o", "nosuid,nodev,noexec", "shm"):
        driver = make_driver("--controller").start()
        assert doctor(driver)[1]["mount flags"][0] == "warn"
    assert locked(inline(driver).publish()) == locked(Claim(driver).create().in_pod(flags=["ro"]).publish()) == set()
    assert locked(inline(driver, noexec="true").publish()) == DEFAULTS | {"noexec"}


@pytest.mark.parametrize(("version", "expected"), [("1.1.5+ds1", set()), ("1.2.0", DEFAULTS), ("1.10.1", DEFAULTS)])
def test_a_driver_that_is_in_no_pod_asks_runc(make_driver, version, expected):
    put_on_path(driver := make_driver(), "runc", f"echo runc version {version}; echo spec: 1.0.2")
    with shared_memory("-o", "nosuid", "tmpfs"):
        driver.start()
    assert locked(inline(driver, "tmpfs").publish()) == expected


@pytest.mark.parametrize(("version", "expected"), [("v1.32.10-eks-1", set()), ("v1.33.0", DEFAULTS)])
def test_kubelets_version_counts_also_after_a_reboot_with_no_api(make_driver, api, version, expected):
    api.node["nodeInfo"] = {"kubeletVersion": version}
    volume = inline(driver := api.serve(make_driver())).publish()
    assert locked(volume) == expected
    assert ("kubelet to 1.33" in doctor(driver)[1]["mount flags"][1]) == (not expected)
    api.token = "another"
    driver.reboot()
    wait_until(lambda: "Cannot read this node" in driver.log, "the API has refused it")
    assert locked(volume.publish()) == expected


def test_without_user_namespaces_noexec_is_refused_and_the_rest_works(driver):
    earlier = inline(driver, noexec="true").publish()
    put_on_path(driver, "unshare", "echo unshare: unshare failed: No space left on device >&2; exit 1")
    driver.reboot()
    for volume in (inline(driver, noexec="true"), Claim(driver).create().in_pod(flags=["noexec"])):
        with refused("FAILED_PRECONDITION", "noexec would not hold", "user.max_user_namespaces"):
            volume.publish()
        assert not volume.target.exists()
    assert locked(inline(driver).publish()) == set()
    assert os.statvfs(earlier.publish().target).f_flag & os.ST_NOEXEC
    verdict, finding = doctor(driver, PATH=driver.environment["PATH"])[1]["mount flags"]
    assert (verdict, "user.max_user_namespaces" in finding) == ("warn", True)
