"""The sampler, the monitor, the evictor and the events together, a step at a time on a fake clock."""

from dataclasses import replace
from datetime import UTC, datetime

import pytest

from bulkhead.events import Event
from bulkhead.kube.client.node_cache import NodeCache
from bulkhead.kube.client.pod_info import MOST_LOCAL_VOLUMES
from bulkhead.kube.decoding import ApiFailure
from bulkhead.kube.events import BURST, INTERVAL
from bulkhead.kube.eviction.evictor import Evictor
from bulkhead.kube.eviction.monitor import Monitor
from bulkhead.kube.summary import KubeletSummary
from bulkhead.model import MIB, FsType, Kind
from bulkhead.usage.alerter import FullnessAlerter
from bulkhead.usage.sampler import SAMPLE_PERIOD
from tests.support.api_server import status
from tests.support.samples import DRIVER, JOB, NODE, pod, ref, volume

PLAIN, AT_HALF = volume(), volume(evict_at=50 * MIB)
OWNED = pod(metadata={"ownerReferences": [JOB]})
BUDGET = status(429, "Cannot evict pod.", details={"causes": [{"message": "The disruption budget db needs 1"}]})


class Rig:
    """Each part's step runs when it is due, as in its loop."""

    def __init__(self, api, server, volumes, sampler, pods, events, clock, enforce):
        self.server, self.clock, self.pods, self.events = server, clock, pods, events
        self.summary = KubeletSummary(api, NodeCache(api, NODE, DRIVER), pods, watch_empty_dirs=False, clock=clock)
        self.evictor = Evictor(api, events, enforce=enforce, clock=clock, run=lambda work: work())
        self.monitor = Monitor(volumes, sampler, pods, self.summary, self.evictor, events, clock)
        self._due = dict.fromkeys([self.monitor.step, sampler.step, FullnessAlerter(sampler, events, None).step], 0)

    def hear_of(self, pod):
        self.server.changes.put({"type": "ADDED", "object": pod})
        self.server.changes.put(None)
        self.pods.follow()

    def run(self, seconds=1):
        for _ in range(int(seconds)):
            for step, due in self._due.items():
                if due <= self.clock.now:
                    self._due[step] = self.clock.now + step()
            self.clock.now += 1
        self.events.send_queued(patience=0)


@pytest.fixture
def start(api, server, volumes, sampler, pods, events, clock):
    def start(*manifests, enforce=True):
        server.pods = list(manifests)
        pods.follow()
        return Rig(api, server, volumes, sampler, pods, events, clock, enforce)

    return start


def test_pod_and_owner_are_told_before_one_eviction_by_uid(start, server, volumes):
    rig = start(OWNED)
    volumes.hold(AT_HALF, 49 * MIB)
    rig.run(3)
    volumes.hold(AT_HALF, 60 * MIB)
    rig.run(1)
    on_pod, on_owner, eviction = server.calls[1:]
    assert on_pod.body["involvedObject"]["uid"] == "uid-app"
    assert on_owner.body["involvedObject"] | {"controller": True} == JOB | {"namespace": "team"}
    message = 'Evicting pod app: volume "scratch" holds 60Mi of 100Mi, and its evictAt is 50Mi.'
    assert on_pod.body["message"] == on_owner.body["message"] == message
    assert eviction.path == "/api/v1/namespaces/team/pods/app/eviction"
    assert eviction.body["deleteOptions"] == {"preconditions": {"uid": "uid-app"}}

    rig.run(100)
    assert server.calls[-1] is eviction
    assert rig.evictor.counts() == {"evict_at": 1, "ephemeral_storage": 0}


@pytest.mark.parametrize(
    ("enforce", "priority", "why"), [(False, 0, "set to warn"), (True, 2_000_000_000, "static or critical")]
)
def test_a_spared_pod_gets_one_event_a_crossing(start, server, volumes, enforce, priority, why):
    rig = start(pod(spec={"priority": priority}), enforce=enforce)
    for used in (60, 0, 60):
        volumes.hold(AT_HALF, used * MIB)
        rig.run(30)
    assert [why in event["message"] for event in server.events("EvictionSkipped")] == [True, True]
    assert not server.sent("/eviction")


@pytest.mark.parametrize(
    ("owner", "held"),
    [
        (pod(storage="1Mi", metadata={"deletionTimestamp": "2026-01-01T00:00:00Z"}), PLAIN),
        (pod(storage="1Mi", status={"phase": "Succeeded"}), PLAIN),
        (pod(storage="1Mi", metadata={"uid": "a-successor"}), PLAIN),
        (pod(storage="1Mi"), volume(kind=Kind.CLAIM)),
        (pod(storage="1Mi"), volume(fs_type=FsType.TMPFS)),
        (pod(storage="1Mi"), volume(of=None, evict_at=MIB)),
        (pod(), PLAIN),
    ],
    ids=["terminating", "finished", "namesake", "claim", "memory", "no pod", "no limit"],
)
def test_a_full_volume_does_not_evict(start, server, volumes, owner, held):
    volumes.hold(held, 100 * MIB)
    start(owner).run(30)
    assert held.id in volumes.reads
    assert not server.sent("/eviction")


