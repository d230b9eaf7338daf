from dataclasses import replace

import pytest

from bulkhead.model import Kind, Publication
from bulkhead.usage.alerter import HealthAlerter
from bulkhead.usage.snapshot import NOT_MOUNTED
from tests.support.samples import ref, volume
from tests.support.waiting import wait_until

CAUSE = "the file system has shut down; replace the pod"


@pytest.mark.parametrize("eviction", ["enforce", "warn", "off"])
def test_a_pod_is_told_of_its_broken_volume_in_every_mode(start_kube, server, volumes, eviction):
    for name in ("healthy", "scratch"):
        volumes.hold(volume(name), 0)
    volumes.broken = {"app-scratch": CAUSE}
    start_kube(eviction=eviction)
    [event] = wait_until(server.events)
    assert (event["reason"], event["involvedObject"]["uid"]) == ("VolumeAbnormal", "uid-app")
    assert event["message"] == f'Volume "scratch" is abnormal: {CAUSE}.'


def test_each_pod_is_told_once_for_each_time_that_a_claim_breaks(server, volumes, sampler, events, clock):
    reporter, claim = HealthAlerter(sampler, events), volume(kind=Kind.CLAIM)

    def told(pods, *, broken):
        volumes.hold(replace(claim, publications=tuple(Publication("/t", pod=ref(name)) for name in pods)), 0)
        volumes.broken, server.calls = {claim.id: CAUSE} if broken else {}, []
        clock.now += reporter.step()
        events.send_queued(patience=0)
        return [event["involvedObject"]["name"] for event in server.events()]

    assert told([], broken=True) == []
    assert told(["first"], broken=True) == ["first"]
    assert told(["first", "second"], broken=True) == ["second"]
    assert told(["first", "second"], broken=False) == []
    assert told(["first", "second"], broken=True) == ["first", "second"]


def test_a_missing_mount_is_reported_unless_a_reboot_or_an_unpublish_explains_it(
    server, volumes, sampler, events, clock
):
    reporter = HealthAlerter(sampler, events)
    volumes.hold(volume(), 0)

    def told_after(half_minutes, *, mounted):
        volumes.broken = {} if mounted else {"app-scratch": NOT_MOUNTED}
        end = clock.now + 30 * half_minutes
        while clock.now < end:
            clock.now += reporter.step()
        events.send_queued(patience=0)
        return len(server.events())

    assert told_after(5, mounted=False) == told_after(3, mounted=True) == told_after(1, mounted=False) == 0
    assert told_after(1, mounted=False) == told_after(3, mounted=False) == 1
