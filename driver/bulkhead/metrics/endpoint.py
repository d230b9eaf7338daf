"""/metrics, JSON documents and the probes. Any pod can reach the port, so threads, requests and scrapes are bounded.

No library's server keeps these bounds. That of prometheus_client starts a thread for every connection. Waitress,
cheroot and uvicorn have a limit, but at it they keep new clients out, so idle connections would fail the probes.
"""

import contextlib
import io
import logging
import select
import socket
import socketserver
import threading
import time
from collections.abc import Callable, Mapping
from functools import partial
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any

from prometheus_client import CollectorRegistry, generate_latest

from bulkhead.errors import BulkheadError, NotPossible
from bulkhead.metrics.shared_call import SharedCall

log = logging.getLogger(__name__)

Probes = Mapping[str, Callable[[], None]]  # by path; each raises to fail
Documents = Mapping[str, Callable[[], bytes]]  # by path; each returns JSON, and counts as a scrape

MOST_CONNECTIONS = 32
_LONGEST_REQUEST = 16 * 1024
_TIMEOUT = 10
_SCRAPE_CPU_SHARE = 0.25  # of a core; a scrape's cost follows the number of volumes, which pods choose
_SCRAPE_BURST = 10.0  # the seconds over which that share is averaged
_PROMETHEUS_TEXT = "text/plain; version=0.0.4; charset=utf-8"


def serve_http(address: tuple[str, int], registry: CollectorRegistry, probes: Probes, documents: Documents) -> None:
    """An empty host means every address, IPv6 too where the kernel has it."""
    try:
        server = _Server(address, {"/metrics": lambda: generate_latest(registry), **documents}, probes)
    except OSError as error:
        host, port = address
        raise NotPossible(f"cannot listen on {host}:{port} ({error.strerror}); use another --metrics-address") from None
    threading.Thread(target=server.serve_forever, args=[3600], name="metrics", daemon=True).start()


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 128

    def __init__(self, address: tuple[str, int], scrapes: Documents, probes: Probes) -> None:
        self._connections: list[socket.socket] = []
        self._threads_left = threading.Semaphore(MOST_CONNECTIONS)
        self._scrapes_paid_until = 0.0
        self._paying = threading.Lock()
        self._dual_stack = not address[0] and socket.has_dualstack_ipv6()
        self.address_family = socket.AF_INET6 if self._dual_stack or ":" in address[0] else socket.AF_INET
        super().__init__(address, _Handler)
        self.probes = {path: SharedCall(path, probe) for path, probe in probes.items()}
        self.scrapes = {
            path: SharedCall(path, partial(self._scrape, read), self._pause_scrapes) for path, read in scrapes.items()
        }

    def server_bind(self) -> None:
        if self._dual_stack:
            self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        super().server_bind()

    def process_request(self, request: Any, client_address: Any) -> None:
        self._connections = [each for each in self._connections if each.fileno() >= 0] + [request]
        if len(self._connections) > MOST_CONNECTIONS:
            self._make_room()
        self._threads_left.acquire()
        try:
            super().process_request(request, client_address)
        except RuntimeError:  # the thread could not start
            self._threads_left.release()
            raise

    def process_request_thread(self, request: Any, client_address: Any) -> None:
        try:
            super().process_request_thread(request, client_address)
        finally:
            self._threads_left.release()

    def handle_error(self, request: Any, client_address: Any) -> None:
        log.debug("a request from %s failed", client_address, exc_info=True)

    def keeps(self, connection: socket.socket) -> bool:
        return connection in self._connections

    def _make_room(self) -> None:
        """Drop those whose clients have left, or else the oldest, so that idle connections cannot keep a probe out."""
        dropped = list(filter(_has_hung_up, self._connections[:-1])) or self._connections[:1]
        self._connections = [each for each in self._connections if each not in dropped]
        for connection in dropped:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        for calls in (self.scrapes, self.probes):
            for call in calls.values():
                call.wake()

    def _scrape(self, read: Callable[[], bytes]) -> bytes:
        """Timed by the whole process's CPU time, because the volumes are read on other threads."""
        earliest, began = time.monotonic() - _SCRAPE_BURST, time.process_time()
        text = read()
        with self._paying:
            cost = (time.process_time() - began) / _SCRAPE_CPU_SHARE
            self._scrapes_paid_until = max(self._scrapes_paid_until, earliest) + cost
        return text

    def _pause_scrapes(self) -> None:
        time.sleep(max(0, self._scrapes_paid_until - time.monotonic()))


def _has_hung_up(connection: socket.socket) -> bool:
    poll = select.poll()
    try:
        poll.register(connection, select.POLLRDHUP)
    except ValueError:  # its thread has just closed it
        return True
    return bool(poll.poll(0))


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
            if path in self.server.scrapes:
                body = self.server.scrapes[path].result(self._is_kept)
                content_type = _PROMETHEUS_TEXT if path == "/metrics" else "application/json"
            elif path in self.server.probes:
                self.server.probes[path].result(self._is_kept)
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

    def _is_kept(self) -> bool:
        return self.server.keeps(self.connection)
