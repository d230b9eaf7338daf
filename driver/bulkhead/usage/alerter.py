"""Applies the rules in `alerts` to the sampler's snapshots, and records an event when a rule begins to apply."""

import operator

from bulkhead.backends.runner import Operation
from bulkhead.events import EventRecorder
from bulkhead.model import Usage
from bulkhead.usage import alerts
from bulkhead.usage.alerts import Alarm, GrowthOffer, VolumeAndPod
from bulkhead.usage.sampler import RECENT, Sampler, slowdown
from bulkhead.usage.snapshot import Snapshot

FULLNESS_PERIOD = 1.0
# A check of health costs several system calls for each volume. So a node with very many is checked less often.
HEALTH_PERIOD, _LONGEST_HEALTH_PERIOD, _VOLUMES_A_HEALTH_PERIOD = 3.0, 30.0, 30

# After a reboot, kubelet can take over two minutes to have a volume mounted again.
_NOT_MOUNTED_AFTER_START = 180.0
_NOT_MOUNTED_FOR = 30.0  # a mount is also missing in the middle of its unpublish


class FullnessAlerter:
    def __init__(self, sampler: Sampler, events: EventRecorder, growth: GrowthOffer | None) -> None:
        """`growth` is None where that is off."""
        self._sampler = sampler
        self._events = events
        self._growth = growth
        self._checked: Snapshot = ()
        self._seen: dict[str, tuple[Usage | None, frozenset[Alarm]]] = {}  # by volume id

    def step(self) -> float:
        """It runs often, to follow the volumes that eviction has read each second."""
        snapshot = self._sampler.snapshot(RECENT * slowdown(len(self._checked)))
        if len(snapshot) == len(self._checked) and all(map(operator.is_, snapshot, self._checked)):
            return FULLNESS_PERIOD  # nothing was read since
        earlier, self._seen, self._checked = self._seen, {}, snapshot
        for sample in snapshot:
            record, usage = sample.record, sample.last_known_usage
            last, raised = earlier.get(record.id, (None, frozenset()))
            if usage and usage is not last:  # the same object until the volume is read again
                before, raised = raised, alerts.alarms(record, usage, raised)
                self._events.record(*alerts.alarm_events(record, usage, raised - before, self._growth))
            self._seen[record.id] = usage, raised
        return FULLNESS_PERIOD


class HealthAlerter:
    """Kubelet passes a volume's condition on to its pod only behind an alpha gate, which 1.37 removes."""

    def __init__(self, sampler: Sampler, events: EventRecorder) -> None:
        self._sampler = sampler
        self._events = events
        self._max_age = 0.0
        self._running_for = 0.0  # the sum of its pauses
        self._abnormal: set[VolumeAndPod] = set()  # at the last check
        self._unmounted_since: dict[VolumeAndPod, float] = {}

    def step(self) -> float:
        snapshot, now = self._sampler.snapshot(self._max_age, Operation.HEALTH), self._running_for
        self._unmounted_since = {key: self._unmounted_since.get(key, now) for key in alerts.unmounted(snapshot)}
        waiting = self._unmounted_since.items()
        excused = {key for key, since in waiting if now < max(_NOT_MOUNTED_AFTER_START, since + _NOT_MOUNTED_FOR)}
        abnormal = {key: event for key, event in alerts.abnormal_events(snapshot).items() if key not in excused}
        self._events.record(*(event for key, event in abnormal.items() if key not in self._abnormal))
        self._abnormal = set(abnormal)
        pause = min(HEALTH_PERIOD * max(1, len(snapshot) / _VOLUMES_A_HEALTH_PERIOD), _LONGEST_HEALTH_PERIOD)
        self._running_for += pause
        self._max_age = pause - HEALTH_PERIOD * 0.9  # with very many volumes, a scrape's reading will do
        return pause