def test_a_disruption_budget_is_named_once_and_retried_with_backoff(start, server, volumes):
    rig, server.faults = start(pod()), {"/eviction": BUDGET}
    volumes.hold(AT_HALF, 60 * MIB)
    rig.run(120)
    assert 7 <= len(server.sent("/eviction")) <= 10
    assert [event["reason"] for event in server.events()] == ["Evicting", "EvictionBlocked"]
    assert "disruption budget db" in server.events()[1]["message"]
    assert rig.evictor.counts()["evict_at"] == 0

    server.faults = {}
    rig.run(31)
    assert rig.evictor.counts()["evict_at"] == 1


def test_a_pod_that_cleans_up_while_its_budget_holds_stays(start, server, volumes):
    rig, server.faults = start(pod()), {"/eviction": BUDGET}
    volumes.hold(AT_HALF, 60 * MIB)
    rig.run(1)
    volumes.hold(AT_HALF, 0)
    server.faults = {}
    rig.run(120)
    assert len(server.sent("/eviction")) == 1


def test_after_an_outage_the_event_still_comes_first(start, server, volumes):
    rig, server.faults = start(pod()), {"": status(503)}
    volumes.hold(AT_HALF, 60 * MIB)
    rig.monitor.step()
    server.faults, server.calls = {}, []
    rig.run(3)
    assert server.calls[0].body["reason"] == "Evicting"
    assert server.calls[1].body["kind"] == "Eviction"


@pytest.mark.parametrize("code", [403, 422, 500])
def test_a_refused_event_does_not_shield_the_pod(start, server, volumes, code):
    rig, server.faults = start(OWNED), {"/events": status(code)}
    volumes.hold(AT_HALF, 60 * MIB)
    rig.run(1)
    assert rig.evictor.counts()["evict_at"] == 1


def summary(logs_at, empty_dir_at):
    def figure(used, at, **more):
        return {"usedBytes": used * MIB, "time": datetime.fromtimestamp(int(at), UTC).isoformat(), **more}

    stats = {
        "podRef": {"uid": "uid-app"},
        "containers": [{"logs": figure(1, logs_at), "rootfs": figure(1, logs_at)}],
        "volume": [figure(60, 0, name="scratch"), figure(50, empty_dir_at, name="cache")],
        "ephemeral-storage": figure(53, logs_at),
    }
    return {"pods": [{"podRef": {"uid": "not-measured-yet"}, "containers": None}, stats]}


@pytest.fixture
def suspected(start, server, volumes, clock):
    rig = start(pod(storage="100Mi", spec={"volumes": [{"name": "scratch"}, {"name": "cache", "emptyDir": {}}]}))
    volumes.hold(PLAIN, 60 * MIB)
    rig.run(1)
    server.summary = summary(clock.now, clock.now - 5)
    rig.summary.poll()
    rig.run(10)
    return rig


def test_the_sum_evicts_once_the_emptydir_itself_was_measured_again(suspected, server, clock):
    server.summary = summary(clock.now, clock.now - 15)
    suspected.summary.poll()
    suspected.run(10)
    assert not server.sent("/eviction")

    server.summary = summary(clock.now, clock.now - 1)
    suspected.summary.poll()
    suspected.run(1)
    assert "emptyDirs 53Mi, together 113Mi" in server.events("Evicting")[0]["message"]
    assert suspected.evictor.counts() == {"evict_at": 0, "ephemeral_storage": 1}


def test_an_old_figure_is_not_taken_for_new_in_a_pod_with_very_many_volumes(start, server, volumes, clock):
    many = [{"name": name, "emptyDir": {}} for name in [*map(str, range(MOST_LOCAL_VOLUMES)), "cache"]]
    rig, long_ago = start(pod(storage="100Mi", spec={"volumes": many})), clock.now - 5
    volumes.hold(PLAIN, 60 * MIB)
    for _ in range(3):
        rig.run(10)
        server.summary = summary(clock.now, long_ago)
        rig.summary.poll()
    assert sum(part.used for part in rig.summary.parts("uid-app")) == 53 * MIB
    assert not server.sent("/eviction")


def test_without_a_summary_the_volumes_count_alone(suspected, server):
    assert suspected.summary.available
    server.faults = {"/summary": status(403)}
    with pytest.raises(ApiFailure, match=r"nodes/stats.*only the volumes count"):
        suspected.summary.poll()
    assert not suspected.summary.available
    assert suspected.summary.parts("uid-app") == ()


