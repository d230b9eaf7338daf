"""The usage of plain emptyDirs, from kubelet's summary."""

import pytest

from bulkhead.cluster.client.api import ApiFailure
from bulkhead.cluster.client.node_cache import NodeCache
from bulkhead.cluster.client.pod_cache import PodCache
from bulkhead.cluster.client.pod_info import MOST_LOCAL_VOLUMES
from bulkhead.cluster.eviction.empty_dirs import EmptyDirs
from bulkhead.cluster.eviction.kubelet_stats import KubeletSummary
from tests.support.chart import render
from tests.unit.cluster.samples import NODE, RESOURCE, pod
from tests.unit.cluster.server import status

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
def watching(api, server):
    def watch(volumes):
        server.pods = [pod(spec={"volumes": volumes})]
        pods = PodCache(api, NODE, RESOURCE)
        pods.follow()
        return EmptyDirs(KubeletSummary(api, NodeCache(api, NODE, RESOURCE)), pods)

    return watch


def polled(empty_dirs):
    empty_dirs.poll()
    return {each.volume: (each.medium, each.used_bytes, each.peak_bytes) for each in empty_dirs.usage}


def test_only_the_measured_emptydirs_of_known_pods_are_reported(watching, server):
    empty_dirs = watching(VOLUMES)
    server.summary = summary(tmp=5, shm=6, unmeasured=None, settings=7, own=8)
    assert polled(empty_dirs) == {"tmp": ("Disk", 5, 5), "shm": ("Memory", 6, 6)}
    server.summary = summary(uid="its successor", tmp=5)
    assert polled(empty_dirs) == {}


def test_figures_go_while_kubelet_refuses_and_the_peak_outlasts_that(watching, server):
    empty_dirs, server.summary = watching(VOLUMES), summary(tmp=9)
    empty_dirs.poll()
    server.faults = {"/summary": status(403)}
    with pytest.raises(ApiFailure, match="get on nodes/stats"):
        empty_dirs.poll()
    assert empty_dirs.usage is None
    server.faults, server.summary = {}, summary(tmp=2)
    assert polled(empty_dirs) == {"tmp": ("Disk", 2, 9)}


def test_one_pod_gets_only_so_many_series(watching, server):
    names = [f"v{number}" for number in range(1000)]
    server.summary = summary(**dict.fromkeys(names, 1))
    assert len(polled(watching([{"name": name, "emptyDir": {}} for name in names]))) == MOST_LOCAL_VOLUMES


@pytest.mark.parametrize("watched", [True, False])
def test_the_chart_value_alone_sets_the_flag_and_grants_the_summary(watched):
    manifests = render({"eviction": "off", "metrics": {"emptyDirs": watched}})
    (driver,) = manifests.one("DaemonSet")["spec"]["template"]["spec"]["containers"]
    assert ({"name": "BULKHEAD_WATCH_EMPTYDIRS", "value": "true"} in driver["env"]) == watched
    assert any("nodes/stats" in rule["resources"] for rule in manifests.one("ClusterRole")["rules"]) == watched
