"""The event recorder: limits each pod's events, queues them, and sends them to the API."""

import logging
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime

from bulkhead.events import Event
from bulkhead.kube.client.api import TIMEOUT, Api, path_of
from bulkhead.kube.client.pod_cache import PodCache
from bulkhead.kube.client.pod_info import Owner
from bulkhead.kube.decoding import ApiFailure

log = logging.getLogger(__name__)

# A pod can cause events as often as it likes. For each reason it gets this many, and then one an interval.
BURST = 20
INTERVAL = 60.0

_LONGEST_QUEUE = 1000
_OWNER_TIMEOUT = 2.0
_WORTH_RETRYING = (None, 401, 429, 502, 503, 504)


@dataclass(frozen=True, slots=True)
class Delivery:
    """One object that is to be created for an event."""

    event: Event
    owner: Owner | None = None  # if set, it is on this and not on the pod
    at: datetime = field(default_factory=lambda: datetime.now(UTC))
    id: str = field(default_factory=lambda: uuid.uuid4().hex[:16])  # the same at each retry, so none is doubled


class _Queue:
    """Any thread can add to it, and one works it off."""

    def __init__(self) -> None:
        self._waiting: deque[Delivery] = deque()
        self._not_empty = threading.Event()

    def add(self, delivery: Delivery) -> None:
        if len(self._waiting) < _LONGEST_QUEUE:
            self._waiting.append(delivery)
            self._not_empty.set()

    def work_off(self, work: Callable[[Delivery], None], patience: float) -> None:
        """One whose work fails goes to the back, so that it cannot hold up the others."""
        if not self._waiting:
            self._not_empty.wait(patience)
        self._not_empty.clear()
        for _ in range(len(self._waiting)):
            try:
                work(self._waiting[0])
            except ApiFailure:
                self._waiting.rotate(-1)
                raise
            self._waiting.popleft()


class ApiRecorder:
    """Implements `EventRecorder`. `send_queued` and `find_owners` are the steps of its two loops."""

    def __init__(
        self, api: Api, pods: PodCache, driver_name: str, node_name: str, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._api = api
        self._pods = pods
        self._driver_name = driver_name
        self._node_name = node_name
        self._clock = clock
        self._to_send = _Queue()
        self._owner_unknown = _Queue()
        self._lock = threading.Lock()
        self._paid_until: dict[tuple[str, str, bool], float] = {}

    def record(self, *events: Event) -> None:
        for event in events:
            pod = self._pods.get(event.pod) if event.also_on_owner else None
            self.enqueue(deliveries := self.prepare(event, pod.owner if pod else None))
            if deliveries and event.also_on_owner and pod is None:
                self._owner_unknown.add(deliveries[0])

    def prepare(self, event: Event, owner: Owner | None) -> list[Delivery]:
        """Log the event, and return what is to be sent for the pod and its owner; nothing if it has had too many."""
        if not self._is_within_rate(event):
            return []
        log.info("%s/%s: %s: %s", event.pod.namespace, event.pod.name, event.reason, event.message)
        return [Delivery(event, subject) for subject in dict.fromkeys([None, owner])]

    def enqueue(self, deliveries: Iterable[Delivery]) -> None:
        for delivery in deliveries:
            self._to_send.add(delivery)

    def send(self, delivery: Delivery, timeout: float = TIMEOUT) -> None:
        """Raises only if a retry may succeed."""
        pod = delivery.event.pod
        try:
            self._api.create(path_of("namespaces", pod.namespace, "events"), self._body(delivery), timeout)
        except ApiFailure as error:
            if error.status in _WORTH_RETRYING:
                raise
            if error.status != 409:
                log.warning("An event for %s/%s was refused: %s", pod.namespace, pod.name, error)

    def send_queued(self, patience: float = 5.0) -> float:
        self._to_send.work_off(self.send, patience)
        return 0

    def find_owners(self, patience: float = 5.0) -> float:
        """For the events of pods that have left the cache. This may have to ask the API."""
        self._owner_unknown.work_off(self._copy_to_owner, patience)
        return 0

    def _copy_to_owner(self, delivery: Delivery) -> None:
        try:
            if owner := self._pods.owner_of(delivery.event.pod, _OWNER_TIMEOUT):
                self._to_send.add(Delivery(delivery.event, owner, delivery.at))
        except ApiFailure as error:
            if error.status not in (403, 404, 410):
                raise

    def _is_within_rate(self, event: Event) -> bool:
        key, now = (event.pod.uid, event.reason, event.at_pod_end), self._clock()
        with self._lock:
            until = max(now, self._paid_until.get(key, now))
            if until - now > (BURST - 1) * INTERVAL:
                return False
            self._paid_until = {other: due for other, due in self._paid_until.items() if due > now}
            self._paid_until[key] = until + INTERVAL
            return True

    def _body(self, delivery: Delivery) -> dict[str, object]:
        event, at = delivery.event, delivery.at.strftime("%Y-%m-%dT%H:%M:%SZ")
        pod = event.pod
        subject = delivery.owner or Owner("v1", "Pod", pod.name, pod.uid)
        return {
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {
                "name": f"{pod.name[:200].rstrip('.-')}.{delivery.id}",
                "annotations": {f"{self._driver_name}/{key}": value for key, value in event.annotations.items()},
            },
            # Always the pod's own namespace, so a forged owner reaches nothing outside it.
            "involvedObject": {
                "apiVersion": subject.api_version,
                "kind": subject.kind,
                "namespace": pod.namespace,
                "name": subject.name,
                "uid": subject.uid,
            },
            "type": "Warning" if event.warning else "Normal",
            "reason": event.reason,
            "message": event.message,
            "source": {"component": self._driver_name, "host": self._node_name},
            "reportingComponent": self._driver_name,
            "reportingInstance": self._node_name,
            "firstTimestamp": at,
            "lastTimestamp": at,
            "count": 1,
        }
