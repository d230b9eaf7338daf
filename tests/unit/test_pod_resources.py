import json
from pathlib import Path

import pytest

from bulkhead.kube.client.pod_info import Owner
from bulkhead.model import GIB, MIB
from bulkhead.pod_resources import memory_ceiling
from bulkhead.quantity import MAX_BYTES, quantity_bytes, round_up
from tests.support.samples import JOB, container, info

MEASURED = json.loads(Path(__file__).with_name("memory-sizes.json").read_text())
NODE_MEMORY = 16 * GIB


@pytest.mark.parametrize("case", MEASURED["cases"], ids=lambda case: case["name"])
def test_memory_is_sized_as_kubelet_sized_an_emptydir(case):
    allocatable = quantity_bytes(MEASURED["node_allocatable_memory"])
    ceiling = memory_ceiling(info(spec=case["pod_spec"]).memory_limit, allocatable, (1, 34))
    assert round_up(min(ceiling.size, quantity_bytes(case["size"] or "1Ei"))) == case["tmpfs_bytes"]


@pytest.mark.parametrize(
    ("init", "app", "version", "size"),
    [
        ([container("1Gi"), container("128Mi", sidecar=True)], "512Mi", (1, 34), GIB),
        ([container("128Mi", sidecar=True), container("1Gi")], "512Mi", (1, 37), 1152 * MIB),
        ([container("128Mi", sidecar=True), container()], "512Mi", (1, 36), 640 * MIB),
        ([container("128Mi", sidecar=True), container()], "512Mi", (1, 37), NODE_MEMORY),
        ([container(), container("128Mi", sidecar=True)], "512Mi", (1, 34), NODE_MEMORY),
        ([container("100m", sidecar=True)], "1500m", (1, 34), 2),
        ([], "0", (1, 34), NODE_MEMORY),
        ([], "32Gi", (1, 34), NODE_MEMORY),
        ([], "1E9", (1, 34), 10**9),
        ([], "10e999999", (1, 34), NODE_MEMORY),
    ],
)
def test_memory_ceiling_follows_the_order_of_containers_and_the_kubelet_release(init, app, version, size):
    ceiling = memory_ceiling(info(memory=app, spec={"initContainers": init}).memory_limit, NODE_MEMORY, version)
    assert ceiling.size == size
    assert ceiling.reason == ("the node's allocatable memory" if size == NODE_MEMORY else "the pod's memory limit")


@pytest.mark.parametrize(
    ("spec", "limit"),
    [
        ({"containers": [container("1Gi")]}, None),
        ({"containers": [container(storage="10Mi"), container(storage="5Mi")]}, 15 * MIB),
        ({"containers": [container(storage="10Mi"), container()]}, 10 * MIB),
        ({"initContainers": [container(storage="30Mi")]}, 30 * MIB),
        ({"containers": [container(storage="10Mi")], "initContainers": [container(storage="4Mi")]}, 10 * MIB),
        ({"initContainers": [container(storage="4Mi", sidecar=True), container(storage="30Mi")]}, 34 * MIB),
        ({"containers": [container(storage="10Mi")], "overhead": {"ephemeral-storage": "1Mi"}}, 11 * MIB),
        ({"overhead": {"ephemeral-storage": "1Mi"}}, None),
        ({"containers": [container(storage="0")]}, 0),
        ({"resources": {"limits": {"ephemeral-storage": "20Mi"}}}, 20 * MIB),
        ({"resources": {"limits": {"ephemeral-storage": "20Mi"}}, "containers": [container(storage="5Mi")]}, 20 * MIB),
        ({"resources": {"limits": {"ephemeral-storage": "20Mi"}}, "overhead": {"ephemeral-storage": "1Mi"}}, 21 * MIB),
        ({"resources": {"limits": {"memory": "1Gi"}}, "containers": [container(storage="5Mi")]}, 5 * MIB),
        ({"containers": [container(storage="9" * 100)]}, MAX_BYTES),
    ],
)
def test_storage_limit_applies_once_the_pod_or_any_container_has_one(spec, limit):
    assert info(spec=spec).storage_limit == limit


def test_request_for_the_extended_resource_is_the_pods_peak():
    init = [container(disk="1Gi", sidecar=True), container(disk="5Gi")]
    assert info(disk="2Gi", spec={"initContainers": init}).disk_request == 6 * GIB


@pytest.mark.parametrize(
    ("fields", "critical"),
    [
        ({"spec": {"priority": 2_000_000_000}}, True),
        ({"spec": {"priority": 1_999_999_999}}, False),
        ({"metadata": {"annotations": {"kubernetes.io/config.mirror": "hash"}}}, True),
        ({"metadata": {"annotations": {"kubernetes.io/config.source": "file"}}}, False),
    ],
)
def test_only_static_and_system_critical_pods_are_critical(fields, critical):
    assert info(**fields).critical is critical


@pytest.mark.parametrize(
    ("references", "name"),
    [
        ([], None),
        ([JOB | {"name": "other", "controller": False}, JOB], "nightly"),
        ([JOB | {"controller": False}], "nightly"),
        ([JOB | {"kind": "Node"}], None),
        ([JOB | {"name": "x" * 100_000}], None),
        ([JOB | {"name": "two\nlines"}], None),
    ],
)
def test_owner_is_the_controller_unless_it_looks_forged(references, name):
    assert info(metadata={"ownerReferences": references}).owner == (name and Owner("batch/v1", "Job", name, "job-uid"))
