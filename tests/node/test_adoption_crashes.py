"""A kill, or an error, at every step of a gate with several volumes, and then each thing that may come next."""

import errno
import os
import shutil
import signal

import pytest

from tests.node import faults
from tests.node.faults import NOT_FINAL, at_every_step, past_recovery
from tests.node.kubelet import MIB, AdoptedPod
from tests.node.workload import available, save
from tests.support.waiting import wait_until

pytestmark = pytest.mark.xfs

CEILINGS = {"xfs": 64 * MIB, "ext4": 2 * MIB}


class Publish:
    def __init__(self, driver, api):
        self.driver, self.pod, self.files = driver, AdoptedPod(driver, api, {"xfs": None, "ext4": "1Mi"}), []
        self.call = self.pod.publish

    def write(self):
        past_recovery(self.pod.publish)
        for name in CEILINGS:
            save(self.pod[name] / "file", bytes(4096))
        self.files = ["file"]

    def check_in_use(self):
        assert self.pod.covered() == list(CEILINGS)
        for name, size in CEILINGS.items():
            assert os.listdir(self.pod[name]) == self.files
            assert available(self.pod[name]) == size - 4096 * len(self.files)

    def retry(self):
        past_recovery(self.call)
        self.check_in_use()
        self.end()

    def end(self):
        self.pod.empty()
        past_recovery(self.pod.unpublish)

    def abandon(self):
        """Kubelet deletes the emptyDirs, and never unpublishes a gate that it did not see succeed."""
        home = self.pod.gate.home
        wait_until(lambda: (home / "record.json").exists() or not home.exists(), "what is half made is undone")
        if self.pod.gate.mount():
            self.check_in_use()
            self.driver.kill()
            self.driver.drop_mounts()
            self.driver.start()
        self.pod.empty()
        if not self.files:
            wait_until(lambda: not self.pod.covered(), "kubelet can delete the emptyDirs")
        else:  # the pod went during another reboot
            self.driver.drop_mounts()
        shutil.rmtree(self.pod.gate.pod_dir)


class PublishAfterReboot(Publish):
    def __init__(self, driver, api):
        super().__init__(driver, api)
        self.write()
        driver.drop_mounts()


class Unpublish(Publish):
    def __init__(self, driver, api):
        super().__init__(driver, api)
        self.write()
        self.pod.empty()
        self.call = self.pod.unpublish

    def retry(self):
        past_recovery(self.call)


@pytest.fixture
def driver(make_driver, api):
    return api.serve(make_driver(constants={"bulkhead.volumes.recovery.RECONCILE_PERIOD": 0.02}))


@pytest.mark.parametrize(
    ("scenario", "follow_ups"),
    [(Publish, ["retry", "end", "abandon"]), (PublishAfterReboot, ["retry", "end"]), (Unpublish, ["retry"])],
)
def test_the_node_converges_after_a_kill_at_any_step(driver, api, scenario, follow_ups):
    """Each step gets one of the follow-ups in turn, and under `make soak` all of them."""
    for shift in range(len(follow_ups) if os.environ.get("BULKHEAD_TEST_SOAK") else 1):
        for step, (stage, _) in enumerate(at_every_step(driver, lambda: scenario(driver, api), faults.KILL), shift):
            assert driver.process.wait(30) == -signal.SIGKILL
            driver.restart()
            getattr(stage, follow_ups[step % len(follow_ups)])()


@pytest.mark.parametrize(("scenario", "fault"), [(Publish, errno.EPERM), (PublishAfterReboot, errno.EIO)])
def test_a_publish_that_fails_at_any_step_lets_no_container_start_and_can_be_retried(driver, api, scenario, fault):
    for stage, error in at_every_step(driver, lambda: scenario(driver, api), fault):
        if error:
            assert error.code().name in NOT_FINAL, error
        else:
            stage.check_in_use()
        stage.retry()
