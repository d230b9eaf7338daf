"""A kill, or an error, at every step of every hook. The container runs, the report is true, and nothing leaks."""

import errno
import itertools
import os

import pytest

from tests.node import faults
from tests.node.faults import past_recovery
from tests.node.runtime import Container, constants, served, whole_pod
from tests.node.workload import save
from tests.support.waiting import wait_until

pytestmark = pytest.mark.xfs

HOOKS = ("create", "start", "stop", "remove")


@pytest.mark.parametrize("fault", [faults.KILL, errno.EIO])
@pytest.mark.parametrize(("hook", "name"), [*((hook, "main") for hook in HOOKS), ("create", "with-no-spare")])
def test_the_node_converges(make_driver, api, hook, name, fault):
    with served(make_driver(constants=constants()), api) as runtime:
        driver = runtime.wait_for_plugin().driver
        pod = whole_pod(driver, api)
        # Making a volume has many steps, which other tests go through one by one.
        for step in itertools.count(step=1 if name == "main" or os.environ.get("BULKHEAD_TEST_SOAK") else 5):
            container = Container(runtime, pod, name)
            for each in HOOKS:
                if each == hook:
                    faults.plan(driver, step, fault)
                getattr(container, each)()
                if not runtime.plugins:
                    driver.restart()
                    runtime.wait_for_plugin()
                elif each == hook:
                    taken = faults.steps(driver)
                if each == "start":
                    check_running(container)
            if hook == "remove" and fault != faults.KILL:
                wait_until(lambda it=container: not os.path.ismount(it.snapshot), "the snapshot is free")
            past_recovery(pod.unpublish)
            wait_until(lambda: not driver.leftovers(), "nothing is left")
            if (driver.root / "steps").exists() and step >= len(taken):
                break
            pod = whole_pod(driver, api)
        assert step >= 2


def check_running(container):
    save(container.root / "file", b"written")
    assert (container.snapshot / "fs/file").read_text() == "written"
    assert (container.reported() == "bounded") == container.is_bounded()
    assert container.reported()
