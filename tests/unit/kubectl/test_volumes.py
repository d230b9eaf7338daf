"""`kubectl bulkhead volumes`, and the flags that every command has."""

import contextlib
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bulkhead.kubectl import terminal as output
from bulkhead.model import GIB, MIB
from tests.support.stand_in import SILENT, volume_report
from tests.support.terminal import terminal
from tests.unit.kubectl.samples import HOSTILE, is_inert, pod


@pytest.fixture
def daemons(cluster, install):
    daemons = install()
    cluster.add_node("a", daemons, [volume_report("half", 512 * MIB, peakBytes=900 * MIB), volume_report("idle", 0)])
    elsewhere = volume_report("full", 2 * GIB, 2 * GIB, namespace="other")
    cluster.add_node("b", daemons, [volume_report("files", MIB, inodesUsed=950), elsewhere])
    return daemons


def test_the_fullest_by_bytes_or_inodes_comes_first(run, daemons):
    assert run("volumes", "-A").out == (
        "NAMESPACE  POD    VOLUME   SIZE   USED   PEAK  INODES  USAGE\n"
        "other      full   scratch   2Gi    2Gi    2Gi      1%  ######## 100%\n"
        "team       files  scratch   1Gi    1Mi    1Mi     95%  ........   0%\n"
        "team       half   scratch   1Gi  512Mi  900Mi      1%  ####....  50%\n"
        "team       idle   scratch   1Gi      0      0      1%  ........   0%\n"
    )


@pytest.mark.parametrize(
    ("arguments", "pods"),
    [
        ("volumes", "files half idle"),
        ("volumes -n other", "full"),
        ("-nother volumes", "full"),
        ("--namespace=other volumes -A", "full files half idle"),
        ("volumes -l app=web", "half"),
        ("volumes -n empty", ""),
    ],
)
def test_flags_choose_the_pods_as_kubectls_do(run, cluster, daemons, arguments, pods):
    cluster.add(pod("half", labels={"app": "web"}), pod("idle"))
    assert [each["pod"] for each in run(*arguments.split(), "-ojson").json()["volumes"]] == pods.split()


def test_a_selector_spares_the_nodes_without_such_a_pod(run, cluster, daemons):
    cluster.add(pod("half", labels={"app": "web"}))
    cluster.reports["bulkhead-b"] = SILENT
    assert run("volumes", "-l", "app=web").status == 0


def test_each_node_without_an_answer_is_named_with_the_cause_and_the_rest_are_listed(run, cluster, daemons):
    answers = {
        "silent": SILENT,
        "old": (404, "try /metrics"),
        "garbled": (200, "<html>"),
        "refusing": (503, "no route"),
    }
    for node, answer in answers.items():
        cluster.add_node(node, daemons)
        cluster.reports[f"bulkhead-{node}"] = answer
    crashing = {"waiting": {"reason": "CrashLoopBackOff"}}
    last = {"terminated": {"message": "starting\nset kubeletDir\n"}}
    statuses = [{"name": "driver", "state": crashing, "lastState": last}]
    cluster.add_node("crashing", daemons)["status"]["containerStatuses"] = statuses
    done = run("volumes", "-A", "--request-timeout=300ms")
    assert (done.status, len(done.rows)) == (1, 4)
    for phrase in (
        "node silent: no answer within 0.3 s",
        "node old: its driver is being replaced, or is older than 0.2.0",
        "node garbled: unreadable answer",
        "node refusing: no route",
        "node crashing: its driver is not running (CrashLoopBackOff: set kubeletDir)",
    ):
        assert phrase in done.err


def test_a_pod_that_only_wears_the_drivers_labels_is_not_asked(run, cluster, daemons):
    cluster.add_node("c", daemons, [volume_report("forged", 0)])["metadata"]["namespace"] = "team"
    assert "forged" not in run("volumes").out


@pytest.mark.parametrize(
    ("right", "named"),
    [
        ("get csidrivers", "get csidrivers (API group storage.k8s.io) across the cluster"),
        ("get pods/proxy", "get pods/proxy in namespace storage"),
    ],
)
def test_a_refusal_names_the_right_once(run, cluster, daemons, right, named):
    cluster.denied = {right}
    done = run("volumes")
    assert (done.status, done.err.count("you lack")) == (0, 1)
    assert f"note: usage is not shown, since you lack the right to {named}." in done.err


