"""Generic ephemeral volumes, with the real external-provisioner as the chart's sidecar."""

import json
import time

import pytest

from bulkhead.model import GIB, MIB
from bulkhead.quantity import quantity_bytes
from tests.cluster.harness import images
from tests.cluster.harness.commands import eventually
from tests.cluster.harness.examples import capacity_shown, start_example
from tests.cluster.harness.manual import snippet
from tests.cluster.harness.pods import claim, ephemeral, inline
from tests.support.needs import outside_program

CLASSES = {"disk": "bulkhead-disk", "memory": "bulkhead-memory"}


@pytest.fixture(scope="module")
def driver(request, release, scratch):
    claims = {"enabled": True}
    if release.cluster.is_lab:  # any other cluster pulls the chart's own choice of image
        archive = scratch / "provisioner.tar"
        images.wrap_program(outside_program("csi-provisioner"), "localhost/csi-provisioner:test", archive)
        request.getfixturevalue("lab").load_image(archive)
        claims["provisioner"] = {"image": {"repository": "localhost/csi-provisioner", "tag": "test"}}
    release.configure({"claims": claims, "diskBudget": "1Gi", "memoryBudget": "512Mi"})
    release.wait_until_empty()
    yield release
    release.wait_until_empty()  # only the sidecar can delete a claim's volume
    eventually(lambda: not volumes_of(release), "the PersistentVolumes to go")


def volumes_of(driver):
    found = driver.cluster.read("/api/v1/persistentvolumes").json()["items"]
    return [volume for volume in found if volume["spec"].get("csi", {}).get("driver") == driver.driver_name]


def capacities(driver):
    """By class, on the tests' node."""
    found = driver.cluster.read(f"/apis/storage.k8s.io/v1/namespaces/{driver.namespace}/csistoragecapacities").json()
    here = {f"{driver.driver_name}/node": driver.cluster.node}
    return {
        each["storageClassName"]: quantity_bytes(each["capacity"])
        for each in found["items"]
        if each["nodeTopology"]["matchLabels"] == here
    }


def wait_for_capacities(driver, expected):
    def reached():
        assert capacities(driver) == expected
        return True

    eventually(reached, "CSIStorageCapacity to follow")


def test_a_claim_is_bounded_and_its_space_is_counted_and_comes_back(driver, namespace):
    empty = eventually(lambda: len(found := capacities(driver)) == 2 and found, "a capacity for each class")
    assert 0.8 * GIB < empty["bulkhead-disk"] <= GIB
    assert empty["bulkhead-memory"] == 512 * MIB

    pod = namespace.create_pod("app", {name: ephemeral(CLASSES[name], "64Mi") for name in CLASSES}).wait_running()
    assert [pod.mount(f"/{name}")[1] for name in CLASSES] == ["ext4", "tmpfs"]
    for name in CLASSES:
        assert 0.99 * 64 * MIB <= pod.fill(f"/{name}") <= 64 * MIB
    assert pod.phase == "Running"
    wait_for_capacities(driver, {"bulkhead-disk": empty["bulkhead-disk"] - 72 * MIB, "bulkhead-memory": 448 * MIB})

    pod.delete()
    wait_for_capacities(driver, empty)
    assert driver.stored() == []


def test_the_scheduler_holds_back_a_claim_that_fits_no_node(namespace):
    pod = namespace.create_pod("large", {"disk": ephemeral("bulkhead-disk", "2Gi")})
    pod.wait_unschedulable("did not have enough free storage")
    assert "nodeName" not in pod.get()["spec"]


def test_the_example_succeeds_and_keeps_its_claim_where_a_finished_pods_inline_volume_goes(driver, namespace):
    finished = namespace.create_pod("inline", {"v": inline(size="8Mi")}, script="true", restartPolicy="Never")
    assert capacity_shown(start_example(namespace, "claim-template")) == pytest.approx(256 * MIB, rel=0.01)
    finished.wait_for_phase("Succeeded")
    eventually(lambda: driver.metric("bulkhead_disk_reserved_bytes") == 264 * MIB, "only the claim to be charged")
    assert [each["status"]["phase"] for each in namespace.get("persistentvolumeclaims")] == ["Bound"]


def test_a_claims_files_follow_the_group_of_its_second_pod(namespace):
    def run_as(user, script):
        context = {"runAsUser": user, "runAsGroup": user, "fsGroup": user + 1}
        pod = namespace.create_pod(f"user-{user}", volumes, securityContext=context).wait_running()
        try:
            return [pod.sh(f"cd /{name}; {script}") for name in CLASSES]
        finally:
            pod.delete()

    namespace.apply(*(claim(CLASSES[name], "8Mi") | {"metadata": {"name": name}} for name in CLASSES))
    volumes = {name: {"persistentVolumeClaim": {"claimName": name}} for name in CLASSES}
    run_as(1000, "mkdir deep; echo first >deep/file")
    seen = run_as(2000, "echo second >>deep/file; touch deep/new; cat deep/file; stat -c %g . deep deep/file")
    assert [each.split() for each in seen] == [["first", "second", "2001", "2001", "2001"]] * 2


def test_two_claims_that_fit_only_apart_tie_their_pod_to_the_node(driver, namespace):
    driver.wait_until_empty()
    eventually(lambda: capacities(driver)["bulkhead-memory"] == 512 * MIB, "the capacity to come back")
    pod = namespace.create_pod("two", {name: ephemeral("bulkhead-memory", "300Mi") for name in ("a", "b")})

    def phases():
        return sorted(each["status"]["phase"] for each in namespace.get("persistentvolumeclaims"))

    eventually(lambda: namespace.events(reason="ProvisioningFailed"), "one claim to be refused")
    eventually(lambda: phases() == ["Bound", "Pending"], "the other to be bound")
    assert "nodeName" not in pod.get()["spec"]


