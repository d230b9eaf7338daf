"""On Debian 12's containerd 1.6 and runc 1.1, which cannot make a read-only mount of one whose flags are locked."""

import itertools

from bulkhead.model import MIB
from tests.cluster.harness.commands import eventually
from tests.cluster.harness.flags import KINDS, VIEWS, flags_seen, viewer, views_that_run_a_program
from tests.cluster.harness.layers import LAYERS_VALUES, wait_until_whole_pod
from tests.support.adoption import ADOPT
from tests.support.needs import need

LAB_SETTINGS = {"LAB_RUNTIME": "/usr/bin"}
CHART_VALUES = {"unreserved": {"enabled": True}} | LAYERS_VALUES


def test_the_lab_has_the_old_runtime(lab):
    need(lab.runtime() == [(1, 6), (1, 1)], "this module is for Debian 12's containerd and runc in /usr/bin")


def test_with_the_defaults_every_view_starts_and_is_bounded(namespace):
    pod = viewer(namespace, "app", {name: make() for name, make in KINDS.items()})
    reader = namespace.create_pod("reader", {"sealed": {"csi": KINDS["ext4"]()["csi"] | {"readOnly": True}}})
    seen = flags_seen(pod.wait_running())
    assert seen.keys() == set(itertools.product(VIEWS, KINDS))
    assert all(seen[place] == {"nosuid", "nodev"} for place in itertools.product(["whole", "part"], KINDS))
    assert all(0.97 * 8 * MIB <= pod.fill(f"/whole/{name}") <= 8 * MIB for name in ("memory", "ext4", "unreserved"))
    assert "Read-only file system" in reader.wait_running().exec("touch", "/sealed/file", check=False).stderr


def test_noexec_holds_or_the_container_does_not_start(namespace):
    volumes = {name: KINDS[name](noexec="true") for name in ("memory", "ext4")}
    writer = viewer(namespace, "writer", volumes, ["whole", "part"])
    reader = viewer(namespace, "reader", volumes, ["read-only"], restartPolicy="Never")
    assert len(flags_seen(writer.wait_running())) == 4
    assert views_that_run_a_program(writer) == set()
    ended = eventually(lambda: reader.container_status().get("state", {}).get("terminated"), "it to be refused")
    assert (ended["reason"], "operation not permitted" in ended["message"]) == ("StartError", True)


def test_with_no_nri_a_whole_pod_runs_and_is_reported(driver, namespace):
    namespace.label({ADOPT: "whole-pod"})
    wait_until_whole_pod(namespace)
    namespace.create_pod("app").wait_running().wait_for_event("LayerNotBounded", "layers need containerd with NRI on")
    eventually(lambda: driver.metric("bulkhead_layer_unbounded", pod="app"), "its series")
    assert driver.metric("bulkhead_runtime_connected") == 0


def test_doctor_says_what_is_lost(driver):
    found = driver.pod().exec("bulkhead", "doctor", check=False).stdout
    assert "warn  mount flags          read-only mounts lose nosuid and nodev" in found
