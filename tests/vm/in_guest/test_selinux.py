"""Volumes under SELinux. Debian's policy has no module for containers, so this relabels as a runtime would."""

import os

import pytest

from tests.node.kubelet import SMALL, Claim, inline, unreserved
from tests.node.workload import fill, run

LABEL = "system_u:object_r:var_lib_t:s0:c1,c2"


def label(path):
    return os.getxattr(path, "security.selinux").rstrip(b"\0").decode()


@pytest.mark.parametrize("kind", ["tmpfs", "ext4", "xfs", "unreserved", "claim"])
def test_a_volume_can_be_relabelled_keeps_its_labels_and_is_bounded(make_driver, kind):
    driver = make_driver("--controller", "--allow-unreserved").start()
    size = SMALL.get(kind, SMALL["xfs" if kind == "unreserved" else "ext4"])
    if kind == "claim":
        volume = Claim(driver).create().in_pod(group=2000)
    else:
        volume = unreserved(driver, size) if kind == "unreserved" else inline(driver, kind)
    target = volume.publish().target
    # Kubelet asks for a relabel only if the mount has this option.
    assert "seclabel" in run("findmnt", "--noheadings", "--output=OPTIONS", target).strip().split(",")
    run("chcon", "--recursive", LABEL, target)
    assert 0.97 * size <= fill(target / "file") <= size
    assert label(target / "file").split(":")[2] == "var_lib_t"
    (driver.restart if kind == "tmpfs" else driver.reboot)()
    assert label(volume.publish().target) == LABEL
    volume.unpublish()
