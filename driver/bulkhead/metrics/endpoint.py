"""/metrics and the probes. Any pod can reach the port, so connections, request sizes and scrapes are all bounded."""

import contextlib
import io
import logging
import socket
import socketserver
import threading
import time
from collections.abc import Callable, Mapping
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any

from prometheus_client import CollectorRegistry, generate_latest

from bulkhead.errors import BulkheadError, NotPossible

log = logging.getLogger(__name__)

Probes = Mapping[str, Callable[[], None]]  # by path; each raises to fail

MOST_CONNECTIONS = 32
_LONGEST_REQUEST = 16 * 1024
_TIMEOUT = 10
_PROMETHEUS_TEXT = "text/plain; version=0.0.4; charset=utf-8"


def serve_http(address: tuple[str, int], registry: CollectorRegistry, probes: Probes) -> None:
    """An empty host means every address, IPv6 too where the kernel has it."""
    try:
        server = _Server(address, registry, probes)
    except OSError as error:
        host, port = address
        raise NotPossible(f"cannot listen on {host}:{port} ({error.strerror}); use another --metrics-address") from None
    threading.Thread(target=server.serve_forever, args=[3600], name="metrics", daemon=True).start()


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 128

    def __init__(self, address: tuple[str, int], registry: CollectorRegistry, probes: Probes) -> None:
        self.probes = probes
        self._registry = registry
        self._connections: list[socket.socket] = []
        self._scraping = threading.Lock()
        self._latest = (0.0, b"")  # when it was begun, and its text
        self._dual_stack = not address[0] and socket.has_dualstack_ipv6()
        self.address_family = socket.AF_INET6 if self._dual_stack or ":" in address[0] else socket.AF_INET
        super().__init__(address, _Handler)

    def server_bind(self) -> None:
        if self._dual_stack:
            self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        super().server_bind()

    def process_request(self, request: Any, client_address: Any) -> None:
        # The oldest gives way, so that idle connections cannot keep a probe out.
        self._connections = [each for each in self._connections if each.fileno() >= 0] + [request]
        if len(self._connections) > MOST_CONNECTIONS:
            with contextlib.suppress(OSError):
                self._connections.pop(0).shutdown(socket.SHUT_RDWR)
        super().process_request(request, client_address)

    def handle_error(self, request: Any, client_address: Any) -> None:
        log.debug("a request from %s failed", client_address, exc_info=True)

    def scrape(self) -> bytes:
        """One at a time. Those that waited share the next one."""
        asked = time.monotonic()
        with self._scraping:
            if self._latest[0] < asked:
                self._latest = (time.monotonic(), generate_latest(self._registry))
            return self._latest[1]


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = _TIMEOUT

    def handle(self) -> None:
        head, deadline = b"", time.monotonic() + _TIMEOUT
        while b"\n\r\n" not in head and b"\n\n" not in head:
            if time.monotonic() > deadline or not (more := self.connection.recv(_LONGEST_REQUEST - len(head))):
                return
            head += more
        self.rfile.close()
        self.rfile = io.BytesIO(head)
        self.handle_one_request()

    def do_GET(self) -> None:
        path, status, content_type = self.path.partition("?")[0], HTTPStatus.OK, "text/plain; charset=utf-8"
        try:
            if path == "/metrics":
                body, content_type = self.server.scrape(), _PROMETHEUS_TEXT
            elif path in self.server.probes:
                self.server.probes[path]()
                body = b"ok\n"
            else:
                status, body = HTTPStatus.NOT_FOUND, b"try /metrics or /healthz\n"
        except (BulkheadError, OSError) as error:
            status, body = HTTPStatus.SERVICE_UNAVAILABLE, f"{error}\n".encode(errors="replace")
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        log.debug(format, *args)
