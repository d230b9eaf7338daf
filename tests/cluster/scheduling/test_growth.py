"""Who may write the grow annotation, what is refused in it, and a real pod that grows."""

import sys
from pathlib import Path

import pytest

from bulkhead.errors import InvalidRequest
from bulkhead.model import MIB
from bulkhead.volumes.request.grow import parse_grow
from tests.cluster.harness.admission import admitted, denial, dry_run
from tests.cluster.harness.commands import eventually
from tests.cluster.harness.plugin import Plugin
from tests.cluster.harness.pods import inline, pod_manifest, throwaway_namespace
from tests.cluster.harness.workloads import holding
from tests.cluster.scheduling.admission import SCHEDULING_VALUES, policies_only

CHART_VALUES = SCHEDULING_VALUES

GROW = "bulkhead.csi/grow"
VOLUMES = {
    "scratch": inline(size="16Mi"),
    "cache": inline(size="1Gi", reserve="false"),
    "memory": inline(medium="Memory"),
    "plain": {"emptyDir": {}},
}
GATED = {"schedulingGates": [{"name": "test/never"}]}


def annotated(text, key=GROW, volumes=VOLUMES):
    manifest = pod_manifest("app", volumes, **GATED)
    manifest["metadata"]["annotations"] = {key: text}
    return manifest


def annotate(pod, text, subresource="", token=None):
    patch, kind = {"metadata": {"annotations": {GROW: text}}}, "application/merge-patch+json"
    return pod.cluster.request("PATCH", f"{pod.path}{subresource}", patch, content_type=kind, token=token)


@pytest.fixture(scope="module")
def team(policed):
    eventually(lambda: denial(dry_run(policed, annotated("scratch"))), "the policy", interval=0.1)
    return policed


@pytest.mark.parametrize(
    "text", ["scratch=2Gi", " scratch = 16Mi ,cache=1.5Gi,\n", "memory=64Mi", "cache=4Ti", ",", ""]
)
def test_the_policy_and_the_driver_take_it_as_people_type_it(team, text):
    assert admitted(team, annotated(text))["metadata"]["annotations"][GROW] == text
    assert len(parse_grow(text)) == text.count("=")


@pytest.mark.parametrize(
    ("text", "fix"),
    [
        *(
            (text, "such as scratch=2Gi,cache=4Gi")
            for text in ["2Gi", "scratch:2Gi", "=2Gi", "scratch=", "a=1Gi b=2Gi"]
        ),
        ("scratch=2GB", "write 2G or 2Gi"),
        ("scratch=2 gi", "write 2Gi"),
        ("scratch=500m", "write 500Mi"),
        ("scratch=-1Gi", "such as 64Mi"),
        ("scratch=1e999999999", "such as 64Mi"),
        ("scratch=1Gi,scratch=2Gi", "keep one"),
        (",".join(f"v{number}=1Gi" for number in range(65)), "at most 64"),
    ],
    ids=lambda text: text[:24],
)
def test_both_refuse_a_malformed_one_with_the_fix(team, text, fix):
    assert fix in denial(dry_run(team, annotated(text)))
    with pytest.raises(InvalidRequest, match=fix):
        parse_grow(text)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        *((f"{name}=2Gi", "name one of scratch, cache, memory") for name in ["scrach", "plain"]),
        ("scratch=8Mi", "never shrinks"),
        ("memory=2048", "counts bytes"),
        ("cache=5Ti", "at most 4Ti"),
        ("scratch=9Ei", "more than any node has"),
        ("scratch=2Gi" + " " * 200_000, "at most 4096 characters"),
    ],
    ids=lambda text: text[:24],
)
def test_what_could_never_be_done_is_refused_at_once(team, text, cause):
    assert cause in denial(dry_run(team, annotated(text)))


