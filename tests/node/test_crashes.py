"""A kill, or an error, at every step of every call that changes a volume, and then each thing that may come next."""

import errno
import os
import signal
from typing import ClassVar

import pytest

from bulkhead.volumes.store.keys import claim_id
from tests.node import faults
from tests.node.faults import NOT_FINAL, at_every_step, past_recovery
from tests.node.kubelet import SMALL, Claim, inline
from tests.node.workload import available, save
from tests.support.waiting import wait_until


class Scenario:
    """Sets the stage for `call`, and knows how to check and to end the volume afterwards."""

    ends_volume = False
    attributes: ClassVar = {}

    def __init__(self, driver, fs_type):
        self.driver, self.fs_type = driver, fs_type
        self.files = []

    def write(self):
        save(self.volume.target / "file", bytes(4096))
        self.files = ["file"]

    def check_in_use(self):
        past_recovery(self.volume.publish)
        assert os.listdir(self.volume.target) == self.files
        assert available(self.volume.target) == SMALL[self.fs_type] - 4096 * len(self.files)
        assert (self.volume.target.stat().st_mode & 0o7777, self.volume.target.stat().st_gid) == (0o2777, 2000)
        assert len(self.driver.loop_devices()) == len(self.driver.images()) == (self.fs_type != "tmpfs")
        assert sum(entry.path == str(self.volume.target) for entry in self.driver.mounts()) == 1

    def retry(self):
        past_recovery(self.call)
        if not self.ends_volume:
            self.check_in_use()
            self.end()


class Publish(Scenario):
    def __init__(self, driver, fs_type):
        super().__init__(driver, fs_type)
        self.volume = inline(driver, fs_type, group=2000, **self.attributes)
        self.call = self.volume.publish

    def end(self):
        past_recovery(self.volume.unpublish)

    def abandon(self):
        """The pod goes with no further call. Kubelet removes its directory as soon as nothing is mounted there."""

        def is_finished():
            return (self.volume.home / "record.json").exists()

        wait_until(lambda: is_finished() or not self.volume.home.exists(), "what is half made is undone")
        if self.volume.mount():
            assert is_finished()
            self.check_in_use()
            self.driver.kill()
            self.driver.drop_mounts()
            self.driver.start()
        self.volume.remove_pod_dir()


class PublishAfterReboot(Publish):
    def __init__(self, driver, fs_type):
        super().__init__(driver, fs_type)
        self.volume.publish()
        if fs_type != "tmpfs":
            self.write()
        driver.drop_mounts()


class Unpublish(Publish):
    ends_volume = True

    def __init__(self, driver, fs_type):
        super().__init__(driver, fs_type)
        self.volume.publish()
        self.write()
        self.call = self.volume.unpublish


class Create(Scenario):
    def __init__(self, driver, fs_type):
        super().__init__(driver, fs_type)
        self.claim = Claim(driver, fs_type)
        self.claim.id = claim_id(self.claim.request.name)
        self.volume = self.claim.in_pod(group=2000)
        self.call = self.claim.create

    def end(self):
        past_recovery(self.volume.unpublish)
        past_recovery(self.claim.delete)

    def abandon(self):
        """A finished claim stays for whoever deletes it, and anything less goes by itself."""

        def is_settled():
            finished, staged = (
                (self.volume.home / "record.json").exists(),
                os.path.ismount(self.volume.home / "staging"),
            )
            return not self.volume.home.exists() or (finished and not staged)

        wait_until(is_settled, "what is half made is undone")
        if self.volume.home.exists():
            self.check_in_use()
            self.end()


class PublishClaim(Create):
    def __init__(self, driver, fs_type):
        super().__init__(driver, fs_type)
        self.claim.create()
        self.call = self.volume.publish


class UnpublishClaim(Create):
    def __init__(self, driver, fs_type):
        super().__init__(driver, fs_type)
        self.claim.create()
        past_recovery(self.volume.publish)
        self.write()
        self.call = self.volume.unpublish


class Delete(UnpublishClaim):
    ends_volume = True

    def __init__(self, driver, fs_type):
        super().__init__(driver, fs_type)
        past_recovery(self.volume.unpublish)
        self.call = self.claim.delete

    def check_in_use(self):
        if self.fs_type == "tmpfs" and not os.path.ismount(self.volume.home / "mount"):
            self.files = []  # its pages went with the unmount
        super().check_in_use()


SCENARIOS = [Publish, PublishAfterReboot, Unpublish, Create, PublishClaim, UnpublishClaim, Delete]
UNRESERVED = [
    type(f"{each.__name__}Unreserved", (each,), {"attributes": {"reserve": "false"}}) for each in SCENARIOS[:3]
]
every_scenario = pytest.mark.parametrize(
    ("scenario", "fs_type"),
    [
        *((each, fs_type) for each in SCENARIOS for fs_type in ("tmpfs", "ext4")),
        *(pytest.param(each, "xfs", marks=pytest.mark.xfs) for each in SCENARIOS),
        *((each, "ext4") for each in UNRESERVED),
        *(pytest.param(each, "xfs", marks=pytest.mark.xfs) for each in UNRESERVED),
    ],
)


@pytest.mark.parametrize("follow_up", ["retry", "end", "abandon"])
@every_scenario
def test_the_node_converges_after_a_kill_at_any_step(sweeping_driver, scenario, fs_type, follow_up):
    for stage, _ in at_every_step(sweeping_driver, lambda: scenario(sweeping_driver, fs_type), faults.KILL):
        assert sweeping_driver.process.wait(30) == -signal.SIGKILL
        sweeping_driver.restart()
        getattr(stage, follow_up)()


@pytest.mark.parametrize("fault", ["ENOSPC", "EIO", "EBUSY"])
@every_scenario
def test_a_call_that_fails_at_any_step_is_undone_and_can_be_retried(sweeping_driver, scenario, fs_type, fault):
    driver = sweeping_driver
    for stage, error in at_every_step(driver, lambda: scenario(driver, fs_type), getattr(errno, fault)):
        if error:
            assert error.code().name in NOT_FINAL, error
            if scenario in (Publish, Create, UNRESERVED[0]):
                assert not driver.leftovers()
                assert not stage.volume.target.exists()
        stage.retry()
