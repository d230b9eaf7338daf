"""An adopted pod keeps its data and its ceiling, and can end, whatever is restarted around it."""

import pytest

from bulkhead.model import MIB
from tests.cluster.harness.commands import eventually
from tests.cluster.harness.pods import IDLE
from tests.cluster.scheduling.admission import SCHEDULING_VALUES
from tests.support.adoption import ADOPT, DEFAULT_SIZE, empty_dir

CHART_VALUES = SCHEDULING_VALUES

VOLUMES = {"tmp": empty_dir(), "cache": empty_dir("100Mi")}
# Each start of the container adds a line to both volumes.
COUNT_STARTS = f"for v in /tmp /cache; do echo start >>$v/starts; sync $v/starts; done; {IDLE}"


@pytest.fixture(scope="module")
def team(adopting, namespace_with):
    return namespace_with(labels={ADOPT: "all"}, annotations={DEFAULT_SIZE: "32Mi"})


@pytest.fixture(scope="module")
def pods(team):
    made = {name: team.create_pod(name, VOLUMES, script=COUNT_STARTS) for name in ("staying", "forced", "leaving")}
    return {name: pod.wait_running() for name, pod in made.items()}


def assert_unharmed(pod):
    starts = pod.container_status()["restartCount"] + 1
    assert pod.sh("cat /tmp/starts /cache/starts").split() == ["start"] * 2 * starts
    assert pod.fill("/tmp") <= 32 * MIB
    pod.sh("rm /tmp/fill")


def wait_until_nothing_is_left(lab, driver, uid):
    eventually(lambda: not (lab.root / "var/lib/kubelet/pods" / uid).exists(), "kubelet to delete its directory")
    assert not [each for each in driver.volumes() if uid in each["publications"][0]["target"]]


def test_a_pod_that_is_deleted_by_force_leaves_nothing(lab, driver, pods):
    pod, uid = pods["forced"], pods["forced"].uid
    pod.cluster.request("DELETE", f"{pod.path}?gracePeriodSeconds=0")
    wait_until_nothing_is_left(lab, driver, uid)


def test_restarts_of_the_runtime_and_of_kubelet(lab, driver, team, pods):
    def publishes():
        return driver.metric("bulkhead_call_duration_seconds_count", method="NodePublishVolume", code="OK")

    before = publishes()
    lab.restart_runtime()
    lab.restart_kubelet()
    eventually(lambda: publishes() >= before + 2, "kubelet to publish both gates again")
    assert_unharmed(team.create_pod("later", VOLUMES, script=COUNT_STARTS).wait_running())
    assert_unharmed(pods["staying"])


def test_with_the_driver_away_pods_run_on_and_wait_to_start_or_end(lab, driver, team, pods):
    staying, leaving, uid = pods["staying"], pods["leaving"], pods["leaving"].uid
    with driver.stopped():
        leaving.delete(wait=False)
        early = team.create_pod("early", VOLUMES, script=COUNT_STARTS)
        early.wait_for_event("FailedMount", "not found in the list of registered CSI drivers")
        assert early.phase == "Pending"
        assert_unharmed(staying)
    wait_until_nothing_is_left(lab, driver, uid)
    assert_unharmed(early.wait_running())
    assert_unharmed(staying)
