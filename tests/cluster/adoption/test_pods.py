"""Adopted pods under a real kubelet: at their ceilings, and in the hands of the usual tools."""

import json

import pytest

from bulkhead.model import MIB
from tests.cluster.harness.admission import admitted, wait_until_adopting
from tests.cluster.harness.commands import eventually
from tests.cluster.harness.injectors import patched
from tests.cluster.harness.pods import BUSYBOX, IDLE, inline, pod_manifest
from tests.cluster.harness.shapes import FIVE, repository_server, running, web_server
from tests.cluster.harness.workloads import holding
from tests.cluster.scheduling.admission import SCHEDULING_VALUES
from tests.support.adoption import ADOPT, ADOPTED, DEFAULT_SIZE, GATE, HEADROOM, empty_dir, gate_in

CHART_VALUES = SCHEDULING_VALUES

SIZE = 64 * MIB


def meshed():
    proxy = running("proxy", f"echo ready >/proxy/state; {IDLE}", {"/proxy": "proxy"})
    changes = {"/spec/volumes": [{"name": "proxy", **empty_dir()}], "/spec/containers/-": proxy}
    return patched(pod_manifest("meshed"), changes)


def bare(name):
    volumes = {"tmp": empty_dir(), "cache": empty_dir("1.5Gi"), "own": inline(size="8Mi", medium="Memory")}
    return pod_manifest(name, volumes, automountServiceAccountToken=True, labels={"app": name})


@pytest.fixture(scope="module")
def team(adopting, namespace_with):
    return namespace_with(labels={ADOPT: "all"}, annotations={DEFAULT_SIZE: "64Mi"})


@pytest.fixture(scope="module")
def strict(adopting, namespace_with):
    return namespace_with(labels={ADOPT: "all", "pod-security.kubernetes.io/enforce": "restricted"})


@pytest.fixture(scope="module")
def pods(team, strict):
    """All are started at once."""
    strict.apply(holding("Deployment", web_server(IDLE)), holding("StatefulSet", repository_server(IDLE)))
    greedy = pod_manifest("greedy", {"v": empty_dir("10Mi")}, script="cat /dev/zero >/v/file; :", restartPolicy="Never")
    # With the default headroom it would write 128Mi, which gives kubelet time to evict it first.
    job = holding("Job", greedy)
    job["spec"]["template"]["metadata"]["annotations"] = {HEADROOM: "100%"}
    team.apply(job)
    team.create_pod("runaway", {"scratch": empty_dir()}, labels={"app": "runaway"})
    tight = pod_manifest("tight", {"small": empty_dir("4Mi"), "large": empty_dir("20Mi")}, labels={"app": "tight"})
    team.submit(tight | {"metadata": tight["metadata"] | {"annotations": {HEADROOM: "0"}}})
    where = {"web": strict, "repo": strict, "greedy": team, "runaway": team, "tight": team}
    return {name: eventually(lambda n=name: where[n].pods(f"app={n}"), f"the pod of {name}")[0] for name in where}


def in_summary(pod):
    """Kubelet's figures for the pod, and those of its volumes by name."""
    (found,) = (each for each in pod.cluster.summary()["pods"] if each["podRef"]["uid"] == pod.uid)
    assert "volume" in found, "kubelet has not measured its volumes yet"
    return found["ephemeral-storage"]["usedBytes"], {each["name"]: each["usedBytes"] for each in found["volume"]}


def test_a_runaway_gets_enospc_at_the_namespaces_size_and_lives_and_kubelet_counts_it_once(pods):
    pod = pods["runaway"].wait_running()
    taken = pod.fill("/scratch")
    assert 0.97 * SIZE <= taken <= SIZE
    eventually(lambda: in_summary(pod)[1] == {"scratch": pytest.approx(taken, abs=MIB), GATE: 0}, "kubelet's figure")
    assert in_summary(pod)[0] == pytest.approx(taken, abs=MIB)
    pod.sh("rm /scratch/fill; sync /scratch; echo again >/scratch/small")
    assert (pod.phase, pod.container_status()["restartCount"]) == ("Running", 0)


def test_with_no_headroom_the_write_fails_where_kubelet_does_not_evict(pods):
    pod, limits = pods["tight"].wait_running(), {"small": 4 * MIB, "large": 20 * MIB}
    taken = {name: pod.fill(f"/{name}") for name in limits}
    eventually(lambda: all(in_summary(pod)[1][name] >= taken[name] for name in limits), "kubelet's figures")
    assert all(0.97 * limit <= in_summary(pod)[1][name] <= limit for name, limit in limits.items())
    assert pod.phase == "Running"


def test_a_job_that_met_its_ceiling_and_ended_at_once_has_a_warning(team, pods):
    assert "No space left on device" in pods["greedy"].wait_for_phase("Succeeded").logs()
    (event,) = eventually(lambda: team.events("greedy", "VolumeFull"), "the Job's event", timeout=20)
    assert event["message"].startswith(f'Volume "v" was full before pod {pods["greedy"].name} ended.')
    pods["greedy"].wait_for_event("VolumeFull", "was full before")


