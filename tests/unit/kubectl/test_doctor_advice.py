"""`doctor` and `volumes` point at the cause, and give only advice that works."""

import pytest

from bulkhead.model import GIB, MIB
from tests.support.adoption import GATE, MAX_SIZE, container, empty_dir, gate
from tests.support.stand_in import volume_report
from tests.unit.kubectl.samples import SCRATCH, event, findings, has, pod
from tests.unit.kubectl.summaries import pod_stats, summary

GROWING = {"growth": {"enabled": True}}
CRASHED = {"terminated": {"exitCode": 1, "reason": "Error", "message": "writing\nNo space left on device\n"}}


@pytest.fixture
def low_disk(cluster, install):
    """The victim has a small volume that is nearly full, and the runaway a large one that is not."""
    thin = {"reserved": False, "adopted": True, "volume": "tmp", "availableBytes": 0}
    volumes = [volume_report("victim", 32 * MIB, 64 * MIB, **thin), volume_report("runaway", GIB, 10 * GIB, **thin)]
    cluster.add_node("a", install(), volumes, disk={"roomBytes": 0})
    cluster.add(pod("victim", {"tmp": empty_dir(), GATE: gate(adopt="all")}))
    cluster.summaries["a"] = summary(pod_stats("logger", logs=2 * GIB, namespace="other"), used=4 * GIB)


def test_on_a_low_disk_volumes_ranks_the_runaway_first_and_names_the_holders(run, low_disk):
    done = run("volumes")
    assert [row[0] for row in done.rows] == ["runaway", "victim"]
    assert "are pod other/logger (2Gi" in done.err


@pytest.mark.parametrize(("target", "start"), [([], "warn holders"), (["victim"], "warn disk")])
def test_doctor_names_the_holders_of_a_low_disk(run, cluster, low_disk, target, start):
    assert has(findings(run, *target), start, "are pod other/logger (2Gi", "team/runaway (1Gi", "bulkhead top a")
    cluster.denied = {"get nodes/proxy"}
    assert has(findings(run, *target), start, "are pod team/runaway (1Gi", "could not be asked")


def test_doctor_names_the_holders_under_disk_pressure_with_no_bulkhead(run, cluster):
    cluster.add_node("a")["status"]["conditions"].append({"type": "DiskPressure", "status": "True"})
    cluster.summaries["a"] = summary(pod_stats("app", layer=GIB), used=GIB)
    assert has(findings(run), "warn holders", "pod team/app (1Gi")


@pytest.mark.parametrize(
    ("status", "start", "phrase"),
    [
        (
            {"state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": CRASHED},
            "FAIL pod",
            "-c main --previous",
        ),
        ({"state": CRASHED, "lastState": CRASHED}, "FAIL pod", "code 1 (Error: No space left on device)"),
        ({"state": {"running": {}}, "ready": True, "lastState": CRASHED}, "warn pod", "restarted 4 times"),
        ({"state": {"running": {}}, "restartCount": 0}, "warn pod", "not ready"),
    ],
)
@pytest.mark.parametrize("is_init", [False, True])
def test_a_pod_that_keeps_crashing_is_not_ok_in_any_state(run, cluster, status, start, phrase, is_init):
    is_init = is_init and "lastState" in status
    statuses = {
        "initContainerStatuses" if is_init else "containerStatuses": [{"name": "main", "restartCount": 4} | status]
    }
    cluster.add(pod("app", {}, phase="Pending" if is_init else "Running", status=statuses))
    found = findings(run, "app")
    assert has(found, start, phrase), found
    assert not has(found, "ok pod")


def test_a_crash_long_ago_and_an_init_container_that_succeeded_in_the_end_are_no_trouble(run, cluster):
    old = {"terminated": CRASHED["terminated"] | {"finishedAt": "2020-01-01T00:00:00Z"}}
    main = {"name": "main", "restartCount": 1, "ready": True, "state": {"running": {}}, "lastState": old}
    init = {"name": "init", "restartCount": 2, "state": {"terminated": {"exitCode": 0}}, "lastState": CRASHED}
    cluster.add(pod("app", {}, status={"containerStatuses": [main], "initContainerStatuses": [init]}))
    assert findings(run, "app")[0] == "ok pod It is Running on node a."


