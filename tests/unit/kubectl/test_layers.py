"""Containers' writable layers, in `audit`, `volumes` and `doctor`."""

import pytest

from bulkhead.model import GIB, MIB
from tests.support.adoption import ADOPT, GATE, container, gate
from tests.support.stand_in import volume_report
from tests.unit.kubectl.samples import ADOPTING, event, findings, has, owner, pod
from tests.unit.kubectl.summaries import layer_report, pod_stats, summary

WHOLE = {GATE: gate(adopt="whole-pod")}
UNBOUNDED = {"namespace": "team", "pod": "app", "podUid": "uid-app", "container": "main", "cause": "NRI is off"}


@pytest.fixture
def node(cluster, install):
    """Adds a node whose driver reports that, to a cluster whose namespace is labelled whole-pod."""

    def add(*, enabled=True, **report):
        daemons = install(**ADOPTING)
        (driver,) = (it for it in daemons["spec"]["template"]["spec"]["containers"] if it["name"] == "driver")
        driver["env"] = [it for it in driver["env"] if it["name"] != "BULKHEAD_BOUND_LAYERS"]
        driver["env"].append({"name": "BULKHEAD_BOUND_LAYERS", "value": str(enabled).lower()})
        cluster.objects["namespaces"][0]["metadata"]["labels"] = {ADOPT: "whole-pod"}
        cluster.add_node("a", daemons, **report)
        cluster.add(pod("app", WHOLE))
        cluster.summaries["a"] = summary(pod_stats("app", layer=5 * MIB))

    return add


def test_audit_shows_what_each_layer_holds_and_would_get(run, cluster):
    cluster.add(pod("build", {}), pod("idle", {}), pod("agent", {}, ownerReferences=owner("DaemonSet", "logs")))
    cluster.add(pod("limited", {}, spec={"containers": [container("main", "1Gi")]}))
    held = {"build": 12 * GIB, "idle": 4096, "agent": 2 * MIB, "limited": 100 * MIB}
    cluster.summaries["a"] = summary(*(pod_stats(name, layer=size) for name, size in held.items()))
    assert run("audit").out == (
        "WORKLOAD     LAYER OF  LIMIT   USED  SUGGEST   GETS  WHOLE-POD\n"
        "ds/logs      main          -    2Mi    256Mi      -  no: node's pod\n"
        "pod/build    main          -   12Gi     32Gi  !10Gi  if labelled\n"
        "pod/limited  main        1Gi  100Mi    256Mi    2Gi  if labelled\n"
        "\n"
        "4 layers: 0 bounded, 3 that whole-pod would bound, and 1 that it would leave alone. -o wide also\n"
        "lists those that are not seen to hold 1Mi.\n"
        "  node's pod: Static, DaemonSet and system-critical pods must start while the driver is down.\n"
        "\n"
        'warning: The layer of container "main" of Pod team/build holds 12Gi, and would get only 10Gi, from\n'
        "         its default size. Raise that to 32Gi.\n"
        "\n"
        "To bound the layers of new pods:\n"
        "  helm upgrade bulkhead deploy/chart -n kube-system --reuse-values --set layers.enabled=true\n"
        "  kubectl annotate namespace team --overwrite bulkhead.csi/default-size=32Gi\n"
        "  kubectl label namespace team --overwrite bulkhead.csi/adopt=whole-pod\n"
    )
    assert "pod/idle" in run("audit", "-owide").out


def test_audit_offers_no_label_that_would_break_a_container(run, cluster):
    cluster.add(pod("app", {}, spec={"containers": [container("main", "1Gi")]}))
    cluster.summaries["a"] = summary(pod_stats("app", layer=3 * GIB))
    found = run("audit", "-ojson").json()
    assert (found["layers"][0]["tooSmall"], found["nextForLayers"]) == (True, [])


@pytest.mark.parametrize(
    ("report", "expected"),
    [
        ({"layers": [layer_report("app", 7 * MIB, 3 * GIB)]}, ("adopted", 7 * MIB, 3 * GIB, None)),
        ({"unboundedLayers": [UNBOUNDED]}, ("not bounded", 5 * MIB, 10 * GIB, "NRI is off")),
        ({"enabled": False}, ("not bounded", 5 * MIB, 10 * GIB, "layers.enabled is off")),
    ],
)
def test_audit_believes_the_driver_and_not_the_gate(run, node, report, expected):
    node(**report)
    (layer,) = run("audit", "-ojson").json()["layers"]
    assert (layer["adoption"], layer["usedBytes"], layer["sizeBytes"], layer["whyNot"]) == expected


def test_volumes_lists_layers_among_the_volumes(run, node):
    node(volumes=[volume_report("app", MIB)], layers=[layer_report("app", 512 * MIB)])
    assert [row[:4] for row in run("volumes").rows] == [
        ["app", "layer:main", "1Gi", "512Mi"],
        ["app", "scratch", "1Gi", "1Mi"],
    ]
    found = run("volumes", "-ojson").json()
    assert ([it["volume"] for it in found["volumes"]], [it["container"] for it in found["layers"]]) == (
        ["scratch"],
        ["main"],
    )


FULL = {"layers": [layer_report("app", GIB)]}


@pytest.mark.parametrize(
    ("report", "target", "start", "phrase"),
    [
        ({}, "", "ok layers", "bounded in team"),
        ({"enabled": False}, "", "warn layers", "--set layers.enabled=true"),
        ({"layersFault": "the runtime is CRI-O"}, "", "FAIL layers", "node a: the runtime is CRI-O."),
        ({"unboundedLayers": [UNBOUNDED]}, "", "warn layers", "team/app/main. The cause: NRI is off."),
        (FULL, "", "warn volumes", "team/app/layer:main"),
        ({"layers": [layer_report("app", MIB)]}, "app", "ok layers", "holds 1Mi of 1Gi"),
        (FULL, "app", "warn layers", "cannot grow. Delete files, or raise the container's ephemeral-storage limit"),
        ({"layers": [layer_report("app", None, fault="EIO")]}, "app", "FAIL layers", "EIO"),
        ({"unboundedLayers": [UNBOUNDED]}, "app", "warn layers", "no ceiling: NRI is off."),
        ({"layersFault": "the runtime is CRI-O"}, "app", "warn layers", "CRI-O"),
        ({"enabled": False}, "app", "warn layers", "layers.enabled is off"),
        ({}, "app", "note events", "LayerFull"),
    ],
)
def test_doctor_reports_on_layers(run, cluster, node, report, target, start, phrase):
    node(**report)
    cluster.add(event("LayerFull", 'The layer of container "main" is full.'))
    found = findings(run, *target.split())
    assert has(found, start, phrase), found
