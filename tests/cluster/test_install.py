"""What an administrator does: install, check, get it wrong, and try the examples."""

import json
import re
from contextlib import ExitStack

import pytest

from bulkhead.model import MIB
from tests.cluster.harness.commands import eventually
from tests.cluster.harness.examples import EXAMPLES, capacity_shown, start_example
from tests.cluster.harness.manual import snippet
from tests.cluster.harness.pods import inline
from tests.support.chart import DEPLOY, render

INLINE_EXAMPLES = {"build-scratch": 1024 * MIB, "restricted-tmp": 64 * MIB, "shared-memory": 256 * MIB}

NODE_DIRECTORIES = """
ln -s kubelet /var/lib/linked-kubelet
mkdir /var/lib/private-kubelet
mount --bind --make-private /var/lib/private-kubelet /var/lib/private-kubelet
"""


@pytest.fixture(scope="module")
def others(lab, driver):
    """Further releases beside the working one, installed together."""
    wanted = {
        "bulkhead-second": {"dataDir": "/var/lib/second-disk", "kubeletCA": (lab.directory / "tls.crt").read_text()},
        "bulkhead-same-dir": {},
        "bulkhead-missing": {"kubeletDir": "/var/lib/k0s/kubelet"},
        "bulkhead-linked": {"kubeletDir": "/var/lib/linked-kubelet", "dataDir": "/var/lib/linked-data"},
        "bulkhead-private": {"kubeletDir": "/var/lib/private-kubelet"},
        "bulkhead-one-way": {"dataDir": "/var/lib/one-way-data"},
    }
    lab.sh(NODE_DIRECTORIES)
    with ExitStack() as stack:
        stack.callback(lab.sh, "umount /var/lib/private-kubelet")
        yield {
            name.removeprefix("bulkhead-"): stack.enter_context(driver.another(name, wanted[name])) for name in wanted
        }


def last_words(release, *, is_registered=False):
    """What `kubectl describe pod` shows for a driver that will not start."""

    def message():
        status = release.pod().container_status("driver")
        return (status.get("lastState") or status.get("state", {})).get("terminated", {}).get("message")

    text = eventually(message, f"{release.name} to give up")
    assert "Traceback" not in text
    assert release.registered() == is_registered
    return text


@pytest.fixture(scope="module")
def example_pods(module_namespace):
    pods = {name: start_example(module_namespace, name) for name in INLINE_EXAMPLES if name != "restricted-tmp"}
    module_namespace.label({"pod-security.kubernetes.io/enforce": "restricted"})
    return pods | {"restricted-tmp": start_example(module_namespace, "restricted-tmp")}


def test_every_example_is_run():
    # See test_claims.py, tests/unit/chart/test_kyverno.py, test_production.py and own_lab/test_trial.py.
    elsewhere = {"claim-template", "kyverno-adopt", "production-values", "bounded-namespace", "runaways"}
    assert {path.stem for path in EXAMPLES.iterdir()} == {*INLINE_EXAMPLES, *elsewhere}


@pytest.mark.parametrize(("name", "size"), INLINE_EXAMPLES.items())
def test_an_example_succeeds_in_a_volume_of_its_size(example_pods, name, size):
    assert capacity_shown(example_pods[name]) == pytest.approx(size, rel=0.01)


def test_doctor_finds_nothing_wrong_under_kubectl_exec(driver):
    report = driver.pod().exec("bulkhead", "doctor").stdout
    for subject in ("loop", "mkfs", "propagat", driver.pod().sh("echo $BULKHEAD_DATA_DIR")):
        assert subject in report
    assert re.findall(r"^(\w+) +(?:API|rights|kubelet's summary) ", report, re.MULTILINE) == ["ok"] * 3, report
    assert re.search(r"^ok +holders +The largest holders .*other files of the node", report, re.MULTILINE), report


def test_the_api_server_accepts_the_plain_manifests(cluster):
    done = cluster.kubectl("apply", "--dry-run=server", "--kustomize", DEPLOY)
    assert "daemonset.apps/bulkhead created" in done.stdout


