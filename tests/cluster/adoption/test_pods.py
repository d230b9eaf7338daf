"""Adopted pods, shaped like those of real charts, under a real kubelet."""

import json

import pytest

from bulkhead.model import MIB
from tests.cluster.harness.commands import eventually
from tests.cluster.harness.injectors import patched
from tests.cluster.harness.pods import BUSYBOX, IDLE, inline, pod_manifest
from tests.cluster.harness.workloads import holding
from tests.cluster.scheduling.admission import SCHEDULING_VALUES
from tests.support.adoption import ADOPT, ADOPTED, DEFAULT_SIZE, GUARD, empty_dir, sizes_in

CHART_VALUES = SCHEDULING_VALUES

SIZE = 64 * MIB
RESTRICTED_POD = {
    "runAsNonRoot": True,
    "runAsUser": 1001,
    "fsGroup": 2002,
    "seccompProfile": {"type": "RuntimeDefault"},
}
RESTRICTED = {"readOnlyRootFilesystem": True, "allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
FIVE = {name: empty_dir() for name in ("tmp", "plugins", "helm", "keyring")} | {"cache": empty_dir("1.2Gi")}


def running(name, script, mounts, **fields):
    """A container. `mounts` gives for each path a volume, or `volume/subPath`."""
    listed = [
        dict(zip(("name", "subPath"), source.split("/"), strict=False), mountPath=path)
        for path, source in mounts.items()
    ]
    return {"name": name, "image": BUSYBOX, "command": ["sh", "-ec", script], "volumeMounts": listed, **fields}


def web_server():
    """One volume in several subPaths, which an init container seeds."""
    seed = running(
        "seed", "mkdir /all/conf; echo seeded >/all/conf/site", {"/all": "shared"}, securityContext=RESTRICTED
    )
    mounts = {"/conf": "shared/conf", "/tmp": "shared/tmp", "/logs": "shared/logs"}
    main = running("main", f"cp /conf/site /logs/site; mktemp; {IDLE}", mounts, securityContext=RESTRICTED)
    volumes = {"shared": empty_dir()}
    return pod_manifest("web", volumes, initContainers=[seed], containers=[main], securityContext=RESTRICTED_POD)


def repository_server():
    """Five volumes, and a program that an init container copies into one of them."""
    copy = running("copy", "cp /bin/busybox /plugins/sh", {"/plugins": "plugins"}, securityContext=RESTRICTED)
    script = f"for each in {' '.join(FIVE)}; do /plugins/sh -c 'echo written' >/$each/f; done; {IDLE}"
    fields = {"container": {"securityContext": RESTRICTED}, "securityContext": RESTRICTED_POD}
    return pod_manifest("repo", FIVE, script=script, initContainers=[copy], **fields)


def build():
    """A privileged builder that unpacks a root file system, with device nodes and setuid programs."""
    script = "mknod /store/zero c 1 5; head -c 3 /store/zero | wc -c; grep ' /store ' /proc/mounts; df -i /store"
    fields = {"container": {"securityContext": {"privileged": True}}, "restartPolicy": "Never"}
    return pod_manifest("build", {"store": empty_dir()}, script=f"set -e; {script}", **fields)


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
    strict.apply(holding("Deployment", web_server()), holding("StatefulSet", repository_server()))
    team.apply(holding("Job", build()))
    team.create_pod("runaway", {"scratch": empty_dir()}, labels={"app": "runaway"})
    where = {"web": strict, "repo": strict, "build": team, "runaway": team}
    return {name: eventually(lambda n=name: where[n].pods(f"app={n}"), f"the pod of {name}")[0] for name in where}


def test_a_runaway_in_a_plain_empty_dir_gets_enospc_at_the_namespaces_size_and_lives(pods):
    pod = pods["runaway"].wait_running()
    assert 0.99 * SIZE <= pod.fill("/scratch") <= SIZE
    pod.sh("rm /scratch/fill; sync /scratch; echo again >/scratch/small")
    assert (pod.phase, pod.container_status()["restartCount"]) == ("Running", 0)


def test_a_deployment_with_sub_paths_runs_restricted(pods):
    pod = pods["web"].wait_running()
    assert eventually(lambda: pod.sh("cat /logs/site; stat -c %u:%g /logs/site"), "its file") == "seeded\n1001:2002"
    assert pod.mount("/tmp")[0].startswith("/dev/loop")


def test_a_stateful_set_with_five_volumes_runs_though_their_sizes_pass_the_budget(pods):
    pod = pods["repo"].wait_running()
    written = " ".join(f"/{name}/f" for name in FIVE)
    assert eventually(lambda: pod.sh(f"cat {written}"), "its files").split() == ["written"] * 5
    assert len({pod.mount(f"/{name}")[0] for name in FIVE}) == 5


def test_a_privileged_job_can_use_device_nodes_and_has_an_inode_for_each_kilobyte(pods):
    count, mount, _, inodes = pods["build"].wait_for_phase("Succeeded").logs().splitlines()
    device, _, _, options, *_ = mount.split()
    assert (count, device.rstrip("0123456789")) == ("3", "/dev/loop")
    assert {"nosuid", "nodev", "noexec"}.isdisjoint(options.split(","))
    assert int(inodes.split()[1]) >= SIZE // 1024


def test_the_workloads_keep_their_templates_and_one_revision(pods, strict, team):
    (replica_set,) = strict.get("replicasets")
    for owner in (
        replica_set,
        strict.get("deployment", "web"),
        strict.get("statefulset", "repo"),
        team.get("job", "build"),
    ):
        assert all("emptyDir" in volume for volume in owner["spec"]["template"]["spec"]["volumes"])
    assert len(strict.get("controllerrevisions")) == 1
    assert len(strict.pods(f"{ADOPTED}=true")) == 2


def test_an_injected_sidecar_gets_a_bounded_volume(team, webhook):
    pod = team.submit(meshed()).wait_running()
    assert eventually(lambda: pod.sh("cat /proxy/state", container="proxy"), "the sidecar's file") == "ready"
    done = pod.exec("dd", "if=/dev/zero", "of=/proxy/fill", "bs=1M", "count=65", container="proxy", check=False)
    assert "No space left on device" in done.stderr


def test_kubectl_drain_still_holds_back_and_the_guard_takes_nothing_on_the_node(cluster, lab, pods):
    pod = pods["web"].wait_running()
    drain = ["drain", cluster.node, "--dry-run=client", "--pod-selector=app=web"]
    assert (
        f"--delete-emptydir-data to override): {pod.namespace}/{pod.name}"
        in cluster.kubectl(*drain, check=False).stderr
    )
    cluster.kubectl(*drain, "--delete-emptydir-data")
    assert GUARD not in lab.sh(f"ls -R /var/lib/kubelet/pods/{pod.uid}/volumes")


def test_a_running_pod_can_be_debugged_and_resized(cluster, team):
    resources = {"resources": {"requests": {"cpu": "10m"}}}
    pod = team.create_pod("tuned", {"tmp": empty_dir()}, container=resources).wait_running()
    scope = f"--namespace={team.name}"
    cluster.kubectl(
        "debug", scope, pod.name, f"--image={BUSYBOX}", "--profile=general", "--container=debug", "--", "true"
    )
    more = {"spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": "20m"}}}]}}
    cluster.kubectl("patch", "pod", scope, pod.name, "--subresource=resize", f"--patch={json.dumps(more)}")
    assert sizes_in(pod.get()) == {"tmp": "64Mi"}


@pytest.mark.parametrize("side", ["--server-side=false", "--server-side"])
def test_a_bare_pod_can_be_applied_again_also_once_the_namespaces_label_is_gone(cluster, adopting, namespace, side):
    def apply(manifest, check=True):
        manifest["spec"]["schedulingGates"] = [{"name": "test/never"}]
        scope = f"--namespace={namespace.name}"
        return cluster.kubectl("apply", side, "--validate=false", scope, "-f-", stdin=json.dumps(manifest), check=check)

    def adopts():
        found = cluster.request("POST", f"/api/v1/namespaces/{namespace.name}/pods?dryRun=All", bare("probe")).json()
        return ADOPTED in found["metadata"]["labels"]

    namespace.label({ADOPT: "all"})
    eventually(adopts, "the label to count", interval=0.05)
    apply(bare("app"))
    volumes = namespace.pod("app").get()["spec"]["volumes"]
    assert sizes_in(namespace.pod("app").get()) == {"tmp": "10Gi", "cache": "1536Mi", "own": "8Mi"}
    apply(bare("app"))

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
