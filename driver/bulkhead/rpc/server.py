"""A gRPC server on a unix socket."""

import os
import socket
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import cast

import grpc

from bulkhead.concurrency.pool import ShrinkingPool
from bulkhead.errors import NotPossible
from bulkhead.rpc.controller import Controller
from bulkhead.rpc.generated import csi_pb2_grpc
from bulkhead.rpc.identity import Identity
from bulkhead.rpc.node import Node
from bulkhead.rpc.status import CallObserver, Reporting

# Threads start on demand. There are enough for a full node's volumes to hang at once and leave some over.
_MOST_THREADS = 1024
# Kubelet opens a connection for each call, so what is done for each connection counts.
_OPTIONS = [("grpc.enable_channelz", 0), ("grpc.http2.bdp_probe", 0)]
# On a starved node gRPC would cancel a call that has waited for 30 s. Kubelet waits for two minutes.
_OPTIONS += [("grpc.server_max_unrequested_time_in_server", 120)]
_LONGEST_SOCKET_PATH = 107
GRACE = 25  # kubelet allows 30 s by default


class UnixServer:
    def __init__(self, path: Path, add_services: Callable[[grpc.Server], None], observe: CallObserver) -> None:
        _claim(path)
        self.path = path
        self._threads = ShrinkingPool(_MOST_THREADS, "rpc")
        pool = cast(ThreadPoolExecutor, self._threads)  # gRPC only calls `submit`
        self._server = grpc.server(pool, interceptors=[Reporting(observe)], options=_OPTIONS)
        add_services(self._server)
        try:
            self._server.add_insecure_port(f"unix:{path}")
        except RuntimeError:
            raise NotPossible(f"cannot listen on {path}; check that its directory is writable") from None
        os.chmod(path, 0o600)
        self._identity = os.stat(path)
        self._server.start()

    def is_reachable(self) -> bool:
        try:
            return os.path.samestat(os.stat(self.path), self._identity)
        except OSError:
            return False

    def stop(self) -> None:
        """Refuse new calls and remove the socket. Running calls get a while to end, even if their callers have left."""
        deadline = time.monotonic() + GRACE
        self._server.stop(GRACE).wait(GRACE)
        self._threads.shutdown(deadline - time.monotonic())


def serve_csi(
    path: Path, identity: Identity, node: Node, controller: Controller | None, observe: CallObserver
) -> UnixServer:
    def add_services(server: grpc.Server) -> None:
        csi_pb2_grpc.add_IdentityServicer_to_server(identity, server)
        csi_pb2_grpc.add_NodeServicer_to_server(node, server)
        if controller:
            csi_pb2_grpc.add_ControllerServicer_to_server(controller, server)

    path.parent.mkdir(0o750, parents=True, exist_ok=True)
    return UnixServer(path, add_services, observe)


def _claim(path: Path) -> None:
    """gRPC would replace any socket, even one that another process is serving."""
    if len(os.fsencode(path)) > _LONGEST_SOCKET_PATH:
        raise NotPossible(f"{path} is too long for a socket; use a path of at most {_LONGEST_SOCKET_PATH} bytes")
    if os.path.lexists(path) and not path.is_socket():
        raise NotPossible(f"{path} exists and is not a socket; remove it, or use another --endpoint")
    if is_served(path):
        raise NotPossible(f"another process serves {path}; stop it, or give this one its own --driver-name")


def is_served(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe, suppress(OSError):
        probe.settimeout(1)
        probe.connect(str(path))
        return True
    return False
