"""A stand-in for containerd: its two sockets, its directories and real overlays, with the order of its steps."""

import contextlib
import itertools
import json
import os
import secrets
import shutil
import socket
import struct
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc

from bulkhead.runtime.generated import containerd_pb2, containerd_pb2_grpc
from bulkhead.runtime.generated import nri_pb2 as nri
from tests.node.kubelet import AdoptedPod
from tests.node.workload import run
from tests.support.waiting import wait_until

_NOT_RUNNING = ("exited", "removed")


class Runtime(containerd_pb2_grpc.SnapshotsServicer):
    def __init__(self, driver, name="containerd", timeout=60.0):
        """It drops a plugin that does not answer within `timeout`."""
        self.driver, self.name, self.timeout = driver, name, timeout
        self.root, self.nri_socket = driver.root / "containerd", driver.root / "nri.sock"
        self.snapshots = self.root / "io.containerd.snapshotter.v1.overlayfs/snapshots"
        (self.snapshots / "1/fs/tmp").mkdir(parents=True)
        self.containers, self.numbers = {}, itertools.count(2)
        self.plugins = {}  # in the order in which they connected, each with the mask of its events
        self.uses_state_change, self.can_list, self.connections = False, True, 0
        self._lock, self._streams, self._listener = threading.RLock(), itertools.count(1, 2), None
        self._server = grpc.server(ThreadPoolExecutor(2))
        containerd_pb2_grpc.add_SnapshotsServicer_to_server(self, self._server)
        self._server.add_insecure_port(f"unix://{driver.root}/containerd.sock")
        self._server.start()
        driver.flags += ["--bound-layers", f"--nri-socket={self.nri_socket}", f"--containerd-root={self.root}"]
        driver.flags.append(f"--containerd-socket={driver.root}/containerd.sock")
        self.listen()

    def Mounts(self, request, context):
        container = self.containers.get(request.key)
        if (
            container is None
            or container.options is None
            or ("containerd-namespace", "k8s.io") not in context.invocation_metadata()
        ):
            context.abort(grpc.StatusCode.NOT_FOUND, "no such snapshot")
        return containerd_pb2.MountsResponse(mounts=[containerd_pb2.Mount(type="overlay", options=container.options)])

    def listen(self):
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(str(self.nri_socket))
        self._listener.listen()
        threading.Thread(target=self._accept, args=[self._listener], daemon=True).start()

    def stop_listening(self):
        with self._lock:
            if self._listener:
                self._listener.shutdown(socket.SHUT_RDWR)
                self._listener.close()
                self.nri_socket.unlink()
                self._listener = None
            for plugin in list(self.plugins):
                self._drop(plugin)

    def close(self):
        self.stop_listening()
        self._server.stop(0).wait()

    def wait_for_plugin(self):
        wait_until(lambda: self.driver.metric("bulkhead_runtime_connected"), "the driver connects")
        with self._lock:  # the driver counts itself connected just before its answer
            return self

    def subscribers(self, event):
        return [plugin for plugin, events in self.plugins.copy().items() if events >> (event - 1) & 1]

    def call(self, plugin, method, request):
        """Return the answer, or None if the plugin gave none."""
        with self._lock:
            call = nri.Request(
                service="nri.pkg.api.v1alpha1.Plugin", method=method, payload=request.SerializeToString()
            )
            try:
                _send(plugin, 1, next(self._streams), 1, call.SerializeToString())
                response = nri.Response.FromString(_receive(plugin, 1))
            except (OSError, EOFError):
                return self._drop(plugin)
            if response.status.code:
                raise Refusal(response.status.message)
            return response.payload

    def tell(self, event, method, request, take=lambda reply: None):
        """Call each plugin in turn, with the request that `request` then returns."""
        with self._lock:
            for plugin in self.subscribers(event):
                take(self.call(plugin, method, request()) or b"")

    def _accept(self, listener):
        with contextlib.suppress(OSError):
            while True:
                plugin, _ = listener.accept()
                with self._lock:
                    plugin.settimeout(60)
                    try:
                        self._greet(plugin)
                    except (OSError, EOFError):
                        self._drop(plugin)

    def _greet(self, plugin):
        assert nri.Request.FromString(_receive(plugin, 2)).method == "RegisterPlugin"
        _send(plugin, 2, 1, 2, b"")
        subscription = self.call(plugin, "Configure", nri.Configuration(runtime_name=self.name))
        self.connections += 1
        if not self.can_list:
            raise EOFError
        listed = [each for each in self.containers.values() if each.state not in _NOT_RUNNING]
        # In two parts, as for a node with very many.
        self.call(plugin, "Synchronize", nri.Listing(containers=[each.message() for each in listed], more=True))
        self.call(plugin, "Synchronize", nri.Listing(pods=[each.pod_message for each in listed]))
        plugin.settimeout(self.timeout)  # this raises if the plugin was dropped
        self.plugins[plugin] = nri.Subscription.FromString(subscription).events

    def _drop(self, plugin):
        plugin.close()
        self.plugins.pop(plugin, None)


class Refusal(Exception):
    """A plugin has answered with an error, which keeps the container from running."""


