"""Completes the limiter's NodeDiskLow events with who holds the disk, on a thread that can afford to wait."""

import queue
from contextlib import suppress
from dataclasses import replace

from bulkhead.disk_holders import NOTABLE, NodeDisk
from bulkhead.events import Event, EventRecorder
from bulkhead.model import PodRef
from bulkhead.usage.holders import Holders, HolderSurvey

KUBELET_PATIENCE = 5.0

_LONGEST_QUEUE = 1000
_MAX_AGE = 1.0


class LowDiskEvents:
    """Implements `EventRecorder`. One thread calls `step`."""

    def __init__(self, survey: HolderSurvey, events: EventRecorder) -> None:
        self._survey = survey
        self._events = events
        self._waiting: queue.Queue[Event] = queue.Queue(_LONGEST_QUEUE)

    def record(self, *events: Event) -> None:
        with suppress(queue.Full):
            for event in events:
                self._waiting.put_nowait(event)

    def step(self) -> float:
        """Waits for an event. All that have come by the end of the survey share it."""
        first, holders = self._waiting.get(), None
        try:
            holders = self._survey.of_data_disk(_MAX_AGE, KUBELET_PATIENCE)
        finally:  # an event that names nobody is better than none
            for event in [first, *(self._waiting.get() for _ in range(self._waiting.qsize()))]:
                self._events.record(_completed(event, holders) if holders else event)
        return 0


def _completed(event: Event, holders: Holders) -> Event:
    sentences = event.message, _advice(event.pod, holders.disk), holders.sentence(event.pod.namespace)
    return replace(event, message=" ".join(filter(None, sentences)))


def _advice(pod: PodRef, disk: NodeDisk) -> str:
    own = sum(each.held for each in disk.holders if (each.namespace, each.pod) == (pod.namespace, pod.name))
    most = max((each.held for each in disk.holders), default=0)
    if own == most >= NOTABLE:
        return "No other pod holds as much as this one: delete its files, or have the node's disk freed."
    if own < most >= NOTABLE:
        return "Another pod holds more than this one: have that pod's files deleted, or the node's disk freed."
    return "Have the node's disk freed."
