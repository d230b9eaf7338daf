"""Each row spoils one thing in a good request, and checks the code, the message and that nothing was made."""

import errno
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from bulkhead.rpc.generated import csi_pb2 as csi
from tests.node import faults
from tests.node.kubelet import MIB, Mode, PodVolume, capability, inline, refused
from tests.node.workload import available, run
from tests.support.sizes import SIZE_CASES
from tests.support.waiting import wait_until

SIZE = "csi.storage.k8s.io/size"
EPHEMERAL = "csi.storage.k8s.io/ephemeral"
BLOCK = csi.VolumeCapability(block={}, access_mode=Mode(mode=Mode.SINGLE_NODE_WRITER))


def spoiled(request, **fields):
    changed = csi.NodePublishVolumeRequest()
    changed.CopyFrom(request)
    for name in fields.keys() - {"volume_context"}:
        changed.ClearField(name)
    changed.MergeFrom(csi.NodePublishVolumeRequest(**fields))
    return changed


def test_each_size_that_people_type_gets_its_result(driver):
    for case in SIZE_CASES:
        volume = PodVolume(driver, attributes={case.key: case.value, "medium": case.medium})
        if case.size:
            assert available(volume.publish().target) == case.size
            volume.unpublish()
        else:
            with refused(case.code, *case.offers):
                volume.publish()
    assert not driver.leftovers()


def test_each_bad_publish_is_refused_and_makes_nothing(driver):
    volume = inline(driver)
    elsewhere = driver.root / "elsewhere"
    elsewhere.mkdir()
    (volume.pod_dir / "link").symlink_to(elsewhere)
    rows = [
        ({"volume_id": ""}, "INVALID_ARGUMENT", "volume_id"),
        ({"volume_id": "x" * 129}, "INVALID_ARGUMENT", "128"),
        ({"target_path": ""}, "INVALID_ARGUMENT", "target_path"),
        ({"target_path": "relative/mount"}, "INVALID_ARGUMENT", "absolute"),
        ({"target_path": f"{volume.target}\0"}, "INVALID_ARGUMENT", "target_path"),
        ({"target_path": f"{volume.target}{'x' * 256}"}, "INVALID_ARGUMENT", "longer"),
        ({"target_path": f"{driver.kubelet_dir}/../elsewhere/mount"}, "INVALID_ARGUMENT", ".."),
        ({"target_path": f"{elsewhere}/mount"}, "INVALID_ARGUMENT", "kubeletDir"),
        ({"target_path": f"{driver.kubelet_dir}-2/mount"}, "INVALID_ARGUMENT", "kubeletDir"),
        ({"target_path": f"{volume.pod_dir}/link/mount"}, "INVALID_ARGUMENT", "kubeletDir"),
        ({"target_path": f"{driver.data_dir}/inline"}, "INVALID_ARGUMENT", "data dir"),
        ({"target_path": f"{volume.pod_dir}/no/parent"}, "FAILED_PRECONDITION", "kubeletDir"),
        ({"target_path": f"{volume.pod_dir}/link"}, "FAILED_PRECONDITION", "not an empty directory"),
        ({"target_path": f"{volume.pod_dir}/volumes"}, "FAILED_PRECONDITION", "not an empty directory"),
        ({"volume_capability": None}, "INVALID_ARGUMENT", "volume_capability"),
        ({"volume_capability": capability(mode=Mode.UNKNOWN)}, "INVALID_ARGUMENT", "access mode"),
        ({"volume_capability": BLOCK}, "FAILED_PRECONDITION", "block"),
        ({"volume_capability": capability(mode=Mode.MULTI_NODE_MULTI_WRITER)}, "FAILED_PRECONDITION", "one node"),
        ({"volume_capability": capability("ext4 -F /dev/sda")}, "INVALID_ARGUMENT", "ext4 or xfs"),
        ({"volume_capability": capability("xfs")}, "INVALID_ARGUMENT", "(300Mi), or use fsType ext4"),
        ({"volume_capability": capability(group="0,size=0")}, "INVALID_ARGUMENT", "volume_mount_group"),
        ({"volume_capability": capability(group=2**32 - 1)}, "INVALID_ARGUMENT", "volume_mount_group"),
        ({"volume_capability": capability(flags=["suid"])}, "INVALID_ARGUMENT", '"suid" is not allowed'),
        ({"volume_context": {"medium": "Memory"}}, "INVALID_ARGUMENT", "contradicts"),
        ({"volume_context": {"mode": "777\nsize=0"}}, "INVALID_ARGUMENT", 'mode: "777\\nsize=0"'),
        ({"volume_context": {"mode": "7" * 4097}}, "INVALID_ARGUMENT", "4096 bytes"),
        ({"volume_context": {"k" * 100_000: ""}}, "INVALID_ARGUMENT", "unknown attribute"),
        ({"volume_context": {f"csi.storage.k8s.io/{n}": "" for n in range(60)}}, "INVALID_ARGUMENT", "at most 64"),
        ({"volume_context": {EPHEMERAL: "false"}}, "NOT_FOUND", "no claim"),
    ]
    for fields, code, phrase in rows:
        with refused(code, phrase):
            driver.client.node.NodePublishVolume(spoiled(volume.request, **fields))
    assert not driver.leftovers()
    assert not os.listdir(elsewhere)
    assert sorted(os.listdir(volume.pod_dir)) == ["link", "volumes"]
    assert not volume.target.exists()
    volume.publish()


