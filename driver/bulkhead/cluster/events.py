"""Events on pods and their owners."""

import logging
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime

from bulkhead.cluster.client.api import TIMEOUT, Api, ApiFailure, path_of
from bulkhead.cluster.client.pod_info import Owner
from bulkhead.model import PodRef

log = logging.getLogger(__name__)

# A pod can cross a mark as often as it likes. For each reason it gets this many events, and then one an interval.
BURST = 20
INTERVAL = 60.0

_LONGEST_QUEUE = 1000
_WORTH_RETRYING = (None, 401, 429, 502, 503, 504)


@dataclass(frozen=True, slots=True)
class Event:
    pod: PodRef
    reason: str
    message: str
    owner: Owner | None = None  # if set, the event is on this and not on the pod
    at: datetime = field(default_factory=lambda: datetime.now(UTC))
    id: str = field(default_factory=lambda: uuid.uuid4().hex[:16])  # the same at each retry, so none is doubled
    type: str = "Warning"  # or "Normal"


class Events:
    def __init__(self, api: Api, driver_name: str, node_name: str, clock: Callable[[], float] = time.monotonic) -> None:
        self._api = api
        self._driver_name = driver_name
        self._node_name = node_name
        self._clock = clock
        self._queue: deque[Event] = deque()
        self._waiting = threading.Event()
        self._lock = threading.Lock()
        self._paid_until: dict[tuple[str, str], float] = {}

    def warn(self, pod: PodRef, reason: str, message: str, owner: Owner | None = None) -> None:
        """Queue the events. Never blocks."""
        self.enqueue(self.draft(pod, reason, message, owner))

    def enqueue(self, events: Iterable[Event]) -> None:
        for event in events:
            if len(self._queue) < _LONGEST_QUEUE:
                self._queue.append(event)
                self._waiting.set()

    def draft(self, pod: PodRef, reason: str, message: str, owner: Owner | None = None) -> list[Event]:
        """Log the message, and return an event for the pod and one for its owner; none if the pod has had too many."""
        events = [Event(pod, reason, message, target) for target in dict.fromkeys([None, owner])]
        return events if self.admit(events[0], allowance=reason) else []

    def admit(self, event: Event, allowance: str) -> bool:
        """Count the event against one of its pod's allowances and log it, unless that is used up."""
        if allowed := self._allow((event.pod.uid, allowance)):
            log.info("%s/%s: %s: %s", event.pod.namespace, event.pod.name, event.reason, event.message)
        return allowed

    def send_queued(self, patience: float = 5.0) -> float:
        """An event that fails for a passing cause stays in the queue."""
        if not self._queue:
            self._waiting.wait(patience)
        self._waiting.clear()
        for _ in range(len(self._queue)):
            try:
                self.send(self._queue[0])
            except ApiFailure:
                self._queue.rotate(-1)  # so that it cannot hold up the others
                raise
            self._queue.popleft()
        return 0

    def send(self, event: Event, timeout: float = TIMEOUT) -> None:
        """Raises only if a retry may succeed."""
        try:
            self._api.create(path_of("namespaces", event.pod.namespace, "events"), self._body(event), timeout)
        except ApiFailure as error:
            if error.status in _WORTH_RETRYING:
                raise
            if error.status != 409:
                log.warning("An event for %s/%s was refused: %s", event.pod.namespace, event.pod.name, error)

    def _allow(self, key: tuple[str, str]) -> bool:
        now = self._clock()
        with self._lock:
            until = max(now, self._paid_until.get(key, now))
            if until - now > (BURST - 1) * INTERVAL:
                return False
            self._paid_until = {other: due for other, due in self._paid_until.items() if due > now}
            self._paid_until[key] = until + INTERVAL
            return True

    def _body(self, event: Event) -> dict[str, object]:
        pod, at = event.pod, event.at.strftime("%Y-%m-%dT%H:%M:%SZ")
        subject = event.owner or Owner("v1", "Pod", pod.name, pod.uid)
        return {
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": f"{pod.name[:200].rstrip('.-')}.{event.id}"},
            # Always the pod's own namespace, so a forged owner reaches nothing outside it.
            "involvedObject": {
                "apiVersion": subject.api_version,
                "kind": subject.kind,
                "namespace": pod.namespace,
                "name": subject.name,
                "uid": subject.uid,
            },
            "type": event.type,
            "reason": event.reason,
            "message": event.message,
            "source": {"component": self._driver_name, "host": self._node_name},
            "reportingComponent": self._driver_name,
            "reportingInstance": self._node_name,
            "firstTimestamp": at,
            "lastTimestamp": at,
            "count": 1,
        }
