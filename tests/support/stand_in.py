"""A stand-in for a cluster's API server, with the proxies to its drivers and kubelets. For the kubectl plugin."""

import json
import socket
import socketserver
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl, unquote, urlsplit

from bulkhead import __version__
from bulkhead.model import GIB

SILENT = object()  # an answer that never comes


class StandIn(socketserver.ThreadingTCPServer):
    """Listens on loopback, or on the unix socket `path`."""

    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, path=None, tls=None):
        self.address_family = socket.AF_UNIX if path else socket.AF_INET
        super().__init__(str(path) if path else ("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.objects = defaultdict(list)  # by plural
        self.reports = {}  # by the name of the driver's pod; each of these is a document, a (code, text) or SILENT
        self.summaries = {}  # by node
        self.logs = {}  # by pod
        self.denied = set()  # rights, as in "get pods/proxy"
        self.token = None
        self.prefix = ""
        self.on_patch = lambda patched: None  # may return an answer in place of success
        self.calls = []
        self.closed = threading.Event()
        self._encoded = {}
        threading.Thread(target=self.serve_forever, args=[0.005], daemon=True).start()

    def __exit__(self, *_):
        self.closed.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Clients give up on purpose."""

    def add(self, *manifests):
        for manifest in manifests:
            kind = manifest["kind"].lower()
            plural = {"y": f"{kind[:-1]}ies", "s": f"{kind}es"}.get(kind[-1], f"{kind}s")
            self.objects[plural].append(manifest)
        return manifests[0]

    def add_node(self, name, daemon_set=None, volumes=(), **report):
        """With a ready driver, if given its DaemonSet. Returns the driver's pod, or else the node."""
        ready = {"conditions": [{"type": "Ready", "status": "True"}], "allocatable": {}}
        node = self.add({"kind": "Node", "metadata": {"name": name, "labels": {}}, "status": ready})
        if daemon_set is None:
            return node
        template, pod = daemon_set["spec"]["template"], f"bulkhead-{name}"
        self.add({"kind": "CSINode", "metadata": {"name": name}, "spec": {"drivers": [{"name": "bulkhead.csi"}]}})
        self.reports[pod] = node_report(name, volumes, **report)
        running = {"name": "driver", "ready": True, "state": {"running": {}}}
        return self.add(
            {
                "kind": "Pod",
                "metadata": template["metadata"] | {"name": pod, "namespace": daemon_set["metadata"]["namespace"]},
                "spec": template["spec"] | {"nodeName": name},
                "status": {"phase": "Running", "containerStatuses": [running]},
            }
        )

    def freeze(self):
        """From now on nothing changes, so each answer is encoded once."""
        self._encoded = {None: None}

    def answer(self, method, url, body):
        if not self._encoded:
            return _encode(self._answer(method, url, body))
        if url not in self._encoded:
            self._encoded[url] = _encode(self._answer(method, url, body))
        return self._encoded[url]

    def _answer(self, method, url, body):
        if not url.startswith(self.prefix):
            return _status(404, "no such cluster")
        parts = urlsplit(url.removeprefix(self.prefix))
        words, query = unquote(parts.path).strip("/").split("/"), dict(parse_qsl(parts.query))
        words, namespace = words[2 if words[0] == "api" else 3 :], None
        if len(words) > 2 and words[0] == "namespaces":
            namespace, words = words[1], words[2:]
        if not words:
            return {}
        plural, name, subresource = [*words, "", ""][:3]
        verb, resource = method.lower() if name else "list", f"{plural}/{subresource}".rstrip("/")
        self.calls.append(f"{verb} {resource}")
        if f"{verb} {resource}" in self.denied:
            return _status(403, f'{plural} is forbidden: User "me" cannot {verb} resource "{resource}"')
        if subresource:
            answers = {"pods/proxy": self.reports, "nodes/proxy": self.summaries, "pods/log": self.logs}[resource]
            return answers.get(name.partition(":")[0], (404, "not found"))
        found = [it for it in self.objects[plural] if namespace in (None, it["metadata"].get("namespace"))]
        if not name:
            return _page(found, query)
        if not (found := [it for it in found if it["metadata"]["name"] == name]):
            return _status(404, f'{plural} "{name}" not found')
        return self._patch(found[0], body["metadata"]) if method == "PATCH" else found[0]

    def _patch(self, target, changes):
        metadata = target["metadata"]
        if changes["resourceVersion"] != metadata.get("resourceVersion", ""):
            return _status(409, "the object has been modified")
        annotations = metadata.get("annotations", {}) | changes["annotations"]
        patched = metadata | {"annotations": {key: text for key, text in annotations.items() if text is not None}}
        if refusal := self.on_patch(patched):
            return _status(*refusal)
        target["metadata"] = patched
        return target


def node_report(node, volumes=(), disk=None, **more):
    room = {"usable": True, "budgetBytes": 50 * GIB, "reservedBytes": 0, "roomBytes": 40 * GIB, "setAsideBytes": 0}
    room |= dict.fromkeys(["heldVolumes", "damagedVolumes", "volumesShortOfRoom"], 0) | (disk or {})
    known = {"node": node, "version": __version__, "volumes": list(volumes), "kubeletSummaryAvailable": True}
    return known | {"disk": room} | more


def volume_report(pod, used, size=GIB, *, namespace="team", volume="scratch", **more):
    names = {"namespace": namespace, "pod": pod, "podUid": f"uid-{pod}", "volume": volume}
    kind = {"kind": "inline", "medium": "Disk", "fsType": "ext4", "reserved": True}
    figures = {"sizeBytes": size, "usedBytes": used, "availableBytes": size - (used or 0), "peakBytes": used or 0}
    return names | kind | figures | {"inodes": 1000, "inodesUsed": 10, "peakInodes": 10} | more


def _page(found, query):
    for term in filter(None, query.get("labelSelector", "").split(",")):
        key, _, value = term.partition("=")
        found = [it for it in found if (label := it["metadata"].get("labels", {}).get(key)) and value in ("", label)]
    for term in filter(None, query.get("fieldSelector", "").split(",")):
        path, _, value = term.partition("=")
        found = [it for it in found if (_field(it, path.rstrip("!")) == value) != path.endswith("!")]
    start = int(query.get("continue", 0))
    end = start + int(query.get("limit", len(found)))
    return {"metadata": {"continue": str(end) if end < len(found) else ""}, "items": found[start:end]}


def _field(value, path):
    for key in path.split("."):
        value = (value or {}).get(key)
    return value


def _status(code, message):
    return code, json.dumps({"kind": "Status", "code": code, "message": message})


def _encode(answer):
    if answer is SILENT:
        return answer
    code, text = answer if isinstance(answer, tuple) else (200, json.dumps(answer))
    return code, text.encode()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def serve(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        if self.server.token and self.headers["Authorization"] != f"Bearer {self.server.token}":
            answer = _encode(_status(401, "Unauthorized"))
        elif (answer := self.server.answer(self.command, self.path, body)) is SILENT:
            self.server.closed.wait()
            return
        self.send_response(answer[0])
        self.send_header("Content-Length", str(len(answer[1])))
        self.end_headers()
        self.wfile.write(answer[1])

    do_GET = do_PATCH = serve

    def log_message(self, *args):
        pass


def kubeconfig(server, user=None, namespace="team", **cluster):
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "stand-in",
        "clusters": [{"name": "stand-in", "cluster": {"server": server, **cluster}}],
        "users": [{"name": "me", "user": user or {}}],
        "contexts": [{"name": "stand-in", "context": {"cluster": "stand-in", "user": "me", "namespace": namespace}}],
    }
