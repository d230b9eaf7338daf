"""What the API server makes of a new pod in a labelled namespace."""

from dataclasses import replace

import pytest

from bulkhead.model import GIB, MIB
from tests.cluster.harness.admission import admitted, denial, dry_run
from tests.cluster.harness.injectors import POLICIES, injected_by, patched, volume_policies
from tests.cluster.harness.pods import inline
from tests.cluster.scheduling.admission import SCHEDULING_VALUES, requests_of
from tests.support.adoption import (
    ADOPT,
    ADOPTED,
    CASES,
    GATE,
    HEADROOM,
    KEEP,
    MAX_SIZE,
    RUNTIME_CLASSES,
    TMP,
    TWO,
    Case,
    as_adopted,
    container,
    empty_dir,
    gate,
    gate_in,
    mounting,
    pod,
)
from tests.support.audit import audited

CHART_VALUES = SCHEDULING_VALUES

ALL = {"labels": {ADOPT: "all"}}


@pytest.fixture(scope="module", autouse=True)
def runtime_classes(cluster, adopting):
    """A pod may name only one that exists."""
    missing = [name for name in RUNTIME_CLASSES if not cluster.get("runtimeclass", name)]
    path = "/apis/node.k8s.io/v1/runtimeclasses"
    for name in missing:
        cluster.request("POST", path, {"metadata": {"name": name}, "handler": name})
    yield
    for name in missing:
        cluster.request("DELETE", f"{path}/{name}")


def essence(stored):
    marks = {field: stored["metadata"].get(field, {}) for field in ("labels", "annotations")}
    return {"spec": stored["spec"], "qosClass": stored["status"]["qosClass"], **marks}


def check(case, namespace_with):
    """All else is as in a namespace with no label, the requests too, although scheduling is on. `audit` agrees."""
    plain, found = (admitted(namespace_with(**metadata), case.pod) for metadata in ({}, case.namespace))
    assert essence(found) == essence(as_adopted(replace(case, pod=plain)))
    assert audited(plain, case.namespace) == audited(found, case.namespace) == case.ceilings


@pytest.mark.parametrize("case", CASES, ids=str)
def test_a_pod_is_admitted_with_the_expected_volumes_and_no_other_change(namespace_with, case):
    check(case, namespace_with)


PROXY = {
    "/spec/volumes/-": {"name": "proxy", **empty_dir()},
    "/spec/containers/-": container("proxy", **mounting("proxy")),
}
FIRST = {"/spec/volumes": [{"name": "tmp", **empty_dir()}], "/spec/containers/-": container("proxy", **mounting("tmp"))}
LATE_CHANGES = {
    "its first volume": (pod({}), FIRST, TMP),
    "a further volume": (pod(), PROXY, TMP | {"proxy": "10Gi"}),
    "a container with a limit": (pod(), {"/spec/containers/-": container("proxy", "3Gi")}, {"tmp": "6Gi"}),
    "a sandbox": (pod(TWO), {"/spec/runtimeClassName": "gvisor"}, {}),
    "Fargate": (pod(TWO), {"/metadata/labels/eks.amazonaws.com~1fargate-profile": "default"}, {}),
    "an opt-out": (pod(TWO), {f"/metadata/labels/{ADOPT.replace('/', '~1')}": "none"}, {}),
    "a keep list": (pod(TWO), {f"/metadata/annotations/{KEEP.replace('/', '~1')}": "cache"}, TMP),
    "a first container": (pod(), {"/spec/containers/0": container("proxy")}, TMP),
}


@pytest.mark.parametrize("name", LATE_CHANGES)
def test_what_a_webhook_adds_counts_as_if_the_author_had_written_it(namespace_with, webhook, name):
    manifest, changes, expected = LATE_CHANGES[name]
    check(Case(name, patched(manifest, changes), expected), namespace_with)


@pytest.mark.parametrize("written", [empty_dir(), empty_dir("1Gi")], ids=["unsized", "sized"])
def test_the_size_limit_of_a_webhook_that_has_the_last_word_counts(namespace_with, webhook, written):
    manifest = patched(pod({"tmp": written}), {"/spec/volumes/0/emptyDir": {"sizeLimit": "80Mi"}}, reinvoked=True)
    check(Case("reinvoked", manifest, {"tmp": "160Mi"}), namespace_with)


