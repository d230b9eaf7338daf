"""Applies the rules in `alerts` to the sampler's snapshots, and records an event when a rule begins to apply."""

from bulkhead.backends.routine import Operation
from bulkhead.events import EventRecorder
from bulkhead.model import Usage
from bulkhead.usage import alerts
from bulkhead.usage.alerts import Alarm, Use
from bulkhead.usage.sampler import Sampler

FULLNESS_PERIOD = 1.0
OLDEST_USAGE = 11.0  # just above the sampler's own period, so that asking seldom causes a reading
HEALTH_PERIOD = 30.0

# After a reboot, kubelet can take over two minutes to have a volume mounted again.
_CHECKS_BEFORE_NOT_MOUNTED_COUNTS = 6


class FullnessAlerter:
    def __init__(self, sampler: Sampler, events: EventRecorder, driver_name: str | None) -> None:
        """Give the `driver_name` if volumes may grow."""
        self._sampler = sampler
        self._events = events
        self._driver_name = driver_name
        self._seen: dict[str, tuple[Usage, frozenset[Alarm]]] = {}  # by volume id

    def step(self) -> float:
        """It runs often, to follow the volumes that eviction has read each second."""
        earlier, self._seen = self._seen, {}
        for sample in self._sampler.snapshot(OLDEST_USAGE):
            if usage := sample.last_known_usage:
                last, before = earlier.get(sample.record.id, (None, frozenset()))
                raised = before if usage is last else alerts.alarms(sample.record.spec, usage, before)
                self._seen[sample.record.id] = usage, raised
                if raised is not before:
                    self._events.record(*alerts.alarm_events(sample.record, usage, raised - before, self._driver_name))
        return FULLNESS_PERIOD


class HealthAlerter:
    """Kubelet passes a volume's condition on to its pod only behind an alpha gate, which 1.37 removes."""

    def __init__(self, sampler: Sampler, events: EventRecorder) -> None:
        self._sampler = sampler
        self._events = events
        self._abnormal: set[Use] = set()  # both at the last check
        self._unmounted: set[Use] = set()
        self._checks = 0

    def step(self) -> float:
        snapshot = self._sampler.snapshot(HEALTH_PERIOD / 10, Operation.HEALTH)
        self._checks += 1
        unmounted = alerts.unmounted(snapshot)
        # A mount that is missing for the first time may be in the middle of its unpublish.
        excused = unmounted if self._checks <= _CHECKS_BEFORE_NOT_MOUNTED_COUNTS else unmounted - self._unmounted
        abnormal = {use: event for use, event in alerts.abnormal_events(snapshot).items() if use not in excused}
        self._events.record(*(event for use, event in abnormal.items() if use not in self._abnormal))
        self._abnormal, self._unmounted = set(abnormal), unmounted
        return HEALTH_PERIOD
