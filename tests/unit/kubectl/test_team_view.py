"""Each command, for a user who has only the role `view` in one namespace."""

import pytest

from bulkhead.model import GIB
from tests.support.adoption import ADOPT, GATE, container, empty_dir, gate
from tests.unit.kubectl.samples import SCRATCH, event, pod

CLAIMED = {name: {"persistentVolumeClaim": {"claimName": name}} for name in ("ours", "theirs")}


@pytest.fixture(autouse=True)
def team(cluster, install):
    cluster.add_node("a", install())
    cluster.denied = {"get csidrivers", "list nodes", "get nodes", "get nodes/proxy", "get pods/proxy"}
    cluster.objects["namespaces"][0]["metadata"]["labels"] = {ADOPT: "whole-pod"}
    volumes = SCRATCH | CLAIMED | {"tmp": empty_dir("100Mi"), GATE: gate(adopt="whole-pod")}
    cluster.add(pod("app", volumes, spec={"containers": [container("main", "300Mi")]}))
    for name, driver in (("ours", "bulkhead.csi"), ("theirs", "ebs.csi.aws.com")):
        annotations = {"volume.kubernetes.io/storage-provisioner": driver}
        metadata = {"name": name, "namespace": "team", "annotations": annotations}
        cluster.add({"kind": "PersistentVolumeClaim", "metadata": metadata, "status": {"capacity": {"storage": "5Gi"}}})
    cluster.add(event("VolumeFull", 'Volume "tmp" is full.'), event("Pulled", 'Image "tmp" is there.'))


@pytest.mark.parametrize("command", ["volumes", "top -n team"])
def test_the_lists_give_each_ceiling_and_the_last_events(run, command):
    done = run(*command.split())
    assert done.out == (
        "POD  NAME     KIND     CEILING  LAST EVENT\n"
        "app  scratch  inline       1Gi  -\n"
        "app  ours     claim        5Gi  -\n"
        "app  tmp      adopted    200Mi  VolumeFull\n"
        "app  main     layer      600Mi  -\n"
        "\n"
        "The driver's latest events:\n"
        '  2026-01-01T00:00:00Z app VolumeFull: Volume "tmp" is full.\n'
    )
    assert (done.status, done.err.count("\n"), done.err.count("you lack the right")) == (0, 1, 1)


def test_top_falls_back_on_the_contexts_namespace(run):
    (found,) = run("top", "-ojson").json()["pods"]
    assert (found["pod"], found["heldBytes"], len(found["parts"])) == ("app", None, 4)


def test_the_json_has_the_usual_fields_with_no_usage(run):
    found = run("volumes", "-ojson").json()
    assert [found["volumes"][0][key] for key in ("volume", "sizeBytes", "usedBytes")] == ["scratch", GIB, None]
    assert found["volumes"][2]["lastEvent"]["reason"] == "VolumeFull"
    assert (found["layers"][0]["container"], len(found["gaps"])) == ("main", 1)


def test_a_ceiling_follows_growth_unless_it_was_refused_and_an_unbounded_layer_has_none(run, cluster):
    cluster.objects["pods"][-1]["metadata"]["annotations"] = {"bulkhead.csi/grow": "scratch=2Gi,tmp=9Gi"}
    cluster.add(
        event("VolumeNotGrown", 'Volume "tmp" cannot grow.'), event("LayerNotBounded", 'Container "main" runs.')
    )
    assert [row[3] for row in run("volumes").rows] == ["2Gi", "5Gi", "200Mi", "-"]


@pytest.mark.parametrize(
    ("arguments", "phrases"),
    [
        ("doctor", ["emptyDirs and layers of new pods", "Of 1 pod", "app VolumeFull"]),
        ("doctor app", ['"scratch" may hold 1Gi', 'container "main" may hold 600Mi', "VolumeFull", "nodes/proxy"]),
    ],
)
def test_doctor_checks_what_it_can_and_ends_with_one_line_about_rights(run, arguments, phrases):
    done = run(*arguments.split(), "-ojson")
    found = done.json()["findings"]
    assert [it["check"] for it in found if it["level"] == "skip"] == [found[-1]["check"]] == ["rights"]
    assert all(any(phrase in it["message"] for it in found) for phrase in phrases), found
    assert done.status == 0


def test_doctor_names_the_teams_pod_that_is_stuck(run, cluster):
    cluster.add(pod("stuck", SCRATCH, phase="Pending"))
    assert "kubectl bulkhead doctor stuck -n team" in run("doctor").out


def test_audit_gives_the_ceilings(run):
    found = run("audit", "-ojson").json()
    assert [(it["adoption"], it["sizeBytes"] >> 20) for it in found["emptyDirs"] + found["layers"]] == [
        ("adopted", 200),
        ("adopted", 600),
    ]
