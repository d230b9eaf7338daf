"""Registration with kubelet.

Kubelet calls each socket that appears in its registry directory, and all of them again when it restarts. It does not
retry every failure, but it does start afresh when a socket is made anew.
"""

import logging
import threading
from pathlib import Path

from bulkhead.rpc.generated import registration_pb2 as messages
from bulkhead.rpc.generated.registration_pb2_grpc import RegistrationServicer, add_RegistrationServicer_to_server
from bulkhead.rpc.server import UnixServer
from bulkhead.rpc.status import CallObserver

log = logging.getLogger(__name__)

_CHECK_PERIOD = 1.0
LONGEST_PAUSE = 60.0


class Registration(RegistrationServicer):
    """Owns the socket in kubelet's registry, and makes it anew when it is deleted or kubelet refuses it."""

    def __init__(self, registry: Path, driver_name: str, endpoint: Path, observe: CallObserver) -> None:
        self._path = registry / f"{driver_name}-reg.sock"
        self._info = messages.PluginInfo(
            type="CSIPlugin", name=driver_name, endpoint=str(endpoint), supported_versions=["1.0.0"]
        )
        self._observe = observe
        self.accepted = False  # kubelet's last verdict
        self._refused = False
        self._pause = _CHECK_PERIOD
        self._server = self._listen()
        self._lock = threading.Lock()
        self._closed = False

    def GetInfo(self, request: messages.InfoRequest, context: object) -> messages.PluginInfo:
        return self._info

    def NotifyRegistrationStatus(
        self, request: messages.RegistrationStatus, context: object
    ) -> messages.RegistrationStatusResponse:
        self.accepted, self._refused = request.plugin_registered, not request.plugin_registered
        if self._refused:
            log.error("kubelet refused the registration, which will be tried again: %r", request.error)
        else:
            self._pause = _CHECK_PERIOD
        return messages.RegistrationStatusResponse()

    def step(self) -> float:
        with self._lock:
            if not self._closed and (self._refused or not self._server.is_reachable()):
                self._server.stop()
                self._refused = False
                self._pause = min(2 * self._pause, LONGEST_PAUSE)
                self._server = self._listen()
        return self._pause

    def close(self) -> None:
        """Remove the socket for good."""
        with self._lock:
            self._closed = True
            self._server.stop()

    def _listen(self) -> UnixServer:
        return UnixServer(self._path, lambda server: add_RegistrationServicer_to_server(self, server), self._observe)
