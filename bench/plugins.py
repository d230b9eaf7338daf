"""The CSI drivers that are compared, and a volume of any, asked for as kubelet would."""

import hashlib
import shutil
import subprocess
import tempfile
import uuid
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from bulkhead.rpc.client import Client
from tests.support.driver import Driver
from tests.support.release import install_release
from tests.support.waiting import wait_until

HOST_PATH = "host-path"
NO_HOST_PATH = "skipped: hostpathplugin is not on PATH"
RELEASED = "0.2.0"
NO_RELEASE = "skipped: this clone lacks the history"
VOLUME_NAME = "scratch"


@dataclass(frozen=True)
class HostPath:
    socket: Path
    kubelet_dir: Path
    client: Client


@contextmanager
def bulkhead(scratch, environment=None, **options):
    with Driver("--disk-budget=100%", "--min-free=1Gi", parent=scratch, **options) as driver:
        driver.environment = environment or driver.environment
        yield driver.start()


@contextmanager
def released(scratch):
    """The last release, for figures that must not get worse. None where it cannot be had."""
    release = install_release(Path(tempfile.mkdtemp(dir=scratch)), RELEASED)
    with bulkhead(scratch, release.environment) if release else nullcontext() as driver:
        yield driver


@contextmanager
def host_path(scratch):
    """Kubernetes's reference driver with its default flags, or None where it is not installed."""
    program = shutil.which("hostpathplugin")
    if not program:
        yield None
        return
    root = Path(tempfile.mkdtemp(dir=scratch))
    socket = root / "csi.sock"
    command = [program, f"--endpoint=unix://{socket}", f"--statedir={root}/data", "--nodeid=bench"]
    with ExitStack() as stack:
        log = stack.enter_context((root / "log").open("w"))
        process = stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
        stack.callback(process.kill)
        wait_until(lambda: socket.exists() or process.poll() is not None, "hostpathplugin serves")
        assert process.poll() is None, (root / "log").read_text()
        yield HostPath(socket, root / "kubelet", stack.enter_context(closing(Client(socket))))


class Inline:
    """An inline volume of a pod of its own. The pod's directory is kubelet's work, so `up` and `down` leave it out."""

    def __init__(self, plugin, size, *, fs_type="", reconnect=False, **attributes):
        uid = str(uuid.uuid4())
        self.id = "csi-" + hashlib.sha256((uid + VOLUME_NAME).encode()).hexdigest()
        self._pod_dir = plugin.kubelet_dir / "pods" / uid
        self.path = self._pod_dir / "volumes/kubernetes.io~csi" / VOLUME_NAME / "mount"
        self.path.parent.mkdir(parents=True)
        pod = {"pod.uid": uid, "pod.name": f"bench-{uid[:8]}", "pod.namespace": "bench", "serviceAccount.name": "bench"}
        self._context = {"size": str(size), **attributes} | {f"csi.storage.k8s.io/{key}": pod[key] for key in pod}
        self._plugin, self._fs_type, self._reconnect = plugin, fs_type, reconnect

    def up(self):
        self._call(Client.publish, self._context, self._fs_type)

    def down(self):
        self._call(Client.unpublish)

    def stats(self):
        self._call(Client.stats)

    def close(self):
        if self.path.exists():
            self.down()
        shutil.rmtree(self._pod_dir)

    def _call(self, method, *arguments):
        if self._reconnect:
            with closing(Client(self._plugin.socket)) as client:
                method(client, self.id, self.path, *arguments)
        else:
            method(self._plugin.client, self.id, self.path, *arguments)
