"""Eviction with `eviction=enforce`. The pods start together, because kubelet's figures take a while."""

import pytest

from tests.cluster.harness.commands import eventually
from tests.cluster.harness.pods import IDLE, inline, pod_manifest

CHART_VALUES = {"eviction": "enforce"}

EVICTIONS = "bulkhead_evictions_total"
EMPTY_DIR = {"emptyDir": {}}
AT_HALF = {"scratch": inline(size="16Mi", evictAt="50%")}


def write(path, mebibytes):
    return f"dd if=/dev/zero of={path} bs=1M count={mebibytes} 2>/dev/null"


def limited(limit):
    return {"resources": {"limits": {"ephemeral-storage": limit}}}


@pytest.fixture(scope="module")
def pods(cluster, module_namespace):
    def start(name, volumes, *steps, **fields):
        return module_namespace.create_pod(name, volumes, script="; ".join([*steps, IDLE]), **fields)

    template = pod_manifest("", AT_HALF, script=f"{write('/scratch/f', 9)}; {IDLE}", nodeName=cluster.node)
    job = {"backoffLimit": 0, "template": {"spec": template["spec"] | {"restartPolicy": "Never"}}}
    budget = {"minAvailable": 1, "selector": {"matchLabels": {"guarded": "yes"}}}
    module_namespace.apply(
        {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "filler"}, "spec": job},
        {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "keep-one"}, "spec": budget},
    )
    pods = [
        start(
            "within",
            {"scratch": inline(size="16Mi"), "shm": inline(size="64Mi", medium="Memory"), "cache": EMPTY_DIR},
            *(write("/cache/f", 24), write("/shm/f", 60), write("/scratch/f", 17)),
            container=limited("48Mi"),
        ),
        start(
            "sum",
            {"scratch": inline(size="40Mi"), "cache": EMPTY_DIR},
            *(write("/scratch/f", 32), write("/cache/f", 32)),
            container=limited("48Mi"),
        ),
        start(
            "unlinked",
            {"scratch": inline(size="32Mi")},
            "exec 3>/scratch/f; rm /scratch/f; dd if=/dev/zero bs=1M count=20 >&3",
            container=limited("16Mi"),
        ),
        start("brim-ext4", {"scratch": inline(size="16Mi", evictAt="100%")}, write("/scratch/f", 17)),
        start("brim-xfs", {"scratch": inline(size="300Mi", evictAt="100%", fs_type="xfs")}, write("/scratch/f", 301)),
        start("guarded", AT_HALF, labels={"guarded": "yes"}),
        start("cut-off", AT_HALF),
    ]
    return {pod.name: pod for pod in pods}


def wait_evicted(pod):
    """The message of the event that came before the eviction."""
    message = pod.wait_for_event("Evicting")["message"]
    pod.wait_gone()
    return message


def test_evict_at_evicts_and_the_owner_is_told(pods, module_namespace, driver):
    [event] = eventually(lambda: module_namespace.events("filler", "Evicting"), "an event on the job")
    assert event["involvedObject"]["kind"] == "Job"
    assert "its evictAt is 8Mi" in event["message"]
    eventually(lambda: module_namespace.get("job", "filler")["status"].get("failed"), "the job to lose its pod")
    assert driver.metric(EVICTIONS, reason="evict_at") >= 1


@pytest.mark.parametrize("name", ["brim-ext4", "brim-xfs"])
def test_evict_at_100_percent_is_reached_by_a_full_file_system(pods, name):
    assert "evictAt" in wait_evicted(pods[name])


def test_an_unlinked_open_file_counts(pods):
    assert "above its ephemeral-storage limit of 16Mi" in wait_evicted(pods["unlinked"])
    assert 'Volume "scratch" can hold 32Mi' in pods["unlinked"].wait_for_event("VolumeLargerThanLimit")["message"]


def test_a_disruption_budget_holds_until_it_is_removed(pods, cluster, module_namespace):
    pod = pods["guarded"].wait_running()
    eventually(lambda: module_namespace.get("pdb", "keep-one").get("status", {}).get("currentHealthy"), "the budget")
    pod.sh(write("/scratch/f", 9))
    pod.wait_for_event("EvictionBlocked", containing="keep-one")
    assert "deletionTimestamp" not in pod.get()["metadata"]
    cluster.kubectl("delete", "pdb", "keep-one", f"--namespace={module_namespace.name}")
    wait_evicted(pod)


def test_a_volume_and_an_emptydir_that_pass_the_limit_only_together_evict(pods, driver):
    message = wait_evicted(pods["sum"])
    assert "its Disk volumes hold 32Mi and its logs, writable layers and emptyDirs 32" in message
    assert driver.metric(EVICTIONS, reason="ephemeral_storage") >= 1
    assert driver.metric("bulkhead_kubelet_summary_available") == 1


def test_a_pod_within_its_limit_is_left_alone_though_its_volume_is_full(pods):
    pod = pods["within"]
    pod.wait_for_event("VolumeFull", containing='"scratch"')
    wait_evicted(pods["sum"])  # started no sooner, so the driver has had time to judge both
    assert not pod.events("Evicting")
    assert pod.phase == "Running"


def test_eviction_and_memory_sizing_recover_after_the_api_server_was_unreachable(pods, lab, driver, module_namespace):
    known = pods["cut-off"].wait_running()
    with lab.api_unreachable():
        limit = {"resources": {"limits": {"memory": "64Mi"}}}
        sized = module_namespace.create_pod("sized", {"shm": inline(size="8Mi", medium="Memory", evictAt="50%")})
        unsized = module_namespace.create_pod("unsized", {"shm": inline(medium="Memory")}, container=limit)
        known.sh(write("/scratch/f", 9))
        unsized.wait_for_event("FailedMount", containing="code = Unavailable")
        sized.wait_running().sh(write("/shm/f", 5))
        eventually(lambda: f"Cannot evict {known.namespace}/cut-off" in driver.logs(), "a failed eviction call")
        assert "deletionTimestamp" not in known.get()["metadata"]

    wait_evicted(known)
    wait_evicted(sized)  # it came during the gap
    assert unsized.wait_running().sh("echo $(($(stat -fc %b*%S /shm)))") == str(64 * 2**20)