def test_another_policys_volumes_are_adopted_and_counted_whichever_runs_first(adopting):
    with volume_policies(adopting, [{"name": "tmp", **empty_dir()}, {"name": "own", **inline(size="64Mi")}]):
        for policy in POLICIES:
            found = admitted(adopting, injected_by(policy, pod({})))
            assert (gate_in(found), requests_of(found)) == ({"adopt": "all"}, [72 * MIB])


def test_a_volume_with_no_source_is_an_empty_dir_and_sizes_are_read_as_typed(adopting, namespace_with):
    assert audited(admitted(adopting, pod({"bare": {}})), ALL) == {"bare": 10 * GIB}
    found = admitted(adopting, pod({"a": empty_dir("1.5Gi"), "b": empty_dir("0.5Gi"), "c": empty_dir(2**30)}))
    assert audited(found, ALL) == {"a": 3 * GIB, "b": GIB, "c": 2 * GIB}
    sized = namespace_with(labels={ADOPT: "sized"})
    assert [gate_in(admitted(sized, pod({"v": empty_dir(zero)}))) for zero in ("0Gi", "0.0", "0e3")] == [None] * 3


@pytest.mark.parametrize("source", [empty_dir("-1Gi"), empty_dir() | {"hostPath": {"path": "/"}}], ids=str)
def test_a_volume_that_the_api_server_refuses_is_not_made_good(adopting, source):
    assert dry_run(adopting, pod({"tmp": source})).status == 422


def test_a_copy_of_an_adopted_pod_gets_what_its_own_namespace_gives(adopting, namespace_with):
    first = admitted(adopting, pod(TWO))
    copy = pod(metadata={"labels": first["metadata"]["labels"]}) | {"spec": first["spec"]}
    assert essence(admitted(adopting, copy)) == essence(first)
    smaller = namespace_with(labels={ADOPT: "all"}, annotations={MAX_SIZE: "2Gi"})
    assert gate_in(admitted(smaller, copy)) == {"adopt": "all", "max-size": "2Gi"}
    assert essence(admitted(namespace_with(), copy)) == essence(admitted(namespace_with(), pod(TWO)))
    # `kubectl debug --copy-to` drops the labels.
    assert essence(admitted(adopting, pod() | {"spec": first["spec"]})) == essence(first)


FORGED = gate(adopt="all", **{"max-size": "1Ti", "headroom": "900%", "size": "1Ti"})


@pytest.mark.parametrize("source", [FORGED, empty_dir(), inline(size="8Mi")], ids=["gate", "emptyDir", "volume"])
def test_a_gate_that_an_author_writes_gives_way_to_the_namespaces(adopting, namespace_with, source):
    limited = namespace_with(labels={ADOPT: "all"}, annotations={MAX_SIZE: "2Gi"})
    forged = pod(TWO | {GATE: source}, initContainers=[container("init", **mounting(GATE))])
    honest = pod(TWO, initContainers=[container("init", securityContext={"privileged": True})])
    for namespace in (limited, namespace_with()):
        assert essence(admitted(namespace, forged)) == essence(admitted(namespace, honest))


def test_a_gate_that_is_edited_after_the_policys_last_run_is_refused(namespace_with, webhook):
    limited = namespace_with(labels={ADOPT: "all"}, annotations={MAX_SIZE: "2Gi", HEADROOM: "0"})
    edited = patched(pod(), {"/spec/volumes/1/csi/volumeAttributes/max-size": "1Ti"}, reinvoked=True)
    assert denial(dry_run(limited, edited)).startswith(f"the volume {GATE} is for adoption to add")


def test_a_pod_of_110_volumes_by_100_containers_is_adopted(adopting):
    volumes = {f"v{number}": empty_dir() for number in range(110)}
    (main,) = pod(volumes)["spec"]["containers"]
    found = admitted(adopting, pod(volumes, containers=[main | {"name": f"c{number}"} for number in range(100)]))
    assert gate_in(found)


@pytest.mark.parametrize(("count", "adopted"), [(998, True), (999, False)])
def test_a_pod_with_as_many_volumes_as_can_be_counted_is_not_refused(namespace_with, count, adopted):
    volumes = {f"v{number}": empty_dir() for number in range(count)} | {"own": inline(size="64Mi")}
    found = admitted(namespace_with(labels={ADOPT: "all"}, annotations={MAX_SIZE: "2Gi"}), pod(volumes))
    assert requests_of(found) == [72 * MIB]
    assert (ADOPTED in found["metadata"].get("labels", {})) == bool(gate_in(found)) == adopted
