"""The shipped chart and image on a cluster of two nodes: the lab's own, and an emulated one on which the pods run."""

import shutil

import pytest

from bulkhead import __version__
from bulkhead.model import MIB
from bulkhead.quantity import quantity_bytes
from tests.cluster.harness import images
from tests.cluster.harness.admission import admitted
from tests.cluster.harness.pods import ephemeral, inline, pod_manifest, throwaway_namespace
from tests.cluster.harness.release import CHART
from tests.cluster.harness.writers import Writer
from tests.cluster.scheduling.admission import RESOURCE
from tests.support.adoption import ADOPT, ADOPTED, DEFAULT_SIZE, GATE, HEADROOM, empty_dir
from tests.support.needs import outside_program
from tests.support.release import COMMITS, since
from tests.support.waiting import wait_until
from tests.vm.harness.guest import OTHER_CORE, booted

pytestmark = OTHER_CORE

LAB_NODE = "lab-node"
BUDGET = 1024 * MIB
PROVISIONER_IMAGE = "localhost/csi-provisioner:test"
SHARED_VALUES = {"diskBudget": str(BUDGET), "maxUnavailable": "100%"}
VALUES = SHARED_VALUES | {feature: {"enabled": True} for feature in ("unreserved", "adopt", "scheduling", "growth")}
if HAS_CLAIMS := bool(shutil.which("csi-provisioner")):
    sidecar = {"image": {"repository": "localhost/csi-provisioner", "tag": "test"}}
    VALUES["claims"] = {"enabled": True, "provisioner": sidecar, "resizer": {"image": {"pullPolicy": "Never"}}}

DURABLE = {
    "ext4": inline(size="64Mi"),
    "xfs": inline(size="300Mi", fs_type="xfs"),
    "unreserved": inline(size="1Gi", reserve="false"),
    "adopted": empty_dir(),
    "sized": empty_dir("500Mi"),
} | ({"claim": ephemeral("bulkhead-disk", "64Mi")} if HAS_CLAIMS else {})
FLEETING = {"memory": inline(size="64Mi", medium="Memory"), "unsafe": inline(size="64Mi", crashSafe="false")}
DATA_DIR = "/var/lib/kubelet/bulkhead"


def slowly(probe, what):
    return wait_until(probe, what, timeout=600, interval=1)


@pytest.fixture(scope="module")
def guest(lab, scratch, releases):
    archives = [scratch / f"{version}.tar" for version in COMMITS]
    for version, archive in zip(COMMITS, archives, strict=True):
        images.build_driver(archive, releases(version).source, f"localhost/bulkhead:{version}")
    if HAS_CLAIMS:
        archives.append(scratch / "provisioner.tar")
        images.wrap_program(outside_program("csi-provisioner"), PROVISIONER_IMAGE, archives[-1])
    for archive in archives:
        lab.load_image(archive)
    listed = " ".join(map(str, [scratch / "driver.tar", *archives]))
    with booted(scratch / "vm", "6.1", LAB=lab.directory, VM_IMAGES=listed, VM_MEMORY=3072) as guest:
        yield guest


@pytest.fixture
def driver(release, cluster):
    release.configure(VALUES)

    def offers():
        offered = [node["status"]["allocatable"].get(RESOURCE, "0") for node in cluster.get("nodes")]
        return list(map(quantity_bytes, offered)) == [BUDGET] * 2

    slowly(offers, "each node offers its budget")
    return release


@pytest.fixture
def namespace(cluster, release, guest):
    """After each test, nothing of its volumes may be left on the emulated node."""
    with throwaway_namespace(cluster) as namespace:
        yield namespace

    def leftovers():
        assert (
            guest.sh(f"find {DATA_DIR} -mindepth 2; losetup --all; grep -e loop -e bulkhead- /proc/mounts | cat") == ""
        )
        return True

    slowly(leftovers, "nothing is left")


