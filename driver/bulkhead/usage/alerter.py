"""Applies the rules in `alerts` to the sampler's snapshots, and records an event when a rule begins to apply."""

from bulkhead.backends.runner import Operation
from bulkhead.events import EventRecorder
from bulkhead.model import Usage
from bulkhead.usage import alerts
from bulkhead.usage.alerts import Alarm, VolumeAndPod
from bulkhead.usage.sampler import RECENT, Sampler

FULLNESS_PERIOD = 1.0
HEALTH_PERIOD = 30.0

# After a reboot, kubelet can take over two minutes to have a volume mounted again.
_CHECKS_BEFORE_NOT_MOUNTED_COUNTS = 6


class FullnessAlerter:
    def __init__(self, sampler: Sampler, events: EventRecorder, driver_name: str | None) -> None:
        """Give the `driver_name` if volumes may grow."""
        self._sampler = sampler
        self._events = events
        self._driver_name = driver_name
        self._seen: dict[str, tuple[Usage | None, frozenset[Alarm]]] = {}  # by volume id

    def step(self) -> float:
        """It runs often, to follow the volumes that eviction has read each second."""
        earlier, self._seen = self._seen, {}
        for sample in self._sampler.snapshot(RECENT):
            record, usage = sample.record, sample.last_known_usage
            last, raised = earlier.get(record.id, (None, frozenset()))
            if usage and usage is not last:  # the same object until the volume is read again
                before, raised = raised, alerts.alarms(record.spec, usage, raised)
                self._events.record(*alerts.alarm_events(record, usage, raised - before, self._driver_name))
            self._seen[record.id] = usage, raised
        return FULLNESS_PERIOD


class HealthAlerter:
    """Kubelet passes a volume's condition on to its pod only behind an alpha gate, which 1.37 removes."""

    def __init__(self, sampler: Sampler, events: EventRecorder) -> None:
        self._sampler = sampler
        self._events = events
        self._abnormal: set[VolumeAndPod] = set()  # both at the last check
        self._unmounted: set[VolumeAndPod] = set()
        self._checks = 0

    def step(self) -> float:
        snapshot = self._sampler.snapshot(HEALTH_PERIOD / 10, Operation.HEALTH)
        self._checks += 1
        unmounted = alerts.unmounted(snapshot)
        # A mount that is missing for the first time may be in the middle of its unpublish.
        excused = unmounted if self._checks <= _CHECKS_BEFORE_NOT_MOUNTED_COUNTS else unmounted - self._unmounted
        abnormal = {key: event for key, event in alerts.abnormal_events(snapshot).items() if key not in excused}
        self._events.record(*(event for key, event in abnormal.items() if key not in self._abnormal))
        self._abnormal, self._unmounted = set(abnormal), unmounted
        return HEALTH_PERIOD
