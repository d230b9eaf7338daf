"""What a pod sees of an inline volume."""

from pathlib import Path

import pytest

from bulkhead.model import MIB
from tests.cluster.harness.commands import eventually
from tests.cluster.harness.disks import spare_loop_device
from tests.cluster.harness.pods import inline

# As on a cluster without admission policies, so that a bad volume reaches the driver.
CHART_VALUES = {"validation": {"enabled": False}}

SIZE_KEY = "csi.storage.k8s.io/size"
BOTH_MEDIA = {"disk": inline({SIZE_KEY: "67108864"}), "memory": inline({SIZE_KEY: "67108864"}, medium="Memory")}
on_both_media = pytest.mark.parametrize("volume", BOTH_MEDIA)


@pytest.fixture(scope="module")
def pods(module_namespace):
    create = module_namespace.create_pod
    private = {"disk": inline(size="8Mi", mode="0770"), "memory": inline(size="8Mi", mode="0770", medium="Memory")}
    views = [{"name": name, "mountPath": f"/{name}"} for name in BOTH_MEDIA]
    views += [{"name": name, "mountPath": f"/part-of-{name}", "subPath": "part"} for name in BOTH_MEDIA]
    read_only = {name: {"csi": source["csi"] | {"readOnly": True}} for name, source in BOTH_MEDIA.items()}
    owned = {name: inline(size="8Mi", medium=name, owner="999:998") for name in BOTH_MEDIA}
    started = [
        create("filler", BOTH_MEDIA | {"xfs": inline(size="300Mi", fs_type="xfs")}),
        create(
            "measured", BOTH_MEDIA, script="for v in disk memory; do head -c 8388608 /dev/zero >/$v/f; done; sleep 1d"
        ),
        create("grouped", private, securityContext={"runAsUser": 1000, "runAsGroup": 1000, "fsGroup": 2000}),
        create("nobody", BOTH_MEDIA, securityContext={"runAsUser": 65534, "runAsGroup": 65534}),
        create("sub-path", BOTH_MEDIA, container={"volumeMounts": views}),
        create("reader", read_only),
        create("database", owned, securityContext={"runAsUser": 999, "runAsGroup": 998}),
    ]
    return {pod.name: pod.wait_running() for pod in started}


@pytest.mark.parametrize(
    ("volume", "fs_type", "size", "least"),
    [("disk", "ext4", 64 * MIB, 0.99), ("memory", "tmpfs", 64 * MIB, 0.99), ("xfs", "xfs", 300 * MIB, 0.97)],
)
def test_a_pod_gets_enospc_at_the_size_and_lives(pods, volume, fs_type, size, least):
    pod = pods["filler"]
    assert pod.mount(f"/{volume}")[1] == fs_type
    assert least * size <= pod.fill(f"/{volume}") <= size
    pod.sh(f"rm /{volume}/fill; sync /{volume}; echo again >/{volume}/small")
    assert (pod.phase, pod.container_status()["restartCount"]) == ("Running", 0)


@on_both_media
def test_a_volume_starts_empty_and_any_user_can_write(pods, volume):
    assert pods["nobody"].sh(f"ls -A /{volume}; touch /{volume}/mine; stat -c %u /{volume}/mine") == "65534"


@on_both_media
def test_fsgroup_opens_a_private_volume_to_a_non_root_pod(pods, volume):
    assert pods["grouped"].sh(f"touch /{volume}/mine; stat -c %u:%g /{volume}/mine") == "1000:2000"


@on_both_media
def test_the_owner_can_make_the_root_private_as_initdb_does(pods, volume):
    assert pods["database"].sh(f"chmod 700 /{volume}; stat -c %u:%g:%a /{volume}") == "999:998:700"
    assert "not permitted" in pods["nobody"].exec("chmod", "700", f"/{volume}", check=False).stderr


@on_both_media
def test_a_subpath_is_part_of_the_bounded_volume(pods, volume):
    pod = pods["sub-path"]
    written = pod.fill(f"/part-of-{volume}")
    assert 63 * MIB <= written <= 64 * MIB
    assert int(pod.sh(f"stat -c %s /{volume}/part/fill")) == written


@on_both_media
def test_a_read_only_volume_refuses_writes(pods, volume):
    assert "Read-only file system" in pods["reader"].exec("touch", f"/{volume}/file", check=False).stderr


