"""Adoption under other chart values, by further releases beside the first."""

from contextlib import contextmanager

import pytest

from tests.cluster.harness.admission import admitted
from tests.cluster.harness.commands import eventually
from tests.cluster.harness.injectors import patched
from tests.cluster.scheduling.admission import SCHEDULING_VALUES, policies_only
from tests.support.adoption import ADOPT, ATTRIBUTES, TWO, empty_dir, pod, requiring, sizes_in
from tests.support.audit import adopted_bytes, audited, release_of

CHART_VALUES = SCHEDULING_VALUES

POOL = {"pool": "ci"}
IN_POOL = ("pool", "In", "ci")
NOT_SPOT = ("life", "NotIn", "spot")
SPEC_IN_POOL = {"nodeSelector": POOL | {"life": "long"}}


@contextmanager
def adopting_release(driver, namespace_with, name, adopt, **values):
    """Gives a namespace that only this release adopts. Its scheduling is off."""
    values |= {"scheduling": {"enabled": False}, "unreserved": {"enabled": True}, "adopt": {"enabled": True, **adopt}}
    namespace = namespace_with(labels={f"{name}.csi/adopt": "all"})
    with policies_only(namespace, driver, name, values):
        eventually(lambda: sizes_in(admitted(namespace, pod(**SPEC_IN_POOL)), f"{name}.csi"), "adoption", interval=0.1)
        yield namespace


@pytest.fixture(scope="module")
def tuned(driver, namespace_with):
    attributes = {"crashSafe": False, "nosuid": "true", "mode": "1777", "owner": "1000:1000", "evictAt": "90%"}
    adopt = {"defaultSize": "100M", "attributes": attributes, "keepVolumes": ["logs"], "runtimeClasses": []}
    # The largest size is no multiple of 4 KiB, so the driver would refuse that very figure.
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


def audit_agrees(namespace, driver_name, manifest):
    """With the settings that it would read from the cluster."""
    csi_driver = namespace.cluster.read(f"/apis/storage.k8s.io/v1/csidrivers/{driver_name}").json()
    labelled = {"labels": {f"{driver_name}/adopt": "all"}}
    predicted = audited(manifest, labelled, release_of(csi_driver).adopt, driver_name)
    return predicted == adopted_bytes(admitted(namespace, manifest), driver_name)


def test_the_values_set_the_sizes_the_attributes_and_the_keep_list(tuned):
    manifest = pod(TWO | {"logs": empty_dir(), "gke-gcsfuse-tmp": empty_dir("1Mi")})
    found = admitted(tuned, manifest)
    assert audit_agrees(tuned, "tuned.csi", manifest)
    assert sizes_in(found, "tuned.csi") == {"tmp": "100000000", "cache": "976560Ki", "gke-gcsfuse-tmp": "1Mi"}
    assert found["spec"]["volumes"][0]["csi"]["volumeAttributes"] == ATTRIBUTES | {
        "size": "100000000",
        "crashSafe": "false",
        "nosuid": "true",
        "mode": "1777",
        "owner": "1000:1000",
        "evictAt": "90%",
    }
    assert found["spec"]["containers"][0]["resources"] == {}


def test_each_release_adopts_only_under_its_own_label(adopting, tuned):
    assert sizes_in(admitted(adopting, pod()), "tuned.csi") == sizes_in(admitted(tuned, pod())) == {}


def test_under_both_labels_each_volume_goes_to_one_release_and_the_guard_to_none(tuned, namespace_with):
    both = namespace_with(labels={ADOPT: "all", "tuned.csi/adopt": "all"})
    found = admitted(both, pod(TWO | {"logs": empty_dir(), "gke-gcsfuse-tmp": empty_dir()}))
    first, second = sizes_in(found), sizes_in(found, "tuned.csi")
    assert "logs" in first
    assert sorted([*first, *second]) == ["cache", "gke-gcsfuse-tmp", "logs", "tmp"]
    left = {volume["name"] for volume in found["spec"]["volumes"] if "emptyDir" in volume}
    assert left == {"bulkhead-csi-drain-guard", "tuned-csi-drain-guard"}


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
    assert bool(sizes_in(found, "pooled.csi")) == stays
    assert audit_agrees(pooled, "pooled.csi", pod(**spec))
    said = found["metadata"]["annotations"].get("pooled.csi/not-adopted")
    assert said == (None if stays else "it may run on a node without the driver")


def test_a_selector_from_a_webhook_counts(pooled, webhook):
    found = admitted(pooled, patched(pod(), {"/spec/nodeSelector": SPEC_IN_POOL["nodeSelector"]}))
    assert sizes_in(found, "pooled.csi") == {"tmp": "10Gi"}
    assert "pooled.csi/not-adopted" not in found["metadata"]["annotations"]
