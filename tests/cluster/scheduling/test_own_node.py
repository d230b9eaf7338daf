"""What the driver's token may do to Node objects and to pods. Every change here is a dry run."""

import pytest

from tests.cluster.harness.admission import denial
from tests.cluster.harness.commands import eventually
from tests.cluster.scheduling.admission import RESOURCE, SCHEDULING_VALUES
from tests.cluster.scheduling.nodes import made_up_node, patch_status

CHART_VALUES = SCHEDULING_VALUES
# In the lab the tests' own credential is a token, which another can replace. A client certificate would win over it.
pytestmark = pytest.mark.usefixtures("lab")

OFFER = {"status": {"capacity": {RESOURCE: "1Gi"}}}


def service_account_token(driver, *flags):
    return driver.cluster.kubectl(
        "create", "token", driver.name, f"--namespace={driver.namespace}", *flags
    ).stdout.strip()


@pytest.fixture(scope="module")
def as_driver(cluster, driver):
    """Patches a node's status with a token like the one that kubelet gives the driver's pod."""
    token = service_account_token(driver, "--bound-object-kind=Pod", f"--bound-object-name={driver.pod().name}")

    def patch(change, node=cluster.node):
        return patch_status(cluster, node, change, query="?dryRun=All", token=token)

    eventually(lambda: denial(patch({"status": {"capacity": {"cpu": "999"}}})), "the policy")
    return patch


def test_a_driver_may_set_its_resource_on_its_own_node(as_driver):
    reply = as_driver(OFFER)
    assert reply.status == 200, reply.text
    assert reply.json()["status"]["capacity"][RESOURCE] == "1Gi"


@pytest.mark.parametrize(
    "change",
    [
        {"status": {"capacity": {RESOURCE: "1Gi", "memory": "1Ti"}}},
        {"status": {"capacity": {"example.com/gpu": "1"}}},
        {"status": {"capacity": {"pods": None}}},
        {"status": {"allocatable": {"cpu": "999"}}},
        {"status": {"conditions": None}},
        {"status": {"addresses": [{"type": "Hostname", "address": "elsewhere"}]}},
        {"status": {"volumesInUse": ["kubernetes.io/csi/other^volume"]}},
        {"metadata": {"labels": {"tier": "trusted"}}},
        {"metadata": {"annotations": None}},
        {"metadata": {"finalizers": ["example.com/hold"]}},
    ],
    ids=str,
)
def test_a_driver_may_change_nothing_else(as_driver, change):
    assert f"may change only {RESOURCE}" in denial(as_driver(change))


def test_a_driver_cannot_reach_the_spec_through_the_status(as_driver):
    assert "unschedulable" not in as_driver({"spec": {"unschedulable": True}}).json()["spec"]


def test_a_driver_may_not_change_another_node(cluster, as_driver):
    with made_up_node(cluster, "1Mi") as other:
        assert "only the node that its token is bound to" in denial(as_driver(OFFER, other))


def test_a_token_that_no_pod_holds_may_change_no_node(cluster, driver, as_driver):
    reply = patch_status(cluster, cluster.node, OFFER, query="?dryRun=All", token=service_account_token(driver))
    assert "only the node that its token is bound to" in denial(reply)


def test_others_are_not_confined(cluster, as_driver):
    reply = patch_status(cluster, cluster.node, {"status": {"capacity": {"cpu": "999"}}}, query="?dryRun=All")
    assert reply.status == 200, reply.text


def test_a_driver_may_delete_only_the_pods_of_its_own_node(cluster, driver, namespace):
    token = service_account_token(driver, "--bound-object-kind=Pod", f"--bound-object-name={driver.pod().name}")

    def delete(name, **placement):
        return cluster.request("DELETE", f"{namespace.create_pod(name, **placement).path}?dryRun=All", token=token)

    assert delete("here", nodeName=cluster.node).status == 200
    with made_up_node(cluster, "1Gi") as other:
        assert "only the node that its token is bound to" in denial(delete("there", nodeName=other))
    assert "only the node that its token is bound to" in denial(delete("nowhere", nodeSelector={"no": "node"}))
