"""The scheduler and kubelet, on a node whose budget sets what it offers."""

import pytest

from bulkhead.model import MIB
from tests.cluster.harness.admission import admitted
from tests.cluster.harness.commands import eventually
from tests.cluster.harness.pods import inline, pod_manifest
from tests.cluster.scheduling.admission import BUDGET, OPT_OUT_LABEL, RESOURCE, SCHEDULING_VALUES, requests_of
from tests.cluster.scheduling.nodes import made_up_node, offer, patch_status

CHART_VALUES = SCHEDULING_VALUES

WHOLE_NODE = {"scratch": inline(size=str(BUDGET - 8 * MIB))}


@pytest.fixture(autouse=True)
def _offering_its_budget(cluster, policed):
    eventually(lambda: offer(cluster, field="allocatable") == BUDGET, "the node to offer its budget")


def force_delete(pod):
    """The API forgets the pod at once, before kubelet has stopped it."""
    assert pod.cluster.request("DELETE", f"{pod.path}?gracePeriodSeconds=0").status == 200


def test_of_two_pods_that_fit_only_singly_the_second_waits_for_the_first(namespace):
    volumes = {"scratch": inline(size="128Mi")}
    first = namespace.create_pod("first", volumes).wait_running()
    second = namespace.create_pod("second", volumes)
    second.wait_unschedulable(f"Insufficient {RESOURCE}")
    assert second.phase == "Pending"
    assert "nodeName" not in second.get()["spec"]

    first.delete(wait=False)
    second.wait_running()


def test_a_pod_too_large_for_one_node_is_bound_to_another(cluster, namespace):
    with made_up_node(cluster, "10Gi") as roomy:
        anywhere = {"affinity": {}, "tolerations": [{"operator": "Exists"}]}
        fits, too_large = (namespace.create_pod(f"of-{n}", {"v": inline(size=f"{n}Gi")}, **anywhere) for n in (9, 10))
        try:
            assert eventually(lambda: fits.get()["spec"].get("nodeName"), "a binding") == roomy
            too_large.wait_unschedulable(f"Insufficient {RESOURCE}")
        finally:
            force_delete(fits)


def test_on_a_full_node_a_pod_replaces_one_that_is_just_finishing(namespace):
    """Each is bound as soon as the API counts the last one out, which can be before that one's volume is freed."""
    script = "until [ -e /scratch/done ]; do sleep 0.1; done"
    completing = namespace.create_pod("completing", WHOLE_NODE, script=script, restartPolicy="Never").wait_running()
    deleted = namespace.create_pod("deleted", WHOLE_NODE, script="sleep 86400")  # deaf to SIGTERM
    deleted.wait_unschedulable(f"Insufficient {RESOURCE}")
    completing.exec("touch", "/scratch/done", check=False)  # the container's end may cut this short
    deleted.wait_running()

    force_delete(deleted)
    namespace.create_pod("last", WHOLE_NODE).wait_running()


def test_running_pods_survive_a_kubelet_restart_on_a_full_node(cluster, lab, namespace):
    pod = namespace.create_pod("running", WHOLE_NODE).wait_running()
    pod.sh("echo kept > /scratch/file")
    container = pod.container_status()["containerID"]

    lab.restart_kubelet()
    # Kubelet admits pods in order of age, so it has judged the old pod once it runs a new one.
    namespace.create_pod("later").wait_running()
    assert pod.phase == "Running"
    assert pod.container_status()["containerID"] == container
    assert pod.sh("cat /scratch/file") == "kept"
    assert offer(cluster) == BUDGET


def test_what_an_uncounted_pod_holds_is_left_out_of_the_offer(cluster, namespace):
    namespace.label({OPT_OUT_LABEL: "true"})
    manifest = pod_manifest("uncounted", {"scratch": inline(size="64Mi")})
    eventually(lambda: requests_of(admitted(namespace, manifest)) == [0], "the label to count")
    pod = namespace.submit(manifest)
    eventually(lambda: offer(cluster) == BUDGET - 72 * MIB, "the offer to shrink")
    pod.delete(wait=False)
    eventually(lambda: offer(cluster) == BUDGET, "the offer to return")


def test_the_offer_is_restored_after_it_is_zeroed(cluster):
    zero = {RESOURCE: "0"}
    zeroed = patch_status(cluster, cluster.node, {"status": {"capacity": zero, "allocatable": zero}})
    assert zeroed.json()["status"]["capacity"][RESOURCE] == "0"
    eventually(lambda: offer(cluster) == BUDGET, "the offer to return")
