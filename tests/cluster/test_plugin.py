"""Peaks, the events of pods that end, and each command of `kubectl bulkhead`, with real pods."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest

from bulkhead.kubectl.audit import inventory
from bulkhead.model import GIB, MIB
from bulkhead.schema import Pod
from tests.cluster.harness.admission import wait_until_adopting
from tests.cluster.harness.commands import eventually
from tests.cluster.harness.plugin import Plugin, install_wheel
from tests.cluster.harness.pods import IDLE, inline, pod_manifest, throwaway_namespace
from tests.cluster.harness.workloads import holding
from tests.cluster.scheduling.admission import SCHEDULING_VALUES, wait_for_policies
from tests.support.adoption import DEFAULT_SIZE, GATE, empty_dir

CHART_VALUES = SCHEDULING_VALUES | {"metrics": {"emptyDirs": True}}


def write(path, mebibytes):
    return f"dd if=/dev/zero of={path} bs=1M count={mebibytes}"


# Each ends at once. The first three fill their volumes, each with another size of write.
JOBS = {
    "small-writes": (inline(size="16Mi"), "dd if=/dev/zero of=/v/f bs=4k", "VolumeFull"),
    "large-writes": (inline(size="16Mi"), "dd if=/dev/zero of=/v/f bs=4M", "VolumeFull"),
    "memory": (inline(size="16Mi", medium="Memory"), "cat /dev/zero >/v/f", "VolumeFull"),
    "files": (inline(size="16Mi", inodes="20"), "cd /v; touch $(seq 30)", "VolumeOutOfInodes"),
    "busy": (inline(size="16Mi"), write("/v/f", 12), "VolumePeakUsage"),
    "quiet": (inline(size="16Mi"), write("/v/f", 1), None),
}


@pytest.fixture(scope="module")
def installing(tmp_path_factory):
    """Beside the driver's restart and the pods' start."""
    with ThreadPoolExecutor(1) as pool:
        yield pool.submit(install_wheel, tmp_path_factory.mktemp("plugin"))


@pytest.fixture(scope="module")
def team(installing, cluster, driver):
    """A namespace with all the pods that these tests look at."""
    with throwaway_namespace(cluster, annotations={DEFAULT_SIZE: "4Mi"}) as team:
        wait_for_policies(team, driver)
        web = pod_manifest("web", {"cache": empty_dir(), "shm": empty_dir(medium="Memory")})
        web["spec"]["containers"][0]["command"][-1] = f"{write('/cache/f', 6)}; {IDLE}"
        jobs = [holding("Job", pod_manifest(name, {"v": it[0]}, script=f"{it[1]}; true")) for name, it in JOBS.items()]
        team.apply(holding("Deployment", web), *jobs)
        volumes = {"data": inline(size="16Mi"), "shm": inline(size="8Mi", medium="Memory")}
        team.create_pod("db", volumes, labels={"app": "db"}, script=f"{write('/data/f', 15)}; {IDLE}")
        team.create_pod("crashing", script="exit 3")
        team.create_pod("too-large", {"v": inline(size="1Gi")})
        yield team


@pytest.fixture(scope="module")
def plugin(cluster, installing, team):
    return Plugin(cluster, installing.result())


@pytest.fixture(scope="module")
def db(team):
    db = team.pod("db").wait_running()
    eventually(lambda: "records out" in db.logs(), "the write")
    return db


@pytest.fixture(scope="module")
def tenant(team):
    """The flag for a user who may only read the namespace's pods and events, and patch the pods."""
    kubectl = team.cluster.kubectl
    kubectl("create", "role", "tenant", f"-n{team.name}", "--verb=get,list,patch", "--resource=pods,events")
    kubectl("create", "rolebinding", "tenant", f"-n{team.name}", "--role=tenant", "--user=tenant")
    return "--as=tenant"


def last_events(team, job):
    """The kind that each is on, by reason."""
    events = [event for event in team.events() if re.search(rf"pod {job}-\w+ ended", event["message"])]
    return sorted((event["reason"], event["involvedObject"]["kind"]) for event in events)


@pytest.mark.parametrize("job", JOBS)
def test_a_job_that_ends_at_once_leaves_the_event_for_how_full_it_was(team, driver, job):
    line = eventually(
        lambda: re.search(rf"NodeUnpublishVolume OK .* pod={team.name}/{job}-.*", driver.logs()), "its end"
    )
    assert " name=v size=16Mi peak=" in line[0]
    reason = JOBS[job][2]
    kinds = [] if reason is None else ["Pod"] if reason == "VolumePeakUsage" else ["Job", "Pod"]

    def left():
        assert last_events(team, job) == [(reason, kind) for kind in kinds], line[0]
        return True

    eventually(left, "its events", timeout=20)


