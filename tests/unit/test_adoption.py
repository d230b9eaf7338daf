"""The ceilings, as the driver works them out from a pod with a gate."""

import json

import msgspec
import pytest

from bulkhead.adoption import Adoption, AdoptSettings, SizedBy, gate_name
from bulkhead.model import GIB, MIB
from bulkhead.schema import Pod
from tests.support.adoption import CASES, HEADROOM, POD_LEVEL_LIMIT, SMALL, TWO, as_adopted, container, gate_in, pod


def judged(manifest, gate=None, largest=None, **settings):
    adoption = Adoption("bulkhead.csi", AdoptSettings(**settings), gate or {}, largest)
    return {it.volume: it for it in adoption.judge(msgspec.json.decode(json.dumps(manifest), type=Pod))}


@pytest.mark.parametrize("case", [it for it in [*CASES, POD_LEVEL_LIMIT] if gate_in(as_adopted(it))], ids=str)
def test_each_case_gets_its_ceilings(case):
    verdicts = judged(stored := as_adopted(case), gate_in(stored))
    assert {name: it.size for name, it in verdicts.items() if not it.why_not} == case.ceilings


def test_the_charts_settings_come_after_the_namespaces():
    def sizes(gate):
        return [it.size for it in judged(pod(TWO), gate, default_size="3Gi", headroom="512Mi").values()]

    assert sizes({}) == [3 * GIB, 1536 * MIB]
    assert sizes({"default-size": "4Gi", "headroom": "400%"}) == [4 * GIB, 5 * GIB]


@pytest.mark.parametrize(
    ("settings", "largest", "mebibytes"),
    [
        ({}, None, 128),
        ({"headroom": "100.0%"}, None, 128),
        ({"headroom": "200%"}, None, 30),
        ({"headroom": "10Mi"}, None, 20),
        ({}, 100 * MIB, 100),
    ],
    ids=str,
)
def test_only_the_charts_default_headroom_raises_a_small_limit_to_128_mib(settings, largest, mebibytes):
    manifest = msgspec.convert(pod(SMALL, containers=[container("main", "10Mi")]), Pod)
    adoption = Adoption("bulkhead.csi", AdoptSettings(**settings), {}, largest)
    (volume,), (layer, _) = adoption.judge(manifest), adoption.judge_layers(manifest)
    assert [(it.size, it.evicted_above) for it in (volume, layer)] == [(mebibytes * MIB, 10 * MIB)] * 2


def test_no_setting_of_a_gate_or_a_pod_passes_the_nodes_largest_size():
    greedy = pod(TWO, {"annotations": {HEADROOM: "1Ti"}})
    verdicts = judged(greedy, {"default-size": "1Ti", "max-size": "1Ti"}, largest=3 * GIB + 1).values()
    assert {(it.size, it.sized_by) for it in verdicts} == {(3 * GIB, SizedBy.LARGEST)}


@pytest.mark.parametrize(("limit", "expected"), [(None, [None, GIB]), ("3Gi", [3 * GIB, GIB]), ("1Mi", [MIB, MIB])])
def test_kubelet_evicts_above_the_lower_of_the_two_limits(limit, expected):
    assert [it.evicted_above for it in judged(pod(TWO, containers=[container("a", limit)])).values()] == expected


def test_the_gate_of_the_longest_driver_name_is_a_valid_volume_name():
    assert gate_name("a." * 31 + "a") == "a-" * 29 + "-gate"


@pytest.mark.parametrize(
    ("gate", "annotations", "sizes"),
    [
        ({}, {}, [4 * GIB, 200 * MIB, 10 * GIB, 10 * GIB, 10 * GIB]),
        ({"default-size": "1Gi", "max-size": "3Gi"}, {}, [3 * GIB, 200 * MIB, GIB, GIB, GIB]),
        ({"headroom": "1Gi"}, {HEADROOM: "50%"}, [3 * GIB, 150 * MIB, 10 * GIB, 10 * GIB, 10 * GIB]),
        ({"max-size": "1023Ki"}, {}, [None] * 5),
    ],
)
def test_a_layer_goes_by_its_own_containers_limit(gate, annotations, sizes):
    sealed = container("sealed", "0", securityContext={"readOnlyRootFilesystem": True})
    containers = {"containers": [container("limited", "100Mi"), container("free"), sealed]}
    manifest = pod({}, {"annotations": annotations}, initContainers=[container("init", "2Gi")], **containers)
    adoption = Adoption("bulkhead.csi", AdoptSettings(), gate, None)
    verdicts = adoption.judge_layers(msgspec.convert(manifest, Pod))
    assert [it.volume for it in verdicts] == ["init", "limited", "free", "sealed", ""]
    assert [it.size for it in verdicts] == sizes
    assert [it.volume for it in verdicts if it.read_only] == ["sealed"] * any(sizes)
