"""Whatever is killed around a layer, its container runs, the report is true, and nothing is left.

With BULKHEAD_TEST_SOAK set, each program is killed at each stage, and a pod crashes for five minutes.
"""

import itertools
import os
import time

import pytest

from bulkhead.model import MIB
from tests.cluster.harness import layers
from tests.cluster.harness.commands import eventually
from tests.cluster.harness.pods import IDLE
from tests.support.adoption import container, empty_dir

CHART_VALUES = layers.LAYERS_VALUES

SOAK = bool(os.environ.get("BULKHEAD_TEST_SOAK"))
STAGES = ["spare", "attached", "running", "exited", "deleted"]
KILLS = [("containerd", "attached"), ("driver", "exited"), ("kubelet", "deleted")]
# It exits once, when it is told to.
RESTARTABLE = f"test -e /v/exit && {{ {IDLE}; }}; until test -e /v/exit; do sleep 0.1; done"


@pytest.fixture
def kill(lab, driver):
    """Each returns when the program serves again."""
    process = lab.sh("pgrep -f 'bin/bulkhead [s]erve'")

    def kill_driver():
        lab.sh(f"kill -KILL {process}")
        driver.pod().delete()  # or kubelet would wait ever longer to restart it
        driver.wait_ready()

    return {
        "driver": kill_driver,
        "containerd": lambda: lab.restart_runtime("KILL"),
        "kubelet": lambda: lab.restart_kubelet("KILL"),
    }


def runs(pod, *, after=None):
    def running():
        status = pod.container_status()
        return "running" in status.get("state", {}) and status["containerID"] != after and status["containerID"]

    return eventually(running, f"{pod.name} to run")


def assert_true_report(driver, pod):
    is_bounded = int(eventually(lambda: pod.sh("stat -f -c %a /"), "exec to work")) * 4096 <= 32 * MIB
    series = ["bulkhead_layer_running", "bulkhead_layer_unbounded"]
    expected = [True, False] if is_bounded else [False, True]
    eventually(lambda: [bool(driver.metric(name, pod=pod.name)) for name in series] == expected, "a true report")
    if not is_bounded:
        pod.wait_for_event("LayerNotBounded", "was not connected")


@pytest.mark.parametrize(
    ("program", "stage"), list(itertools.product(["driver", "containerd", "kubelet"], STAGES)) if SOAK else KILLS
)
def test_a_kill(lab, driver, team, kill, program, stage):
    def kill_at(*stages):
        def reached():
            found = {each["layer"]["stage"] for each in layers.records(lab)}
            return found & set(STAGES[STAGES.index(stage) :]) or stage == "deleted"

        if stage in stages:
            eventually(reached, f"a layer to be {stage}", interval=0.002)
            kill[program]()

    pod = team.create_pod(f"{program}-{stage}", {"v": empty_dir()}, script=RESTARTABLE)
    kill_at("spare", "attached", "running")
    first = runs(pod)
    assert_true_report(driver, pod)
    pod.sh("touch /v/exit")
    kill_at("exited")
    runs(pod, after=first)
    assert_true_report(driver, pod)
    pod.delete(wait=False)
    kill_at("deleted")
    pod.wait_gone()
    eventually(lambda: not layers.traces(lab), "every layer to go")


@pytest.mark.skipif(not SOAK, reason="takes five minutes; set BULKHEAD_TEST_SOAK")
@pytest.mark.timeout(600)
def test_a_crash_looping_pod_keeps_a_steady_number_of_mounts_and_devices(lab, team):
    names = [f"c{number}" for number in range(4)]
    crashing = [container(name, command=["sh", "-c", "dd if=/dev/zero of=/tmp/file bs=64k"]) for name in names]
    pod, most, end = team.create_pod("crashing", containers=crashing), 0, time.monotonic() + 300
    while time.monotonic() < end:
        most = max(most, len(layers.records(lab)))
        time.sleep(0.2)
    assert min(pod.container_status(name)["restartCount"] for name in names) >= 5
    assert most <= 3 * len(names)  # the run that is starting, the last one, and one that kubelet is about to remove
    eventually(lambda: len(layers.traces(lab)) <= 4 * len(names), "a directory, two mounts and a device for each")
    assert not pod.events("LayerNotBounded")
    pod.delete()
    eventually(lambda: not layers.traces(lab), "every layer to go")