def test_a_pod_with_much_in_its_own_tmp_is_warned(run, cluster):
    cluster.add(pod("app", {}), pod("tidy", {}))
    cluster.summaries["a"] = summary(pod_stats("app", layer=120 * MIB), pod_stats("tidy", layer=MIB))
    assert has(
        findings(run, "app"), "warn disk", '120Mi in the writable layer of container "main", which has no ceiling'
    )
    assert not has(findings(run, "tidy"), "warn")


def limited(**limits):
    return pod("app", SCRATCH, spec={"containers": [container("main", resources={"limits": limits})]})


ADOPTED = pod("app", {"scratch": empty_dir("512Mi"), GATE: gate(adopt="all")})
# The chart's values, the pod, its volume's report, the namespace's max-size, the node's room; and what is advised.
ADVICE = {
    "it works": (GROWING, limited(), {}, "", 9, "kubectl bulkhead grow app scratch 2Gi -n team"),
    "up to max-size": (GROWING, limited(), {}, "1536Mi", 9, "grow app scratch 1.5Gi"),
    "growth is off": ({}, limited(), {}, "", 9, "Growing in place is off"),
    "the pod's limit": (GROWING, limited(**{"ephemeral-storage": "1200Mi"}), {}, "", 9, "ephemeral-storage limit of"),
    "its memory limit": (GROWING, limited(memory="1Gi"), {"medium": "Memory"}, "", 9, "memory limit of 1Gi"),
    "its sizeLimit": (GROWING, ADOPTED, {"adopted": True, "reserved": False}, "", 9, "sizeLimit of 512Mi"),
    "at max-size": (GROWING, limited(), {}, "1Gi", 9, "the largest size"),
    "at maxVolumeSize": (GROWING | {"maxVolumeSize": "1Gi"}, limited(), {}, "", 9, "the largest size"),
    "no room": (GROWING, limited(), {}, "", 0.5, "only 512Mi for it to grow into"),
    "a claim": (GROWING, limited(), {"kind": "claim"}, "", 9, "its claim's request"),
}


@pytest.mark.parametrize("name", ADVICE)
def test_growth_is_advised_only_where_it_would_work(run, cluster, install, name):
    values, app, report, max_size, room, phrase = ADVICE[name]
    cluster.add_node("a", install(**values), [volume_report("app", GIB, **report)], disk={"roomBytes": int(room * GIB)})
    cluster.objects["namespaces"][0]["metadata"]["annotations"] = {MAX_SIZE: max_size}
    cluster.add(app)
    found = findings(run, "app")
    assert has(found, "warn volumes", phrase), found
    assert has(found, "warn volumes", "bulkhead grow") == ("grow app" in phrase)


def test_after_an_uninstall_a_deleted_pod_that_cannot_go_is_named(run, cluster):
    cluster.add(pod("stuck", SCRATCH, phase="Failed", deletionTimestamp="2020-01-01T00:00:00Z"))
    assert has(findings(run), "FAIL pods", "installed again", "team/stuck")


@pytest.mark.parametrize("spelled", ["job/backup", "jobs.batch/backup", "deploy/backup", "StatefulSet/backup"])
def test_a_workload_stands_for_its_pod_that_is_in_trouble(run, cluster, spelled):
    metadata, spec = {"name": "backup", "namespace": "team"}, {"selector": {"matchLabels": {"app": "backup"}}}
    cluster.add(*({"kind": kind, "metadata": metadata, "spec": spec} for kind in ("Job", "Deployment", "StatefulSet")))
    assert findings(run, spelled) == ["note pod It has no pod now."]
    for name, phase, day in (("old", "Failed", 1), ("failed", "Failed", 2), ("fine", "Running", 3)):
        cluster.add(pod(name, {}, phase=phase, labels={"app": "backup"}, status={"startTime": f"2026-01-0{day}"}))
    cluster.add(pod("unrelated", {}, phase="Pending", status={"startTime": "2026-01-04"}))
    assert findings(run, spelled)[0].startswith("note pod This is about failed, ")


def test_a_job_that_is_gone_has_its_events_and_one_that_never_was_is_an_error(run, cluster):
    cluster.add(event("VolumeFull", "It was full.") | {"involvedObject": {"kind": "Job", "name": "backup"}})
    assert has(findings(run, "job/backup"), "note events", "It was full.")
    assert "has no Job typo" in run("doctor", "job/typo").err
