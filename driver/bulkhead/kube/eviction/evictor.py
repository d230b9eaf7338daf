"""Acts on a breach: tells the pod and its owner, and calls the Eviction API."""

import logging
import threading
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from queue import SimpleQueue

from bulkhead.concurrency.loops import backoff
from bulkhead.events import Event
from bulkhead.kube.client.api import Api, path_of
from bulkhead.kube.client.pod_info import PodInfo
from bulkhead.kube.decoding import ApiFailure
from bulkhead.kube.events import ApiRecorder, Delivery
from bulkhead.kube.eviction.rules import Breach, Reason
from bulkhead.model import PodRef

log = logging.getLogger(__name__)

MOST_CALLS = 16  # half of the client's connections, so that stalled evictions leave the rest for publishes

_LONGEST_RETRY = 30.0
_OLDEST_REPORT = 5.0  # a breach that lasts is reported at least every two seconds
_EVENT_TIMEOUT = 1.5  # events come first, but must not hold up the eviction


@dataclass(slots=True)
class _Case:
    """One breach by one pod, from when it is first seen until the pod is back within its limits."""

    unsent: list[Delivery]
    next_try: float | None  # None while a call is under way, and when none is to be made
    reported_at: float = 0.0
    failures: int = 0
    refused_with: int | None = None


class _Workers:
    """Runs work in order of arrival. Not an executor, whose stalled calls would hold up the driver's exit."""

    def __init__(self) -> None:
        self._queue: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._started = 0

    def run(self, work: Callable[[], None]) -> None:
        self._queue.put(work)
        if self._started < MOST_CALLS:
            threading.Thread(target=self._work, name="evict", daemon=True).start()
            self._started += 1

    def _work(self) -> None:
        while True:
            self._queue.get()()


class Evictor:
    """A retry happens only when the breach is reported again, so a pod that gets back within its limits stays.

    Several calls run at once, and at most one for each pod, so an admission webhook that stalls one pod's eviction does
    not delay another's.
    """

    def __init__(
        self,
        api: Api,
        events: ApiRecorder,
        *,
        enforce: bool,
        clock: Callable[[], float] = time.monotonic,
        run: Callable[[Callable[[], None]], None] | None = None,
    ) -> None:
        self._api = api
        self._events = events
        self._enforce = enforce
        self._clock = clock
        self._run = run or _Workers().run
        self._calling: set[PodRef] = set()
        self._cases: dict[PodRef, _Case] = {}
        self._counts = {reason.value: 0 for reason in Reason}
        self._counts_lock = threading.Lock()

    def counts(self) -> Mapping[str, int]:
        with self._counts_lock:
            return dict(self._counts)

    def report(self, pod: PodInfo, breach: Breach) -> None:
        """Call this each time the breach is seen. Never blocks."""
        if pod.ref not in self._cases:
            self._cases[pod.ref] = self._open(pod, breach)
        case = self._cases[pod.ref]
        case.reported_at = now = self._clock()
        if case.next_try is not None and case.next_try <= now and pod.ref not in self._calling:
            case.next_try = None
            self._calling.add(pod.ref)
            self._run(lambda: self._take_turn(pod, breach, case))

    def keep_only(self, pods: Collection[PodRef]) -> None:
        """Close the cases of all other pods: they are gone, or back within their limits."""
        self._cases = {pod: case for pod, case in self._cases.items() if pod in pods}

    def _open(self, pod: PodInfo, breach: Breach) -> _Case:
        if self._enforce and not pod.critical:
            message = f"Evicting pod {pod.ref.name}: {breach.figures}."
            return _Case(self._events.prepare(Event(pod.ref, "Evicting", message), pod.owner), self._clock())
        why = "it is a static or critical pod" if pod.critical else "eviction is set to warn"
        message = f"Pod {pod.ref.name} would be evicted: {breach.figures}. It stays because {why}."
        self._events.record(Event(pod.ref, "EvictionSkipped", message, also_on_owner=True))
        return _Case([], None)

    def _take_turn(self, pod: PodInfo, breach: Breach, case: _Case) -> None:
        """The pod may have got back within its limits while the call waited."""
        try:
            if self._cases.get(pod.ref) is case and self._clock() - case.reported_at <= _OLDEST_REPORT:
                self._attempt(pod, breach, case)
            else:
                case.next_try = self._clock()
        finally:
            self._calling.remove(pod.ref)

    def _attempt(self, pod: PodInfo, breach: Breach, case: _Case) -> None:
        ref = pod.ref
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"namespace": ref.namespace, "name": ref.name},
            "deleteOptions": {"preconditions": {"uid": ref.uid}},
        }
        try:
            case.unsent = [each for each in case.unsent if not self._sent(each)]
            self._api.create(path_of("namespaces", ref.namespace, "pods", ref.name, "eviction"), eviction)
        except Exception as error:
            case.failures += 1
            case.next_try = self._clock() + backoff(case.failures, _LONGEST_RETRY)
            self._explain(pod, case, error)
            return
        with self._counts_lock:
            self._counts[breach.reason] += 1
        log.info("Evicted %s/%s: %s", ref.namespace, ref.name, breach.figures)
        self._events.enqueue(case.unsent)

    def _sent(self, delivery: Delivery) -> bool:
        try:
            self._events.send(delivery, _EVENT_TIMEOUT)
        except ApiFailure:
            return False
        return True

    def _explain(self, pod: PodInfo, case: _Case, error: Exception) -> None:
        status = error.status if isinstance(error, ApiFailure) else None
        if status in (404, 409):  # the pod is gone, and the cache is about to hear of it
            return
        if status is None:
            level = logging.WARNING if case.failures == 1 else logging.DEBUG
            log.log(level, "Cannot evict %s/%s yet: %s", pod.ref.namespace, pod.ref.name, error)
        elif status != case.refused_with:
            case.refused_with = status
            message = f"The eviction of pod {pod.ref.name} was refused and will be retried: {error}"
            self._events.record(Event(pod.ref, "EvictionBlocked", message, also_on_owner=True))