def test_a_second_apply_of_the_rendered_chart_changes_no_policy(cluster, lab):
    features = ("adopt", "claims", "growth", "scheduling", "startupTaint", "networkPolicy")
    values = {"driverName": "twice.csi"} | {name: {"enabled": True} for name in features}
    served = "--api-versions=admissionregistration.k8s.io/v1beta1/MutatingAdmissionPolicy"
    manifests = render(values, "--kube-version=1.34.0", served, "--namespace=default", release="twice")
    policies = json.dumps(
        {"apiVersion": "v1", "kind": "List", "items": [it for it in manifests if "Policy" in it["kind"]]}
    )
    try:
        cluster.kubectl("apply", "-f-", stdin=policies)
        lines = cluster.kubectl("apply", "-f-", stdin=policies).stdout.splitlines()
    finally:
        cluster.kubectl("delete", "--ignore-not-found", "--wait=false", "-f-", stdin=policies)
    assert len(lines) > 20
    assert [line for line in lines if not line.endswith(" unchanged")] == []


def test_a_wrong_kubelet_dir_stops_the_driver_and_names_the_value(others):
    message = last_words(others["missing"])
    assert "/var/lib/k0s/kubelet" in message
    assert "kubeletDir" in message


def test_a_link_to_the_kubelet_dir_never_gives_an_unbounded_directory(others, namespace):
    linked = others["linked"]
    linked.wait_ready()
    pod = namespace.create_pod("app", {"v": inline(size="8Mi", driver=linked.driver_name)})
    assert "/var/lib/linked-kubelet" in pod.wait_for_event("FailedMount", "kubeletDir")["message"]
    assert pod.phase == "Pending"
    pod.delete()


def test_a_kubelet_dir_that_the_node_does_not_share_stops_the_container(others):
    assert (
        "/var/lib/private-kubelet" in others["private"].pod().wait_for_event("Failed", "not a shared mount")["message"]
    )


def test_a_mount_without_propagation_stops_the_new_driver_and_the_old_one_carries_on(cluster, others):
    release = others["one-way"]
    release.wait_ready()
    mount = "/spec/template/spec/containers/0/volumeMounts/0/mountPropagation"
    patch = [{"op": "replace", "path": mount, "value": "HostToContainer"}]
    path = f"/apis/apps/v1/namespaces/{release.namespace}/daemonsets/{release.name}"
    assert cluster.request("PATCH", path, patch, content_type="application/json-patch+json").status == 200
    assert "Bidirectional" in last_words(release, is_registered=True)


def test_a_second_instance_on_the_same_data_dir_is_refused(others):
    assert "/var/lib/kubelet/bulkhead" in last_words(others["same-dir"])


def test_a_second_instance_keeps_its_volumes_in_its_own_data_dir(driver, others, namespace):
    second = others["second"]
    second.wait_ready()
    volumes = {"first": inline(size="8Mi"), "second": inline(size="16Mi", driver=second.driver_name)}
    pod = namespace.create_pod("app", volumes).wait_running()
    assert 15 * MIB < pod.fill("/second") <= 16 * MIB
    assert driver.metric("bulkhead_volume_capacity_bytes", namespace=namespace.name) == 8 * MIB
    (stored,) = second.stored()
    assert stored.startswith("/var/lib/second-disk/")
    pod.delete()
    assert second.stored() == []


def test_the_images_own_python_reads_lists_that_arrive_in_many_pieces(others):
    """The unit tests may run on a later Python than the image has."""
    second = others["second"]
    second.pod().delete()  # the next one lists all the others' pods
    second.wait_ready()
    eventually(lambda: second.metric("bulkhead_kubelet_summary_available"), "kubelet's summary to be read")
    assert "unreadable answer" not in second.logs()


def test_kubelets_authority_reaches_the_driver(lab, others):
    second = others["second"]
    second.wait_ready()
    assert second.pod().sh('cat "$BULKHEAD_KUBELET_CA_FILE"') == (lab.directory / "tls.crt").read_text().strip()


def test_the_uninstall_steps_clear_what_stays_on_a_node(cluster, lab, driver):
    def leftovers():
        node = cluster.get("node", cluster.node)
        return [key for key in [*node["metadata"]["labels"], *node["status"]["capacity"]] if "gone.csi" in key]

    change = '{"metadata": {"labels": {"gone.csi/node": "a"}}, "status": {"capacity": {"gone.csi/disk": "1"}}}'
    cluster.kubectl("patch", "node", cluster.node, "--subresource=status", f"--patch={change}")
    assert leftovers() == ["gone.csi/node", "gone.csi/disk"]
    for _ in range(2):  # the second time there is nothing to clear
        lab.sh(snippet("production.md", "--subresource=status").replace("bulkhead.csi", "gone.csi"))
        assert leftovers() == []
