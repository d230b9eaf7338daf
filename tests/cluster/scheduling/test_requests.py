"""The request that a pod gets for its volumes, and cannot do without."""

import pytest
import yaml

from bulkhead.model import GIB, MIB
from tests.cluster.harness.admission import admitted, denial, dry_run
from tests.cluster.harness.commands import eventually
from tests.cluster.harness.manual import snippet
from tests.cluster.harness.pods import BUSYBOX, claim, inline, pod_manifest
from tests.cluster.scheduling.admission import OPT_OUT_LABEL, RESOURCE, SCHEDULING_VALUES, policies_only, requests_of

CHART_VALUES = SCHEDULING_VALUES
CHARGE = 72 * MIB  # of the volume in `pod_requesting`


def pod_requesting(*amounts, init=None, sidecar=None, driver="bulkhead.csi"):
    """A pod with a 64Mi volume, and a container for each amount."""

    def container(name, amount, **fields):
        resources = {"limits": {f"{driver}/disk": amount}} if amount else {}
        return {"name": name, "image": BUSYBOX, "resources": resources, **fields}

    return pod_manifest(
        "pod",
        {"scratch": inline(size="64Mi", driver=driver)},
        containers=[container(f"app{number}", amount) for number, amount in enumerate(amounts)],
        initContainers=[container("init", init), container("sidecar", sidecar, restartPolicy="Always")],
    )


@pytest.fixture(scope="module")
def manual(policed, driver):
    """The chart as on a cluster without MutatingAdmissionPolicy."""
    with policies_only(policed, driver, "manual", {"scheduling": {"enabled": True, "addRequests": False}}) as release:
        yield release.driver_name


def test_the_request_is_the_sum_of_the_disk_volumes_mounted_or_not(policed):
    volumes = {
        "ext4": inline(size="1.5Gi"),
        "xfs": inline(size="300Mi", fs_type="xfs"),
        "memory": inline(size="1Gi", medium="Memory"),
        "foreign": inline(size="1Gi", driver="other.csi"),
        "empty": {"emptyDir": {"sizeLimit": "1Gi"}},
    }
    pod = admitted(policed, pod_manifest("pod", volumes, container={"volumeMounts": []}))
    assert pod["spec"]["containers"][0]["resources"] == {
        "requests": {RESOURCE: "1940Mi"},
        "limits": {RESOURCE: "1940Mi"},
    }
    assert pod["status"]["qosClass"] == "BestEffort"


def test_the_rest_of_the_container_is_kept(policed):
    twice = [{"name": "LEVEL", "value": "1"}, {"name": "LEVEL", "value": "2"}]
    container = {"env": twice, "resources": {"requests": {"cpu": "10m"}}}
    pod = admitted(policed, pod_manifest("pod", {"scratch": inline(size="64Mi")}, container=container))
    (main,) = pod["spec"]["containers"]
    assert main["resources"] == {"requests": {"cpu": "10m", RESOURCE: "72Mi"}, "limits": {RESOURCE: "72Mi"}}
    assert main["env"] == twice


@pytest.mark.parametrize("size", ["64Mi", "100M", "1.1Pi", "7Ei"])
def test_a_copy_of_an_admitted_pod_gets_nothing_more(policed, size):
    manifest = pod_manifest("pod", {"a": inline(size=size), "b": inline(size=size)})
    once = admitted(policed, manifest)["spec"]
    assert admitted(policed, manifest | {"spec": once})["spec"] == once


@pytest.mark.parametrize(
    ("pod", "requests"),
    [
        (pod_requesting("0"), [CHARGE]),
        (pod_requesting(str(CHARGE - 1)), [CHARGE]),
        (pod_requesting("1Gi"), [GIB]),
        (pod_requesting(None, "72Mi"), [0, CHARGE]),
        (pod_requesting("1", "1001"), [CHARGE - 1001, 1001]),
        (pod_requesting(None, sidecar="70Mi"), [2 * MIB]),
        (pod_requesting("2Mi", init="70Mi"), [CHARGE]),
    ],
    ids=["zero", "a byte short", "more", "enough elsewhere", "part elsewhere", "sidecar", "init container"],
)
def test_a_request_is_raised_to_the_charge_and_never_lowered(policed, pod, requests):
    assert requests_of(admitted(policed, pod)) == requests


@pytest.mark.parametrize(
    "volumes",
    [{}, {"v": {"emptyDir": {}}}, {"v": inline(size="1Gi", medium="Memory")}, {"v": inline(x="?", driver="other.csi")}],
    ids=["no volume", "emptyDir", "Memory", "another driver"],
)
def test_other_pods_are_left_alone(policed, volumes):
    assert admitted(policed, pod_manifest("pod", volumes))["spec"]["containers"][0]["resources"] == {}


