"""The driver's HTTP routes. The probes must answer before a new driver has taken over from the old one."""

from collections.abc import Callable

from prometheus_client import CollectorRegistry

from bulkhead.errors import Unavailable
from bulkhead.metrics.endpoint import serve_http
from bulkhead.report import ROUTE


def _no_report() -> bytes:
    raise Unavailable("this driver is waiting to take over from the running one; ask again in a moment")


class Routes:
    """Until `serve` is called, there are no metrics, so no volume is reported twice."""

    def __init__(self, address: tuple[str, int] | None, probe: Callable[[bool], None]) -> None:
        """`probe` is told whether to fail only for a fault that a restart would cure."""
        self._address = address
        self._registry = CollectorRegistry()
        self._probe = probe
        self._report: Callable[[], bytes] = _no_report
        self._is_listening = False

    def listen(self) -> None:
        if self._address and not self._is_listening:
            probes = {"/healthz": lambda: self._probe(False), "/livez": lambda: self._probe(True)}
            serve_http(self._address, self._registry, probes, {ROUTE: lambda: self._report()})
            self._is_listening = True

    def serve(self, metrics: CollectorRegistry, probe: Callable[[bool], None], report: Callable[[], bytes]) -> None:
        self._registry.register(metrics)
        self._probe, self._report = probe, report
        self.listen()
