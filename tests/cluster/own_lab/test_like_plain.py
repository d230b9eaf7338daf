"""The same pods in a plain and in an adopted namespace, with the defaults of kubelet and of the chart.

Below the ceiling they must end in the same way, and kubelet must evict the same ones.
"""

import re
from contextlib import ExitStack

import pytest

from bulkhead.model import MIB
from tests.cluster.harness import shapes
from tests.cluster.harness.admission import wait_until_adopting
from tests.cluster.harness.commands import eventually
from tests.cluster.harness.disks import KubeletDisk
from tests.cluster.harness.pods import IDLE, pod_manifest, throwaway_namespace
from tests.support.adoption import ADOPT, empty_dir

LAB_SETTINGS = {"LAB_DISK": "4G"}
CHART_VALUES = {"minFree": ""}

THRESHOLD = 0.15
LIMIT_OF_20 = {"resources": {"limits": {"ephemeral-storage": "20Mi"}}}
SIZED = {"v": empty_dir("10Mi")}
COUNT = "grep -c '^/dev/loop[0-9]* .*kubernetes.io~empty-dir' /proc/mounts || :"


def write(path, mebibytes):
    return f"dd if=/dev/zero of={path} bs=1M count={mebibytes} 2>/dev/null"


# Each with the end that it has in a plain namespace.
CASES = {
    **{shape.__name__: (shape(), "Succeeded") for shape in shapes.ALL},
    "volumes that together pass the pod's limit": (
        pod_manifest(
            "sum",
            dict.fromkeys("abc", empty_dir()),
            script=f"set -e; for v in a b c; do {write('/$v/file', 15)}; done; {IDLE}",
            container=LIMIT_OF_20,
        ),
        "Pod ephemeral local storage usage exceeds the total limit of containers 20Mi.",
    ),
    "a cache that outgrows its sizeLimit": (
        pod_manifest("cache", SIZED, script=f"set -e; {write('/v/file', 15)}; {IDLE}"),
        'Usage of EmptyDir volume "v" exceeds the limit "10Mi".',
    ),
    "a job that passes its sizeLimit for a moment": (
        pod_manifest("burst", SIZED, script=f"{write('/v/file', 15)} && rm /v/file && echo done"),
        "Succeeded",
    ),
    "a job that pipes past its sizeLimit": (
        pod_manifest("pipe", SIZED, script="head -c 15m /dev/zero | tee /v/copy | wc -c; wc -c </v/copy; rm /v/copy"),
        "Succeeded",
    ),
}


@pytest.fixture(scope="module")
def sides(cluster, driver):
    with ExitStack() as stack:
        plain, adopted = (stack.enter_context(throwaway_namespace(cluster, labels=it)) for it in ({}, {ADOPT: "all"}))
        wait_until_adopting(adopted)
        yield plain, adopted


@pytest.fixture(scope="module")
def pairs(sides):
    """All are started at once."""
    once = {name: it | {"spec": it["spec"] | {"restartPolicy": "Never"}} for name, (it, _) in CASES.items()}
    return {name: [side.submit(manifest) for side in sides] for name, manifest in once.items()}


def outcome(pod):
    """How it ended, and what it printed if it was not evicted."""
    eventually(lambda: pod.phase in ("Succeeded", "Failed"), f"{pod.name} to end")
    status = pod.get()["status"]
    if status.get("reason") == "Evicted":
        return status["message"].strip(), ""
    return status["phase"], pod.logs("main")


@pytest.mark.parametrize("name", CASES)
def test_a_pod_ends_in_the_same_way(driver, pairs, name):
    plain, adopted = pairs[name]
    assert outcome(adopted) == outcome(plain)
    assert outcome(plain)[0] == CASES[name][1]
    # It was adopted, which the log line of the gate's unpublish shows.
    eventually(lambda: re.search(rf"pod={adopted.namespace}/{adopted.name} name=\w+ size=", driver.logs()), "its end")


def test_under_disk_pressure_the_runaway_alone_is_evicted(lab, cluster, driver, sides, pairs):
    """Last, since kubelet then deletes the images and admits no pod for five minutes."""

    def measured():
        summary = cluster.summary()["pods"]
        return {each["podRef"]["uid"]: each.get("ephemeral-storage", {}).get("usedBytes", 0) for each in summary}

    driver.wait_until_empty()
    script = f"{write('/v/file', 1)}; {IDLE}"
    names = ["runaway", *(f"neighbour-{number}" for number in range(3))]
    pods = [side.create_pod(name, {"v": empty_dir()}, script=script) for name in names for side in sides]
    uids = [pod.wait_running().uid for pod in pods]
    eventually(lambda: all(measured().get(uid, 0) >= MIB for uid in uids), "kubelet to measure each")
    assert lab.sh(COUNT) == str(len(names))
    disk = KubeletDisk(lab, cluster)
    for turn, runaway in enumerate(reversed(pods[:2]), start=1):
        disk.fill_to(THRESHOLD + 200 * MIB / disk.total)
        runaway.sh(f"{write('/v/first', 150)}; sync /v/first")
        eventually(lambda uid=runaway.uid: measured()[uid] >= 150 * MIB, "kubelet to measure it")
        # This takes the disk below minFree too, and must succeed.
        runaway.sh(f"{write('/v/second', 150)}; sync /v/second")
        assert "The node was low on resource: ephemeral-storage" in outcome(runaway)[0]
        eventually(lambda: disk.free() > THRESHOLD + 190 * MIB / disk.total, "its space to be freed")
        disk.wait_for_kubelet()
        assert [pod.name for pod in pods if pod.phase != "Running"] == ["runaway"] * turn
    lab.sh("rm /var/lib/filler")
