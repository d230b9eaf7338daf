"""Reads the volumes' usage and applies the rules. It makes no network call, so no outage slows it."""

import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from bulkhead.cluster.client.pod_cache import PodCache
from bulkhead.cluster.client.pod_info import PodInfo
from bulkhead.cluster.events import Events
from bulkhead.cluster.eviction import fullness, rules
from bulkhead.cluster.eviction.evictor import Evictor
from bulkhead.cluster.eviction.kubelet_stats import KubeletSummary
from bulkhead.model import Kind, Medium, PodRef, Usage, Volume, VolumeSource
from bulkhead.quantity import format_bytes

# Volumes that can get their pod evicted are read at every step, and all the others at every survey.
SURVEY_SECONDS = 10.0
_STEP_SECONDS = 1.0
_MANY_VOLUMES = 50  # with more to read at each step, steps are half as frequent

_Tenant = tuple[PodInfo, list[Volume]]


class Monitor:
    """Owns which volumes are read how often, and what was last seen of each. One thread calls `step`."""

    def __init__(
        self,
        volumes: VolumeSource,
        pods: PodCache,
        summary: KubeletSummary,
        events: Events,
        evictor: Evictor,
        clock: Callable[[], float] = time.time,  # the wall clock, because kubelet stamps its figures with it
        grown_by: str | None = None,  # the driver's name, where growth is allowed
    ) -> None:
        self._volumes = volumes
        self._pods = pods
        self._summary = summary
        self._events = events
        self._evictor = evictor
        self._clock = clock
        self._grown_by = grown_by
        self._surveyed_at = 0.0
        self._changes_seen = 0
        self._tenants: list[_Tenant] = []
        self._at_risk: list[_Tenant] = []
        self._new: dict[str, float] = {}  # when each volume was published, until its pod is in the cache
        self._verdicts: dict[PodRef, rules.Verdict] = {}  # only those that are not clear
        self._last_usage: dict[str, Usage] = {}
        self._alarms: dict[str, frozenset[fullness.Alarm]] = {}

    def published(self, volume: Volume) -> None:
        self._new[volume.id] = self._clock()

    def step(self) -> float:
        survey = not 0 <= self._clock() - self._surveyed_at < SURVEY_SECONDS
        if survey or self._new or self._pods.changes != self._changes_seen:
            self._regroup()
        at_risk = [volume for _, own in self._at_risk for volume in own]
        to_read = self._volumes.volumes() if survey else at_risk
        usage = self._volumes.usage(to_read) if to_read else {}
        # A volume that gives no reading has not become empty, so its last one stands.
        known = {**self._last_usage, **usage}
        self._last_usage = (
            {volume.id: known[volume.id] for volume in to_read if volume.id in known} if survey else known
        )
        self._judge(self._last_usage)
        self._sound_alarms(to_read, usage)
        if survey:
            self._survey(to_read, self._last_usage)
        return _STEP_SECONDS * (2 if len(at_risk) > _MANY_VOLUMES else 1)

    def _regroup(self) -> None:
        """Find the live pods that have inline volumes, and those of them that could be evicted."""
        self._changes_seen = self._pods.changes
        by_pod = defaultdict(list)
        for volume in self._volumes.volumes():
            if volume.kind is Kind.INLINE and volume.publications and (ref := volume.publications[0].pod):
                by_pod[ref].append(volume)
        known = ((self._pods.get(ref), own) for ref, own in by_pod.items())
        self._tenants = [(pod, own) for pod, own in known if pod and not (pod.deleting or pod.finished)]
        self._at_risk = [
            (pod, own) for pod, own in self._tenants if rules.can_breach(pod, own, self._summary.parts(pod.ref.uid))
        ]
        for pod, own in self._tenants:
            new = [volume for volume in own if self._new.pop(volume.id, None) is not None]
            if rules.disk_size([volume for volume in new if volume.spec.reserve]):
                self._check_size(pod, own)

    def _check_size(self, pod: PodInfo, own: Sequence[Volume]) -> None:
        # An unreserved volume's size is only a ceiling, and each adopted one gets the pod's whole limit.
        own = [volume for volume in own if volume.spec.reserve]
        if pod.storage_limit is not None and (size := rules.disk_size(own)) > pod.storage_limit:
            names = [volume.publications[0].name for volume in own if volume.spec.medium is Medium.DISK]
            subject = f'Volume "{names[0]}"' if len(names) == 1 else f"The pod's {len(names)} Disk volumes"
            message = (
                f"{subject} can hold {format_bytes(size)}, which counts toward the pod's ephemeral-storage limit "
                f"of {format_bytes(pod.storage_limit)}. Raise the limit or lower the size."
            )
            self._events.warn(pod.ref, "VolumeLargerThanLimit", message)

    def _judge(self, usage: Mapping[str, Usage]) -> None:
        now, earlier, self._verdicts = self._clock(), self._verdicts, {}
        for pod, own in self._at_risk:
            suspicion = earlier.get(pod.ref, rules.CLEAR).suspicion
            verdict = rules.judge(pod, own, usage, self._summary.parts(pod.ref.uid), suspicion, now)
            if verdict is not rules.CLEAR:
                self._verdicts[pod.ref] = verdict
            if verdict.breach:
                self._evictor.report(pod, verdict.breach)
        self._evictor.keep_only(self._verdicts)

    def _sound_alarms(self, volumes: Sequence[Volume], usage: Mapping[str, Usage]) -> None:
        for volume in volumes:
            if (used := usage.get(volume.id)) is None:
                continue
            before = self._alarms.pop(volume.id, frozenset())
            if not (alarms := fullness.alarms(volume.spec, used, before)):
                continue
            self._alarms[volume.id] = alarms
            for alarm in sorted(alarms - before, reverse=True):
                for publication in volume.publications:
                    if publication.pod:
                        message = fullness.describe(alarm, publication.name, volume.spec, used)
                        if self._grown_by:
                            message += f" {fullness.how_to_grow(volume, publication, self._grown_by)}"
                        self._events.warn(publication.pod, alarm, message)

    def _survey(self, volumes: Sequence[Volume], usage: Mapping[str, Usage]) -> None:
        """Choose the pods for which kubelet's figure can matter, and forget the volumes that are gone."""
        self._surveyed_at = now = self._clock()
        limited = [(pod, own) for pod, own in self._tenants if pod.storage_limit is not None]
        self._summary.want({pod.ref.uid: pod for pod, own in limited if rules.disk_used(own, usage)})
        present = {volume.id for volume in volumes}
        self._alarms = {key: alarms for key, alarms in self._alarms.items() if key in present}
        for key, published_at in self._new.copy().items():
            # One that was published during this step is not among `volumes` yet.
            if key not in present and now - published_at > SURVEY_SECONDS:
                del self._new[key]