def test_without_pod_info_a_size_key_makes_a_publish_inline(driver):
    sized, unsized = PodVolume(driver), PodVolume(driver)
    for volume in (sized, unsized):
        volume.request.volume_context.clear()
    sized.request.volume_context["size"] = "2Mi"
    assert available(sized.publish().target) == 2 * MIB
    with refused("NOT_FOUND", "podInfoOnMount"):
        unsized.publish()


def test_memory_needs_a_size_without_the_api(driver):
    with refused("INVALID_ARGUMENT", "needs a size"):
        PodVolume(driver, attributes={"medium": "Memory"}).publish()


def test_no_text_of_a_volume_id_reaches_a_path_or_the_mount_table(driver):
    for fs_type in ("tmpfs", "ext4"):
        volume = inline(driver, fs_type)
        volume.id = volume.request.volume_id = f"../../planted,size=0 \n{fs_type}"
        volume.publish()
        assert "planted" not in volume.mount().source
        assert not [path for path in driver.root.rglob("*") if "planted" in path.name]
        volume.unpublish()
    assert not driver.leftovers()


def test_a_repeat_is_compared_with_the_request_as_it_was_typed(driver):
    volume = inline(driver).publish()
    (volume.target / "file").touch()
    driver.restart()
    for equal in (
        {"volume_capability": capability("ext4", Mode.SINGLE_NODE_MULTI_WRITER)},
        {"volume_context": {"csi.storage.k8s.io/serviceAccount.tokens": "rotated"}},
        {"target_path": f"{volume.target}/"},
    ):
        driver.client.node.NodePublishVolume(spoiled(volume.request, **equal))
    for different in (
        {"volume_context": {SIZE: str(9 * MIB)}},
        {"volume_context": {"noexec": "true"}},
        {"volume_capability": capability("xfs")},
        {"volume_capability": capability("ext4", Mode.SINGLE_NODE_READER_ONLY)},
        {"readonly": True},
    ):
        with refused("ALREADY_EXISTS"):
            driver.client.node.NodePublishVolume(spoiled(volume.request, **different))
    with refused("FAILED_PRECONDITION", "one target"):
        driver.client.node.NodePublishVolume(spoiled(volume.request, target_path=f"{volume.target}-2"))
    assert os.listdir(volume.target) == ["file"]
    assert len(driver.mounts()) == 1


def test_a_second_volume_is_never_mounted_over_the_first(driver):
    first, second = inline(driver).publish(), inline(driver)
    second.request.target_path = str(first.target)
    with refused("FAILED_PRECONDITION", "something else is mounted"):
        second.publish()
    driver.client.unpublish(second.id, first.target)
    assert len(driver.mounts()) == 1


def test_a_mount_that_would_not_propagate_is_refused(driver):
    run("mount", "--make-private", driver.root)
    with refused("FAILED_PRECONDITION", "Bidirectional"):
        inline(driver).publish()
    assert not driver.leftovers()


def test_unpublish_needs_its_fields_and_is_ok_for_anything_unknown(driver):
    volume = inline(driver)
    for volume_id, target in (("", volume.target), (volume.id, "")):
        with refused("INVALID_ARGUMENT", "missing"):
            driver.client.unpublish(volume_id, target)
    volume.unpublish()
    driver.client.unpublish(volume.id, "/no/such/place")
    volume.publish()
    driver.client.unpublish(volume.id, volume.pod_dir)
    assert volume.mount()
    volume.unpublish()
    volume.unpublish()
    assert not driver.leftovers()


def test_stats_need_their_fields_and_a_known_volume_at_its_path(driver):
    volume, other = inline(driver).publish(), inline(driver).publish()
    for volume_id, path in (("", volume.target), (volume.id, "")):
        with refused("INVALID_ARGUMENT", "missing"):
            driver.client.stats(volume_id, path)
    for volume_id, path in (
        ("unknown", volume.target),
        ("unknown", "some/path"),
        ("unknown", "/nul\0"),
        (volume.id, other.target),
        (volume.id, "some/path"),
    ):
        with refused("NOT_FOUND"):
            driver.client.stats(volume_id, path)


def test_a_retry_during_a_slow_format_is_aborted_and_other_volumes_carry_on(driver):
    slow = inline(driver)
    faults.plan(driver, "run", faults.HANG)
    with ThreadPoolExecutor() as threads:
        first = threads.submit(slow.publish)
        wait_until(lambda: faults.is_hanging(driver), "mkfs is reached")
        try:
            for call in (slow.publish, slow.unpublish):
                with refused("ABORTED"):
                    call()
            inline(driver).publish().unpublish()
        finally:
            faults.release(driver)
        first.result()
    assert faults.steps(driver).count("run") == len(driver.mounts()) == 1


@pytest.mark.parametrize("existed", [False, True])
def test_a_failed_publish_removes_the_target_only_if_it_made_it(driver, existed):
    volume = inline(driver)
    if existed:
        volume.target.mkdir()
    faults.plan(driver, "move_mount", errno.EIO)
    with refused("UNAVAILABLE"):
        volume.publish()
    assert volume.target.exists() == existed
    assert not driver.leftovers()
