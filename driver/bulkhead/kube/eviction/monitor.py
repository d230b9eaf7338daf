"""Applies the rules of eviction to the sampler's snapshots. It makes no network call, so no outage slows it."""

import time
from collections import defaultdict
from collections.abc import Callable, Mapping

from bulkhead.events import EventRecorder
from bulkhead.kube.client.pod_cache import PodCache
from bulkhead.kube.client.pod_info import PodInfo
from bulkhead.kube.eviction import rules
from bulkhead.kube.eviction.evictor import Evictor
from bulkhead.kube.summary import KubeletSummary
from bulkhead.model import PodRef, Record, Usage
from bulkhead.usage.sampler import RECENT, Sampler
from bulkhead.volumes.store.index import Store

_PERIOD = 1.0
_MANY_VOLUMES = 50  # with more to read at each step, steps are half as frequent

_PodVolumes = list[tuple[PodInfo, list[Record]]]


class Monitor:
    """At every step it rereads the volumes that can get their pod evicted. One thread calls `step`."""

    def __init__(
        self,
        store: Store,
        sampler: Sampler,
        pods: PodCache,
        summary: KubeletSummary,
        evictor: Evictor,
        events: EventRecorder,
        clock: Callable[[], float] = time.time,  # the wall clock, because kubelet stamps its figures with it
    ) -> None:
        self._store = store
        self._sampler = sampler
        self._pods = pods
        self._summary = summary
        self._evictor = evictor
        self._events = events
        self._clock = clock
        self._versions: tuple[int, int] | None = None  # of the store and the pod cache, when `_limited` was made
        self._limited: _PodVolumes = []  # the live pods that have a limit of some kind, with their inline volumes
        self._size_checked = {record.id for record in store.records()}  # these were checked before this start
        self._verdicts: dict[PodRef, rules.Verdict] = {}  # only those that are not clear

    def step(self) -> float:
        if (versions := (self._store.version, self._pods.version)) != self._versions:
            self._versions = versions
            self._regroup()
        at_risk = [
            (pod, own) for pod, own in self._limited if rules.can_breach(pod, own, self._summary.parts(pod.ref.uid))
        ]
        self._judge(at_risk, self._usage(at_risk, max_age=0))
        # Kubelet's figure can matter only for a pod that has a limit, and data in a Disk volume.
        recent = self._usage(self._limited, RECENT)
        with_data = (pod for pod, own in self._limited if rules.disk_used(own, recent))
        self._summary.want({pod.ref.uid: pod for pod in with_data if pod.storage_limit is not None})
        return _PERIOD * (2 if sum(len(own) for _, own in at_risk) > _MANY_VOLUMES else 1)

    def _regroup(self) -> None:
        records, by_pod = self._store.records(), defaultdict(list)
        for record in records:
            if record.pod:
                by_pod[record.pod].append(record)
        known = ((self._pods.get(ref), own) for ref, own in by_pod.items())
        live = [(pod, own) for pod, own in known if pod and not pod.has_ended]
        self._limited = [(pod, own) for pod, own in live if rules.has_a_limit(pod, own)]
        self._size_checked &= {record.id for record in records}
        for pod, own in self._limited:
            new = {record.id for record in own if record.charge} - self._size_checked
            self._size_checked |= new
            if new and (warning := rules.size_warning(pod, own)):
                self._events.record(warning)

    def _usage(self, pods: _PodVolumes, max_age: float) -> dict[str, Usage]:
        snapshot = self._sampler.snapshot(max_age, only=(record.id for _, own in pods for record in own))
        return {sample.record.id: sample.last_known_usage for sample in snapshot if sample.last_known_usage}

    def _judge(self, at_risk: _PodVolumes, usage: Mapping[str, Usage]) -> None:
        now, earlier, self._verdicts = self._clock(), self._verdicts, {}
        for pod, own in at_risk:
            suspicion = earlier.get(pod.ref, rules.CLEAR).suspicion
            verdict = rules.judge(pod, own, usage, self._summary.parts(pod.ref.uid), suspicion, now)
            if verdict is not rules.CLEAR:
                self._verdicts[pod.ref] = verdict
            if verdict.breach:
                self._evictor.report(pod, verdict.breach)
        self._evictor.keep_only(self._verdicts)