def test_top_names_the_runaway_and_its_rate_from_kubelet_alone(plugin, team, db, request):
    script = f"{write('/tmp/f', 70)}; for n in $(seq 300); do {write('/tmp/$n', 1)}; sleep 1; done 2>/dev/null"
    pod = team.create_pod("runaway", script=script)
    request.addfinalizer(lambda: pod.delete(wait=False))

    def measured():
        return plugin.json("top", "-n", team.name, "--interval=0")["pods"][0]["heldBytes"] >= 70 * MIB

    eventually(measured, "kubelet to measure the layer")
    # Longer than the default, since a busy machine delays containerd's next measurement.
    found = plugin.json("top", "-n", team.name, "--driver-name=other.csi", "--interval=15s")
    (node,), runaway = found["nodes"], found["pods"][0]
    assert (runaway["pod"], runaway["parts"][0]["kind"], runaway["parts"][0]["averaged"]) == ("runaway", "layer", False)
    assert runaway["bytesPerSecond"] > 0
    assert (node["node"], found["gaps"]) == (team.cluster.node, [])
    assert node["imagesBytes"] > 0
    assert any(line.startswith("warn disk") for line in plugin.findings("runaway", "-n", team.name))


def test_doctor_does_not_call_a_crashing_pod_ok(plugin, team):
    eventually(lambda: team.pod("crashing").container_status().get("restartCount"), "a restart")
    assert re.match("(FAIL|warn) pod Container main .*exit code 3", plugin.findings("crashing", "-n", team.name)[0])


def test_volumes_lists_the_fullest_first_with_its_peak(plugin, team, db):
    heading, fullest, other = plugin.run("volumes", "-n", team.name, "-l", "app=db").stdout.splitlines()
    assert heading.split() == ["POD", "VOLUME", "SIZE", "USED", "PEAK", "INODES", "USAGE"]
    assert fullest.split() == ["db", "data", "16Mi", "15Mi", "15Mi", "0%", "########", "93%"]
    assert other.split()[:3] == ["db", "shm", "8Mi"]
    db.sh(write("/shm/f", 3))
    plugin.run("volumes", "-A")
    db.sh("rm /shm/f")
    (shm,) = (it for it in plugin.json("volumes", "-A")["volumes"] if (it["podUid"], it["volume"]) == (db.uid, "shm"))
    assert (shm["node"], shm["usedBytes"], shm["peakBytes"]) == (team.cluster.node, 0, 3 * MIB)


def test_a_refusal_names_the_right_and_the_documented_ones_are_enough(plugin, team, driver, db, tenant):
    kubectl, reader = team.cluster.kubectl, f"{team.name}-reader"

    def refusal():
        return plugin.run("volumes", "-n", team.name, tenant, check=False).stderr

    assert "you lack the right to get csidrivers (API group storage.k8s.io)" in refusal()
    try:
        kubectl("create", "clusterrole", reader, "--verb=get", "--resource=csidrivers")
        kubectl("create", "clusterrolebinding", reader, f"--clusterrole={reader}", "--user=tenant")
        kubectl("create", "role", reader, f"-n{driver.namespace}", "--verb=list", "--resource=pods")
        kubectl("create", "rolebinding", reader, f"-n{driver.namespace}", f"--role={reader}", "--user=tenant")
        assert f"you lack the right to get pods/proxy in namespace {driver.namespace}" in refusal()
        rule = {
            "op": "add",
            "path": "/rules/-",
            "value": {"apiGroups": [""], "resources": ["pods/proxy"], "verbs": ["get"]},
        }
        kubectl("patch", "role", reader, f"-n{driver.namespace}", "--type=json", f"--patch={json.dumps([rule])}")
        assert "data" in plugin.run("volumes", "-n", team.name, tenant).stdout
    finally:
        kubectl("delete", "clusterrolebinding,clusterrole", reader, "--ignore-not-found")
        kubectl("delete", "rolebinding,role", reader, f"-n{driver.namespace}", "--ignore-not-found")


def test_doctor_checks_the_installation_and_notices_a_policy_without_its_binding(plugin, team, db, driver):
    found = plugin.findings()
    assert not [line for line in found if line.startswith(("FAIL", "skip"))]
    for start in ("ok nodes", "ok policies", "ok offers 256Mi", "ok scheduling", "off claims", "ok emptyDirs"):
        assert any(line.startswith(start) for line in found), found
    assert any(line.startswith("warn volumes") and f"{team.name}/db/data" in line for line in found)
    assert any(line.startswith("note uninstall") and "could not end" in line for line in found)

    kind, name = "validatingadmissionpolicybinding", f"{driver.name}-max-size"
    binding = team.cluster.get(kind, name)
    team.cluster.kubectl("delete", kind, name)
    try:
        done = plugin.run("doctor", check=False)
    finally:
        binding["metadata"] = {key: binding["metadata"][key] for key in ("name", "labels", "annotations")}
        team.cluster.kubectl("create", "--field-manager=helm", "-f-", stdin=json.dumps(binding))
    assert done.returncode == 1
    assert re.search(rf"FAIL +policies +Missing, or without a binding: {name}\.", done.stdout), done.stdout


