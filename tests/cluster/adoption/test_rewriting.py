"""What the API server makes of a new pod in a labelled namespace."""

from dataclasses import replace

import pytest

from bulkhead.model import MIB
from tests.cluster.harness.admission import admitted, dry_run
from tests.cluster.harness.injectors import POLICIES, injected_by, patched, volume_policies
from tests.cluster.harness.pods import inline
from tests.cluster.scheduling.admission import SCHEDULING_VALUES, requests_of
from tests.support.adoption import (
    ADOPT,
    ADOPTED,
    CASES,
    GUARD,
    KEEP,
    MAX_SIZE,
    RECORD,
    RUNTIME_CLASSES,
    TMP,
    TWO,
    Case,
    as_adopted,
    container,
    empty_dir,
    mounting,
    pod,
    sizes_in,
)
from tests.support.audit import adopted_bytes, audited

CHART_VALUES = SCHEDULING_VALUES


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
    plain = admitted(namespace_with(), case.pod)
    found = admitted(namespace_with(**case.namespace), case.pod)
    assert essence(found) == essence(as_adopted(replace(case, pod=plain)))
    assert audited(plain, case.namespace) == audited(found, case.namespace) == adopted_bytes(found)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_a_pod_is_admitted_with_the_expected_volumes_and_no_other_change(namespace_with, case):
    check(case, namespace_with)


PROXY = {"/spec/volumes/-": {"name": "proxy", **empty_dir()}}
LATE_CHANGES = {
    "its first volume": (pod({}), {"/spec/volumes": [{"name": "tmp", **empty_dir()}]}, TMP),
    "a further volume": (pod(), PROXY, TMP | {"proxy": "10Gi"}),
    "a container with a limit": (pod(), {"/spec/containers/-": container("proxy", "3Gi")}, {"tmp": "3Gi"}),
    "a sandbox": (pod(TWO), {"/spec/runtimeClassName": "gvisor"}, {}),
    "Fargate": (pod(TWO), {"/metadata/labels/eks.amazonaws.com~1fargate-profile": "default"}, {}),
    "an opt-out": (pod(TWO), {f"/metadata/labels/{ADOPT.replace('/', '~1')}": "none"}, {}),
    "a keep list": (pod(TWO), {f"/metadata/annotations/{KEEP.replace('/', '~1')}": "cache"}, TMP),
    "propagation": (pod(TWO), {"/spec/containers/-": container("fuse", **mounting("cache", "Bidirectional"))}, TMP),
}


@pytest.mark.parametrize("name", LATE_CHANGES)
def test_what_a_webhook_adds_counts_as_if_the_author_had_written_it(namespace_with, webhook, name):
    manifest, changes, expected = LATE_CHANGES[name]
    check(Case(name, patched(manifest, changes), expected), namespace_with)


def test_another_policys_volumes_are_adopted_and_counted_whichever_runs_first(adopting):
    with volume_policies(adopting, [{"name": "tmp", **empty_dir()}, {"name": "own", **inline(size="64Mi")}]):
        for policy in POLICIES:
            found = admitted(adopting, injected_by(policy, pod({})))
            assert (sizes_in(found), requests_of(found)) == (TMP | {"own": "64Mi"}, [72 * MIB])


def test_a_volume_with_no_source_is_an_empty_dir_and_sizes_are_read_as_typed(adopting):
    found = admitted(
        adopting, pod({"bare": {}, "a": empty_dir("1.5Gi"), "b": empty_dir("1.2Gi"), "c": empty_dir(2**30)})
    )
    assert sizes_in(found) == {"bare": "10Gi", "a": "1536Mi", "b": "1288490189", "c": "1Gi"}
    assert found["metadata"]["annotations"][RECORD] == "bare=unsized,a=1536Mi,b=1288490188800m,c=1073741824"


@pytest.mark.parametrize("source", [empty_dir("-1Gi"), empty_dir() | {"hostPath": {"path": "/"}}], ids=str)
def test_a_volume_that_the_api_server_refuses_is_not_made_good(adopting, source):
    assert dry_run(adopting, pod({"tmp": source})).status == 422


def test_a_copy_of_an_adopted_pod_is_sized_for_its_own_namespace(adopting, namespace_with):
    first = admitted(adopting, pod(TWO))
    copy = pod(metadata={field: first["metadata"][field] for field in ("labels", "annotations")}) | {
        "spec": first["spec"]
    }
    assert essence(admitted(adopting, copy)) == essence(first)
    smaller = namespace_with(labels={ADOPT: "all"}, annotations={MAX_SIZE: "2Gi"})
    assert sizes_in(admitted(smaller, copy)) == {"tmp": "2Gi", "cache": "1Gi"}
    # `kubectl debug --copy-to` drops the labels and annotations.
    assert admitted(adopting, pod() | {"spec": first["spec"]})["spec"] == first["spec"]


@pytest.mark.parametrize("record", ["", "=", "own", "own=", "own=1e-999999999", "own=1Gi=2", "a=1,a=2", "gone=1Gi"])
def test_a_made_up_record_never_gets_a_pod_refused_or_its_own_volume_changed(adopting, record):
    found = admitted(adopting, pod({"own": inline(size="8Mi"), "tmp": empty_dir()}, {"annotations": {RECORD: record}}))
    assert {"name": "own", **inline(size="8Mi")} in found["spec"]["volumes"]


def test_a_pod_of_110_volumes_by_100_containers_is_adopted(adopting):
    volumes = {f"v{number}": empty_dir() for number in range(110)}
    (main,) = pod(volumes)["spec"]["containers"]
    found = admitted(adopting, pod(volumes, containers=[main | {"name": f"c{number}"} for number in range(100)]))
    assert sizes_in(found).keys() == volumes.keys()


@pytest.mark.parametrize(("count", "adopted"), [(998, True), (999, False)])
def test_a_pod_with_as_many_volumes_as_can_be_counted_is_not_refused(namespace_with, count, adopted):
    volumes = {f"v{number}": empty_dir() for number in range(count)} | {"own": inline(size="64Mi")}
    found = admitted(namespace_with(labels={ADOPT: "all"}, annotations={MAX_SIZE: "2Gi"}), pod(volumes))
    assert requests_of(found) == [72 * MIB]
    assert (ADOPTED in found["metadata"].get("labels", {})) == adopted
    assert (found["spec"]["volumes"][-1]["name"] == GUARD) == adopted
