"""`kubectl bulkhead doctor`. Each case spoils one thing in a healthy cluster."""

import hashlib

import pytest

from bulkhead.model import GIB
from tests.support.adoption import ADOPT, KEEP, TMP, TWO, Case, as_adopted, container, empty_dir
from tests.support.stand_in import volume_report
from tests.unit.kubectl.samples import ADOPTING, HOSTILE, NOT_ADOPTING, SCRATCH, event, findings, has, is_inert, pod

DISK = "bulkhead.csi/disk"
SCHEDULING = {"scheduling": {"enabled": True}}
DELETED = {"deletionTimestamp": "2020-01-01T00:00:00Z"}


def first(cluster, plural):
    return cluster.objects[plural][0]


def with_attribute(**attributes):
    return pod("app", {"scratch": {"csi": {"driver": "bulkhead.csi", "volumeAttributes": attributes}}})


def labelled(value):
    return lambda it: first(it, "namespaces")["metadata"]["labels"].update({ADOPT: value})


def reporting(**fields):
    return lambda it: it.reports["bulkhead-a"].update(fields)


def disk(**fields):
    return lambda it: it.reports["bulkhead-a"]["disk"].update(fields)


def not_ready(cluster):
    first(cluster, "pods")["status"]["containerStatuses"][0]["ready"] = False


def stranded(cluster):
    cluster.add_node("bare")
    cluster.add(pod("app", SCRATCH, node="bare"))


def claim_left(cluster):
    cluster.add(
        {"kind": "PersistentVolume", "metadata": {"name": "pvc-1"}, "spec": {"csi": {"driver": "bulkhead.csi"}}}
    )


def test_a_default_installation_is_healthy_and_says_what_is_off(run, cluster, install):
    cluster.add_node("a", install())
    cluster.add_node("windows")["metadata"]["labels"]["kubernetes.io/os"] = "windows"
    assert [" ".join(line.split()[:2]) for line in findings(run)] == [
        *(f"ok {check}" for check in ["release", "nodes", "disks", "volumes", "policies"]),
        *["off scheduling", "off unreserved", "note adoption"],
        *(f"off {it}" for it in ["layers", "growth", "eviction", "claims", "emptyDirs"]),
        "ok uninstall",
    ]


def test_the_room_is_given_with_what_the_budget_leaves_of_it(run, cluster, install):
    cluster.add_node("a", install())
    disk(reservedBytes=45 * GIB)(cluster)
    (line,) = (line for line in findings(run) if line.startswith("ok disks"))
    assert "40Gi of room on 1 node, of which reserved volumes can take 5Gi." in line


TROUBLES = {
    "no driver on a node": ({}, lambda it: it.add_node("bare"), "warn nodes", "No driver is on bare"),
    "a pod on such a node": ({}, stranded, "FAIL nodes", "team/app"),
    "not ready": ({}, not_ready, "FAIL nodes", "node a: the driver is not ready"),
    "not registered": ({}, lambda it: it.objects["csinodes"].clear(), "FAIL nodes", "kubeletDir"),
    "no DaemonSet": ({}, lambda it: it.objects["daemonsets"].clear(), "FAIL release", "is gone"),
    "no answer": ({}, lambda it: it.reports.clear(), "warn disks", "node a"),
    "a failed disk": ({}, reporting(disk=None), "FAIL disks", "exec bulkhead-a -- bulkhead doctor"),
    "at the floor": ({}, disk(roomBytes=0), "warn disks", "minFree"),
    "a low floor": ({}, disk(minFreeTooLow=True), "warn disks", "set it to at least 16%"),
    "a held volume": ({}, disk(heldVolumes=1), "warn disks", "still holds"),
    "a fault": ({}, reporting(volumes=[volume_report("app", 0, fault="EIO")]), "FAIL volumes", "team/app/scratch"),
    "an unsafe journal": (
        {},
        reporting(volumes=[volume_report("app", 0, unsafeJournal=True)]),
        "warn volumes",
        "damage fsynced files: team/app/scratch",
    ),
    "no binding": (
        {},
        lambda it: it.objects["validatingadmissionpolicybindings"].pop(0),
        "FAIL policies",
        "attributes",
    ),
    "no policy": (
        ADOPTING,
        lambda it: it.objects["mutatingadmissionpolicies"].clear(),
        "FAIL policies",
        "drop-gate",
    ),
    "no offer": (SCHEDULING, lambda it: None, "FAIL offers", "on a"),
    "an old offer": (
        {},
        lambda it: first(it, "nodes")["status"]["allocatable"].update({DISK: "1"}),
        "warn offers",
        "patch",
    ),
    "a label alone": (NOT_ADOPTING, labelled("all"), "warn adoption", "adopt.enabled=true"),
    "no label": (ADOPTING, lambda it: None, "note adoption", "audit -A"),
    "another layout": ({}, reporting(layoutFault="it differs"), "warn adoption", "On a, it differs."),
    "a wrong label": (ADOPTING, labelled("true"), "warn adoption", "write all, sized or whole-pod"),
    "unreserved": ({}, lambda it: it.add(with_attribute(reserve="false")), "warn unreserved", "team/app"),
    "evictAt": ({}, lambda it: it.add(with_attribute(evictAt="90%")), "warn eviction", "eviction=enforce"),
    "growth": ({}, lambda it: it.add(pod(annotations={"bulkhead.csi/grow": "a=1Gi"})), "warn growth", "growth.enabled"),
    "no summary": ({}, reporting(kubeletSummaryAvailable=False), "warn eviction", "kubeletInsecureTLS"),
    "a claim left": ({}, claim_left, "FAIL claims", "pvc-1"),
    "a claim to strand": ({}, claim_left, "note uninstall", "pvc-1"),
    "a pod to strand": ({}, lambda it: it.add(pod("app", SCRATCH)), "note uninstall", "1 pod could not end"),
    "a missing right": ({}, lambda it: it.denied.add("list nodes"), "skip nodes", "right to list nodes"),
}