def preferring(node):
    term = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]}
    return {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": term}]}}


def adopt(namespace, default_size):
    namespace.cluster.kubectl("annotate", "namespace", namespace.name, f"{DEFAULT_SIZE}={default_size}")
    namespace.label({ADOPT: "all"})
    probe = pod_manifest("probe", {"v": empty_dir()})
    slowly(lambda: ADOPTED in admitted(namespace, probe)["metadata"].get("labels", {}), "adoption")


def wait_for_restart(pod, container):
    def has_restarted():
        status = pod.container_status()
        warnings = [event["message"] for event in pod.events() if event["type"] == "Warning"]
        assert status.get("containerID") != container, warnings
        return "running" in status["state"]

    slowly(has_restarted, f"{pod.name} runs again")


def node_of(pod):
    return pod.wait_running().get()["spec"]["nodeName"]


def grow(pod, **sizes):
    """In MiB."""
    annotation = "bulkhead.csi/grow=" + ",".join(f"{name}={size}Mi" for name, size in sizes.items())
    pod.cluster.kubectl("annotate", "--overwrite", "pod", f"--namespace={pod.namespace}", pod.name, annotation)
    for name in sizes:
        pod.wait_for_event("VolumeGrown", f'"{name}"')


def test_upgrades_through_each_release_lose_nothing_of_a_writing_pod(release, releases, namespace):
    def install(version):
        release.chart = releases(version).source / "deploy/chart"
        release.configure(SHARED_VALUES | {"image": {"tag": version}})
        assert f"bulkhead {version} serves" in release.logs()

    install("0.1.0")
    volumes = {name: DURABLE[name] for name in ("ext4", "xfs")} | FLEETING
    writer = Writer(namespace, "writer", volumes, pause=2)  # or it leaves the new driver too little processor to start
    writer.pod.wait_running()
    with writer.watched():
        install("0.2.0")
        later = namespace.create_pod("later", {"v": DURABLE["ext4"]}).wait_running()
        later.sh("echo kept >/v/file")
        install("0.3.0")
        release.chart = CHART
        release.configure(VALUES)
    assert f"bulkhead {__version__} serves" in release.logs()
    assert later.sh("cat /v/file") == "kept"
    assert f"fsynced files: {namespace.name}/later/v\n" in release.pod().exec("bulkhead", "doctor").stdout
    with writer.watched():
        assert len(writer.acknowledged) == 1, "the container was restarted"
    writer.assert_whole()
    grow(writer.pod, ext4=128, xfs=400, memory=128, unsafe=128)
    writer.assert_whole()
    assert {(each["state"], each["usedBytes"] > 0) for each in release.volumes()} == {("ready", True)}


@since("0.2.0")
def test_a_pod_that_a_release_adopted_runs_through_the_upgrade_and_a_reboot(release, released, namespace, guest):
    try:
        release.chart = released.source / "deploy/chart"
        release.configure(VALUES | {"image": {"tag": released.version}})
    finally:
        release.chart = CHART
    adopt(namespace, "64Mi")
    writer = Writer(namespace, "writer", {"tmp": empty_dir()}, pause=2)
    volumes = {each["name"]: each for each in writer.pod.wait_running().get()["spec"]["volumes"]}
    # Release 0.2.0 replaced the emptyDir with an inline volume. Later ones keep it, and add the gate.
    assert "csi" in volumes["tmp" if released.version == "0.2.0" else GATE]
    container = writer.pod.container_status()["containerID"]
    with writer.watched():
        release.configure(SHARED_VALUES)  # with no value for adoption, or for unreserved volumes
        assert writer.pod.container_status()["containerID"] == container
        guest.reboot()
    wait_for_restart(writer.pod, container)
    writer.assert_whole()
    writer.halt()
    assert writer.pod.fill("/tmp") <= 64 * MIB


def test_each_medium_and_an_adopted_emptydir_is_bounded_and_can_grow(driver, namespace):
    volumes = {
        "memory": inline(size="16Mi", medium="Memory"),
        "ext4": inline(size="16Mi"),
        "xfs": inline(size="300Mi", fs_type="xfs"),
        "unreserved": inline(size="16Mi", reserve="false"),
        "adopted": empty_dir(),
    }
    adopt(namespace, "16Mi")
    pod = namespace.create_pod("runaway", volumes).wait_running()
    for name in volumes:
        size = (300 if name == "xfs" else 16) * MIB
        assert 0.97 * size <= pod.fill(f"/{name}") <= size
    grow(pod, ext4=40, adopted=40)
    assert 0.99 * 40 * MIB <= pod.fill("/ext4") <= 40 * MIB
    assert 0.97 * 40 * MIB <= pod.fill("/adopted") <= 40 * MIB
    assert (pod.phase, pod.container_status()["restartCount"]) == ("Running", 0)
    assert "FAIL" not in driver.pod().exec("bulkhead", "doctor").stdout


@pytest.mark.parametrize("reserve", ["true", "false"])
def test_page_cache_and_io_are_charged_to_the_pod_and_not_to_the_driver(driver, namespace, guest, reserve):
    def figures(pod):
        cgroup = guest.sh(f"find /sys/fs/cgroup -maxdepth 3 -name '*{pod.uid.replace('-', '_')}.slice'")
        cached = int(guest.sh(f"grep '^file ' {cgroup}/memory.stat").split()[1])
        devices = [line.split() for line in guest.sh(f"cat {cgroup}/io.stat").splitlines()]
        written = [int(field[7:]) for line in devices for field in line if field.startswith("wbytes=")]
        return cached, max(written, default=0)

    pod = namespace.create_pod("writer", {"v": inline(size="128Mi", reserve=reserve)}).wait_running()
    before = figures(driver.pod())
    pod.sh("dd if=/dev/zero of=/v/file bs=1M count=96 conv=fsync")
    assert min(figures(pod)) >= 96 * MIB
    assert all(after - earlier < 16 * MIB for after, earlier in zip(figures(driver.pod()), before, strict=True))


def test_a_limit_on_io_holds_for_each_container_from_its_first_write(driver, namespace, guest):
    write = "time -f %e dd if=/dev/zero of=/v/file bs=64k count=80 oflag=direct 2>&1 | tail -n 1"
    first = pod_manifest("", {"v": {}}, script=write)["spec"]["containers"][0] | {"name": "first"}
    volumes = {"v": inline(size="16Mi", maxBandwidth="512Ki")}
    pod = namespace.create_pod("slow", volumes, initContainers=[first]).wait_running()
    guest.sh("systemctl daemon-reload")
    assert [float(pod.logs("first")), float(pod.sh(write))] == pytest.approx([10, 10], rel=0.1)
    assert driver.metric("bulkhead_volume_written_bytes_total", pod="slow") >= 10 * MIB
    pod.delete()
    assert guest.sh("cat /sys/fs/cgroup/kubepods.slice/io.max") == ""


def test_the_extended_resource_spreads_pods_that_would_rather_share_a_node(driver, namespace, guest):
    large = {"v": inline(size="600Mi")}
    pods = [namespace.create_pod(name, large, affinity=preferring(LAB_NODE)) for name in ("first", "second")]
    assert sorted(map(node_of, pods)) == [LAB_NODE, guest.name]
    namespace.create_pod("third", large, affinity={}).wait_unschedulable(f"2 Insufficient {RESOURCE}")


def test_a_claim_that_does_not_fit_is_scheduled_again_on_the_other_node(driver, namespace, guest):
    outside_program("csi-provisioner")

    def capacities():
        listed = driver.cluster.get("csistoragecapacities", namespace=driver.namespace)
        return [quantity_bytes(each["capacity"]) for each in listed if each["storageClassName"] == "bulkhead-disk"]

    # The scheduler hears of an inline volume only once a minute, so it nearly always tries the node that is full.
    for attempt in range(3):
        slowly(lambda: capacities() == [1016 * MIB] * 2, "both nodes are known to be empty")
        filler = namespace.create_pod("filler", {"v": inline(size="900Mi")}, nodeName=LAB_NODE).wait_running()
        pod = namespace.create_pod(
            f"p{attempt}", {"v": ephemeral("bulkhead-disk", "600Mi")}, affinity=preferring(LAB_NODE)
        )
        assert node_of(pod) == guest.name
        if any("no room in the node's budget" in event["message"] for event in namespace.events(f"{pod.name}-v")):
            return
        filler.delete()
        pod.delete()
    pytest.fail("the scheduler never tried the full node")


def test_a_drain_ends_the_pods_and_their_successors_start_on_the_other_node(driver, namespace, cluster, guest):
    volumes = {"disk": inline(size="16Mi"), "sparse": DURABLE["unreserved"], "memory": FLEETING["memory"]}
    template = pod_manifest("", volumes, labels={"app": "drained"}, affinity=preferring(guest.name))
    spec = {
        "selector": {"matchLabels": {"app": "drained"}},
        "template": {key: template[key] for key in ("metadata", "spec")},
    }
    namespace.apply({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "drained"}, "spec": spec})
    (first,) = slowly(namespace.pods, "its pod exists")
    assert node_of(first) == guest.name
    try:
        cluster.kubectl("drain", guest.name, "--ignore-daemonsets", timeout=600)
        (second,) = namespace.pods()
        assert node_of(second) == LAB_NODE
        assert driver.stored() == []
    finally:
        cluster.kubectl("uncordon", guest.name)