@pytest.mark.parametrize("kind", ["Deployment", "CronJob"])
def test_a_template_is_told_to_raise_its_size(team, kind):
    workload = holding(kind, annotated("scratch=2Gi"))
    workload["spec"].get("jobTemplate", workload)["spec"]["template"]["metadata"]["annotations"] = {GROW: "scratch=2Gi"}
    assert "raise the volume's size instead" in denial(dry_run(team, workload))


def test_the_namespaces_max_size_holds_for_each_changed_entry(cluster, team):
    with throwaway_namespace(cluster) as namespace:
        pod = namespace.submit(annotated("scratch=8Gi"))
        cluster.kubectl("annotate", "namespace", namespace.name, "bulkhead.csi/max-size=2Gi")
        assert "ask for at most 2Gi" in eventually(lambda: denial(dry_run(namespace, annotated("cache=3Gi"))), "it")
        assert "ask for at most 2Gi" in denial(annotate(pod, "scratch=9Gi"))
        assert annotate(pod, "scratch=8Gi,cache=2Gi").status == 200


def test_only_those_with_the_right_may_write_it_by_any_route(lab, cluster, driver, namespace, team):
    scope, account = f"--namespace={namespace.name}", f"--serviceaccount={namespace.name}:default"
    rights = ["--verb=create,patch", "--resource=pods,pods/status,pods/binding"]
    cluster.kubectl("create", "role", scope, "author", *rights)
    cluster.kubectl("create", "rolebinding", scope, "author", "--role=author", account)
    token = cluster.kubectl("create", "token", scope, "default").stdout.strip()
    pod = namespace.create_pod("app", VOLUMES, schedulerName="none")
    eventually(lambda: annotate(pod, None, token=token).status == 200, "the role to count")
    binding = {"metadata": annotated("scratch=2Gi")["metadata"], "target": {"name": cluster.node}}
    pods = f"/api/v1/namespaces/{namespace.name}/pods"
    for reply in (
        annotate(pod, "scratch=2Gi", token=token),
        annotate(pod, "scratch=2Gi", "/status", token),
        cluster.request("POST", f"{pods}?dryRun=All", annotated("scratch=2Gi"), token=token),
    ):
        assert "bind the ClusterRole bulkhead-grow" in denial(reply)
    assert "is for a pod" in denial(cluster.request("POST", f"{pod.path}/binding", binding, token=token))

    assert annotate(pod, "scratch=1Gi").status == 200
    assert annotate(pod, "scratch=1Gi", token=token).status == annotate(pod, None, token=token).status == 200
    cluster.kubectl("create", "rolebinding", scope, "grow", "--clusterrole=bulkhead-grow", account)
    eventually(lambda: annotate(pod, "scratch=2Gi", token=token).status == 200, "the right to count")


@pytest.mark.parametrize(
    ("values", "cause"),
    [({}, "growth.enabled"), ({"growth": {"enabled": True}, "maxVolumeSize": "1Gi"}, "ask for at most 1Gi")],
    ids=["off", "maxVolumeSize"],
)
def test_another_releases_own_settings_decide(driver, team, values, cause):
    manifest = annotated("v=2Gi", "other.csi/grow", {"v": inline(size="16Mi", driver="other.csi")})
    with policies_only(team, driver, "other", values):
        assert cause in eventually(lambda: denial(dry_run(team, manifest)), "its policy", interval=0.1)


def test_the_event_of_a_full_volume_gives_a_command_that_makes_room(cluster, namespace, team):
    pod = namespace.create_pod("db-0", {"scratch": inline(size="16Mi", medium="Memory")}).wait_running()
    pod.fill("/scratch")
    command = pod.wait_for_event("VolumeFull")["message"].split("`")[1]
    Plugin(cluster, Path(sys.executable).parent).shell(command)
    event = pod.wait_for_event("VolumeGrown")
    assert (event["type"], event["message"]) == ("Normal", 'Volume "scratch" grew from 16Mi to 32Mi.')
    assert pod.fill("/scratch") == 32 * MIB
    assert pod.container_status()["restartCount"] == 0
