"""`kubectl bulkhead` on a real bounded layer."""

import sys
from pathlib import Path

import pytest

from bulkhead.model import MIB
from tests.cluster.harness.layers import LAYERS_VALUES
from tests.cluster.harness.plugin import Plugin

CHART_VALUES = LAYERS_VALUES

CEILING = 32 * MIB


@pytest.fixture(scope="module")
def plugin(cluster):
    return Plugin(cluster, Path(sys.executable).parent)


@pytest.fixture(scope="module")
def full(team):
    pod = team.create_pod("full").wait_running()
    pod.fill("/tmp")
    return pod


def test_each_command_shows_a_full_layer_with_its_ceiling(plugin, team, full):
    (pod,) = plugin.json("top", "-n", team.name, "--interval=0")["pods"]
    layer = pod["parts"][0]
    assert (layer["kind"], layer["name"], layer["ceilingBytes"]) == ("layer", "main", CEILING)
    assert 0.95 * CEILING < pod["heldBytes"] < 1.05 * CEILING
    assert plugin.run("volumes", "-n", team.name).stdout.splitlines()[1].split()[:3] == ["full", "layer:main", "32Mi"]
    (audited,) = plugin.json("audit", "-n", team.name)["layers"]
    assert (audited["adoption"], audited["sizeBytes"], audited["usedBytes"]) == ("adopted", CEILING, layer["heldBytes"])
    assert any(it.startswith("warn layers") and "cannot grow" in it for it in plugin.findings("full", "-n", team.name))
    assert any(it.startswith("ok layers") and team.name in it for it in plugin.findings())


def test_the_role_view_is_enough_for_its_ceiling_and_its_event(plugin, team, full):
    team.cluster.kubectl("create", "rolebinding", "viewer", f"-n{team.name}", "--clusterrole=view", "--user=viewer")
    full.wait_for_event("LayerFull")
    for command in ("top", "volumes"):
        done = plugin.run(command, "-n", team.name, "--as=viewer")
        assert done.stdout.splitlines()[1].split() == ["full", "main", "layer", "32Mi", "LayerFull"]
        assert done.stderr.count("you lack the right") == 1
    for target in ([], ["full"]):
        *checked, last = plugin.findings(*target, "-n", team.name, "--as=viewer")
        assert any("LayerFull" in line for line in checked)
        assert last.startswith("skip rights")
