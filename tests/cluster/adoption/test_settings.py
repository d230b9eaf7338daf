"""Adoption under other chart values, by further releases beside the first."""

from contextlib import contextmanager

import pytest

from bulkhead.model import KIB, MIB
from tests.cluster.harness.admission import admitted
from tests.cluster.harness.commands import eventually
from tests.cluster.harness.injectors import patched
from tests.cluster.scheduling.admission import SCHEDULING_VALUES, policies_only
from tests.support.adoption import ADOPT, TWO, empty_dir, gate_in, pod, requiring
from tests.support.audit import audited, release_of

CHART_VALUES = SCHEDULING_VALUES

POOL = {"pool": "ci"}
IN_POOL = ("pool", "In", "ci")
NOT_SPOT = ("life", "NotIn", "spot")
SPEC_IN_POOL = {"nodeSelector": POOL | {"life": "long"}}


@contextmanager
def adopting_release(driver, namespace_with, name, adopt, **values):
    """Gives a namespace that only this release adopts. Its scheduling is off."""
    values |= {"scheduling": {"enabled": False}, "adopt": {"enabled": True, **adopt}}
    namespace = namespace_with(labels={f"{name}.csi/adopt": "all"})
    with policies_only(namespace, driver, name, values):
        eventually(lambda: gate_in(admitted(namespace, pod(**SPEC_IN_POOL)), f"{name}.csi"), "adoption", interval=0.1)
        yield namespace


@pytest.fixture(scope="module")
def tuned(driver, namespace_with):
    adopt = {"defaultSize": "100M", "headroom": "50%", "keepVolumes": ["logs"], "runtimeClasses": []}
    with adopting_release(driver, namespace_with, "tuned", adopt, maxVolumeSize="1G") as namespace:
        yield namespace


@pytest.fixture(scope="module")
def pooled(driver, namespace_with):
    """The driver is only on the nodes of one pool that are not spot ones, and tolerates only that pool's taint."""
    placement = {
        "nodeSelector": POOL,
        "affinity": requiring([NOT_SPOT]),
        "tolerations": [{"key": "pool", "value": "ci"}, {"key": "gpu", "operator": "Exists", "effect": "NoSchedule"}],
    }
    with adopting_release(driver, namespace_with, "pooled", {}, **placement) as namespace:
        yield namespace


def predicted(namespace, driver_name, manifest):
    """By `audit`, with the settings that it would read from the cluster."""
    csi_driver = namespace.cluster.read(f"/apis/storage.k8s.io/v1/csidrivers/{driver_name}").json()
    return audited(manifest, {"labels": {f"{driver_name}/adopt": "all"}}, release_of(csi_driver).adopt, driver_name)


def test_the_values_set_the_sizes_and_the_keep_list(tuned):
    manifest = pod(TWO | {"logs": empty_dir(), "gke-gcsfuse-tmp": empty_dir("2Mi")})
    assert gate_in(admitted(tuned, manifest), "tuned.csi") == {"adopt": "all"}
    expected = {"tmp": 97660 * KIB, "cache": 976560 * KIB, "gke-gcsfuse-tmp": 3 * MIB}
    assert predicted(tuned, "tuned.csi", manifest) == expected
    assert not gate_in(admitted(tuned, pod({"logs": empty_dir()})), "tuned.csi")


def test_each_release_adopts_only_under_its_own_label(adopting, tuned):
    assert gate_in(admitted(adopting, pod()), "tuned.csi") is gate_in(admitted(tuned, pod())) is None


def test_under_both_labels_a_pod_goes_to_one_release(tuned, namespace_with):
    found = admitted(namespace_with(labels={ADOPT: "all", "tuned.csi/adopt": "all"}), pod(TWO))
    assert [gate_in(found), gate_in(found, "tuned.csi")].count(None) == 1


def tolerating(**toleration):
    return SPEC_IN_POOL | {"tolerations": [toleration]}


@pytest.mark.parametrize(
    ("spec", "stays"),
    [
        (SPEC_IN_POOL, True),
        ({"affinity": requiring([IN_POOL, NOT_SPOT])}, True),
        ({"nodeSelector": POOL, "affinity": requiring([("life", "In", "long", "longer")], [NOT_SPOT])}, True),
        (tolerating(key="pool", value="ci", effect="NoExecute"), True),
        (tolerating(key="gpu", value="a100", effect="NoSchedule"), True),
        ({}, False),
        ({"nodeSelector": POOL}, False),
        ({"nodeSelector": {"pool": "web", "life": "long"}}, False),
        ({"nodeSelector": POOL | {"life": "spot"}}, False),
        ({"affinity": requiring([("pool", "In", "ci", "web"), NOT_SPOT])}, False),
        ({"affinity": requiring([IN_POOL, NOT_SPOT], [NOT_SPOT])}, False),
        (tolerating(operator="Exists"), False),
        (tolerating(key="pool", operator="Exists"), False),
        (tolerating(key="gpu", operator="Exists"), False),
        (SPEC_IN_POOL | {"nodeName": "some-node"}, False),
    ],
)
def test_a_pod_that_may_land_where_there_is_no_driver_is_left_alone_and_says_so(pooled, spec, stays):
    found = admitted(pooled, pod(**spec))
    assert bool(gate_in(found, "pooled.csi")) == bool(predicted(pooled, "pooled.csi", pod(**spec))) == stays
    said = found["metadata"].get("annotations", {}).get("pooled.csi/not-adopted")
    assert said == (None if stays else "it may run on a node without the driver")


def test_a_selector_from_a_webhook_counts(pooled, webhook):
    found = admitted(pooled, patched(pod(), {"/spec/nodeSelector": SPEC_IN_POOL["nodeSelector"]}))
    assert gate_in(found, "pooled.csi")
    assert "pooled.csi/not-adopted" not in found["metadata"]["annotations"]
