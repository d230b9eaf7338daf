"""One cluster, reached through an explicit context and never through the default one."""

import http.client
import json
import socket
import subprocess
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property

from tests.cluster.harness.commands import eventually, run


@dataclass(frozen=True)
class Reply:
    status: int
    text: str
    warnings: str = ""  # what kubectl would print, with its quotes escaped

    def json(self):
        return json.loads(self.text)


class Cluster:
    def __init__(self, context, scratch, *, prefix=()):
        self._context = context
        self._prefix = list(prefix)
        self.is_lab = bool(prefix)
        self._socket = scratch / "api.sock"
        self._connection = _UnixConnection(self._socket)

    @cached_property
    def node(self):
        """The name of the node that the tests' pods run on."""
        nodes = self.get("nodes", selector="kubernetes.io/os=linux")
        usable = [node["metadata"]["name"] for node in nodes if not node["spec"].get("taints")]
        assert usable, "every Linux node has a taint"
        return usable[0]

    def kubectl_argv(self, *args):
        return [*self._prefix, "kubectl", f"--context={self._context}", *args]

    def kubectl(self, *args, **options):
        return run(*self.kubectl_argv(*args), **options)

    def helm(self, *args, **options):
        return run(*self._prefix, "helm", f"--kube-context={self._context}", *args, **options)

    def get(self, kind, name=None, *, namespace=None, selector=None):
        """The object of that name, or None. Without a name, a list."""
        args = [name, "--ignore-not-found"] if name else [f"--selector={selector or ''}"]
        text = self.kubectl("get", kind, *args, *_scope(namespace), "--output=json").stdout
        return json.loads(text or "null") if name else json.loads(text)["items"]

    def apply(self, *objects, namespace=None, check=True):
        manifest = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        return self.kubectl("apply", "--validate=false", *_scope(namespace), "-f-", stdin=manifest, check=check)

    def request(self, method, path, body=None, *, token=None, content_type="application/json"):
        """One call on a kept-open connection, far quicker than kubectl. For use from one thread."""
        headers = {"Content-Type": content_type} | ({"Authorization": f"Bearer {token}"} if token else {})
        try:
            self._connection.request(method, path, None if body is None else json.dumps(body), headers)
            response = self._connection.getresponse()
            return Reply(response.status, response.read().decode(), response.getheader("Warning", ""))
        except BaseException:
            self._connection.close()  # the next call opens a new one
            raise

    def read(self, path):
        reply = self.request("GET", path)
        assert reply.status == 200, f"GET {path}: {reply}"
        return reply

    def summary(self):
        """Kubelet's /stats/summary."""
        return self.read(f"/api/v1/nodes/{self.node}/proxy/stats/summary").json()

    @contextmanager
    def connected(self):
        argv = self.kubectl_argv("proxy", f"--unix-socket={self._socket}")
        with subprocess.Popen(argv, stdout=subprocess.DEVNULL) as proxy, closing(self._connection):
            try:
                eventually(self._socket.exists, "kubectl proxy", timeout=30, interval=0.05)
                self.kubectl("get", "--raw=/readyz", "--request-timeout=10s")
                eventually(lambda: self.node, "a node for the tests")
                yield self
            finally:
                proxy.terminate()


def _scope(namespace):
    return [f"--namespace={namespace}"] if namespace else []


class _UnixConnection(http.client.HTTPConnection):
    def __init__(self, path):
        super().__init__("localhost")
        self._path = str(path)

    def connect(self):
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(90)
        self.sock.connect(self._path)
