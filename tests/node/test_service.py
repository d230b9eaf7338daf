"""The process: its identity, its start and stop, its log, and its registration with kubelet."""

import contextlib
import fcntl
import os
import re
import shutil
import signal
import stat
import subprocess
import sys
import urllib.error
import urllib.parse
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from bulkhead import __version__
from bulkhead.rpc.generated import csi_pb2 as csi
from bulkhead.rpc.generated import registration_pb2 as registration
from bulkhead.rpc.generated.registration_pb2_grpc import RegistrationStub
from tests.node import faults
from tests.node.kubelet import Claim, inline, refused
from tests.node.workload import run
from tests.support.driver import start_command
from tests.support.waiting import wait_until


def start_fails(driver, *flags):
    command = [sys.executable, "-m", "bulkhead", *driver.arguments(), *flags]
    result = subprocess.run(command, env=driver.environment, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    return result.stderr


def fake_mkfs(driver, script):
    program = driver.root / "bin" / "mkfs.ext4"
    program.parent.mkdir()
    real = shutil.which("mkfs.ext4")
    program.write_text(f'#!/bin/sh\n[ "$1" = -V ] || [ -e {driver.root}/mended ] && exec {real} "$@"\n{script}\n')
    program.chmod(0o755)
    driver.environment["PATH"] = f"{program.parent}:{os.environ['PATH']}"


@contextlib.contextmanager
def registrar(driver, authority="localhost"):
    options = [("grpc.default_authority", authority), ("grpc.use_local_subchannel_pool", 1)]
    with grpc.insecure_channel(f"unix:{registration_socket(driver)}", options) as channel:
        yield RegistrationStub(channel)


def registration_socket(driver):
    return driver.kubelet_dir / "plugins_registry" / "bulkhead.csi-reg.sock"


def test_by_default_only_identity_and_node_are_served(make_driver):
    client = make_driver("--driver-name=fast.bulkhead.csi").start().client
    info = client.identity.GetPluginInfo(csi.GetPluginInfoRequest())
    assert (info.name, info.vendor_version) == ("fast.bulkhead.csi", __version__)
    assert not client.identity.GetPluginCapabilities(csi.GetPluginCapabilitiesRequest()).capabilities
    assert client.node.NodeGetInfo(csi.NodeGetInfoRequest()) == csi.NodeGetInfoResponse(node_id="test-node")
    served = client.node.NodeGetCapabilities(csi.NodeGetCapabilitiesRequest()).capabilities
    names = [csi.NodeServiceCapability.RPC.Type.Name(each.rpc.type) for each in served]
    assert names == ["GET_VOLUME_STATS", "VOLUME_CONDITION", "VOLUME_MOUNT_GROUP"]
    with refused("UNIMPLEMENTED"):
        client.controller.ListVolumes(csi.ListVolumesRequest())


def test_the_controller_flag_adds_its_capabilities_and_a_topology(driver):
    client = driver.restart(f"--node-id={'long-name.' * 20}x").client
    plugin = client.identity.GetPluginCapabilities(csi.GetPluginCapabilitiesRequest()).capabilities
    names = [csi.PluginCapability.Service.Type.Name(each.service.type) for each in plugin]
    assert names == ["CONTROLLER_SERVICE", "VOLUME_ACCESSIBILITY_CONSTRAINTS"]
    served = client.controller.ControllerGetCapabilities(csi.ControllerGetCapabilitiesRequest()).capabilities
    names = [csi.ControllerServiceCapability.RPC.Type.Name(each.rpc.type) for each in served]
    assert names == ["CREATE_DELETE_VOLUME", "LIST_VOLUMES", "GET_CAPACITY", "SINGLE_NODE_MULTI_WRITER"]
    topology = client.node.NodeGetInfo(csi.NodeGetInfoRequest()).accessible_topology
    assert re.fullmatch("[0-9a-f]{32}", topology.segments["bulkhead.csi/node"])


@pytest.mark.parametrize("harm", ["deleted", "replaced", "read-only"])
def test_probe_and_healthz_fail_when_the_data_dir_is_unusable(driver, harm):
    assert driver.client.identity.Probe(csi.ProbeRequest()).ready.value
    assert driver.http("/healthz") == "ok\n"
    if harm == "read-only":
        run("mount", "--bind", "-o", "ro", driver.data_dir, driver.data_dir)
    else:
        shutil.rmtree(driver.data_dir)
    if harm == "replaced":
        driver.data_dir.mkdir()
    with refused("FAILED_PRECONDITION", str(driver.data_dir)):
        driver.client.identity.Probe(csi.ProbeRequest())
    with pytest.raises(urllib.error.HTTPError, match="503"):
        driver.http("/healthz")
    with contextlib.nullcontext() if harm == "read-only" else pytest.raises(urllib.error.HTTPError, match="503"):
        driver.http("/livez")


def test_healthz_fails_when_the_socket_is_deleted(driver):
    assert stat.S_IMODE(driver.socket.stat().st_mode) == 0o600
    driver.socket.unlink()
    with pytest.raises(urllib.error.HTTPError, match="503"):
        driver.http("/healthz")


def test_a_second_driver_gets_neither_the_data_dir_nor_the_socket(driver):
    assert "another driver is using" in start_fails(driver, f"--endpoint=unix://{driver.root}/other.sock")
    assert "another process serves" in start_fails(driver, f"--data-dir={driver.root}/other")
    inline(driver.restart()).publish()


def test_a_wrong_kubelet_directory_or_no_propagation_stops_the_start(make_driver):
    driver = make_driver()
    assert "kubeletDir" in start_fails(driver, f"--kubelet-dir={driver.root}")
    run("mount", "--make-private", driver.root)
    assert "Bidirectional" in start_fails(driver)
    assert not driver.data_dir.exists()


def test_sigterm_finishes_running_calls_and_leaves_volumes_mounted(driver):
    volume = inline(driver)
    faults.plan(driver, "run", faults.HANG)
    with ThreadPoolExecutor() as threads:
        call = threads.submit(volume.publish)
        wait_until(lambda: faults.is_hanging(driver), "mkfs is reached")
        driver.process.send_signal(signal.SIGTERM)
        wait_until(lambda: not driver.socket.exists(), "new calls are refused")
        faults.release(driver)
        call.result()
    assert driver.stop() == 0
    assert volume.mount()
    assert not registration_socket(driver).exists()


def test_sigterm_waits_for_no_call_that_hangs(make_driver):
    driver = make_driver(constants={"bulkhead.rpc.server.GRACE": 0.2}).start()
    volume = inline(driver)
    faults.plan(driver, "run", faults.HANG)
    with ThreadPoolExecutor() as threads:
        call = threads.submit(volume.publish)
        wait_until(lambda: faults.is_hanging(driver), "mkfs is reached")
        assert driver.stop() == 0
        assert call.exception()
    faults.release(driver)
    driver.start()
    wait_until(lambda: not driver.leftovers(), "the half-made volume is gone")


def test_each_call_logs_one_line_without_secrets(make_driver):
    driver = make_driver("--log-level=debug", spawn=start_command).start()
    volume = inline(driver, **{"csi.storage.k8s.io/serviceAccount.tokens": "hunter2"})
    secrets = b"\x3a\x0c\x0a\x01k\x12\x07hunter2"  # field 7, which the driver leaves undefined
    volume.request.MergeFromString(secrets)
    before = len(driver.log.splitlines())
    volume.publish().unpublish()
    volume.request.volume_id = "forged\nline"
    volume.request.volume_context["csi.storage.k8s.io/serviceAccount.tokens"] = "hunter2" * 1000
    with refused("INVALID_ARGUMENT"):
        volume.publish()
    published, unpublished, refusal = driver.log.splitlines()[before:]
    assert re.search(f"NodePublishVolume OK .*ms volume={volume.id} pod=team/{volume.pod_name}$", published)
    assert "NodeUnpublishVolume OK" in unpublished
    assert "WARNING NodePublishVolume INVALID_ARGUMENT" in refusal
    assert "hunter2" not in driver.log


def test_a_failed_mkfs_is_reported_in_a_line_and_undone(make_driver):
    driver = make_driver()
    fake_mkfs(driver, "echo no such luck; seq 500; exit 3")
    volume = inline(driver.start())
    with refused("UNAVAILABLE", "mkfs.ext4 failed (exit status 3: no such luck; 1; 2)"):
        volume.publish()
    assert not driver.leftovers()
    (driver.root / "mended").touch()
    volume.publish()


def test_a_hung_mkfs_is_killed_and_undone(make_driver):
    driver = make_driver(constants={"bulkhead.backends.image.volume.FORMAT_TIMEOUT": 0.5})
    fake_mkfs(driver, "sleep 1000")  # the child holds the image's lock, so nothing is undone unless it dies too
    with refused("UNAVAILABLE", "did not finish"):
        inline(driver.start()).publish()
    assert not driver.leftovers()


def test_many_hung_formats_do_not_starve_other_volumes(make_driver):
    driver = make_driver()
    fake_mkfs(driver, f"touch {driver.root}/hung.$$; exec flock --shared {driver.root}/gate false")
    driver.start()
    with ThreadPoolExecutor(20) as threads, open(driver.root / "gate", "w") as gate:
        fcntl.flock(gate, fcntl.LOCK_EX)
        calls = [threads.submit(inline(driver).publish) for _ in range(20)]
        wait_until(lambda: len(list(driver.root.glob("hung.*"))) == 20, "all formats hang", timeout=50)
        (driver.root / "mended").touch()
        for fs_type in ("tmpfs", "ext4"):
            volume = inline(driver, fs_type).publish()
            assert not volume.stats().volume_condition.abnormal
            volume.unpublish()
        assert not any(call.done() for call in calls)
    assert not driver.leftovers()


def in_container(script):
    """Starts the driver in a mount namespace of its own, after `script`. Its mounts still propagate."""

    def spawn(arguments, environment, log):
        setup = f'mount --make-rslave /dev && mount --make-rslave /sys && {script} && exec "$@"'
        command = ["unshare", "--mount", "--propagation", "unchanged", "sh", "-c", setup, "sh", sys.executable]
        with open(log, "ab") as output:
            return subprocess.Popen([*command, "-m", "bulkhead", *arguments], env=environment, stderr=output)

    return spawn


def test_loop_devices_work_where_dev_is_a_snapshot(make_driver):
    driver = make_driver(
        spawn=in_container("mount -t tmpfs dev /dev && mknod /dev/null c 1 3 && mknod /dev/urandom c 1 9")
    ).start()
    volume = inline(driver).publish()
    (volume.target / "file").touch()
    driver.restart()
    wait_until(lambda: volume.stats().usage[1].used == 1, "it is read within the time limit")
    volume.unpublish()
    wait_until(lambda: not driver.homes() and not driver.leftovers(), "the first driver's namespace has let go of it")


@pytest.mark.parametrize(
    ("script", "advice"),
    [
        ("mount --bind -o nodev /dev/loop-control /dev/loop-control", "modprobe loop"),
        ("mount -o remount,bind,ro /sys", "/sys is read-only"),
        ("mount -t tmpfs none /usr/sbin && PATH=/usr/bin", "install e2fsprogs"),
    ],
)
def test_a_node_that_cannot_bound_a_disk_volume_says_why_and_still_serves_memory(make_driver, script, advice):
    driver = make_driver("--controller", spawn=in_container(script)).start()
    with refused("FAILED_PRECONDITION", advice):
        inline(driver).publish()
    with refused("RESOURCE_EXHAUSTED", advice):  # after which the claim is scheduled again
        Claim(driver).create()
    assert not driver.leftovers()
    for medium, has_room in (("Disk", False), ("Memory", True)):
        room = driver.client.controller.GetCapacity(csi.GetCapacityRequest(parameters={"medium": medium}))
        assert (room.available_capacity > 0, room.maximum_volume_size.value > 0) == (has_room, has_room)
    assert inline(driver, "tmpfs").publish().mount()


def test_a_failed_undo_gets_a_code_after_which_kubelet_unpublishes(make_driver):
    driver = make_driver("--controller")
    fake_mkfs(driver, f"chattr +i {driver.data_dir}/*/*/image; exit 1")
    volume = inline(driver.start())
    try:
        with refused("UNAVAILABLE", "mkfs.ext4 failed", "undoing that failed too"):
            volume.publish()
        assert driver.metric("bulkhead_disk_reserved_bytes") > 0
    finally:
        run("chattr", "-i", volume.image)
    volume.unpublish()
    assert not driver.leftovers()


def test_registration_answers_whatever_authority_kubelet_sends(driver):
    path = str(registration_socket(driver))
    for authority in ("localhost", path, urllib.parse.quote(path, safe="")):
        with registrar(driver, authority) as stub:
            assert stub.GetInfo(registration.InfoRequest()) == registration.PluginInfo(
                type="CSIPlugin", name="bulkhead.csi", endpoint=str(driver.socket), supported_versions=["1.0.0"]
            )


@pytest.mark.parametrize("setback", ["refused", "deleted"])
def test_the_registration_socket_is_made_anew_after_a_setback(driver, setback):
    path = registration_socket(driver)
    os.link(path, driver.root / "old.sock")  # so that its inode number is not reused
    if setback == "deleted":
        path.unlink()
    else:
        with registrar(driver) as stub:
            stub.NotifyRegistrationStatus(registration.RegistrationStatus(plugin_registered=False, error="no CSINode"))
        assert "no CSINode" in driver.log

    def is_new():
        with contextlib.suppress(FileNotFoundError):
            return not path.samefile(driver.root / "old.sock")

    wait_until(is_new, "the socket is new")
    with registrar(driver) as stub:
        assert stub.GetInfo(registration.InfoRequest(), wait_for_ready=True, timeout=30).name == "bulkhead.csi"


@pytest.mark.parametrize(
    "data", [b"\xff\xff\xff", b"\x0a\x7fshort", b"\x0a\x02\xc3\x28"], ids=["junk", "cut", "not UTF-8"]
)
def test_a_malformed_message_is_refused_with_one_line_in_the_log(driver, data):
    calls = {
        driver.socket: ["csi.v1.Node/NodePublishVolume", "csi.v1.Controller/CreateVolume"],
        next((driver.kubelet_dir / "plugins_registry").iterdir()): [
            "pluginregistration.Registration/NotifyRegistrationStatus"
        ],
    }
    for socket, methods in calls.items():
        with grpc.insecure_channel(f"unix:{socket}") as channel:
            for method in methods:
                before = driver.log
                # In the registration's message, the text is the second field.
                with refused("INVALID_ARGUMENT", "not a well-formed message"):
                    channel.unary_unary(f"/{method}")(data.replace(b"\x0a", b"\x12") if "Notify" in method else data)
                (line,) = driver.log.removeprefix(before).splitlines()
                assert f"{method.partition('/')[2]} INVALID_ARGUMENT" in line
