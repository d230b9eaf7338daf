"""A Memory volume gets the size that kubelet gives a memory emptyDir in the same pod."""

import random

import pytest

from tests.cluster.harness.pods import BUSYBOX, IDLE, inline, pod_manifest

SIDECAR, INIT, APP = "sidecar", "init", "app"


def shape(containers, size=None, pod_limit=None, overhead=False):
    return {"containers": containers, "size": size, "pod_limit": pod_limit, "overhead": overhead}


def generated(seed):
    pick = random.Random(seed).choice
    kinds = pick([[], [INIT], [SIDECAR], [SIDECAR, INIT], [INIT, SIDECAR]]) + pick([[APP], [APP, APP]])
    containers = [(kind, pick([None, "48Mi", "64Mi", "70M", "129e6", "200Mi", "0.25Gi"])) for kind in kinds]
    return shape(containers, pick([None, None, "100Mi", "1Ti"]), pick([None, None, None, "900Mi"]), pick([True, False]))


SHAPES = {
    "cut-down": shape([(APP, "64Mi")], size="1Gi"),
    "no-limit": shape([(APP, None)], overhead=True),
    "gap-behind-sidecar": shape([(SIDECAR, "48Mi"), (INIT, None), (APP, "64Mi")]),
    "pod-level": shape([(APP, None)], pod_limit="300M", overhead=True),
    **{f"generated-{seed}": generated(seed) for seed in range(8)},
}


def manifest(name, runtime_class, containers, size, pod_limit, overhead):
    volumes = {
        "ours": inline({"size": size} if size else {}, medium="Memory"),
        "theirs": {"emptyDir": {"medium": "Memory", "sizeLimit": size}},
    }
    pod = pod_manifest(name, volumes, initContainers=[], runtimeClassName=runtime_class if overhead else None)
    spec = pod["spec"]
    for number, (kind, limit) in enumerate(containers):
        container = {"name": f"c{number}", "image": BUSYBOX, "command": ["sh", "-c", "true" if kind == INIT else IDLE]}
        if number == len(containers) - 1:
            container = spec["containers"][0]
        else:
            spec["containers" if kind == APP else "initContainers"].append(container)
        if kind == SIDECAR:
            container["restartPolicy"] = "Always"
        if limit:
            container["resources"] = {"limits": {"memory": limit}, "requests": {"memory": "1Mi"}}
    if pod_limit:
        spec["resources"] = {"limits": {"memory": pod_limit}, "requests": {"memory": "8Mi"}}
    return pod


@pytest.fixture(scope="module")
def pods(cluster, module_namespace):
    name = module_namespace.name
    runtime_class = {"metadata": {"name": name}, "handler": "runc", "overhead": {"podFixed": {"memory": "30Mi"}}}
    path = "/apis/node.k8s.io/v1/runtimeclasses"
    assert cluster.request("POST", path, runtime_class).status == 201
    try:
        yield {key: module_namespace.submit(manifest(key, name, **each)) for key, each in SHAPES.items()}
    finally:
        cluster.request("DELETE", f"{path}/{name}")


@pytest.mark.parametrize("name", SHAPES)
def test_a_memory_volume_is_as_large_as_a_memory_emptydir(pods, name):
    ours, theirs = (
        pods[name].wait_running().exec("stat", "-fc", "%b*%S", "/ours", "/theirs", container="main").stdout.split()
    )
    assert ours == theirs, SHAPES[name]


def test_an_event_says_to_what_a_size_was_cut_down_and_why(pods):
    event = pods["cut-down"].wait_for_event("VolumeSizeReduced")
    assert event["message"] == 'Volume "ours" asked for 1Gi and was cut down to 64Mi, the pod\'s memory limit.'
    assert not pods["no-limit"].wait_running().events("VolumeSizeReduced")