@pytest.mark.parametrize("name", TROUBLES)
def test_trouble_in_the_installation_is_found(run, cluster, install, name):
    values, spoil, start, phrase = TROUBLES[name]
    cluster.add_node("a", install(**values))
    spoil(cluster)
    found = findings(run)
    assert has(found, start, phrase), found
    assert found[-1].split()[1] == "uninstall"


def test_after_an_early_uninstall_the_stranded_pods_are_named(run, cluster):
    cluster.add(pod("app", SCRATCH), pod("done", SCRATCH, phase="Succeeded"))
    assert has(findings(run), "warn pods", "1 pod cannot start or end", "team/app")
    assert has(findings(run, "app"), "FAIL driver", "install it again")


def unscheduled(message, request="1Gi"):
    status = {"conditions": [{"type": "PodScheduled", "status": "False", "message": message}]}
    spec = {"containers": [container("main", resources={"requests": {DISK: request}})]}
    return pod("app", SCRATCH, node=None, phase="Pending", status=status, spec=spec)


def starting(reason="ContainerCreating", **more):
    status = {"containerStatuses": [{"name": "main", "state": {"waiting": {"reason": reason}}}]}
    return pod("app", SCRATCH, phase="Pending", status=status, **more)


NO_ROOM = event("FailedMount", 'SetUp failed for volume "scratch" : no room in the node\'s budget')
PODS = {
    "too large": ([unscheduled(f"1 Insufficient {DISK}.", "11Gi")], "FAIL pod", "can never fit"),
    "waits for room": ([unscheduled(f"1 Insufficient {DISK}.")], "note pod", "when other pods give theirs back"),
    "waits for a CPU": ([unscheduled("1 Insufficient cpu.")], "FAIL pod", "not Bulkhead's doing"),
    "a failed mount": ([starting(), NO_ROOM], "FAIL pod", "placed anew"),
    "past the mount": ([starting("ImagePullBackOff"), NO_ROOM], "FAIL pod", "ImagePullBackOff"),
    "no driver": ([starting(node="bare")], "FAIL driver", "Node bare has no driver"),
    "a finalizer": ([pod("app", SCRATCH, finalizers=["a/b"], **DELETED)], "warn pod", "a/b"),
    "a busy volume": ([pod("app", SCRATCH, **DELETED)], "FAIL unmount", "/target is busy"),
    "a full volume": ([pod("app", SCRATCH)], "warn volumes", "kubectl bulkhead grow app scratch 2Gi -n team"),
    "not adopted": ([pod("app", {"shm": empty_dir(medium="Memory")})], "note adoption", "shm. It has a medium"),
    "not yet adopted": ([pod()], "note adoption", "lacks the label"),
    "kept": (
        [as_adopted(Case("", pod("app", TWO, annotations={KEEP: "cache"}), TMP))],
        "note adoption",
        ": cache. It is",
    ),
    "gone": ([event("VolumePeakUsage", "Its sampled peak was 3Gi")], "note events", "3Gi"),
}


@pytest.mark.parametrize("name", PODS)
def test_a_pods_trouble_is_explained(run, cluster, install, name):
    objects, start, phrase = PODS[name]
    cluster.add_node("a", install(growth={"enabled": True}), [volume_report("app", GIB)])
    first(cluster, "nodes")["status"]["allocatable"][DISK] = "10Gi"
    volume_id = "csi-" + hashlib.sha256(b"uid-appscratch").hexdigest()
    cluster.logs["bulkhead-a"] = (
        200,
        f"WARNING NodeUnpublishVolume UNAVAILABLE 2ms volume={volume_id}: /target is busy\n",
    )
    cluster.add(*objects)
    found = findings(run, "app")
    assert has(found, start, phrase), found


def test_a_pod_is_told_of_a_volume_with_an_unsafe_journal(run, cluster, install):
    cluster.add_node("a", install(), [volume_report("app", 0, unsafeJournal=True)])
    cluster.add(pod("app", SCRATCH))
    assert has(findings(run, "app"), "warn volumes", "data=writeback", "Replace the pod")


def test_a_tenant_learns_what_the_pod_and_its_events_show_in_lines_that_fit(run, cluster):
    cluster.add(starting(), event("FailedMount", f"bad size {HOSTILE} {'x' * 300}"))
    cluster.denied = {"get csidrivers"}
    out = run("doctor", "app").out
    assert out.startswith("FAIL  pod         It cannot start on node a: bad size")
    assert out.count("you lack the right") == 1
    assert is_inert(out)
    assert max(map(len, out.splitlines())) <= 100


def test_a_pod_that_never_was_is_an_error(run, cluster):
    assert "has no pod nobody" in run("doctor", "nobody").err
