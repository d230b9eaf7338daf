"""The metrics port under many clients, while a scrape or a probe is stuck."""

import contextlib
import socket
import threading
from types import SimpleNamespace

import pytest
from prometheus_client import CollectorRegistry

from bulkhead.errors import NotPossible
from bulkhead.metrics import endpoint
from bulkhead.metrics.endpoint import MOST_CONNECTIONS, serve_http
from tests.support.waiting import wait_until


class Port:
    """`/metrics`, `/volumes` and `/healthz` are stuck until `released`."""

    def __init__(self, stack):
        self.released = threading.Event()
        self.calls = 0
        self._stack = stack
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._address = free.getsockname()
        registry = CollectorRegistry()
        registry.register(self)
        serve_http(self._address, registry, {"/healthz": self.fail, "/livez": lambda: None}, {"/volumes": self.report})
        stack.callback(self.released.set)

    def collect(self):
        self.calls += 1
        self.released.wait()
        return []

    def report(self):
        return bytes(self.collect())

    def fail(self):
        self.collect()
        raise NotPossible("the disk hangs")

    def ask(self, path):
        connection = self._stack.enter_context(socket.create_connection(self._address, 30))
        connection.sendall(f"GET {path} HTTP/1.0\r\n\r\n".encode())
        return connection


def status(connection):
    with connection, connection.makefile("rb") as answer:
        return int(answer.read().split()[1])


@pytest.fixture
def port():
    with contextlib.ExitStack() as stack:
        yield Port(stack)


@pytest.mark.parametrize("path", ["/metrics", "/volumes", "/healthz"])
@pytest.mark.parametrize("leave", [True, False], ids=["leaving", "staying"])
def test_clients_of_a_stuck_path_take_few_threads_and_keep_no_probe_out(port, path, leave):
    before = threading.active_count()
    for _ in range(8):
        for _ in range(MOST_CONNECTIONS):
            connection = port.ask(path)
            if leave:
                connection.close()
        assert status(port.ask("/livez")) == 200
        assert threading.active_count() - before <= MOST_CONNECTIONS + 8
    assert port.calls == 1


@pytest.mark.parametrize(("path", "code"), [("/metrics", 200), ("/volumes", 200), ("/healthz", 503)])
def test_a_client_that_waits_outlasts_those_that_leave(port, path, code):
    waiting = port.ask(path)
    wait_until(lambda: port.calls, "the call has begun")
    for _ in range(3 * MOST_CONNECTIONS):
        port.ask(path).close()
    assert status(port.ask("/livez")) == 200
    port.released.set()
    assert status(waiting) == code


@pytest.mark.parametrize("path", ["/metrics", "/volumes"])
def test_costly_scrapes_get_a_quarter_of_a_core(port, monkeypatch, path):
    """Each takes a second of CPU time, on a clock that moves only for that and for pauses."""
    pauses = []
    clock = SimpleNamespace(sleep=pauses.append, process_time=lambda: port.calls)
    clock.monotonic = lambda: 1000 + port.calls + sum(pauses)
    monkeypatch.setattr(endpoint, "time", clock)
    port.released.set()
    assert [status(port.ask(path)) for _ in range(10)] == [200] * 10
    assert pauses[:2] == [0] * 2
    assert pauses[6:9] == pytest.approx([3] * 3)


def test_scrapes_and_reports_share_one_allowance(port, monkeypatch):
    pauses = []
    clock = SimpleNamespace(sleep=pauses.append, process_time=lambda: port.calls, monotonic=lambda: 1000)
    monkeypatch.setattr(endpoint, "time", clock)
    port.released.set()
    for asked, path in enumerate(["/metrics", "/volumes"] * 2, start=1):
        assert status(port.ask(path)) == 200
        wait_until(lambda asked=asked: len(pauses) == asked)
    assert pauses == [0, 0, 2, 6]
