"""A container that restarts finds its layer ready, so the runtime does not wait for mkfs."""

import pytest

from bulkhead.model import MIB
from tests.node import faults
from tests.node.commands import listed
from tests.node.runtime import Container, constants, served, whole_pod
from tests.node.workload import occupied
from tests.support.adoption import container, sidecar
from tests.support.waiting import wait_until

pytestmark = pytest.mark.xfs


@pytest.fixture
def runtime(make_driver, api):
    with served(make_driver(constants=constants()), api) as runtime:
        yield runtime.wait_for_plugin()


def spares(driver):
    return sorted(each["layer"]["container"] for each in listed(driver) if each["state"] == "spare")


def test_no_restart_runs_mkfs_in_the_runtimes_call_even_after_the_driver_has_restarted(runtime, api):
    driver = runtime.driver
    pod = whole_pod(driver, api, restartPolicy="Always")
    for _ in range(3):
        wait_until(lambda: spares(driver) == ["main"], "there is a spare")
        faults.plan(driver)
        main = Container(runtime, pod).create()
        assert "move_mount" in faults.steps(driver)
        assert "run" not in faults.steps(driver)
        assert main.start().is_bounded()
        driver.restart()
        runtime.wait_for_plugin()
        main.stop()
    pod.unpublish()
    wait_until(lambda: not driver.leftovers(), "nothing is left")


def test_only_a_container_that_can_restart_gets_another_spare(runtime, api):
    pod = whole_pod(runtime.driver, api, initContainers=[sidecar("proxy")], containers=[container("main")])
    for name in ("main", "debugger", "proxy"):
        Container(runtime, pod, name).run()
    assert wait_until(lambda: spares(runtime.driver)) == ["proxy"]


def test_a_spare_takes_its_log_from_the_disk_only_when_its_container_starts(runtime, api):
    pod = whole_pod(runtime.driver, api)
    (backing_file,) = runtime.driver.images()
    assert occupied(backing_file) < 1.5 * MIB
    Container(runtime, pod).run()
    wait_until(lambda: occupied(backing_file) > 10 * MIB, "the log is allocated")
