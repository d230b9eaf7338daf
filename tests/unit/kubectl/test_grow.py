"""`kubectl bulkhead grow`, with the stand-in answering as the driver does."""

import pytest

from bulkhead.kubectl import grow
from bulkhead.model import GIB
from bulkhead.usage.alerts import how_to_grow
from tests.support.adoption import empty_dir
from tests.support.samples import volume
from tests.support.stand_in import volume_report
from tests.unit.kubectl.samples import HOSTILE, SCRATCH, event, is_inert, pod

KEY = "bulkhead.csi/grow"


def about(volume, size):
    return {"bulkhead.csi/volume": volume, "bulkhead.csi/size-bytes": str(int(size * GIB))}


GROWN = ("VolumeGrown", 'Volume "scratch" grew from 1Gi to 2Gi.', "app", about("scratch", 2))
REFUSED = ("VolumeNotGrown", 'Volume "scratch" cannot grow to 2Gi: the node cannot.', "app", about("scratch", 2))
PENDING = ("VolumeGrowthPending", 'Volume "scratch" cannot grow to 2Gi: no room.', "app", about("scratch", 2))
OTHERS = {"tmp": empty_dir(), "data": {"persistentVolumeClaim": {"claimName": "pg"}}}


@pytest.fixture
def app(cluster, monkeypatch):
    """For a user who cannot ask the driver, unless a test installs the chart."""
    monkeypatch.setattr(grow, "_POLL", 0.005)
    return cluster.add(pod("app", SCRATCH | OTHERS, annotations={}))


def answer(cluster, *answers):
    """Returns the annotation's values, as they will be written."""
    written = []

    def on_patch(metadata):
        written.append(metadata["annotations"].get(KEY))
        if "scratch" in (written[-1] or "") and answers:
            cluster.add(*(event(*each) for each in answers))

    cluster.on_patch = on_patch
    return written


@pytest.mark.parametrize("typed", ["app scratch 2Gi", "pod/app scratch 2048Mi", "app scratch 2147483648"])
def test_it_adds_to_the_annotation_and_reports_the_event(run, cluster, app, typed):
    app["metadata"]["annotations"][KEY] = " cache = 4Gi,, scratch=1536Mi"
    written = answer(cluster, GROWN)
    done = run("grow", *typed.split())
    assert (done.status, done.out, written) == (0, f"{GROWN[1]}\n", ["cache=4Gi,scratch=2Gi"])


@pytest.mark.parametrize(
    ("answers", "status", "result"),
    [
        ([REFUSED], 1, "refused"),
        ([PENDING], 1, "pending"),
        ([PENDING, GROWN], 0, "grown"),
        ([], 1, "unanswered"),
        ([("VolumeGrown", 'Volume "scratch" grew from 1Gi to 2.5Gi.', "app", about("scratch", 2.5))], 1, "unanswered"),
        ([("VolumeGrown", 'Volume "cache" grew from 1Gi to 2Gi.', "app", about("cache", 2))], 1, "unanswered"),
        ([("VolumeGrown", "It is worded otherwise.", "app", about("scratch", 2))], 0, "grown"),
    ],
)
def test_only_the_answer_to_this_request_counts(run, cluster, app, answers, status, result):
    cluster.add(event(*REFUSED))
    answer(cluster, *answers)
    done = run("grow", "app", "scratch", "2Gi", "--timeout=50ms", "-ojson")
    assert (done.status, done.json()["result"]) == (status, result)


def test_a_request_that_was_refused_is_made_anew_in_one_write_and_one_that_was_met_is_not(run, cluster, app):
    app["metadata"]["annotations"][KEY] = "scratch=2Gi"
    cluster.add(event(*REFUSED))
    written = answer(cluster, GROWN)
    assert run("grow", "app", "scratch", "2Gi").status == 0
    assert run("grow", "app", "scratch", "2Gi").out == 'Volume "scratch" already has 2Gi.\n'
    assert written == ["scratch=2097152Ki"]


@pytest.mark.parametrize(("size", "status", "phrase"), [("3Gi", 0, "already has 3Gi"), ("2Gi", 1, "never shrinks")])
def test_the_drivers_own_figure_settles_it_without_a_request(run, cluster, install, app, size, status, phrase):
    cluster.add_node("a", install(), [volume_report("app", 0, 3 * GIB)])
    done = run("grow", "app", "scratch", size)
    assert (done.status, "patch pods" in cluster.calls) == (status, False)
    assert phrase in done.out + done.err


def test_the_commands_in_two_events_of_a_pod_both_count(run, cluster, app):
    app["spec"]["volumes"].append({"name": "cache", **SCRATCH["scratch"]})
    volumes = [volume(name, GIB) for name in ("scratch", "cache")]
    commands = [how_to_grow(each, each.publications[0], "bulkhead.csi").split("`")[1].split() for each in volumes]
    for kubectl, plugin, *arguments in commands:
        assert (kubectl, plugin) == ("kubectl", "bulkhead")
        run(*arguments, "--timeout=10ms")
    assert app["metadata"]["annotations"] == {KEY: "scratch=2Gi,cache=2Gi"}
    assert how_to_grow(volumes[0], volumes[0].publications[0], "nvme.csi").endswith(" --driver-name=nvme.csi`")


def test_an_entry_that_somebody_writes_meanwhile_is_kept(run, cluster, app):
    def interfere(_):
        app["metadata"] |= {"resourceVersion": "2", "annotations": {KEY: "cache=4Gi"}}
        answer(cluster, GROWN)
        return 409, "the object has been modified"

    cluster.on_patch = interfere
    assert run("grow", "app", "scratch", "2Gi").status == 0
    assert app["metadata"]["annotations"] == {KEY: "cache=4Gi,scratch=2Gi"}


@pytest.mark.parametrize(
    ("typed", "denied", "phrase"),
    [
        ("nobody scratch 2Gi", "", "namespace team has no pod nobody"),
        ("app scrach 2Gi", "", "name one of scratch"),
        ("app tmp 2Gi", "", "it is an emptyDir"),
        ("app data 2Gi", "", """patch pvc pg -p '{"spec":{"resources":{"requests":{"storage":"2Gi"}}}}'"""),
        ("app scratch 2", "", "as in 2Gi"),
        ("app scratch 2Gi", "patch pods", "right to patch pods in namespace team"),
        ("app scratch 2Gi", "list events", "right to list events in namespace team"),
    ],
)
def test_what_cannot_work_is_refused_with_the_fix_and_changes_nothing(run, cluster, app, typed, denied, phrase):
    cluster.denied = {denied}
    done = run("grow", *typed.split())
    assert (done.status, app["metadata"]["annotations"]) == (1, {})
    assert phrase in done.err


def test_admissions_refusal_is_passed_on_in_its_own_words(run, cluster, app):
    cluster.on_patch = lambda _: (403, f"pods is forbidden: policy 'x' denied request: growth is off {HOSTILE}")
    done = run("grow", "app", "scratch", "2Gi")
    assert done.err.startswith("error: growth is off")
    assert is_inert(done.err)
