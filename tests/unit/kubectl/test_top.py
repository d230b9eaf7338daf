"""`kubectl bulkhead top`."""

import json
from types import SimpleNamespace

import pytest

from bulkhead.kubectl.top import command, survey
from bulkhead.model import GIB, MIB
from tests.support.stand_in import SILENT, volume_report
from tests.unit.kubectl.samples import HOSTILE, is_inert, pod
from tests.unit.kubectl.summaries import figure, layer_report, pod_stats, summary


@pytest.fixture(autouse=True)
def later(monkeypatch):
    """What happens in each wait between two readings. A wait takes ten seconds, and --watch is ended after the last."""
    steps, clock = [], SimpleNamespace(now=0)

    def wait(deadline, title=""):
        clock.now += 10
        if steps:
            steps.pop(0)()
        elif not title:
            raise KeyboardInterrupt

    monkeypatch.setattr(command, "_wait_until", wait)
    monkeypatch.setattr(survey, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return steps


def measured(cluster, node, *pods, thresholds=None, **figures):
    """The stand-in gives one document for both of kubelet's paths."""
    default = {"evictionHard": {"nodefs.available": "10%", "imagefs.available": "15%"}}
    cluster.summaries[node] = summary(*pods, **figures) | {"kubeletconfig": thresholds or default}


@pytest.fixture
def two_nodes(cluster):
    for name in "ab":
        cluster.add_node(name)
    cluster.add(pod("web", labels={"app": "web"}), pod("db", node="b", labels={"app": "db"}))
    cluster.add(pod("build", node="b", namespace="ci"))
    measured(cluster, "a", pod_stats("web", logs=GIB))
    measured(cluster, "b", pod_stats("db", dirs={"data": 3 * GIB}), pod_stats("build", layer=2 * GIB, namespace="ci"))


def test_without_bulkhead_it_names_the_runaway_and_when_the_node_reaches_the_line(run, cluster, later):
    def reading(at, written):
        runaway = pod_stats("build", layer=9 * GIB + written, logs=2 * MIB, namespace="ci", at=at)
        victim = pod_stats("db", dirs={"data": figure(GIB, at=600)}, at=at)
        measured(cluster, "a", runaway, victim, used=79 * GIB + written, images=20 * GIB, at=at)

    cluster.add_node("a")
    reading(600, 0)
    later.append(lambda: reading(630, GIB))
    done = run("top")
    assert (done.status, done.err) == (0, "")
    assert done.out == (
        "NODE   SIZE  PODS  IMAGES  OTHER  FREE  GROWTH/MIN  TO LINE  LINE IN\n"
        "a     100Gi  11Gi    20Gi   49Gi  20Gi        +2Gi      5Gi       2m\n"
        "\n"
        "NAMESPACE  POD    TOTAL  IN             HOLDS  CEILING  GROWTH/MIN\n"
        "ci         build   10Gi  layer main      10Gi        -        +2Gi\n"
        "                         logs main        2Mi        -           0\n"
        "team       db       1Gi  emptyDir data    1Gi        -      ~102Mi\n"
        "~ is an average since the start: kubelet has not measured that again yet. --watch waits for it.\n"
        "\n"
        "warning: Node a reaches kubelet's line in 2m.\n"
    )


def test_a_node_near_the_line_comes_first_and_its_holders_are_named_whatever_is_listed(run, cluster, two_nodes):
    measured(cluster, "b", pod_stats("build", layer=80 * GIB, namespace="ci"), used=90 * GIB)
    found = run("top", "-n", "team", "-ojson").json()
    assert [each["node"] for each in found["nodes"]] == ["b", "a"]
    assert "b is past kubelet's line. The largest holders of the disk are pod ci/build (80Gi" in found["warnings"][0]


def test_it_waits_a_little_longer_for_a_kubelet_that_has_not_measured_again(run, cluster, later):
    cluster.add_node("a")
    measured(cluster, "a", pod_stats("idle", layer=GIB))
    later += [lambda: None, lambda: measured(cluster, "a", pod_stats("idle", layer=GIB, at=610), at=610)]
    (idle,) = run("top", "-ojson").json()["pods"]
    assert (idle["bytesPerSecond"], idle["averaged"]) == (0, False)


def test_the_driver_adds_its_volumes_and_each_ceiling_with_rates_of_this_moment(run, cluster, install, later):
    volumes = [volume_report("app", MIB), volume_report("app", 8 * MIB, volume="tmp", reserved=False, adopted=True)]
    layer = layer_report("app", 20 * MIB, 256 * MIB)
    cluster.add_node("a", install(), volumes, layers=[layer], disk={"setAsideBytes": 2 * GIB})
    measured(cluster, "a", pod_stats("app", layer=MIB, dirs={"tmp": figure(MIB, capacity=GIB)}), used=10 * GIB)
    later.append(lambda: layer.update(usedBytes=30 * MIB))
    found = run("top", "--interval=10s", "-ojson").json()
    assert [tuple(part.values())[:5] for part in found["pods"][0]["parts"]] == [
        ("volume", "scratch", GIB, GIB, 0),
        ("layer", "main", 30 * MIB, 256 * MIB, MIB),
        ("emptyDir", "tmp", 8 * MIB, GIB, 0),
        ("logs", "main", 0, None, 0),
    ]
    (node,) = found["nodes"]
    assert (node["podsBytes"], node["setAsideBytes"], node["otherBytes"]) == (
        GIB + 38 * MIB,
        2 * GIB,
        7 * GIB - 38 * MIB,
    )
    assert ["layer", "main", "30Mi", "256Mi", "0"] in [line.split() for line in run("top").out.splitlines()]


@pytest.mark.parametrize(
    ("arguments", "pods", "nodes"),
    [
        ("", "db build web", "ab"),
        ("-A", "db build web", "ab"),
        ("node/b", "db build", "b"),
        ("-n ci", "build", "b"),
        ("-l app=web", "web", "a"),
        ("b -n team", "db", "b"),
        ("-n empty", "", ""),
        ("--sort-by=layers", "build db web", "ab"),
        ("--sort-by=logs", "web build db", "ab"),
        ("--sort-by=emptyDirs --limit=1", "db", "a"),
        ("--sort-by=name", "build db web", "ab"),
    ],
)
def test_flags_choose_and_order_the_pods(run, two_nodes, arguments, pods, nodes):
    found = run("top", *arguments.split(), "-ojson").json()
    assert [each["pod"] for each in found["pods"]] == pods.split()
    assert [each["node"] for each in found["nodes"]] == list(nodes)


def test_sorting_by_growth_finds_a_small_pod_on_a_node_that_would_not_be_listed(run, cluster, two_nodes, later):
    cluster.add_node("c")
    measured(cluster, "c", pod_stats("new", layer=0), used=GIB)
    later.append(lambda: measured(cluster, "c", pod_stats("new", layer=100 * MIB, at=610), used=GIB, at=610))
    (first,) = run("top", "--sort-by=growth", "--limit=1", "-ojson").json()["pods"]
    assert (first["pod"], first["bytesPerSecond"], first["averaged"]) == ("new", 10 * MIB, False)


@pytest.mark.parametrize(
    ("key", "sums"), [("namespace", "team 2 4Gi, ci 1 2Gi"), ("app", "db 1 3Gi, <none> 1 2Gi, web 1 1Gi")]
)
def test_pods_are_added_up_by_namespace_or_label(run, two_nodes, key, sums):
    lines = run("top", f"--sum-by={key}").out.split("\n\n")[1].splitlines()[1:-1]
    assert ", ".join(" ".join(line.split()[:3]) for line in lines) == sums


@pytest.mark.parametrize(
    ("thresholds", "line"),
    [
        (None, 15 * GIB),
        ({"evictionHard": {"nodefs.available": "2Gi", "imagefs.available": "100%"}}, 2 * GIB),
        ({"evictionHard": {"nodefs.available": "5%"}, "evictionSoft": {"nodefs.available": "12.5%"}}, 25 * GIB // 2),
        ({"evictionHard": {"memory.available": "100Mi"}}, 0),
    ],
)
def test_the_line_is_the_highest_of_kubelets_own_thresholds(run, cluster, thresholds, line):
    cluster.add_node("a")
    measured(cluster, "a", thresholds=thresholds)
    found = run("top", "-ojson").json()
    assert (found["nodes"][0]["lineBytes"], found["nodes"][0]["toLineBytes"], found["gaps"]) == (
        line,
        50 * GIB - line,
        [],
    )


def test_a_line_that_is_only_assumed_is_said_to_be(run, cluster):
    cluster.add_node("a")
    cluster.summaries["a"] = summary(used=86 * GIB)
    done = run("top")
    assert done.rows[0][-2:] == ["-1Gi", "now"]
    assert "Node a is past kubelet's line" in done.out
    assert "taken to be its default on a" in done.err


def test_a_disk_for_images_has_its_own_row_and_line(run, cluster):
    cluster.add_node("a")
    own = {"capacityBytes": 20 * GIB, "availableBytes": 4 * GIB}
    measured(cluster, "a", pod_stats("app", layer=2 * GIB, logs=GIB), images=9 * GIB, image_disk=own)
    found = [
        [it[key] for key in ("disk", "podsBytes", "imagesBytes", "lineBytes")]
        for it in run("top", "-ojson").json()["nodes"]
    ]
    assert found == [["images", 2 * GIB, 9 * GIB, 3 * GIB], ["kubelet", GIB, None, 10 * GIB]]


def test_one_reading_gives_a_nodes_rate_from_the_free_space_that_an_emptydir_last_saw(run, cluster):
    cluster.add_node("a")
    measured(cluster, "a", pod_stats("app", dirs={"tmp": figure(MIB, at=540, availableBytes=51 * GIB)}))
    assert run("top", "--interval=0").rows[0][-3:] == ["+1Gi", "35Gi", "35m"]
    assert cluster.calls.count("get nodes/proxy") == 2


def test_a_restarted_container_is_not_taken_to_shrink(run, cluster, later):
    cluster.add_node("a")
    measured(cluster, "a", pod_stats("app", layer=GIB))
    again = pod_stats("app", layer=10 * MIB, at=610)
    again["containers"][0]["startTime"] = figure(0, at=605)["time"]
    later.append(lambda: measured(cluster, "a", again, at=610))
    layer = run("top", "-ojson").json()["pods"][0]["parts"][0]
    assert (layer["bytesPerSecond"], layer["averaged"]) == (2 * MIB, True)


def test_watch_keeps_a_rate_until_kubelet_measures_again_and_outlasts_a_failure(run, cluster, later):
    def reading(at, used):
        measured(cluster, "a", pod_stats("app", dirs={"tmp": used * MIB}, at=at), at=at)

    cluster.add_node("a")
    reading(600, 600)
    later += [lambda: reading(660, 900), lambda: cluster.denied.add("get nodes/proxy"), cluster.denied.clear]
    done = run("top", "--watch", "-ojson")
    frames = json.loads("[" + done.out.replace("}\n{", "},{") + "]")
    rates = [(it["pods"][0]["bytesPerSecond"], it["pods"][0]["averaged"]) for it in frames]
    assert rates[:2] == [(MIB, True), (5 * MIB, False)]
    assert (done.status, len(frames), done.err.count("these figures are old")) == (130, 3, 1)
    reading(600, 600)
    later += [lambda: reading(660, 900), lambda: None]
    assert run("top", "-w").out.count("+300Mi") == 2


def test_a_node_that_answers_only_once_keeps_its_figures(run, cluster, two_nodes, later):
    later.append(lambda: cluster.summaries.pop("a"))
    found = run("top", "-ojson").json()
    assert ([each["node"] for each in found["nodes"]], list(found["unanswered"])) == (["a", "b"], ["a"])


def test_a_silent_node_is_named_and_asked_only_once(run, cluster, two_nodes):
    cluster.summaries["a"] = SILENT
    done = run("top", "--request-timeout=0.3", "--interval=1s")
    assert (done.status, [row[0] for row in done.rows]) == (1, ["b"])
    assert "node a: no answer within 0.3 s" in done.err
    assert cluster.calls.count("get nodes/proxy") == 4


@pytest.mark.parametrize(
    ("right", "kinds", "gap"),
    [
        ("get nodes/proxy", ["volume"], "the rest needs the right to get nodes/proxy"),
        ("get pods/proxy", ["layer", "logs"], "ceilings are not shown"),
        ("get csidrivers", ["layer", "logs"], "ceilings are not shown"),
    ],
)
def test_either_kubelet_or_the_driver_is_enough(run, cluster, install, right, kinds, gap):
    cluster.add_node("a", install(), [volume_report("app", MIB)])
    measured(cluster, "a", pod_stats("app", layer=MIB))
    cluster.denied = {right}
    found = run("top", "-ojson").json()
    assert [part["kind"] for part in found["pods"][0]["parts"]] == kinds
    assert [gap in each for each in found["gaps"]] == [True]


def test_a_data_dir_on_another_disk_is_listed_and_not_counted_as_kubelets(run, cluster, install):
    disk = {"setAsideBytes": 2 * GIB, "onKubeletsDisk": False}
    cluster.add_node("a", install(), [volume_report("app", MIB)], disk=disk)
    measured(cluster, "a", pod_stats("app", layer=GIB), used=10 * GIB)
    found = run("top", "-ojson").json()
    assert {part["kind"] for part in found["pods"][0]["parts"]} >= {"volume", "layer"}
    (node,) = found["nodes"]
    assert (node["podsBytes"], node["setAsideBytes"], node["otherBytes"]) == (GIB, 0, 9 * GIB)


def test_a_long_list_is_cut_and_hostile_names_neither_widen_it_nor_act_on_the_terminal(run, cluster):
    for node in ("a", "n" * 200):
        cluster.add_node(node)
        pods = (pod_stats(f"{HOSTILE * 3}{it}", dirs={"v" * 63: GIB}, namespace="n" * 63) for it in range(15))
        measured(cluster, node, *pods)
    out = run("top").out
    assert is_inert(out)
    assert max(map(len, out.splitlines())) <= 100
    assert (out.count("~102Mi"), "adds 10 rows" in out) == (20, True)


def test_a_node_that_does_not_exist_is_an_error(run, two_nodes):
    done = run("top", "typo")
    assert (done.status, "has no node typo" in done.err) == (1, True)
