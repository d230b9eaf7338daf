"""The containers that should have a bounded layer and run without one."""

import threading
from collections.abc import Collection

from bulkhead.events import Event, EventRecorder, layer_subject
from bulkhead.model import PodRef
from bulkhead.report import UnboundedLayerReport


class UnboundedLayers:
    """Owns their list, and sends one event for each container and cause, however often the container restarts."""

    def __init__(self, events: EventRecorder) -> None:
        self._events = events
        self._lock = threading.Lock()
        self._running: dict[str, UnboundedLayerReport] = {}  # by container id
        self._told: dict[str, dict[str, str]] = {}  # the last cause, by pod UID and container name

    def add(self, pod: PodRef, name: str, container_id: str, cause: str) -> None:
        """The first cause stays."""
        report = UnboundedLayerReport(
            namespace=pod.namespace, pod=pod.name, pod_uid=pod.uid, container=name, cause=cause
        )
        with self._lock:
            report = self._running.setdefault(container_id, report)
        self.tell(pod, name, report.cause)

    def tell(self, pod: PodRef, name: str, cause: str) -> None:
        with self._lock:
            told = self._told.setdefault(pod.uid, {})
            is_new, told[name] = told.get(name) != cause, cause
        if is_new:
            self._events.record(Event(pod, "LayerNotBounded", f"{layer_subject(name)} is not bounded: {cause}."))

    def discard(self, container_id: str) -> None:
        with self._lock:
            self._running.pop(container_id, None)

    def keep_only(self, container_ids: Collection[str]) -> None:
        with self._lock:
            self._running = {key: each for key, each in self._running.items() if key in container_ids}

    def forget_pod(self, pod_uid: str) -> None:
        with self._lock:
            self._running = {key: each for key, each in self._running.items() if each.pod_uid != pod_uid}
            self._told.pop(pod_uid, None)

    def all(self) -> list[UnboundedLayerReport]:
        with self._lock:
            return list(self._running.values())
