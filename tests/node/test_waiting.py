"""No process waits for ever in an XFS volume on a full disk, and no pod is left with a volume that has shut down."""

import contextlib
import subprocess
import sys
import time
from pathlib import Path

import pytest

from bulkhead.linux import fs_control
from bulkhead.model import GIB, MIB
from tests.node import faults, full_disk
from tests.node.kubelet import AdoptedPod, Claim, inline, refused, unreserved
from tests.node.runtime import Container, constants, served, whole_pod
from tests.node.workload import save, shut_down
from tests.support.api_server import status
from tests.support.driver import clean_environment, start_command
from tests.support.samples import pod
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.kernel, pytest.mark.xfs]

DATA = bytes(range(256)) * (4 * MIB // 256)
# With these, only the driver can end a wait.
NO_TIMEOUT = {"bulkhead.kube.stuck_pods.PERIOD": 0.05, "bulkhead.backends.image.xfs.RETRY_TIMEOUT": 3600}
QUICK_DELETION = {"kube.broken_pods.PERIOD": 0.1}


def new_volume(node):
    return unreserved(node).publish()


# Files whose blocks the disk cannot take keep the log from being reused. Commits then use up the rest of it.
FILL_THE_LOG = """
import os
for name in range(2000):
    os.mknod(str(name))
print(flush=True)
directory = os.open(".", os.O_RDONLY)
while True:
    os.utime(directory)
    os.fsync(directory)
"""


def waits_for_the_log(process):
    """Whenever it is looked at, for a second."""
    for _ in range(10):
        if "xlog_grant" not in Path(f"/proc/{process.pid}/stack").read_text():
            return False
        time.sleep(0.1)
    return True


def retries(node):
    """Return how often each volume retries a metadata write that gets ENOSPC."""
    paths = (Path(f"/sys/fs/xfs/{each.name}/error/metadata/ENOSPC/max_retries") for each in node.loop_devices())
    return sorted(int(path.read_text()) for path in paths)


@pytest.mark.any_kernel
def test_a_pod_that_the_api_has_never_shown_is_left_to_wait(on_own_disk, api):
    """It may be new, or a static pod."""
    node = on_own_disk(GIB, "--allow-unreserved", constants={"bulkhead.kube.stuck_pods.PERIOD": 0.05})
    new_volume(node)
    deleted = new_volume(node)
    node.kill()
    api.put(pod(deleted.pod_name, metadata={"uid": deleted.uid, "deletionTimestamp": "2020-01-01T00:00:00Z"}))
    with full_disk.kept_full(node.data_dir):
        api.serve(node)
        wait_until(lambda: 0 in retries(node), "the deleted pod waits no more")
        time.sleep(0.5)
        assert retries(node) == [-1, 0]


@pytest.mark.dealt
@pytest.mark.parametrize("deletion", ["with a grace period", "by force"])
def test_a_pod_that_waits_on_a_full_disk_can_be_deleted_while_it_stays_full(on_own_disk, api, deletion):
    def manifest(grace_ends):
        return pod(volume.pod_name, metadata={"uid": volume.uid, "deletionTimestamp": grace_ends})

    node = on_own_disk(GIB, "--allow-unreserved", constants=NO_TIMEOUT)
    volume = new_volume(node)
    node.kill()  # or it would lower the volume's limit, and the program would get ENOSPC
    api.put(in_grace := manifest("2999-01-01T00:00:00Z"))
    with waiting_writer(node, volume) as process:
        api.serve(node)
        process.kill()
        assert waits_for_the_log(process), "it may still finish its work within its grace period"
        api.delete(in_grace) if deletion == "by force" else api.put(manifest("2020-01-01T00:00:00Z"))
        # Kubelet unpublishes a volume only after the pod's processes have ended.
        wait_until(lambda: process.poll() is not None, "the killed process has ended")
        faults.past_recovery(volume.unpublish)
        wait_until(lambda: not node.leftovers(), "nothing of the volume is left")


@contextlib.contextmanager
def waiting_writer(node, volume):
    """Fill the disk, and yield a process that waits in the volume. The driver must be down."""
    with contextlib.ExitStack() as stack, full_disk.kept_full(node.data_dir):
        command = [sys.executable, "-c", FILL_THE_LOG]
        process = stack.enter_context(subprocess.Popen(command, cwd=volume.target, stdout=subprocess.PIPE))
        stack.callback(process.kill)
        process.stdout.readline()
        wait_until(lambda: waits_for_the_log(process), "it waits", timeout=150)
        yield process


def assert_kept_through_a_remount(node, volume):
    node.reboot()
    faults.past_recovery(volume.publish)
    assert (volume.target / "synced").read_bytes() == DATA
    save(volume.target / "later", DATA)


def timeouts(node):
    errors = [Path(f"/sys/fs/xfs/{each.name}/error/metadata") for each in node.loop_devices()]
    return {
        int((each / name / "retry_timeout_seconds").read_text())
        for each in errors
        for name in ("ENOSPC", "EIO", "default")
    }


def test_every_xfs_volume_has_a_retry_timeout_also_after_a_reboot(make_driver):
    node = make_driver("--controller", "--allow-unreserved").start()
    volumes = [unreserved(node), inline(node, "xfs"), Claim(node, "xfs").create().in_pod()]
    for _ in range(2):
        for volume in volumes:
            faults.past_recovery(volume.publish)
        assert timeouts(node) == {60}
        node.reboot()


@pytest.mark.any_kernel
def test_the_volumes_that_release_0_3_0_mounted_get_the_timeout(make_driver, releases):
    node = make_driver("--controller", "--allow-unreserved", spawn=start_command)
    node.environment = releases("0.3.0").environment
    node.start()
    for volume in (unreserved(node), inline(node, "xfs"), Claim(node, "xfs").create().in_pod()):
        volume.publish()
    assert timeouts(node) == {-1}
    node.environment = clean_environment()
    node.restart()
    wait_until(lambda: timeouts(node) == {60}, "each has the timeout")


def test_with_no_driver_the_wait_ends_and_synced_data_is_kept(on_own_disk):
    node = on_own_disk(GIB, "--allow-unreserved")
    save((volume := new_volume(node)).target / "synced", DATA)
    node.kill()
    with waiting_writer(node, volume) as process:
        process.kill()
        wait_until(lambda: process.poll() is not None, "the killed process has ended", timeout=90)
        assert fs_control.has_xfs_shut_down(volume.target)
    assert_kept_through_a_remount(node.start(), volume)


def test_a_disk_that_is_full_for_some_seconds_does_no_harm(on_own_disk):
    node = on_own_disk(GIB, "--allow-unreserved")
    save((volume := new_volume(node)).target / "synced", DATA)
    node.kill()
    with waiting_writer(node, volume):
        time.sleep(10)
    save(volume.target / "afterwards", DATA)
    assert not node.start().client.stats(volume.id, volume.target).volume_condition.abnormal
    assert_kept_through_a_remount(node, volume)


def test_the_wait_ends_when_kubelet_evicts_the_pod_and_no_other_volume_is_touched(on_own_disk, api):
    node = on_own_disk(GIB, "--allow-unreserved", constants=NO_TIMEOUT)
    volume, other = new_volume(node), new_volume(node)
    save(volume.target / "synced", DATA)
    node.kill()
    api.kubelet_events = [{"involvedObject": {"name": volume.pod_name, "uid": "of an earlier pod"}}]
    with waiting_writer(node, volume) as process:
        api.serve(node)
        process.kill()
        wait_until(lambda: [call for call in api.sent("/events") if call.method == "GET"][1:], "the driver asks")
        assert waits_for_the_log(process)
        api.kubelet_events = [{"involvedObject": {"name": volume.pod_name, "uid": volume.uid}}]
        wait_until(lambda: process.poll() is not None, "the killed process has ended")
        assert retries(node) == [-1, 0]
    assert not other.stats().volume_condition.abnormal
    assert_kept_through_a_remount(node, volume)


def deleted(api):
    return {call.body["preconditions"]["uid"] for call in api.calls if call.method == "DELETE"}


@pytest.mark.parametrize("fs_type", ["ext4", "xfs"])
def test_the_pod_of_a_volume_that_has_shut_down_is_deleted_and_told_why(make_driver, api, fs_type):
    node = api.serve(make_driver(constants=constants(**QUICK_DELETION)))
    broken, sound = inline(node, fs_type).publish(), inline(node, fs_type).publish()
    for volume in (broken, sound):
        api.put(pod(volume.pod_name, metadata={"uid": volume.uid}))
    shut_down(broken.target)
    wait_until(lambda: any("The driver deleted pod" in each["message"] for each in api.events("VolumeAbnormal")))
    assert deleted(api) == {broken.uid}
    broken.unpublish()


@pytest.mark.any_kernel
def test_a_driver_that_may_not_delete_the_pod_says_so(make_driver, api):
    node = api.serve(make_driver(constants=constants(**QUICK_DELETION)))
    (adopted := AdoptedPod(node, api, {"tmp": None})).publish()
    api.faults[f"/pods/{adopted.gate.pod_name}"] = status(403, "forbidden")
    shut_down(adopted["tmp"])
    wait_until(lambda: any("you can delete the pod: forbidden" in each for each in adopted.events("VolumeAbnormal")))


@pytest.mark.any_kernel
def test_a_layer_that_has_shut_down_ends_its_pod_only_if_its_container_still_runs(make_driver, api):
    with served(make_driver(constants=constants(**QUICK_DELETION)), api) as runtime:
        runtime.wait_for_plugin()
        exited, running = (Container(runtime, whole_pod(runtime.driver, api)).run() for _ in range(2))
        for each in (exited.stop(), running):
            shut_down(each.snapshot)
        wait_until(lambda: [call for call in api.calls if call.method == "DELETE"][2:], "the driver has polled again")
        assert deleted(api) == {running.pod.uid}


@pytest.mark.parametrize("fs_type", ["ext4", "xfs"])
def test_a_claim_that_has_shut_down_comes_back_with_its_data_when_its_pods_have_ended(driver, fs_type):
    claim = Claim(driver, fs_type).create()
    first, second = claim.in_pod().publish(), claim.in_pod()
    save(first.target / "synced", DATA)
    shut_down(first.target)
    with refused("UNAVAILABLE", "has shut down"):
        second.publish()
    first.unpublish()
    assert (second.publish().target / "synced").read_bytes() == DATA
    save(second.target / "later", b"writable")