def _send(plugin, channel, stream, kind, body):
    for frame in (struct.pack(">IIBB", len(body), stream, kind, 0), body):
        plugin.sendall(struct.pack(">II", channel, len(frame)) + frame)


def _receive(plugin, wanted):
    channel, length = struct.unpack(">II", _exactly(plugin, 8))
    assert channel == wanted
    return _exactly(plugin, length)[10:]


def _exactly(plugin, size):
    data = b""
    while len(data) < size:
        if not (more := plugin.recv(size - len(data))):
            raise EOFError
        data += more
    return data


class Container:
    def __init__(self, runtime, pod, name="main"):
        self.runtime, self.pod, self.name = runtime, pod, name
        self.id, self.state, self.mounts = secrets.token_hex(32), "created", []
        self.pod_message = nri.Pod(id=f"sandbox-{pod.uid}", uid=pod.uid)
        self.snapshot = runtime.snapshots / str(next(runtime.numbers))
        self.root = runtime.driver.root / "tasks" / self.id
        for directory, mode in {".": 0o700, "fs": 0o755, "work": 0o711}.items():
            (self.snapshot / directory).mkdir(mode)
        self.options = [f"workdir={self.snapshot}/work", f"upperdir={self.snapshot}/fs"]
        self.options.append(f"lowerdir={runtime.snapshots}/1/fs")
        self._own_options = self.options
        runtime.containers[self.id] = self

    def add_volume(self, destination):
        """Returns the directory for its first contents."""
        source = (
            self.runtime.root / "io.containerd.grpc.v1.cri/containers" / self.id / "volumes" / secrets.token_hex(32)
        )
        source.mkdir(parents=True)
        self.mounts.append(nri.Mount(destination=destination, type=b"bind", source=bytes(source), options=[b"rbind"]))
        return source

    def message(self):
        state = nri.Container.CREATED if self.state == "created" else 3
        return nri.Container(id=self.id, pod_id=self.pod_message.id, name=self.name, state=state, mounts=self.mounts)

    def create(self):
        def adjust(reply):
            for new in nri.CreationReply.FromString(reply).adjustment.mounts:
                (replaced,) = (at for at, old in enumerate(self.mounts) if old.destination == new.destination)
                self.mounts[replaced] = new

        self.runtime.tell(nri.CREATE_CONTAINER, "CreateContainer", self._event, adjust)
        return self

    def start(self):
        self.root.mkdir(parents=True)
        run("mount", "-t", "overlay", "overlay", "-o", ",".join(self._own_options), self.root)
        self.state = "running"
        self._tell("StartContainer", nri.START_CONTAINER)
        return self

    def run(self):
        return self.create().start()

    def stop(self):
        if self.state == "running":
            run("umount", self.root)
        self.state = "exited"
        self.runtime.tell(nri.STOP_CONTAINER, "StopContainer", self._event)
        return self

    def remove(self, *, tell=True):
        if tell:
            self._tell("RemoveContainer", nri.REMOVE_CONTAINER)
        self.state = "removed"
        shutil.rmtree(self.snapshot, ignore_errors=True)

    def is_bounded(self):
        return os.statvfs(self.root).f_blocks != os.statvfs(self.runtime.root).f_blocks

    def reported(self):
        """What the node's report says: "bounded", the cause why it is not, or None."""
        report = json.loads(self.runtime.driver.http("/volumes"))

        def own(entries):
            return [each for each in entries if (each["podUid"], each["container"]) == (self.pod.uid, self.name)]

        causes = [each["cause"] for each in own(report["unboundedLayers"])]
        return next(iter(causes or ["bounded" for each in own(report["layers"]) if each["running"]]), None)

    def _event(self):
        return nri.ContainerEvent(pod=self.pod_message, container=self.message())

    def _tell(self, method, event):
        if self.runtime.uses_state_change:
            change = nri.StateChange(event=event, pod=self.pod_message, container=self.message())
            self.runtime.tell(event, "StateChange", lambda: change)
        else:
            self.runtime.tell(event, method, self._event)


def whole_pod(driver, api, settings=(), **options):
    """Return a pod with no emptyDir, whose gate is published. With `restartPolicy="Always"` it keeps spare layers."""
    options = {"restartPolicy": "Never", **options}
    pod = AdoptedPod(driver, api, {}, settings={"adopt": "whole-pod", **dict(settings)}, **options)
    pod.publish()
    return pod


QUICK = {
    "volumes.recovery.RECONCILE_PERIOD": 0.05,
    "kube.unwatched_layers.PERIOD": 0.05,
    "runtime.plugin._SLOW_RETRY": 0.05,
}
QUICK |= {"usage.alerter.FULLNESS_PERIOD": 0.1, "usage.alerter.RECENT": 0.1, "runtime.hooks.DEADLINE": 30}


@contextlib.contextmanager
def served(driver, api, **options):
    """The runtime of a driver that is not yet started."""
    with contextlib.closing(Runtime(driver, **options)) as runtime:
        api.serve(driver)
        yield runtime


def constants(**changes):
    return {f"bulkhead.{name}": value for name, value in (QUICK | changes).items()}
