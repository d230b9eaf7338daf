"""A node whose disk fills up recovers by itself, as it does with plain emptyDirs. Each test has a lab of its own."""

import hashlib
import time

import pytest

from bulkhead.model import MIB
from tests.cluster.harness.commands import eventually
from tests.cluster.harness.disks import small_disk
from tests.cluster.harness.nodes import small_node
from tests.cluster.harness.pods import IDLE, inline, pod_manifest
from tests.node.full_disk import kept_full
from tests.support.adoption import empty_dir

pytestmark = pytest.mark.timeout(1200)

VOLUMES = {"v": empty_dir()}
WAIT_FOR_GO = "until test -e /v/go; do sleep 0.1; done"
# It carries on after errors, and commits for as long as it lives, which fills the log of a volume on a full disk.
SMALL_FILES = f"""
seq 1000 >/v/first; {WAIT_FOR_GO}; exec 2>/dev/null
while :; do
  n=$((n + 1)); mkdir /v/$n; cd /v/$n; touch $(seq 60); head -c BYTES /dev/zero >data; touch /v/go; sync /v/go
done
"""
TAKE_THE_DISK = f"""
{WAIT_FOR_GO}; exec 2>/dev/null
for size in 1G 64M 4M 256K 4K; do while n=$((n + 1)); fallocate -l $size /v/$n; do :; done; done
{IDLE}
"""
SYNCED = "seq 500000 >/v/synced; sync /v/synced /v"
SYNCED_DIGEST = hashlib.md5("".join(f"{number}\n" for number in range(1, 500001)).encode()).hexdigest()


@pytest.fixture
def node(scratch):
    with small_node(scratch, {"unreserved": {"enabled": True}}) as node:
        yield node