def test_with_no_right_to_list_pods_at_all_nothing_can_be_shown(run, cluster, daemons):
    cluster.denied = {"list pods"}
    done, error = run("volumes"), "error: you lack the right to list pods in namespace team; ask an admin for it\n"
    assert (done.status, done.out, done.err) == (1, "", error)


def test_no_release_or_an_old_one_is_said_to_be_so(run, cluster):
    assert "has no CSIDriver bulkhead.csi; install" in run("volumes").err
    cluster.add({"kind": "CSIDriver", "metadata": {"name": "bulkhead.csi"}})
    assert "upgrade the release" in run("volumes").err


def test_long_or_hostile_text_neither_widens_the_table_nor_acts_on_the_terminal(run, cluster, daemons):
    names = {"namespace": "n" * 63, "volume": "v" * 63}
    odd = [
        volume_report("p" * 248 + "-last", 1023 * MIB, 1000 * GIB, **names),
        volume_report(HOSTILE, None, fault=HOSTILE),
    ]
    cluster.add_node("c", daemons, odd)
    table, wide, as_json = (run("volumes", "-A", *flags).out for flags in ([], ["-owide"], ["-ojson"]))
    assert max(map(len, table.splitlines())) <= 100
    assert "p-last" in table
    assert "abnormal" in table
    assert "p" * 248 in wide
    assert len(table.splitlines()) == len(wide.splitlines()) == 7
    assert all(map(is_inert, (table, wide, as_json)))


@given(st.text(), st.integers(0, 2**63))
def test_any_text_is_made_inert_and_any_size_is_short(text, size):
    assert output.printable(text).isprintable()
    assert output.printable(text).isascii()
    assert len(output.figure(size)) <= 6


@pytest.mark.parametrize("no_colour", ["", "1"])
def test_a_terminal_gets_progress_and_unless_it_asks_otherwise_colour(run, daemons, monkeypatch, no_colour):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("NO_COLOR", no_colour)
    with terminal() as (descriptor, shown), open(descriptor, "w", closefd=False) as screen:
        with contextlib.redirect_stdout(screen), contextlib.redirect_stderr(screen):
            run("volumes", "-A")
        screen.flush()
    assert (b"\x1b[31m######## 100%\x1b[0m" in shown) == (b"\x1b" in shown) == (not no_colour)
    assert b"Asking the drivers: 0/2 nodes" in shown


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        ("volumes -o yaml", "json"),
        ("volume", "volumes"),
        ("volumes -n ../x", "is not a name"),
        ("volumes --request-timeout=soon", "such as 10s"),
        ("grow db scratch 2Gi --timeout=0", "above zero"),
        ("grow db layer:main 2Gi", "cannot grow"),
        ("doctor svc/db", "job/NAME"),
        ("top --sort-by=cpu", "growth"),
        ("top --sum-by=app=web", "such as app"),
        ("top --limit=-1", "0 for all"),
        ("top --watch --interval=0", "at least 1s"),
        ("grow db scratch 2GB", "write 2G or 2Gi"),
        ("grow db scratch 500m", "write 500Mi"),
        ("grow db scratch", "SIZE"),
        ("grow deploy/db scratch 2Gi", "is not a pod"),
        ("doctor db -A", "give -n"),
        ("doctor -l app=db", "not -l"),
    ],
)
def test_a_slip_is_refused_on_one_line_with_the_fix_before_any_call(run, cluster, arguments, phrase):
    done = run(*arguments.split())
    assert (done.status, done.err.count("\n"), cluster.calls) == (2, 1, [])
    assert phrase in done.err


def test_the_plugin_loads_nothing_that_needs_linux_and_the_driver_nothing_that_draws():
    def loaded(module):
        script = f"import sys, {module}; print(*sys.modules)"
        return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())

    drivers_own = {"bulkhead.linux", "bulkhead.backends", "grpc", "lightkube", "psutil", "resource"}
    assert not loaded("bulkhead.kubectl.main") & drivers_own
    assert not loaded("bulkhead.cli.serve, bulkhead.cli.kube_parts") & {"bulkhead.kubectl", "prettytable", "tqdm"}