def test_a_namespace_outside_the_selector_is_not_counted_but_still_checked(policed, namespace):
    namespace.label({OPT_OUT_LABEL: "true"})
    eventually(lambda: requests_of(admitted(namespace, pod_requesting(None))) == [0], "the label to count")
    assert "write 64Mi" in denial(dry_run(namespace, pod_manifest("pod", {"v": inline(size="64MiB")})))


@pytest.mark.parametrize(
    "pod",
    [pod_requesting(str(2**64)), pod_requesting("5Pi", "5Pi"), pod_requesting(None, init=str(2**64))],
    ids=["one container", "two containers", "init container"],
)
def test_a_request_too_large_for_the_scheduler_to_count_is_refused(policed, pod):
    assert "not between 0 and 8Pi" in denial(dry_run(policed, pod))


def test_a_thousand_volumes_are_added_up_and_more_are_refused(policed):
    volumes = {f"v{number}": inline(size="1.5Mi") for number in range(1000)}
    assert requests_of(admitted(policed, pod_manifest("pod", volumes))) == [9500 * MIB]
    assert "at most 1000" in denial(dry_run(policed, pod_manifest("pod", volumes | {"extra": {"emptyDir": {}}})))


def test_that_limit_does_not_touch_other_pods(policed):
    pod = admitted(policed, pod_manifest("pod", {f"v{number}": {"emptyDir": {}} for number in range(1001)}))
    assert len(pod["spec"]["volumes"]) == 1001


def test_a_pod_that_is_too_costly_to_read_does_not_go_uncounted(policed):
    volumes = {f"v{number}": inline(size="1Mi".center(4096), medium=" " * 4096) for number in range(300)}
    assert "cost" in denial(dry_run(policed, pod_manifest("pod", volumes)))


@pytest.mark.parametrize(
    "amounts",
    [{}, {"app": str(CHARGE - 1)}, {"app": "36Mi", "init": "36Mi"}],
    ids=["nothing", "a byte short", "half in an init container"],
)
def test_without_the_mutation_a_short_request_is_refused_with_the_line_to_add(policed, manual, amounts):
    pod = pod_requesting(amounts.get("app"), init=amounts.get("init"), driver=manual)
    assert f"`resources: {{limits: {{{manual}/disk: 72Mi}}}}`" in denial(dry_run(policed, pod))


def test_without_the_mutation_a_request_may_be_spread_over_containers(policed, manual):
    pod = admitted(policed, pod_requesting("1", str(CHARGE - MIB - 1), sidecar="1Mi", driver=manual))
    assert requests_of(pod, f"{manual}/disk") == [1, CHARGE - MIB - 1]


def test_a_quota_refuses_the_pod_that_would_pass_it(policed, namespace):
    limit = {f"requests.{RESOURCE}": "100Mi"}
    namespace.apply(
        {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "disk"}, "spec": {"hard": limit}}
    )
    eventually(lambda: namespace.get("resourcequota", "disk")["status"].get("used"), "the quota to be in force")
    namespace.create_pod("first", {"scratch": inline(size="64Mi")}, schedulingGates=[{"name": "test/never"}])

    admitted(namespace, pod_manifest("fits", {"scratch": inline(size="20Mi")}))
    refused = dry_run(namespace, pod_manifest("too-much", {"scratch": inline(size=str(20 * MIB + 1))}))
    assert refused.status == 403
    assert f"exceeded quota: disk, requested: requests.{RESOURCE}=28676Ki" in refused.json()["message"]


def test_the_quota_of_the_docs_binds_inline_volumes_and_claims_of_each_class(policed, namespace):
    namespace.apply(yaml.safe_load(snippet("capacity.md", "ResourceQuota")))
    eventually(lambda: namespace.get("resourcequota", "scratch")["status"].get("used"), "the quota to be in force")
    for size, status in {"1Gi": 201, "1Ti": 403}.items():
        claims = [claim(f"bulkhead-{medium}", size) for medium in ("disk", "memory")]
        for manifest in (pod_manifest("pod", {"v": inline(size=size)}), *claims):
            assert dry_run(namespace, manifest).status == status, manifest


def test_an_unreserved_volume_adds_nothing_to_the_request(policed):
    unreserved = {"large": inline(size="4Ti", reserve="false")}
    assert admitted(policed, pod_manifest("pod", unreserved))["spec"]["containers"][0]["resources"] == {}
    assert requests_of(admitted(policed, pod_manifest("pod", unreserved | {"small": inline(size="64Mi")}))) == [CHARGE]


def test_where_unreserved_volumes_are_off_asking_for_one_makes_nothing_cheaper(policed, driver):
    """With no check of the attributes, the request is all that the API server asks for."""
    with policies_only(policed, driver, "reserving", {"validation": {"enabled": False}}) as release:
        pod = pod_manifest("pod", {"v": inline(size="64Mi", reserve="false", driver=release.driver_name)})
        assert requests_of(admitted(policed, pod), f"{release.driver_name}/disk") == [CHARGE]
