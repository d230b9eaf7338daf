"""The start-up taint, on a node whose driver comes late. Each change by a driver's token is a dry run."""

import pytest

from tests.cluster.harness.admission import denial
from tests.cluster.harness.commands import eventually
from tests.cluster.harness.pods import inline
from tests.cluster.scheduling.nodes import made_up_node

pytestmark = pytest.mark.usefixtures("lab")

DRIVER = "bulkhead-late.csi"
STARTUP = {"key": f"{DRIVER}/agent-not-ready", "effect": "NoSchedule"}
OTHER = {"key": "example.com/other", "value": "kept", "effect": "PreferNoSchedule"}


def patch(cluster, change, node=None, **options):
    path = f"/api/v1/nodes/{node or cluster.node}{'?dryRun=All' if options else ''}"
    return cluster.request("PATCH", path, change, content_type="application/merge-patch+json", **options)


def set_taints(cluster, *taints):
    assert patch(cluster, {"spec": {"taints": taints}}).status == 200


def taints_of(cluster):
    return cluster.read(f"/api/v1/nodes/{cluster.node}").json()["spec"].get("taints")


@pytest.fixture(scope="module")
def arrival(cluster, driver, module_namespace):
    """A pod that waits for the taint, and the release that then comes. Its values tolerate nothing."""
    values = {"startupTaint": {"enabled": True}, "dataDir": "/var/lib/late-data", "tolerations": []}
    set_taints(cluster, OTHER, STARTUP)
    try:
        pod = module_namespace.create_pod("early", {"v": inline(size="8Mi", driver=DRIVER)})
        pod.wait_unschedulable("untolerated taint")
        with driver.another("bulkhead-late", values) as late:
            yield pod.wait_running(), late
            pod.delete()
    finally:
        set_taints(cluster)


@pytest.fixture(scope="module")
def as_driver(cluster, arrival):
    _, late = arrival
    bound = ["--bound-object-kind=Pod", f"--bound-object-name={late.pod().name}"]
    token = cluster.kubectl("create", "token", late.name, f"--namespace={late.namespace}", *bound).stdout.strip()
    return lambda change, node=None: patch(cluster, change, node, token=token)


def test_a_pod_starts_at_kubelets_first_try_and_other_taints_stay(cluster, arrival):
    pod, _ = arrival
    assert pod.events("FailedMount") == []
    assert taints_of(cluster) == [OTHER]


def test_a_taint_that_comes_later_goes_too(cluster, arrival):
    set_taints(cluster, STARTUP, OTHER)
    eventually(lambda: taints_of(cluster) == [OTHER], "the taint to go")


@pytest.mark.parametrize(
    "change",
    [
        {"spec": {"taints": []}},
        {"spec": {"taints": [OTHER, STARTUP]}},
        {"spec": {"taints": [OTHER | {"effect": "NoExecute"}]}},
        {"spec": {"unschedulable": True}},
        {"metadata": {"labels": {"tier": "trusted"}}},
        {"metadata": {"annotations": None}},
        {"metadata": {"finalizers": ["example.com/hold"]}},
    ],
    ids=str,
)
def test_a_driver_may_change_nothing_else(as_driver, change):
    assert f"may only remove the taint {STARTUP['key']}" in denial(as_driver(change))


def test_a_driver_cannot_reach_the_status(as_driver):
    assert as_driver({"status": {"capacity": {"cpu": "999"}}}).json()["status"]["capacity"]["cpu"] != "999"


def test_a_driver_may_not_change_another_node(cluster, as_driver):
    with made_up_node(cluster, "1Mi") as other:
        assert "only the node that its token is bound to" in denial(as_driver({"spec": {"taints": []}}, other))
