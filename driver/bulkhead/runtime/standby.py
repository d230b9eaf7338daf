"""Limits the containers that are created while one driver takes over from another.

A container that the runtime creates while no plugin is connected gets no limit. So the new driver connects while the
old one still runs. The runtime calls plugins in the order in which they connected, and the new driver lets each call
pass for as long as the old one serves. After that it holds each call until it has taken over, and then answers it.
"""

import functools
import logging
import threading
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass

from bulkhead.concurrency.timeouts import Timeouts
from bulkhead.errors import BulkheadError
from bulkhead.model import RuntimePaths
from bulkhead.runtime.containerd import Containerd
from bulkhead.runtime.generated import nri_pb2 as nri
from bulkhead.runtime.hooks import Hooks
from bulkhead.runtime.ttrpc import Connection, Refused
from bulkhead.volumes.layers import Layers
from bulkhead.volumes.runtime_link import PATIENCE, RuntimeLink

log = logging.getLogger(__name__)

# Together with the hook's own deadline, this stays below the 2 s after which the runtime drops a plugin.
TAKEOVER_TIMEOUT = 0.7


@dataclass(frozen=True, slots=True)
class Predecessor:
    """What the new driver can tell of the old one, and of its pods, before it may read the data dir."""

    is_serving: Callable[[], bool]  # it turns False early in the old driver's shutdown
    has_exited: Callable[[], bool]
    has_gate: Callable[[str], bool]  # given a pod's UID


class StandbyPlugin:
    def __init__(self, name: str, paths: RuntimePaths, predecessor: Predecessor) -> None:
        """Connect to the runtime. If that is not possible, the takeover goes ahead and its gap is reported."""
        self._predecessor = predecessor
        self._settled = threading.Event()  # it is connected, or cannot be
        self._active = threading.Event()
        self._hooks: Hooks | None = None
        self._containerd = Containerd(paths.containerd_socket, paths.containerd_root)
        try:
            self._connection: Connection | None = Connection(paths.nri_socket)
        except BulkheadError as error:
            self._connection = None
            log.warning("Cannot limit writable layers during the takeover: %s", error)
            return
        threading.Thread(target=self._serve, args=[self._connection, name], name="standby", daemon=True).start()
        self._settled.wait(PATIENCE)

    def take_over(self, layers: Layers, link: RuntimeLink) -> None:
        """Answer the runtime's calls until the driver's own connection is up."""
        if (connection := self._connection) is None:
            return
        self._hooks = Hooks(
            layers, link, self._containerd, functools.cache(Timeouts), connection.is_open, lambda *_: None
        )
        self._active.set()

        def finish_when_replaced() -> None:
            link.wait()
            connection.finish()

        threading.Thread(target=finish_when_replaced, name="standby", daemon=True).start()

    def _serve(self, connection: Connection, name: str) -> None:
        try:
            with closing(connection), closing(self._containerd):
                self._containerd.verify()
                connection.serve(name, self._answer)
        except (BulkheadError, OSError) as error:
            log.warning("Cannot limit writable layers during the takeover: %s", error)
        finally:
            self._settled.set()

    def _answer(self, method: str, payload: bytes) -> bytes:
        """Only the creation of a container cannot wait. The driver's own connection catches up with the rest."""
        if method == "Configure":
            return nri.Subscription(events=1 << (nri.CREATE_CONTAINER - 1)).SerializeToString()
        if method == "Synchronize":
            if not (more := nri.Listing.FromString(payload).more):
                self._settled.set()
            return nri.ListingReply(more=more).SerializeToString()
        if method != "CreateContainer":
            return b""
        if not self._predecessor.has_gate(nri.ContainerEvent.FromString(payload).pod.uid):
            return b""
        # In this order, because the new driver serves the same socket once it is active.
        if self._predecessor.is_serving() and not self._active.is_set():
            return b""
        if self._active.wait(TAKEOVER_TIMEOUT) and self._hooks:
            return self._hooks.answer(method, payload) or b""
        if self._predecessor.has_exited():
            raise Refused("Bulkhead's driver is restarting, and cannot limit the writable layer yet; kubelet retries")
        return b""  # the old driver is finishing its calls, and has answered this one