def test_a_bad_size_is_explained_in_the_pods_events(namespace):
    typo = {"v": inline({SIZE_KEY: "64Mi"})}
    pod = eventually(lambda: namespace.create_pod("typo", typo), "the API server to drop the policy")
    message = pod.wait_for_event("FailedMount", SIZE_KEY)["message"]
    assert "InvalidArgument" in message
    assert '"64Mi" is not a plain decimal number of bytes; write "67108864"' in message
    assert pod.phase == "Pending"
    pod.delete()


def test_a_loop_device_that_the_drivers_container_has_no_node_for_works(driver, namespace):
    known = set(driver.pod().sh("ls /dev/loop*").split())
    volumes = {f"v{n}": inline(size="1Mi") for n in range(10)}
    write_to_each = "for v in /v[0-9]*; do echo x >$v/file; sync $v/file; done; grep -o '^/dev/loop[0-9]*' /proc/mounts"
    used = set()
    for batch in range(len(known)):  # until the known devices run out, which is at once on a quiet machine
        used |= set(namespace.create_pod(f"batch-{batch}", volumes).wait_running().sh(write_to_each).split())
        if used - known:
            break
    assert used - known


def test_bulkhead_volumes_lists_them_under_kubectl_exec(driver, pods):
    pod = pods["measured"]
    table = driver.pod().exec("bulkhead", "volumes").stdout
    rows = [row for row in table.splitlines() if pod.name in row and pod.namespace in row]
    assert len(rows) == 2
    assert all("64Mi" in row for row in rows)
    listed = {
        use["volume"]: each["medium"]
        for each in driver.volumes()
        for use in each["publications"]
        if use["pod"] == pod.name
    }
    assert listed == {"disk": "Disk", "memory": "Memory"}


@on_both_media
def test_kubelets_summary_shows_the_usage(cluster, pods, volume):
    uid = pods["measured"].uid

    def measured():
        stats = [
            each for pod in cluster.summary()["pods"] if pod["podRef"]["uid"] == uid for each in pod.get("volume", [])
        ]
        return next((each for each in stats if each["name"] == volume and each["usedBytes"] >= 8 * MIB), None)

    stats = eventually(measured, "kubelet to measure the volume", timeout=240, interval=1)
    assert stats["capacityBytes"] == 64 * MIB
    assert stats["usedBytes"] < 9 * MIB
    assert 0 < stats["inodesUsed"] < stats["inodes"]


def test_nothing_is_left_after_deletion(lab, driver, namespace):
    before = set(driver.stored())
    pod = namespace.create_pod("brief", BOTH_MEDIA).wait_running()
    uid, made = pod.uid, set(driver.stored()) - before
    device = Path("/sys/block", Path(pod.mount("/disk")[0]).name)
    image = (device / "loop/backing_file").read_text()
    assert len(made) == len([target for target in lab.mounts() if uid in target]) == 2

    pod.delete()

    def device_removed():
        try:  # another driver on this machine may take the number at once
            return (device / "loop/backing_file").read_text() != image
        except OSError:
            return not device.exists()

    assert [target for target in lab.mounts() if uid in target] == []
    assert made.isdisjoint(driver.stored())
    assert driver.metric("bulkhead_volume_capacity_bytes", namespace=namespace.name) is None
    eventually(device_removed, f"{device} to be removed")
    eventually(lambda: lab.run("test", "!", "-e", f"/var/lib/kubelet/pods/{uid}"), "kubelet to remove its directory")


def test_a_privileged_pod_that_leaves_loop_devices_attached_can_be_deleted(lab, driver, namespace):
    before = set(driver.stored())
    pod = namespace.create_pod(
        "builder", BOTH_MEDIA, container={"securityContext": {"privileged": True}}
    ).wait_running()
    made = set(driver.stored()) - before
    with spare_loop_device() as first, spare_loop_device() as second:
        for volume, device in zip(BOTH_MEDIA, (first, second), strict=True):
            numbers = (device / "dev").read_text().strip().replace(":", " ")
            pod.sh(f"mknod /dev/{volume} b {numbers}; truncate -s 8M /{volume}/d; losetup /dev/{volume} /{volume}/d")
            assert (device / "loop").exists()
        pod.delete()
        eventually(lambda: not any((device / "loop").exists() for device in (first, second)), "them to be released")
    eventually(lambda: made.isdisjoint(driver.stored()), "the volumes to be reclaimed")
