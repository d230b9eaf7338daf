"""Registration with kubelet.

Kubelet calls each socket that appears in its registry directory, and all of them again when it restarts. It does not
retry every failure, but it does start afresh when a socket is made anew.
"""

import logging
from contextlib import ExitStack
from pathlib import Path

from bulkhead.concurrency.periodic import repeating
from bulkhead.rpc.generated import registration_pb2 as messages
from bulkhead.rpc.generated.registration_pb2_grpc import RegistrationServicer, add_RegistrationServicer_to_server
from bulkhead.rpc.server import UnixServer
from bulkhead.rpc.status import CallObserver

log = logging.getLogger(__name__)

_CHECK_PERIOD = 1.0
_LONGEST_PAUSE = 60.0


class Registration(RegistrationServicer):
    """Owns the socket in kubelet's registry, and makes it anew when it is deleted or kubelet refuses it."""

    def __init__(self, registry: Path, driver_name: str, endpoint: Path, observe: CallObserver) -> None:
        self._path = registry / f"{driver_name}-reg.sock"
        self._info = messages.PluginInfo(
            type="CSIPlugin", name=driver_name, endpoint=str(endpoint), supported_versions=["1.0.0"]
        )
        self._observe = observe
        self._refused = False
        self._pause = _CHECK_PERIOD
        self._server = self._listen()
        self._running = ExitStack()
        self._running.callback(lambda: self._server.stop())
        self._running.enter_context(repeating("register with kubelet", self._keep_registered, _LONGEST_PAUSE))

    def GetInfo(self, request: messages.InfoRequest, context: object) -> messages.PluginInfo:
        return self._info

    def NotifyRegistrationStatus(
        self, request: messages.RegistrationStatus, context: object
    ) -> messages.RegistrationStatusResponse:
        self._refused = not request.plugin_registered
        if self._refused:
            log.error("kubelet refused the registration, which will be tried again: %r", request.error)
        else:
            self._pause = _CHECK_PERIOD
        return messages.RegistrationStatusResponse()

    def stop(self) -> None:
        self._running.close()

    def _listen(self) -> UnixServer:
        return UnixServer(self._path, lambda server: add_RegistrationServicer_to_server(self, server), self._observe)

    def _keep_registered(self) -> float:
        if self._refused or not self._server.is_reachable():
            self._server.stop()
            self._refused = False
            self._pause = min(2 * self._pause, _LONGEST_PAUSE)
            self._server = self._listen()
        return self._pause
