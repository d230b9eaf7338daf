"""A real `bulkhead serve` in a directory of its own. Use it inside a private mount namespace."""

import itertools
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from bulkhead.backends.own_mounts import is_mountpoint
from bulkhead.linux import fs_control, loop, mount_table, mounts
from bulkhead.linux.files import pinned_directory
from bulkhead.linux.loop_pool import LoopPool
from bulkhead.rpc.client import Client
from tests.support.waiting import wait_until

_HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))
_PORTS = itertools.count(20000)


def clean_environment():
    """So that the driver never finds the settings or the cluster of the machine that runs the tests."""
    return {key: value for key, value in os.environ.items() if not key.startswith(("BULKHEAD_", "KUBERNETES_", "CSI_"))}


def start_command(arguments, environment, log, module="bulkhead"):
    with open(log, "ab") as output:
        command = [sys.executable, "-m", module, *arguments]
        return subprocess.Popen(command, env=environment, stdout=output, stderr=output)


class Driver:
    """Leaving the `with` block removes all that the driver made, whatever state it is in."""

    def __init__(self, *flags, parent=None, kubelet=True, spawn=start_command):
        self.flags = list(flags)
        self.root = Path(tempfile.mkdtemp(prefix="bh-", dir=parent)).resolve()
        self.root.chmod(0o755)
        self.kubelet_dir = self.root / "kubelet"
        self.data_dir = self.root / "data"
        self.socket = self.root / "csi.sock"
        self.environment = clean_environment()
        # A loopback address for each test process, so that no two race for a port.
        self.metrics_address = f"{socket.inet_ntoa((127 << 24 | os.getpid()).to_bytes(4))}:{next(_PORTS)}"
        self.process = self.client = None
        self._with_kubelet = kubelet
        self._spawn = spawn
        for name in ("pods", "plugins_registry"):
            (self.kubelet_dir / name).mkdir(parents=True)
        subprocess.run(["mount", "--bind", "--make-shared", self.root, self.root], check=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process:
            self.kill()
        try:
            self.drop_mounts()
        finally:
            mounts.detach_tree(self.root)
            LoopPool(str(self.data_dir)).close()
            shutil.rmtree(self.root)

    @property
    def pid(self):
        return self.process.pid

    @property
    def log(self):
        return (self.root / "log").read_text()

    def arguments(self):
        return [
            "serve",
            f"--endpoint=unix://{self.socket}",
            f"--data-dir={self.data_dir}",
            f"--metrics-address={self.metrics_address}",
            "--node-id=test-node",
            "--min-free=0",
            *([f"--kubelet-dir={self.kubelet_dir}"] if self._with_kubelet else []),
            *self.flags,
        ]

    def spawn(self):
        return self._spawn(self.arguments(), self.environment, self.root / "log")

    def start(self, *flags):
        """Flags add to, and override, those of earlier starts."""
        self.flags += flags
        (self.root / "log").touch()
        starts = self.log.count(" serves ")
        self.process = self.spawn()
        # Beside a busy writer on an emulated processor, a start takes about half a minute.
        wait_until(
            lambda: self.log.count(" serves ") > starts or self.process.poll() is not None,
            "the driver serves",
            timeout=120,
        )
        assert self.process.poll() is None, self.log
        self.client = Client(self.socket)
        return self

    def stop(self, signal_number=signal.SIGTERM):
        self.process.send_signal(signal_number)
        status = self.process.wait(60)
        if self.client:
            self.client.close()
        self.process = self.client = None
        return status

    def kill(self):
        self.stop(signal.SIGKILL)

    def restart(self, *flags):
        self.kill()
        return self.start(*flags)

    def reboot(self, *flags):
        """What a reboot does to volumes, short of losing unwritten data."""
        self.kill()
        self.drop_mounts()
        return self.start(*flags)

    def drop_mounts(self):
        for entry in reversed(self.mounts()):
            if not is_mountpoint(Path(entry.path)):
                continue
            with pinned_directory(entry.path) as root:
                fs_control.thaw_if_possible(root)
            mounts.detach_tree(entry.path)
        wait_until(lambda: not self.loop_devices(), "the kernel has detached the loop devices")

    def mounts(self):
        return [
            entry
            for entry in mount_table.entries()
            if entry.path.startswith(f"{self.root}/") and entry.path != str(self.data_dir)
        ]

    def loop_devices(self):
        """Those attached to its images."""
        return [device for device in loop.devices() if device.backing_path().startswith(f"{self.data_dir}/")]

    def images(self):
        return sorted(self.data_dir.glob("*/*/image"))

    def homes(self):
        return sorted(self.data_dir.glob("*/" + "?" * 32))

    def http(self, path):
        with _HTTP.open(f"http://{self.metrics_address}{path}", timeout=60) as reply:
            return reply.read().decode()

    def samples(self, name):
        families = text_string_to_metric_families(self.http("/metrics"))
        return [sample for family in families for sample in family.samples if sample.name == name]

    def metric(self, name):
        (sample,) = self.samples(name)
        return sample.value

    def leftovers(self):
        """Empty when no volume exists and nothing has leaked."""
        found = [*self.mounts(), *self.loop_devices(), *self.homes()]
        reserved = [line for line in self.http("/metrics").splitlines() if line.startswith("bulkhead_")]
        return found + [line for line in reserved if "_reserved_bytes " in line and not line.endswith(" 0.0")]
