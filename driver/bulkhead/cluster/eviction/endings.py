"""The event that a volume leaves when its pod ends.

A job can fill its volume and end between two of the monitor's readings, and its pod is often deleted soon after. So the
reading taken at the unpublish decides, and a full volume is reported to the pod's owner too.
"""

from contextlib import suppress
from queue import Empty, Full, Queue

from bulkhead.cluster.client.api import ApiFailure
from bulkhead.cluster.client.pod_cache import PodCache
from bulkhead.cluster.client.pod_info import Owner
from bulkhead.cluster.events import Event, Events
from bulkhead.cluster.eviction.fullness import Alarm, alarms
from bulkhead.model import Ending, PodRef
from bulkhead.quantity import format_bytes

PEAK_REASON = "VolumePeakUsage"

_LONGEST_QUEUE = 1000
_READ_SECONDS = 2.0


def last_words(ending: Ending, pod: PodRef) -> tuple[str, str] | None:
    """The reason and the message, or None for a volume that was never seen above half full."""
    spec, usage, peak = ending.spec, ending.usage, ending.peak
    inodes = usage.inodes if usage else spec.inodes or 0
    subject = f'Volume "{ending.publication.name}"'
    figures = (
        f"Its sampled peak was {format_bytes(peak.used)} of {format_bytes(spec.size)} ({peak.used * 100 // spec.size}%)"
    ) + (f" and {peak.inodes_used} of {inodes} inodes." if inodes else ".")
    raised = alarms(spec, usage, frozenset()) if usage else frozenset()
    if Alarm.FULL in raised:
        return Alarm.FULL, f"{subject} was full when pod {pod.name} ended. {figures} Raise its size."
    if Alarm.OUT_OF_INODES in raised:
        setting = "size" if spec.inodes is None else "inodes attribute"
        advice = f"{figures} Raise its {setting}."
        return Alarm.OUT_OF_INODES, f"{subject} was out of inodes when pod {pod.name} ended. {advice}"
    if peak.used * 2 > spec.size or peak.inodes_used * 2 > inodes > 0:
        return PEAK_REASON, f"{subject} was over half full before pod {pod.name} ended. {figures}"
    return None


class Endings:
    """Any thread calls `ended`. One calls `step`, which may have to ask the API who owns a pod."""

    def __init__(self, pods: PodCache, events: Events) -> None:
        self._pods = pods
        self._events = events
        self._unowned: Queue[Event] = Queue(_LONGEST_QUEUE)

    def ended(self, ending: Ending) -> None:
        """Never blocks."""
        pod = ending.publication.pod
        if pod is None or (words := last_words(ending, pod)) is None:
            return
        reason, message = words
        event = Event(pod, reason, message, type="Normal" if reason == PEAK_REASON else "Warning")
        # An allowance of its own, which the crossings of the pod's lifetime cannot have used up.
        if not self._events.admit(event, allowance=f"{reason} at the end"):
            return
        self._events.enqueue([event])
        if reason != PEAK_REASON:
            with suppress(Full):
                self._unowned.put_nowait(event)

    def step(self, patience: float = 5.0) -> float:
        with suppress(Empty):
            event = self._unowned.get(timeout=patience)
            try:
                owner = self._owner(event.pod)
            except ApiFailure:
                with suppress(Full):
                    self._unowned.put_nowait(event)
                raise
            if owner:
                self._events.enqueue([Event(event.pod, event.reason, event.message, owner, event.at)])
        return 0

    def _owner(self, pod: PodRef) -> Owner | None:
        """Raises only if a retry may succeed."""
        try:
            return self._pods.owner_of(pod, _READ_SECONDS)
        except ApiFailure as error:
            if error.status in (403, 404, 410):
                return None
            raise