def test_a_reboot_and_power_cuts_keep_all_that_was_fsynced_and_leak_nothing(driver, namespace, guest):
    # The default headroom would raise the 4Mi emptyDirs to 128Mi, and so make them XFS in place of ext4.
    namespace.cluster.kubectl("annotate", "namespace", namespace.name, f"{HEADROOM}=100%")
    adopt(namespace, "1Gi")
    writer = Writer(namespace, "writer", DURABLE | FLEETING)
    grow(writer.pod.wait_running(), ext4=200, unreserved=2048)

    def cut_while_volumes_are_made(name):
        kinds = [inline(size="8Mi"), inline(size="1Gi", reserve="false"), inline(size="8Mi", medium="Memory")]
        kinds.append(empty_dir("4Mi"))
        begun.append(namespace.create_pod(name, {f"v{number}": kinds[number % 4] for number in range(12)}))
        guest.sh(f'until set -- {DATA_DIR}/inline/*/pending.json; [ -e "$1" ]; do sleep 0.05; done')
        guest.cut_power()
        guest.power_on()

    begun = []
    for interrupt in (lambda name: guest.reboot(), cut_while_volumes_are_made, cut_while_volumes_are_made):
        runs, container = len(writer.acknowledged), writer.pod.container_status()["containerID"]
        with writer.watched():
            interrupt(f"begun-{len(begun)}")
        assert len(writer.acknowledged) == runs + 1
        wait_for_restart(writer.pod, container)
        writer.assert_whole(DURABLE)
        assert not writer.acknowledged.keys() & set(writer.pod.sh("ls /memory /unsafe").split())
        if begun:
            assert begun[-1].wait_running().fill("/v0") <= 8 * MIB
            assert all(begun[-1].mount(f"/v{number}")[0].startswith("/dev/loop") for number in (3, 7, 11))
            begun[-1].delete()
    assert [each["state"] for each in driver.volumes()] == ["ready"] * len(writer.volumes)
    assert not driver.metric("bulkhead_volume_abnormal")