def priority(node, value):
    """Kubelet evicts the pods with the lowest priority first."""
    metadata = {"name": f"priority-{value}"}
    node.cluster.apply(
        {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": metadata, "value": value}
    )
    return {"priorityClassName": metadata["name"]}


def start_bystanders(node):
    """Start an adopted pod and a plain pod that kubelet evicts last."""
    fields = {"container": {"resources": {"requests": {"ephemeral-storage": "100Mi"}}}, **priority(node, 2000)}
    return synced([each.create_pod("bystander", VOLUMES, **fields) for each in (node.adopting, node.plain)])


def synced(pods):
    for pod in pods:
        pod.wait_running().sh(SYNCED)
    return pods


def wait_for_measurements(node, pods):
    """Kubelet goes by priority only among pods that it has measured, and that use more than they request."""

    def measured():
        uids = {each["podRef"]["uid"] for each in node.cluster.summary()["pods"] if each.get("volume")}
        return uids >= {pod.uid for pod in pods}

    eventually(measured, "kubelet to measure the pods", timeout=180, interval=1)


def waits_for_the_log(node):
    return "xlog_grant" in node.lab.sh("cat /proc/[0-9]*/stack 2>/dev/null || :")


def assert_recovers(node, bystanders, *, timeout):
    began = time.monotonic()
    eventually(lambda: node.disk.free() > 0.15, "the node to recover", timeout=timeout)
    print(f"The node recovered after {time.monotonic() - began:.0f} s")
    for pod in bystanders:
        assert (pod.phase, pod.container_status()["restartCount"]) == ("Running", 0)
        eventually(lambda pod=pod: pod.sh("seq 500000 >/v/later; sync /v/later; echo written"), "writes to work")
        assert pod.sh("md5sum /v/synced").split()[0] == SYNCED_DIGEST


@pytest.mark.parametrize("kind", [pytest.param("plain", marks=pytest.mark.release), "adopting"])
def test_kubelet_evicts_a_writer_and_then_the_pod_that_took_the_disk(node, kind):
    writer = getattr(node, kind).create_pod("writer", VOLUMES, script=SMALL_FILES.replace("BYTES", "0"))
    taker = node.plain.create_pod("taker", VOLUMES, script=TAKE_THE_DISK, **priority(node, 1000))
    bystanders = start_bystanders(node)
    wait_for_measurements(node, [writer.wait_running(), taker.wait_running(), *bystanders])
    (node.empty_dir(writer, "v") / "go").touch()
    eventually((node.empty_dir(writer, "v") / "20").exists, "the writer to be busy")
    (node.empty_dir(taker, "v") / "go").touch()
    eventually(lambda: node.free_bytes() < 20 * MIB, "the disk to be full", interval=0.05)
    assert_recovers(node, bystanders, timeout=120)
    eventually(lambda: taker.phase == "Failed", "the taker to have ended", timeout=20)
    assert writer.phase == "Failed"


@pytest.mark.release
def test_the_node_recovers_from_writers_that_fill_it_while_the_driver_is_down(node):
    script = SMALL_FILES.replace("BYTES", str(2 * MIB))
    writers = [node.adopting.create_pod(f"writer-{number}", VOLUMES, script=script) for number in range(3)]
    # Until the driver is back, an eviction may free nothing. So kubelet goes on to every pod that it may evict.
    volumes = {"thin": inline(size="1Gi", reserve="false"), "plain": empty_dir()}
    critical = {"priorityClassName": "system-cluster-critical"}
    bystanders = synced([node.plain.create_pod(name, {"v": volume}, **critical) for name, volume in volumes.items()])
    for writer in writers:
        writer.wait_running()
    node.disk.fill_to(0.3)
    time.sleep(2)  # so that the driver has set its limits for the space that is left
    for _ in range(4):  # kubelet then waits 40 s before the next start
        node.lab.sh(f"kill -KILL {eventually(node.driver_process, 'the driver to start', interval=0.02)}")
    for writer in writers:
        (node.empty_dir(writer, "v") / "go").touch()
    eventually(lambda: waits_for_the_log(node), "a writer to wait on the full disk", timeout=40)
    assert not node.driver_process()
    # Most of this time is kubelet's back-off before it starts the driver again.
    assert_recovers(node, bystanders, timeout=660)
    eventually(lambda: "Failed" in {each.phase for each in writers}, "a writer to have ended")


@pytest.mark.release
def test_a_pod_whose_volume_has_shut_down_is_replaced_despite_a_sidecar_and_a_disruption_budget(node):
    """The data dir has a disk of its own, so kubelet evicts nobody."""
    script = "while test -e /v/.; do n=$((n + 1)); mkdir /v/$n; touch /v /v/$n/file; sync /v; done 2>/dev/null; exit 1"
    template = pod_manifest("app", VOLUMES, script=script, labels={"app": "app"})
    containers = template["spec"]["containers"]
    containers.append(containers[0] | {"name": "sidecar", "command": ["sh", "-c", IDLE]})
    selector, metadata = {"matchLabels": {"app": "app"}}, {"name": "app"}
    spec = {"selector": selector, "template": {key: template[key] for key in ("metadata", "spec")}}
    with small_disk(node.lab, "/var/lib/data", "512M"), node.release.reconfigured({"dataDir": "/var/lib/data"}):
        node.adopting.label({"bulkhead.csi/adopt": "all"})
        node.adopting.apply(
            {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec},
            {
                "apiVersion": "policy/v1",
                "kind": "PodDisruptionBudget",
                "metadata": metadata,
                "spec": {"selector": selector, "minAvailable": 1},
            },
        )
        try:
            first = eventually(node.adopting.pods)[0].wait_running()
            with kept_full(node.lab.root / "var/lib/data"):
                event = first.wait_for_event("VolumeAbnormal", "The driver deleted pod", timeout=180)
            assert 'Volume "v" has shut down' in event["message"]
            first.wait_gone()
            (second,) = node.adopting.pods()
            assert second.wait_running().sh(f"{SYNCED}; md5sum /v/synced").split()[0] == SYNCED_DIGEST
        finally:
            node.cluster.kubectl("delete", "deployment", "app", f"-n{node.adopting.name}", "--cascade=foreground")
            node.release.wait_until_empty()
