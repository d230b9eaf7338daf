"""What NodeDiskLow says about who holds the disk."""

from dataclasses import replace

import pytest

from bulkhead.concurrency.loops import Loops
from bulkhead.events import volume_events
from bulkhead.model import GIB, MIB
from bulkhead.usage import low_disk
from bulkhead.usage.holders import HolderSurvey
from bulkhead.usage.low_disk import LowDiskEvents
from tests.support.api_server import STALL, status
from tests.support.samples import volume
from tests.support.waiting import wait_until
from tests.unit.kubectl.summaries import pod_stats, summary

RUNAWAY, VICTIM = (replace(volume(size=50 * GIB, of=name), charge=0) for name in ("runaway", "victim"))


@pytest.fixture
def messages(start_kube, server, volumes, sampler):
    """By pod, after both volumes have run short of room."""
    volumes.hold(RUNAWAY, 9 * GIB)
    volumes.hold(VICTIM, 40 * MIB)
    server.summary = summary(pod_stats("plain", layer=2 * GIB), pod_stats("secret", logs=GIB, namespace="rival"))
    kube = start_kube()
    wait_until(lambda: kube.summary.available)

    def run_short(*, on_kubelets_disk=True):
        events = LowDiskEvents(HolderSurvey(sampler, kube.summary, on_kubelets_disk=on_kubelets_disk), kube.events)
        for record in (RUNAWAY, VICTIM):
            events.record(*volume_events(record, "NodeDiskLow", "is short."))
        with Loops() as loops:
            loops.start("name the holders", events.step)
            wait_until(lambda: len(server.events("NodeDiskLow")) == 2)
        return {each["involvedObject"]["name"]: each["message"] for each in server.events("NodeDiskLow")}

    return run_short


def test_the_runaway_and_its_victim_get_different_advice_and_the_same_list(messages):
    found = messages()
    holders = (
        "The largest holders of the disk are other files of the node (37.96Gi), "
        'pod runaway (9Gi, mostly in volume "scratch"), '
        'pod plain (2Gi, mostly in the writable layer of container "main"), pods of other namespaces (1Gi) '
        'and pod victim (40Mi, mostly in volume "scratch").'
    )
    assert found["runaway"].startswith('Volume "scratch" is short. No other pod holds as much as this one: delete its')
    assert found["victim"].startswith('Volume "scratch" is short. Another pod holds more than this one')
    assert all(message.endswith(holders) for message in found.values()), found


@pytest.mark.parametrize("fault", [status(403), STALL], ids=["refuses", "stalls"])
def test_without_kubelet_the_drivers_own_volumes_are_named(messages, server, monkeypatch, fault):
    monkeypatch.setattr(low_disk, "KUBELET_PATIENCE", 0.2)
    server.faults = {"/summary": fault}
    message = messages()["victim"]
    assert "are pod runaway (9Gi" in message
    assert message.endswith("Only Bulkhead's volumes and layers were counted.")


def test_what_lies_on_kubelets_disk_is_not_blamed_for_another(messages):
    message = messages(on_kubelets_disk=False)["victim"]
    assert "pod runaway" in message
    assert "pod plain" not in message


def test_a_survey_that_fails_loses_no_event(messages, sampler, monkeypatch):
    monkeypatch.setattr(sampler, "snapshot", lambda *_: 1 / 0)
    assert set(messages().values()) == {'Volume "scratch" is short.'}