def test_a_deployment_with_sub_paths_runs_restricted(pods):
    assert pods["web"].wait_running().mount("/tmp")[0].startswith("/dev/loop")


def test_a_stateful_set_with_five_volumes_runs_though_their_sizes_pass_the_budget(pods):
    pod = pods["repo"].wait_running()
    assert len({pod.mount(f"/{name}")[0] for name in FIVE}) == 5


def test_the_gate_leaves_nothing_in_the_root_and_cannot_be_written(pods):
    pod = pods["runaway"].wait_running()
    assert GATE not in pod.sh("ls -A /")
    assert "Read-only file system" in pod.exec("touch", f"/dev/.{GATE}/file", check=False).stderr


def test_both_doctors_check_kubelets_layout(lab, driver):
    assert "ok    emptyDirs            kubelet keeps them where" in driver.pod().exec("bulkhead", "doctor").stdout
    port = driver.pod().get()["spec"]["containers"][0]["ports"][0]["containerPort"]
    assert driver.cluster.read(f"{driver.pod().path}:{port}/proxy/volumes").json()["layoutFault"] is None
    plugin = f"/var/lib/kubelet/pods/{driver.pod().uid}/plugins/kubernetes.io~empty-dir"
    lab.sh(f"mv {plugin} {plugin}-2")
    try:
        assert "FAIL  emptyDirs" in driver.pod().exec("bulkhead", "doctor", check=False).stdout
    finally:
        lab.sh(f"mv {plugin}-2 {plugin}")


def test_the_workloads_keep_their_templates_and_one_revision(pods, strict, team):
    (replica_set,) = strict.get("replicasets")
    for owner in (
        replica_set,
        strict.get("deployment", "web"),
        strict.get("statefulset", "repo"),
        team.get("job", "greedy"),
    ):
        assert all("emptyDir" in volume for volume in owner["spec"]["template"]["spec"]["volumes"])
    assert len(strict.get("controllerrevisions")) == 1
    assert len(strict.pods(f"{ADOPTED}=true")) == 2


def test_an_injected_sidecar_gets_a_bounded_volume(team, webhook):
    pod = team.submit(meshed()).wait_running()
    assert eventually(lambda: pod.sh("cat /proxy/state", container="proxy"), "the sidecar's file") == "ready"
    done = pod.exec("dd", "if=/dev/zero", "of=/proxy/fill", "bs=1M", "count=65", container="proxy", check=False)
    assert "No space left on device" in done.stderr


def test_kubectl_drain_still_holds_back(cluster, pods):
    pod = pods["web"].wait_running()
    drain = ["drain", cluster.node, "--dry-run=client", "--pod-selector=app=web"]
    assert (
        f"--delete-emptydir-data to override): {pod.namespace}/{pod.name}"
        in cluster.kubectl(*drain, check=False).stderr
    )
    cluster.kubectl(*drain, "--delete-emptydir-data")


def test_a_running_pod_can_be_debugged_and_resized(cluster, team):
    resources = {"resources": {"requests": {"cpu": "10m"}}}
    pod = team.create_pod("tuned", {"tmp": empty_dir()}, container=resources).wait_running()
    scope = f"--namespace={team.name}"
    cluster.kubectl(
        "debug", scope, pod.name, f"--image={BUSYBOX}", "--profile=general", "--container=debug", "--", "true"
    )
    more = {"spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": "20m"}}}]}}
    cluster.kubectl("patch", "pod", scope, pod.name, "--subresource=resize", f"--patch={json.dumps(more)}")
    eventually(lambda: "Completed" in str(pod.get()["status"].get("ephemeralContainerStatuses")), "the debugger")
    assert pod.fill("/tmp") <= SIZE


@pytest.mark.parametrize("side", ["--server-side=false", "--server-side"])
def test_a_bare_pod_can_be_applied_again_also_once_the_namespaces_label_is_gone(cluster, adopting, namespace, side):
    def apply(manifest, check=True):
        manifest["spec"]["schedulingGates"] = [{"name": "test/never"}]
        scope = f"--namespace={namespace.name}"
        return cluster.kubectl("apply", side, "--validate=false", scope, "-f-", stdin=json.dumps(manifest), check=check)

    def adopts():
        return ADOPTED in admitted(namespace, bare("probe"))["metadata"]["labels"]

    namespace.label({ADOPT: "all"})
    wait_until_adopting(namespace)
    apply(bare("app"))
    volumes = namespace.pod("app").get()["spec"]["volumes"]
    stored = namespace.pod("app").get()
    assert gate_in(stored)
    apply(bare("app"))
    assert namespace.pod("app").get()["spec"] == stored["spec"]

    namespace.label({ADOPT: None})
    eventually(lambda: not adopts(), "new pods to be left alone", interval=0.05)
    newer = bare("app")
    newer["spec"]["containers"][0]["image"] = "app:2"
    apply(newer)
    stored = namespace.pod("app").get()
    assert (stored["spec"]["containers"][0]["image"], stored["spec"]["volumes"]) == ("app:2", volumes)
    assert stored["metadata"]["labels"][ADOPTED] == "true"

    newer["spec"]["volumes"][1] |= empty_dir("2Gi")
    assert "Forbidden" in apply(newer, check=False).stderr
