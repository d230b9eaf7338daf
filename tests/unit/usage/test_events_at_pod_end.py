"""The events that a volume leaves when its pod ends."""

import pytest

from bulkhead.events import Event
from bulkhead.kube.client import pod_cache
from bulkhead.kube.decoding import ApiFailure
from bulkhead.kube.events import BURST
from bulkhead.model import MIB, Peak
from bulkhead.usage.alerts import event_at_pod_end
from bulkhead.usage.snapshot import Health, Sample
from tests.support.api_server import status
from tests.support.samples import JOB, pod, ref, usage, volume
from tests.support.waiting import wait_until

OWNED = pod(metadata={"ownerReferences": [JOB]})


def ending(used, inodes_used=1, *, peak=None, of="app"):
    """The events for the last reading of a volume with 100Mi and 1000 inodes."""
    it = volume(of=of)
    last = None if used is None else usage(it, used * MIB, inodes_used)
    sample = Sample(it, last, last, Peak((peak or used) * MIB, inodes_used), Health({}), None)
    return list(filter(None, [event_at_pod_end(sample, it.publications[0])]))


class Rig:
    def __init__(self, server, pods, events):
        self.server, self.pods, self.events = server, pods, events

    def watch(self, *pods, then_gone=()):
        self.server.pods = list(pods)
        self.pods.follow()
        self.server.pods = []
        for gone in then_gone:
            self.server.changes.put({"type": "DELETED", "object": gone})
        self.server.changes.put(None)
        self.pods.follow()

    def sent(self, *endings):
        for events in endings:
            self.events.record(*events)
        self.events.find_owners(patience=0)
        self.events.send_queued(patience=0)
        return [(each["type"], each["reason"], each["involvedObject"]["kind"]) for each in self.server.events()]


@pytest.fixture
def rig(server, pods, events):
    return Rig(server, pods, events)


def on_both(reason):
    return [("Warning", reason, "Pod"), ("Warning", reason, "Job")]


@pytest.mark.parametrize(
    ("end", "sent", "phrase"),
    [
        (ending(100), on_both("VolumeFull"), "was full when pod app ended. Its sampled peak was 100Mi of 100Mi (100%)"),
        (ending(99), on_both("VolumeFull"), "Raise its size"),
        (ending(1, 1000), on_both("VolumeOutOfInodes"), "1000 of 1000 inodes. Raise its inodes attribute"),
        (ending(51), [("Normal", "VolumePeakUsage", "Pod")], "51Mi of 100Mi (51%) and 1 of 1000 inodes"),
        (ending(0, 501), [("Normal", "VolumePeakUsage", "Pod")], "501 of 1000 inodes"),
        (ending(0, peak=100), [("Normal", "VolumePeakUsage", "Pod")], "100Mi of 100Mi"),
        (ending(None, peak=70), [("Normal", "VolumePeakUsage", "Pod")], "70Mi of 100Mi"),
        (ending(50, 500), [], ""),
        (ending(100, of=None), [], ""),
    ],
)
def test_the_last_reading_and_the_peak_decide_the_event(rig, server, end, sent, phrase):
    rig.watch(OWNED)
    assert rig.sent(end) == sent
    assert all(phrase in event["message"] for event in server.events())


def test_the_owner_is_told_after_the_pod_has_left_the_cache_and_the_api(rig):
    rig.watch(OWNED, then_gone=[OWNED])
    assert rig.pods.get(ref()) is None
    assert rig.sent(ending(100)) == on_both("VolumeFull")


def test_only_so_many_departed_pods_are_remembered(rig, monkeypatch):
    monkeypatch.setattr(pod_cache, "_MOST_DEPARTED", 2)
    pods = [OWNED, pod("second"), pod("third")]
    rig.watch(*pods, then_gone=pods)
    assert rig.sent(ending(100)) == [("Warning", "VolumeFull", "Pod")]


def test_the_owner_of_a_pod_that_ended_while_the_driver_was_down_is_read_once_the_api_is_back(rig, server):
    server.pods, server.faults = [OWNED], {"/pods/app": status(503)}
    with pytest.raises(ApiFailure):
        rig.sent(ending(100))
    server.faults = {}
    assert rig.sent() == on_both("VolumeFull")


def test_the_owner_of_a_namesake_is_not_told(rig, server):
    server.pods = [pod(metadata={"ownerReferences": [JOB], "uid": "another"})]
    assert rig.sent(ending(100)) == [("Warning", "VolumeFull", "Pod")]


def test_a_pod_that_has_used_up_its_events_still_gets_the_last_but_not_without_end(rig, server):
    rig.watch(pod())
    for _ in range(2 * BURST):
        rig.events.record(Event(ref(), "VolumeFull", "a crossing"))
    rig.sent(*[ending(100)] * 3 * BURST)
    assert sum("ended" in event["message"] for event in server.events()) == BURST


def test_it_is_reported_even_with_eviction_off(start_kube, server):
    server.pods = [OWNED]
    start_kube(eviction="off").events.record(*ending(100))
    wait_until(lambda: len(server.events("VolumeFull")) == 2)
