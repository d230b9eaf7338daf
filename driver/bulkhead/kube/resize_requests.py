"""Grows the volumes that a pod's annotation names, and says on the pod why one has not grown.

The chart's admission policy has checked who wrote the annotation, and the namespace's largest size. This checks what
needs the pod, and `volumes.resize` the rest. That also records the event for a growth that succeeds.
"""

import functools
import json
import math
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import NamedTuple

from bulkhead.concurrency.loops import Backoff
from bulkhead.concurrency.timeouts import Timeouts
from bulkhead.errors import BulkheadError, InProgress, InvalidRequest, NoRoom, NotFound, OutOfRange, Unavailable
from bulkhead.events import Event, EventRecorder, GrowthReason, growth_event
from bulkhead.kube.client.pod_cache import PodCache
from bulkhead.kube.client.pod_info import GrowAnnotation, PodInfo
from bulkhead.kube.cluster import WaitingForCluster
from bulkhead.kube.extended_resource.offer import requested_and_not_taken
from bulkhead.model import Medium, PodRef, Record
from bulkhead.quantity import format_bytes, round_up
from bulkhead.volumes.cluster import Cluster
from bulkhead.volumes.request.attributes import asked_in
from bulkhead.volumes.request.grow import parse_grow
from bulkhead.volumes.resize import LONGEST_PAUSE
from bulkhead.volumes.service import VolumeService
from bulkhead.volumes.store.index import Store

PERIOD = 0.5
RETRY_STEPS = 4

_PATIENCE = 1.0  # after this, a slow growth goes on beside the others
_LONGEST_NAME = 63


class _Request(NamedTuple):
    """The same size in another spelling is a new request, and gets a new answer."""

    pod: PodRef
    volume: str  # its name; empty for a malformed annotation
    typed: str  # the size; for a malformed annotation, its whole text


class ResizeRequests:
    """Owns the last answer to each request. One thread calls `step`."""

    def __init__(
        self, store: Store, service: VolumeService, pods: PodCache, cluster: Cluster, events: EventRecorder
    ) -> None:
        self._store = store
        self._service = service
        self._pods = pods
        self._cluster = cluster
        self._events = events
        self._timeouts = Timeouts(_PATIENCE)
        self._pods_version = -1
        self._retry_at = math.inf
        self._failing: Backoff[_Request] = Backoff(RETRY_STEPS * PERIOD, LONGEST_PAUSE)
        self._answers: dict[_Request, str] = {}  # the reason of the last event

    def step(self) -> float:
        """Requests are looked at when a pod changes, and every few steps while one is unmet."""
        version, now = self._pods.version, time.monotonic()
        if (version != self._pods_version or now >= self._retry_at) and (pods := self._pods.all()) is not None:
            self._pods_version = version
            unmet = self._unmet({pod.ref: (pod, pod.grow) for pod in pods if pod.grow and not pod.has_ended})
            self._retry_at = now + RETRY_STEPS * PERIOD if unmet else math.inf
            self._failing.keep_only(unmet)
            due = {f"{it.pod.uid}/{it.volume}": attempt for it, attempt in unmet.items() if self._failing.is_due(it)}
            for error in self._timeouts.run_all(due).values():
                if error:
                    raise error
        return PERIOD

    def _unmet(self, asking: Mapping[PodRef, tuple[PodInfo, GrowAnnotation]]) -> dict[_Request, Callable[[], None]]:
        """The requests that are neither met nor refused for good, each with the function that tries it."""
        own: dict[PodRef | None, dict[str, Record]] = defaultdict(dict)
        for record in self._store.records() if asking else ():
            if record.pod in asking:
                own[record.pod][record.publications[0].name] = record
        unmet: dict[_Request, Callable[[], None]] = {}
        present = set()
        for pod, annotation in asking.values():
            try:
                sizes = parse_grow(annotation.text)
            except InvalidRequest as error:
                present.add(request := _Request(pod.ref, "", annotation.text))
                message = f"The grow annotation is malformed: {error}."
                self._answer(request, Event(pod.ref, GrowthReason.REFUSED, message))
                continue
            for name, (typed, size) in sizes.items():
                present.add(request := _Request(pod.ref, name, typed))
                found = own[pod.ref].get(name)
                if self._answers.get(request) != GrowthReason.REFUSED and (found is None or found.spec.size != size):
                    unmet[request] = functools.partial(self._try, request, size, pod, annotation, own[pod.ref])
        for request in self._answers.copy().keys() - present:
            del self._answers[request]
        return unmet

    def _try(
        self, request: _Request, size: int, pod: PodInfo, annotation: GrowAnnotation, own: Mapping[str, Record]
    ) -> None:
        try:
            if (attributes := annotation.attributes.get(request.volume)) is None:
                raise InvalidRequest("the pod has no inline volume of that name from this driver; check the name")
            covers = next((each.covers for each in own.values() if each.is_gate), None)
            if request.volume in annotation.empty_dirs and covers is not None and request.volume not in covers:
                raise InvalidRequest("it is an emptyDir that was not adopted; `kubectl bulkhead doctor POD` says why")
            if record := own.get(request.volume):  # otherwise kubelet has not asked for it yet
                self._check(pod, record, size, list(own.values()))
                self._service.grow(record.id, size, None if record.spec.asked else asked_in(attributes))
        except (InProgress, NotFound):
            pass  # it is busy or has just been deleted, and the next pass decides
        except (NoRoom, Unavailable, OSError) as error:
            if not isinstance(error, NoRoom | WaitingForCluster):  # those are found before the volume is touched
                self._failing.failed(request)
            self._refuse(request, size, GrowthReason.PENDING, f"{error}. It is tried again.")
        except BulkheadError as error:
            self._refuse(request, size, GrowthReason.REFUSED, f"{error}.")

    def _check(self, pod: PodInfo, record: Record, size: int, own: list[Record]) -> None:
        if size < record.spec.size:
            raise OutOfRange(f"it has {format_bytes(record.spec.size)}, and never shrinks; ask for more than that")
        if record.spec.medium is Medium.MEMORY:
            if size > round_up((ceiling := self._cluster.memory_ceiling(pod.ref)).size):
                raise NoRoom(f"{ceiling.reason} is {format_bytes(ceiling.size)}; raise that, or ask for less")
        elif record.charge and requested_and_not_taken([pod], own):
            # A pod has one request for all its volumes. If this one grew now, it would use up a later one's share.
            raise WaitingForCluster("its pod is starting, and does not yet hold all that it has requested")

    def _refuse(self, request: _Request, size: int, reason: GrowthReason, cause: str) -> None:
        name = request.volume[:_LONGEST_NAME]
        message = f"Volume {json.dumps(name)} cannot grow to {format_bytes(size)}: {cause}"
        self._answer(request, growth_event(request.pod, name, size, reason, message))

    def _answer(self, request: _Request, event: Event) -> None:
        if self._answers.get(request) != event.reason:
            self._answers[request] = event.reason
            self._events.record(event)
