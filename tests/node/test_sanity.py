"""csi-sanity, the conformance suite of kubernetes-csi/csi-test."""

import json
import re
import subprocess

import pytest

from bulkhead.linux.syscalls import CAP_SYS_RESOURCE, has_capability
from tests.node.kubelet import FS_TYPES, GIB
from tests.support.needs import outside_program


def sanity(driver, *flags):
    """The names of the specs that passed. None may fail."""
    report = driver.root / "report.json"
    command = [
        outside_program("csi-sanity"),
        f"--csi.endpoint=unix://{driver.socket}",
        f"--csi.mountdir={driver.kubelet_dir}/mount",
        f"--csi.stagingdir={driver.kubelet_dir}/staging",
        f"--csi.testvolumesize={GIB // 2}",
        f"--ginkgo.json-report={report}",
        "--ginkgo.no-color",
        "--ginkgo.seed=1",
        *flags,
    ]
    result = subprocess.run(command, capture_output=True, text=True, timeout=240)
    assert result.returncode == 0, result.stdout[-8000:]
    print(re.search(r"\d+ Passed.*", result.stdout)[0])
    specs = json.loads(report.read_text())[0]["SpecReports"]
    return [
        " ".join([*spec["ContainerHierarchyTexts"], spec["LeafNodeText"]])
        for spec in specs
        if spec["State"] == "passed" and spec["LeafNodeType"] == "It"
    ]


@pytest.mark.parametrize("fs_type", FS_TYPES)
def test_csi_sanity_passes_over_the_whole_lifecycle(make_driver, fs_type):
    grows = fs_type != "ext4" or has_capability(CAP_SYS_RESOURCE)
    driver = make_driver("--controller", "--disk-budget=100%", f"--allow-growth={grows}").start()
    parameters = driver.root / "parameters.yaml"
    parameters.write_text("medium: Memory" if fs_type == "tmpfs" else f"csi.storage.k8s.io/fstype: {fs_type}")
    # It runs this on each target that it has published, and again after the unpublish.
    seen = driver.root / "seen"
    spy = driver.root / "check-path"
    spy.write_text(
        f'#!/bin/sh\nfindmnt -n -o FSTYPE --mountpoint "$1" >> {seen}\n'
        '[ -d "$1" ] && echo directory || echo not_found\n'
    )
    spy.chmod(0o755)
    passed = sanity(driver, f"--csi.testvolumeparameters={parameters}", f"--csi.checkpathcmd={spy}")
    assert {"Node Service should work", "Node Service should be idempotent"} <= set(passed)
    assert sum("NodeExpandVolume" in name for name in passed) == (4 if grows else 0)
    assert set(seen.read_text().split()) == {fs_type}
    assert not driver.leftovers()


def test_csi_sanity_passes_the_specs_that_need_no_controller(make_driver):
    needs_a_controller = r"\[Controller Server\]|should remove target path|does not exist on the specified path"
    passed = sanity(make_driver().start(), f"--ginkgo.skip={needs_a_controller}")
    assert len(passed) >= 13