def test_the_docs_free_the_persistent_volume_of_a_node_that_is_gone(cluster, lab, driver, namespace):
    pod = namespace.create_pod("app", {"v": ephemeral("bulkhead-memory", "8Mi")}).wait_running()
    real = cluster.get("persistentvolume", namespace.get("persistentvolumeclaim", "app-v")["spec"]["volumeName"])
    orphan = json.loads(json.dumps(real).replace(cluster.node, "gone").replace(real["metadata"]["name"], "orphan"))
    orphan["metadata"] = {field: orphan["metadata"][field] for field in ("name", "annotations", "finalizers")}
    orphan["spec"]["csi"]["volumeHandle"] = "on-the-node-that-is-gone"
    del orphan["spec"]["claimRef"]
    cluster.apply(orphan)
    assert cluster.kubectl("delete", "persistentvolume", "orphan", "--timeout=2s", check=False).returncode != 0
    lab.sh(snippet("troubleshooting.md", "finalizers").replace("NAME", "orphan"))
    assert cluster.get("persistentvolume", "orphan") is None
    pod.delete()


def test_the_sidecar_is_refused_nothing_that_it_asks_for(driver):
    driver.wait_until_empty()
    log = driver.pod().logs("provisioner")
    assert "Started provisioner controller" in log
    assert [line for line in log.splitlines() if "forbidden" in line and "being terminated" not in line] == []


def test_claims_are_served_without_capacity_tracking(driver, namespace):
    driver.configure(driver.values | {"claims": driver.values["claims"] | {"capacityTracking": False}})
    eventually(lambda: not capacities(driver), "the old pod's capacities to go")
    pod = namespace.create_pod("app", {"disk": ephemeral("bulkhead-disk", "8Mi")}).wait_running()
    assert pod.mount("/disk")[1] == "ext4"
    assert not capacities(driver)


@pytest.fixture
def growing(request, driver, scratch):
    claims = {"storageClasses": {"xfs": {"parameters": {"csi.storage.k8s.io/fstype": "xfs"}}}}
    if driver.cluster.is_lab:
        images.wrap_program(outside_program("csi-resizer"), "localhost/csi-resizer:test", scratch / "resizer.tar")
        request.getfixturevalue("lab").load_image(scratch / "resizer.tar")
        (scratch / "resizer.tar").unlink()
        claims["resizer"] = {"image": {"repository": "localhost/csi-resizer", "tag": "test"}}
    driver.configure(driver.values | {"claims": driver.values["claims"] | claims, "growth": {"enabled": True}})
    return driver


def ask_for(namespace, name, size):
    patch = json.dumps({"spec": {"resources": {"requests": {"storage": size}}}})
    namespace.cluster.kubectl("patch", "pvc", f"--namespace={namespace.name}", name, f"--patch={patch}")


def touch(pod):
    """Kubelet looks at a pod's claims once a minute, or when the pod changes."""
    annotation = f"test/now={time.time()}"
    return pod.cluster.kubectl("annotate", "pod", f"--namespace={pod.namespace}", pod.name, "--overwrite", annotation)


def wait_until_grown(namespace, pod, name, size):
    def grown():
        touch(pod)
        assert namespace.get("pvc", name)["status"]["capacity"]["storage"] == size
        return True

    eventually(grown, f"{name} to grow", interval=1)


def test_claims_grow_by_their_storage_request(growing, namespace):
    sizes = {"memory": (16, 48), "xfs": (300, 400)}
    volumes = {name: ephemeral(f"bulkhead-{name}", f"{first}Mi") for name, (first, _) in sizes.items()}
    pod = namespace.create_pod("app", volumes).wait_running()
    for name, (_, size) in sizes.items():
        ask_for(namespace, f"app-{name}", f"{size}Mi")
    for name, (_, size) in sizes.items():
        wait_until_grown(namespace, pod, f"app-{name}", f"{size}Mi")
        assert 0.97 * size * MIB <= pod.fill(f"/{name}") <= size * MIB
    log = growing.cluster.kubectl("logs", f"--namespace={growing.namespace}", "deployment/bulkhead-resizer").stdout
    assert "forbidden" not in log


@pytest.mark.parametrize("lowered", ["under its pod", "while a new pod waits"])
def test_a_claim_that_asked_for_far_too_much_recovers_when_its_request_is_lowered(growing, namespace, lowered):
    namespace.apply(claim("bulkhead-xfs", "300Mi"))
    volumes = {"data": {"persistentVolumeClaim": {"claimName": "data"}}}
    pod = namespace.create_pod("first", volumes).wait_running()
    pod.sh("echo kept >/data/file")
    ask_for(namespace, "data", "200Gi")
    eventually(lambda: touch(pod) and pod.events("VolumeNotGrown"), "the refusal", interval=1)
    pod.wait_for_event("VolumeResizeFailed", "can never fit")
    if lowered == "while a new pod waits":
        pod.delete()
        pod = namespace.create_pod("second", volumes)
        pod.wait_for_event("FailedMount", "ask for less")
    ask_for(namespace, "data", "400Mi")
    wait_until_grown(namespace, pod, "data", "400Mi")
    assert pod.wait_running().sh("cat /data/file") == "kept"
    assert pod.fill("/data") > 0.97 * 400 * MIB
    pod.delete()
    namespace.cluster.kubectl("delete", "pvc", f"--namespace={namespace.name}", "data")
    growing.wait_until_empty()