def test_doctor_says_why_a_pod_is_pending(plugin, team):
    team.pod("too-large").wait_unschedulable("Insufficient")
    assert "a node offers is 256Mi, so it can never fit" in " ".join(plugin.findings("too-large", "-n", team.name))


def test_doctor_says_why_a_pod_does_not_start(plugin, team):
    source = inline(size="1Mi")
    source["csi"]["nodePublishSecretRef"] = {"name": "missing"}
    stuck = team.create_pod("stuck", {"v": source})
    stuck.wait_for_event("FailedMount")
    assert re.match(r'FAIL pod It cannot start .* volume "v" .*missing', plugin.findings("stuck", "-n", team.name)[0])


def test_doctor_says_why_a_pod_does_not_end(plugin, team, lab, driver):
    held = team.create_pod("held", {"v": inline(size="1Mi", medium="Memory")}).wait_running()
    target = f"/var/lib/kubelet/pods/{held.uid}/volumes/kubernetes.io~csi/v/mount"
    holder = lab.sh(f"cd {target}; sleep 120 >/dev/null 2>&1 & echo $!")
    try:
        held.delete(wait=False)
        eventually(lambda: f"{target} is busy" in driver.logs(), "the unpublish to fail")
        found = plugin.findings("pod/held", "-n", team.name)
    finally:
        lab.sh(f"kill {holder}")
    assert any(line.startswith('FAIL unmount Volume "v"') and "fuser" in line for line in found), found


def test_audit_warns_of_a_full_emptydir_and_its_commands_adopt_it_with_room(plugin, team, driver, tenant):
    labels = {"namespace": team.name, "volume": "cache", "medium": "Disk"}
    eventually(lambda: (driver.metric("bulkhead_emptydir_used_bytes", **labels) or 0) >= 6 * MIB, "the series")
    assert driver.metric("bulkhead_emptydir_inodes_used", **labels) == 2

    def cache(*flags):
        audit = plugin.json("audit", "-n", team.name, *flags)
        return next(it for it in audit["emptyDirs"] if it["volume"] == "cache"), audit

    found, audit = cache()
    assert (found["kind"], found["workload"], found["adoption"]) == ("Deployment", "web", "if labelled")
    assert (found["sizeBytes"], found["tooSmall"], audit["gaps"]) == (4 * MIB, True, [])
    # As before the driver is installed: no release is found, and kubelet is asked.
    before, audit_before = cache("--driver-name=other.csi")
    assert (before["usedBytes"], before["sizeBytes"]) == (found["usedBytes"], 10 * GIB)
    assert audit_before["next"][0].startswith("helm install")
    limited, audit_limited = cache(tenant)
    assert limited["usedBytes"] is None
    assert any("get nodes/proxy" in gap for gap in audit_limited["gaps"])

    annotate, label, restart, look = audit["next"]
    plugin.shell(f"{annotate}; {label}")
    wait_until_adopting(team)
    plugin.shell(restart)
    eventually(lambda: re.search(r"web-\S+ +cache +256Mi +6Mi", plugin.shell(look).stdout), "the adopted volume")
    assert re.search(r"deploy/web +cache +- +6Mi +256Mi +256Mi +adopted", plugin.run("audit", "-n", team.name).stdout)

    def measured():
        pods = (it for it in team.cluster.summary()["pods"] if it["podRef"]["namespace"] == team.name)
        return [it["podRef"]["name"] for it in pods if GATE in [volume["name"] for volume in it.get("volume", [])]]

    (name,) = eventually(measured, "kubelet to measure the new pod")
    assert (
        plugin.run("grow", name, "cache", "1Gi", "-n", team.name).stdout == 'Volume "cache" grew from 256Mi to 1Gi.\n'
    )
    # The old pod's series goes with the next summary that the driver reads, and the new pod gets none.
    eventually(lambda: driver.metric("bulkhead_emptydir_used_bytes", **labels) is None, "the series to go")


def test_audit_tells_a_node_that_the_author_named_from_one_that_the_scheduler_chose(team, db):
    def names_its_node(path):
        return inventory.names_its_node(msgspec.json.decode(team.cluster.read(path).text, type=Pod))

    pinned = team.create_pod("pinned", nodeName=team.cluster.node)
    assert (names_its_node(pinned.path), names_its_node(db.path)) == (True, False)


def test_grow_waits_for_the_new_size_and_names_what_stops_it(plugin, team, db, tenant):
    def grow(size, *flags):
        return plugin.run("grow", "db", "shm", size, "-n", team.name, *flags, check=False)

    assert "bulkhead-grow" in grow("12Mi", tenant).stderr
    assert grow("12Mi").stdout == 'Volume "shm" grew from 8Mi to 12Mi.\n'
    assert db.fill("/shm") == 12 * MIB
    assert "already has 12Mi" in grow("12Mi").stdout
    refused = grow("10Mi")
    assert (refused.returncode, "never shrinks" in refused.stderr) == (1, True)
