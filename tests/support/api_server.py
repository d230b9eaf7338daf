"""Enough of an API server and of kubelet's summary, over TLS on loopback, to stage their faults."""

import json
import queue
import ssl
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from tests.support.samples import NODE

STALL = object()


class Gzipped(bytes):
    """A body that is already compressed."""


@dataclass
class Call:
    method: str
    path: str
    query: dict
    body: dict | None
    content_type: str | None


def encode(value):
    return value if isinstance(value, bytes) else json.dumps(value, ensure_ascii=False).encode()


def status(code, message="no", **more):
    return code, {"kind": "Status", "code": code, "message": message, **more}


def right_in(review):
    asked = review.body["spec"]["resourceAttributes"]
    return f"{asked['verb']} {asked['resource']}/{asked['subresource']}".rstrip("/")


class Server(ThreadingHTTPServer):
    def __init__(self, certificate=None, client_ca=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if certificate:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.set_ciphers("DEFAULT:@SECLEVEL=1")
            tls.load_cert_chain(certificate, certificate.with_suffix(".key"))
            if client_ca:
                tls.load_verify_locations(client_ca)
                tls.verify_mode = ssl.CERT_REQUIRED
            self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.token = "first"
        self.calls = []
        self.faults = {}  # from the end of a path to an answer, or to STALL
        self.watch_fault = None  # the answer to watches alone
        self.denied = set()  # rights, as in "get nodes/stats"
        self.pods = []
        self.kubelet_events = []
        self.changes = queue.SimpleQueue()  # lines of the watch; None ends it
        self.summary = {"pods": []}
        self.node = {
            "capacity": {"memory": "17Gi"},
            "allocatable": {"memory": "16Gi"},
            "addresses": [{"type": "Hostname", "address": NODE}, {"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self.server_port}},
            "nodeInfo": {"kubeletVersion": "v1.34.3"},
        }
        self.closed = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.005], daemon=True).start()

    def close(self):
        self.closed.set()
        self.changes.put(None)
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Clients hang up and refuse certificates on purpose."""

    def sent(self, ending):
        return [call for call in self.calls if call.path.endswith(ending)]

    def events(self, reason=None):
        created = (call.body for call in self.sent("/events") if call.method == "POST")
        return [event for event in created if reason in (None, event["reason"])]

    def answer(self, call):
        match call.method, call.path.removeprefix("/api/v1").strip("/").split("/"):
            case "GET", ["pods"]:
                return 200, b'{"metadata":{"resourceVersion":"7"},"items":[%s]}' % b",".join(map(encode, self.pods))
            case "GET", ["namespaces", _, "pods", name]:
                return next(((200, pod) for pod in self.pods if pod["metadata"]["name"] == name), status(404))
            case "DELETE", ["namespaces", _, "pods", _]:
                return 200, {}
            case "GET", ["namespaces", _, "events"]:
                return 200, {"items": self.kubelet_events}
            case "GET", ["nodes", name] if name == NODE:
                return 200, {"status": self.node}
            case "PATCH", ["nodes", name, "status"] if name == NODE:
                self.node["capacity"] |= call.body["status"]["capacity"]
                return 200, {"status": self.node}
            case "GET", ["stats", "summary"]:
                return 200, self.summary
            case "POST", ["namespaces", _, "events"] | ["namespaces", _, "pods", _, "eviction"]:
                return 201, {}
            case "POST", ["apis", "authorization.k8s.io", "v1", "selfsubjectaccessreviews"]:
                return 201, {"status": {"allowed": right_in(call) not in self.denied}}
        return status(404)


class _Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def serve(self):
        server, url = self.server, urlsplit(self.path)
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        if self.headers["Authorization"] != f"Bearer {server.token}":
            return self.reply(*status(401, "Unauthorized"))
        call = Call(self.command, url.path, dict(parse_qsl(url.query)), body, self.headers["Content-Type"])
        fault = next((fault for ending, fault in server.faults.copy().items() if call.path.endswith(ending)), None)
        fault = fault or ("watch" in call.query and server.watch_fault)
        server.calls.append(call)
        if fault is STALL:
            return server.closed.wait()
        if fault or "watch" not in call.query:
            return self.reply(*(fault or server.answer(call)))
        self.reply(200, b"")
        for change in iter(server.changes.get, None):
            self.wfile.write(encode(change) + b"\n")
        return None

    do_GET = do_POST = do_PATCH = do_DELETE = serve

    def reply(self, code, body):
        self.send_response(code)
        if isinstance(body, Gzipped):
            self.send_header("Content-Encoding", "gzip")
        self.end_headers()
        self.wfile.write(encode(body))

    def log_message(self, *args):
        pass