def test_what_cannot_lead_to_an_eviction_is_seldom_read(start, server, volumes):
    rig = start(pod(), pod("risky"), pod("roomy", storage="1Gi"))
    for held, used in ((PLAIN, MIB), (volume(of="risky", evict_at=MIB), 0), (volume(of="roomy"), 0)):
        volumes.hold(held, used)
    for _ in range(6):
        rig.run(SAMPLE_PERIOD)
        rig.summary.poll()
    assert [volumes.reads.count(f"{name}-scratch") for name in ("app", "roomy", "risky")] == [6, 6, 60]
    assert [call.query for call in server.sent("/summary")] == [{"only_cpu_and_memory": "true"}]


def test_fullness_is_reported_once_a_crossing(start, server, volumes):
    rig = start(pod())
    for used, inodes in ((91, 1), (89, 1), (91, 1), (100, 1), (100, 1), (0, 1000), (0, 1000), (0, 1), (95, 1)):
        volumes.hold(PLAIN, used * MIB, inodes)
        rig.run(SAMPLE_PERIOD)
    reasons = [event["reason"] for event in server.events()]
    assert reasons == ["VolumeNearlyFull", "VolumeFull", "VolumeOutOfInodes", "VolumeNearlyFull"]
    assert server.events()[0]["message"] == 'Volume "scratch" is at least 90% full: it holds 91Mi of 100Mi.'


def test_a_volume_that_is_nearly_out_of_inodes_is_nearly_full(start, server, volumes):
    volumes.hold(PLAIN, MIB, inodes_used=910)
    start(pod()).run(30)
    [event] = server.events("VolumeNearlyFull")
    assert "910 of its 1000 inodes. Delete files or raise its inodes attribute" in event["message"]


@pytest.mark.parametrize(("limit", "count"), [("99Mi", 1), ("100Mi", 0), (None, 0)])
def test_a_volume_larger_than_the_limit_is_reported_once_its_pod_is_known(start, server, volumes, limit, count):
    rig = start()
    volumes.hold(PLAIN, 0)
    rig.run(30)
    rig.hear_of(pod(storage=limit))
    rig.run(30)
    assert ["100Mi" in each["message"] and "99Mi" in each["message"] for each in server.events()] == [True] * count


def test_unreserved_volumes_may_add_up_to_more_than_the_limit_in_silence(start, server, volumes):
    rig = start(pod(storage="100Mi"))
    for name in ("first", "second"):
        adopted = replace(volume(name), spec=replace(PLAIN.spec, reserve=False), charge=0)
        volumes.hold(adopted, 0)
    rig.run(30)
    assert server.events() == []


@pytest.mark.parametrize("last", ["pod", "volume"])
def test_a_newcomer_is_judged_at_the_next_step(start, server, volumes, last):
    shm = volume(fs_type=FsType.TMPFS, evict_at=MIB)
    if last == "pod":
        volumes.hold(shm, MIB)
    rig = start() if last == "pod" else start(pod())
    rig.run(2)
    if last == "pod":
        rig.hear_of(pod())
    else:
        volumes.hold(shm, MIB)
    rig.run(1)
    assert len(server.sent("/eviction")) == 1


def test_a_noisy_pod_is_throttled_and_its_neighbour_is_not(start, server, clock):
    events = start().events
    drafts = [events.prepare(Event(ref("noisy"), "VolumeFull", ""), None) for _ in range(100)]
    assert sum(map(len, drafts)) == BURST
    assert events.prepare(Event(ref("quiet"), "VolumeFull", ""), None)
    assert events.prepare(Event(ref("noisy"), "Evicting", ""), None)
    clock.now += INTERVAL
    assert [len(events.prepare(Event(ref("noisy"), "VolumeFull", ""), None)) for _ in range(2)] == [1, 0]


def test_a_queued_event_outlasts_an_outage_under_one_name(start, server):
    events, server.faults = start().events, {"/events": status(503)}
    events.record(Event(ref(), "VolumeFull", ""))
    with pytest.raises(ApiFailure):
        events.send_queued()
    server.faults = {}
    for _ in range(2):
        events.send_queued(patience=0)
    failed, sent = server.events()
    assert failed == sent


def test_a_volume_that_gives_no_reading_counts_with_its_last(start, server, volumes):
    rig, other = start(pod(storage="100Mi")), volume("other")
    volumes.hold(PLAIN, 60 * MIB)
    volumes.hold(other, 0)
    rig.run(2)
    volumes.unreadable = {PLAIN.id}
    rig.run(3 * SAMPLE_PERIOD)
    assert not server.sent("/eviction")
    volumes.hold(other, 50 * MIB)
    rig.run(2)
    assert len(server.sent("/eviction")) == 1
