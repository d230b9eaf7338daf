"""The series of kubelet's disk."""

import os
from fractions import Fraction
from types import SimpleNamespace

import pytest

from bulkhead.capacity.room import Room
from bulkhead.kube.client.node_cache import NodeCache
from bulkhead.kube.decoding import ApiFailure
from bulkhead.kube.summary import KubeletSummary
from bulkhead.metrics.holder_series import MOST_PODS, HolderSeries
from bulkhead.model import GIB, MIB
from bulkhead.usage.holders import HolderSurvey
from tests.support.api_server import status
from tests.support.samples import DRIVER, NODE, volume
from tests.unit.kubectl.summaries import figure, pod_stats, summary

LEFT, PODS, USED = (f"bulkhead_{name}_bytes" for name in ("node_disk_until_eviction", "pod_disk", "node_disk_used"))


@pytest.fixture
def reader(api, pods, clock):
    return KubeletSummary(api, NodeCache(api, NODE, DRIVER), pods, watch_empty_dirs=False, clock=clock)


@pytest.fixture
def series(reader, sampler, monkeypatch):
    """Of a disk of 100Gi with 30Gi free."""
    monkeypatch.setattr(os, "statvfs", lambda _: SimpleNamespace(f_frsize=GIB, f_blocks=100, f_bavail=30))

    def make(threshold=None, set_aside=0, shared=True):
        capacity = SimpleNamespace(room=lambda: Room(0, 0, 0, set_aside=set_aside))
        collector = HolderSeries(HolderSurvey(sampler, reader, on_kubelets_disk=shared), capacity, "/", threshold)
        return lambda: {
            family.name: {"/".join(it.labels.values()): it.value for it in family.samples}
            for family in collector.collect()
        }

    return make


def test_a_scrape_never_calls_kubelet_and_has_the_next_poll_read_every_pod(series, reader, server, volumes):
    volumes.hold(volume(size=GIB), 0)
    server.summary = summary(pod_stats("plain", dirs={"tmp": 3 * GIB}), pod_stats("tiny", logs=4096), images=5 * GIB)
    reader.poll()
    scrape = series()
    assert scrape() == {LEFT: {"kubelet": 15 * GIB}, PODS: {"team/app": GIB}, USED: {}}
    assert len(server.sent("/summary")) == 1
    reader.poll()
    assert scrape()[PODS] == {"team/plain": 3 * GIB, "team/app": GIB}
    assert scrape()[USED] == {"pods": 4 * GIB + 4096, "images": 5 * GIB, "other": 41 * GIB - 4096}


def test_scrapes_cause_a_reading_every_ten_seconds_at_most_and_none_once_they_stop(series, reader, server, clock):
    scrape = series()
    for second in range(400):
        if second < 30:
            scrape()
        reader.poll()
        clock.now += 1
    assert len([call for call in server.sent("/summary") if not call.query]) == 4
    assert reader.disk_use() is None


def test_only_the_largest_pods_get_a_series(series, reader, server):
    server.summary = summary(*(pod_stats(f"p{size}", layer=size * MIB) for size in range(1, 111)))
    reader.fetch(with_disk_use=True)
    assert sorted(series()()[PODS].values()) == [size * MIB for size in range(111 - MOST_PODS, 111)]


@pytest.mark.parametrize(
    ("settings", "left"),
    [
        ({"threshold": Fraction(5, 100)}, 25),
        ({"threshold": 40 * GIB}, -10),
        ({"set_aside": 4 * GIB}, 19),
        ({"set_aside": 4 * GIB, "shared": False}, 15),
    ],
)
def test_the_distance_follows_the_threshold_and_counts_what_gives_way(series, settings, left):
    assert series(**settings)()[LEFT] == {"kubelet": left * GIB}


def test_a_disk_for_images_has_its_own_distance_and_an_outage_does_not_move_the_other(series, reader, server):
    server.summary = summary()
    server.summary["node"]["runtime"] = {"imageFs": figure(GIB, capacity=200 * GIB, availableBytes=50 * GIB)}
    reader.fetch(with_disk_use=True)
    scrape = series()
    assert scrape()[LEFT] == {"kubelet": 20 * GIB, "images": 20 * GIB}
    server.faults = {"/summary": status(403)}
    with pytest.raises(ApiFailure):
        reader.fetch()
    assert scrape()[LEFT] == {"kubelet": 20 * GIB}
