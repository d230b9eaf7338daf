"""The usage of plain emptyDirs, from kubelet's summary."""

import pytest

from bulkhead.kube.client.node_cache import NodeCache
from bulkhead.kube.client.pod_info import MOST_LOCAL_VOLUMES
from bulkhead.kube.decoding import ApiFailure
from bulkhead.kube.summary import KubeletSummary
from tests.support.api_server import status
from tests.support.chart import render
from tests.support.samples import DRIVER, NODE, info, pod

VOLUMES = [
    {"name": "tmp", "emptyDir": {}},
    {"name": "shm", "emptyDir": {"medium": "Memory"}},
    {"name": "unmeasured", "emptyDir": {}},
    {"name": "settings", "configMap": {}},
    {"name": "own", "csi": {"driver": "bulkhead.csi"}},
]


def summary(uid="uid-app", **used):
    volumes = [{"name": name, "usedBytes": count, "inodesUsed": 3} for name, count in used.items()]
    return {"pods": [{"podRef": {"namespace": "team", "name": "app", "uid": uid}, "volume": volumes}]}


@pytest.fixture
def watching(api, server, pods, clock):
    def watch(volumes):
        server.pods = [pod(spec={"volumes": volumes})]
        pods.follow()
        return KubeletSummary(api, NodeCache(api, NODE, DRIVER), pods, watch_empty_dirs=True, clock=clock)

    return watch


def polled(reader):
    reader.fetch()
    return {each.volume: (each.medium, each.used_bytes, each.peak_bytes) for each in reader.empty_dirs()}


def test_one_request_serves_both_eviction_and_the_emptydirs(watching, server, clock):
    reader, server.summary = watching(VOLUMES), summary(tmp=5)
    server.summary["pods"][0]["ephemeral-storage"] = {"usedBytes": 9}

    def requests_in_a_minute():
        server.calls, end = [], clock.now + 60
        while clock.now < end:
            clock.now += reader.poll()
        return len(server.sent("/summary"))

    assert requests_in_a_minute() == 4
    reader.want({"uid-app": info()})
    assert requests_in_a_minute() == 6
    assert (reader.parts("uid-app")[0].used, reader.empty_dirs()[0].used_bytes) == (9, 5)


def test_only_the_measured_emptydirs_of_known_pods_are_reported(watching, server):
    reader = watching(VOLUMES)
    server.summary = summary(tmp=5, shm=6, unmeasured=None, settings=7, own=8)
    assert polled(reader) == {"tmp": ("Disk", 5, 5), "shm": ("Memory", 6, 6)}
    server.summary = summary(uid="its successor", tmp=5)
    assert polled(reader) == {}


def test_figures_go_while_kubelet_refuses_and_the_peak_outlasts_that(watching, server):
    reader, server.summary = watching(VOLUMES), summary(tmp=9)
    reader.fetch()
    server.faults = {"/summary": status(403)}
    with pytest.raises(ApiFailure, match="get on nodes/stats"):
        reader.fetch()
    assert reader.empty_dirs() is None
    server.faults, server.summary = {}, summary(tmp=2)
    assert polled(reader) == {"tmp": ("Disk", 2, 9)}


def test_one_pod_gets_only_so_many_series(watching, server):
    names = [f"v{number}" for number in range(1000)]
    server.summary = summary(**dict.fromkeys(names, 1))
    assert len(polled(watching([{"name": name, "emptyDir": {}} for name in names]))) == MOST_LOCAL_VOLUMES


@pytest.mark.parametrize("watched", [True, False])
def test_the_chart_value_alone_sets_the_flag_and_grants_the_summary(watched):
    manifests = render({"eviction": "off", "metrics": {"emptyDirs": watched}})
    driver, _ = manifests.one("DaemonSet")["spec"]["template"]["spec"]["containers"]
    assert ({"name": "BULKHEAD_WATCH_EMPTYDIRS", "value": "true"} in driver["env"]) == watched
    assert any("nodes/stats" in rule["resources"] for rule in manifests.one("ClusterRole")["rules"]) == watched
