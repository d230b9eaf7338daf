"""Writable layers on an emulated node with containerd 2, systemd and cgroup v2."""

import pytest

from bulkhead.model import MIB
from tests.cluster.harness import images, layers
from tests.cluster.harness.commands import eventually
from tests.cluster.harness.pods import throwaway_namespace
from tests.support.adoption import ADOPT, DEFAULT_SIZE
from tests.vm.harness.guest import ONE_CORE, add_runtime, booted

pytestmark = ONE_CORE

CEILING = 32 * MIB
IMAGE = "localhost/volumes:test"
TRACES = (
    "find /var/lib/kubelet/bulkhead/layers -mindepth 1 -maxdepth 1; losetup --all; grep ^/dev/loop /proc/mounts | cat"
)


@pytest.fixture(scope="module")
def guest(lab, scratch):
    runtime = add_runtime(files := scratch / "files")
    (unit := files / "etc/systemd/system/containerd.service.d").mkdir(parents=True)
    service = [
        "[Service]",
        f"Environment=PATH={runtime}:/usr/sbin:/usr/bin",
        "ExecStart=",
        f"ExecStart={runtime}/containerd",
    ]
    (unit / "newer.conf").write_text("\n".join(service))
    images.build("volumes", archive := scratch / "volumes.tar")
    settings = {"VM_IMAGES": f"{scratch / 'driver.tar'} {archive}", "VM_FILES": files, "VM_MEMORY": 3072}
    with booted(scratch / "vm", "6.12", LAB=lab.directory, **settings) as guest:
        yield guest


def assert_bounded(pod):
    for place in ("/tmp", "/small"):
        eventually(lambda it=place: int(pod.sh(f"stat -f -c %a {it}")) * 4096 > 0.99 * CEILING, "its room")
        assert 0.96 * CEILING <= pod.fill(place) <= CEILING
        pod.sh(f"rm {place}/fill")
    assert pod.sh("cat /small/file") == "first"


def test_layers_are_bounded_before_and_after_a_reboot_and_a_power_cut_and_leave_nothing(cluster, release, guest):
    release.configure(layers.LAYERS_VALUES)
    node = cluster.get("nodes", guest.name)["status"]["nodeInfo"]
    assert node["containerRuntimeVersion"].startswith("containerd://2.")
    with throwaway_namespace(cluster, labels={ADOPT: "whole-pod"}, annotations={DEFAULT_SIZE: "32Mi"}) as team:
        layers.wait_until_whole_pod(team)
        pods = [
            team.create_pod("root", container={"image": IMAGE}),
            team.create_pod("user", container={"image": IMAGE, "securityContext": {"runAsUser": 1000}}),
        ]
        for pod in pods:
            assert_bounded(pod.wait_running())
        for interrupt in (guest.reboot, lambda: (guest.cut_power(), guest.power_on())):
            before = {pod: pod.container_status()["containerID"] for pod in pods}
            interrupt()
            for pod in pods:

                def runs_again(pod=pod, old=before[pod]):
                    status = pod.container_status()
                    return status.get("containerID") != old and "running" in status["state"]

                eventually(runs_again, f"{pod.name} to run again", interval=1)
                assert_bounded(pod)
            eventually(lambda: [each["state"] for each in release.volumes()] == ["ready"] * 2, "the old layers to go")
        assert not team.events(reason="LayerNotBounded")
    eventually(lambda: guest.sh(TRACES) == "", "nothing to be left", interval=1)
