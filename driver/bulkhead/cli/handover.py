"""Passing a node from one driver to the next, without a gap that pods could notice.

The DaemonSet starts the new driver beside the old one. The new driver loads its code, connects to the runtime, and
reports that it is ready. Kubernetes then stops the old driver, and the new one takes the data dir's lock.
"""

import logging
import select
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from bulkhead.adoption import gate_name
from bulkhead.cli.settings import Settings
from bulkhead.errors import NotPossible
from bulkhead.rpc.server import is_served
from bulkhead.volumes.kubelet_dir import INLINE_PLUGIN
from bulkhead.volumes.store.lock import DataDirLock

if TYPE_CHECKING:
    from bulkhead.runtime.standby import StandbyPlugin

log = logging.getLogger(__name__)

REPLACEMENT_TIMEOUT = 15.0  # the chart's grace period allows for this

_POLL = 0.01
_UNKNOWN_DRIVER_TIMEOUT = 3.0
_TAKEOVER_TIMEOUT = 60.0


class Stopped(Exception):
    """The driver was told to stop before it took over."""


def acquire(
    settings: Settings, lock: DataDirLock, stop_signal: int, report_ready: Callable[[], None]
) -> "StandbyPlugin | None":
    """Take the data dir's lock, from a running driver of the same name if there is one.

    Return the plugin that has covered the runtime meanwhile, if layers are limited.
    """
    # A driver that is starting or stopping has the lock and no socket. Otherwise the lock is another installation's.
    deadline = time.monotonic() + _UNKNOWN_DRIVER_TIMEOUT
    while not lock.try_acquire():
        if is_served(settings.endpoint):
            return _stand_by(settings, lock, stop_signal, report_ready)
        if time.monotonic() > deadline:
            raise NotPossible(
                f"another driver is using {settings.data_dir}; unless it is about to exit, "
                "stop it or give this one its own --data-dir"
            )
        _pause(stop_signal)
    return None


def standby_probe(endpoint: Path) -> Callable[[bool], None]:
    """Return a probe that fails if the node has had no driver for a while, as when the old process cannot exit."""
    served_at = time.monotonic()

    def probe(only_curable: bool) -> None:
        nonlocal served_at
        if is_served(endpoint):
            served_at = time.monotonic()
        elif time.monotonic() - served_at > _TAKEOVER_TIMEOUT:
            raise NotPossible("the old driver has stopped, but this one cannot take over; check the data dir's disk")

    return probe


def wait_for_replacement(lock: DataDirLock) -> None:
    """Keep serving for a moment. When a driver's pod is deleted, the DaemonSet starts the next one only then."""
    deadline = time.monotonic() + REPLACEMENT_TIMEOUT
    while not lock.has_waiter() and time.monotonic() < deadline:
        time.sleep(10 * _POLL)


def _stand_by(
    settings: Settings, lock: DataDirLock, stop_signal: int, report_ready: Callable[[], None]
) -> "StandbyPlugin | None":
    plugin = _standby_plugin(settings, lock)
    report_ready()
    with lock.waiting():
        log.info("Waiting for the running driver to exit, to take over %s", settings.data_dir)
        while not lock.try_acquire():
            _pause(stop_signal)
    return plugin


def _standby_plugin(settings: Settings, lock: DataDirLock) -> "StandbyPlugin | None":
    if settings.runtime is None:
        return None
    from bulkhead.runtime.standby import Predecessor, StandbyPlugin

    def has_gate(pod_uid: str) -> bool:
        kubelet, gate = settings.kubelet, gate_name(settings.driver_name)
        return kubelet is None or (kubelet.pods / pod_uid / "volumes" / INLINE_PLUGIN / gate).exists()

    predecessor = Predecessor(lambda: is_served(settings.endpoint), lambda: lock.is_held, has_gate)
    return StandbyPlugin(settings.driver_name, settings.runtime, predecessor)


def _pause(stop_signal: int) -> None:
    if select.select([stop_signal], [], [], _POLL)[0]:
        raise Stopped
