"""Keeps the driver connected to the runtime, as an NRI plugin."""

import functools
import logging
from collections.abc import Callable
from contextlib import closing

from bulkhead.concurrency.timeouts import Timeouts
from bulkhead.errors import BulkheadError
from bulkhead.model import RuntimePaths
from bulkhead.runtime.containerd import Containerd
from bulkhead.runtime.hooks import Hooks
from bulkhead.runtime.ttrpc import Connection
from bulkhead.volumes.layers import Layers
from bulkhead.volumes.runtime_link import RuntimeLink

log = logging.getLogger(__name__)

# A container that restarts before the driver is back runs unbounded. A fault that lasts is tried less often.
_QUICK_RETRY, _SLOW_RETRY = 0.05, 2.0
_RETRY_OF_LISTING = 30.0  # the runtime holds up the node while it makes its list

_NO_LISTING = (
    "the runtime cannot list its containers for the driver, as when several have an environment of about a megabyte; "
    "see the runtime's log, and move those pods"
)


class NriPlugin:
    def __init__(
        self,
        name: str,
        paths: RuntimePaths,
        layers: Layers,
        link: RuntimeLink,
        observe: Callable[[str, str, float], None],
    ) -> None:
        self._name = name
        self._paths = paths
        self._layers = layers
        self._link = link
        self._observe = observe
        self._failed_listings = 0  # in a row
        self._timeouts = functools.cache(Timeouts)  # its threads, and those that hang, outlast a connection

    def step(self) -> float:
        """Serve one connection, until it ends."""
        fault = "the runtime has closed the driver's connection to NRI; see the runtime's log"
        failed_before, self._failed_listings = self._failed_listings, 0
        try:
            with (
                closing(Connection(self._paths.nri_socket)) as connection,
                closing(Containerd(self._paths.containerd_socket, self._paths.containerd_root)) as containerd,
            ):
                hooks = Hooks(self._layers, self._link, containerd, self._timeouts, connection.is_open, self._observe)
                connection.serve(self._name, hooks.answer)
                if hooks.awaits_listing:
                    fault, self._failed_listings = _NO_LISTING, failed_before + 1
        except (BulkheadError, OSError) as error:
            fault = str(error)
        finally:
            if fault != self._link.fault:
                log.warning("Cannot bound writable layers: %s", fault)
            self._link.lost(fault)
        if self._failed_listings > 1:  # the first may be a restart of the runtime
            return _RETRY_OF_LISTING
        return _SLOW_RETRY if self._link.lasting_fault else _QUICK_RETRY


def check_runtime(paths: RuntimePaths) -> str:
    """For `doctor`. It does not register, so it works beside the driver."""
    Connection(paths.nri_socket).close()
    with closing(Containerd(paths.containerd_socket, paths.containerd_root)) as containerd:
        containerd.verify()
    return f"NRI and containerd answer, and mounts in {paths.containerd_root} reach the node"
