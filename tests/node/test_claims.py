"""The Controller service, and the volumes that it makes."""

import errno
import os
import stat

import pytest

from bulkhead.rpc.generated import csi_pb2 as csi
from tests.node.kubelet import FS_TYPES, GIB, KIB, MIB, SMALL, Claim, Mode, capability, inline, refused
from tests.node.workload import available, container, run, save, takes

HERE = {"bulkhead.csi/node": "test-node"}
THERE = {"bulkhead.csi/node": "another-node"}
BLOCK = csi.VolumeCapability(block={}, access_mode=Mode(mode=Mode.SINGLE_NODE_WRITER))
MULTI_NODE = capability(mode=Mode.MULTI_NODE_READER_ONLY)


def create(driver, **fields):
    request = csi.CreateVolumeRequest(**{"name": "pvc", "volume_capabilities": [capability()], **fields})
    return driver.client.controller.CreateVolume(request).volume


def capacity(driver, **fields):
    return driver.client.controller.GetCapacity(csi.GetCapacityRequest(**fields))


@pytest.mark.parametrize("fs_type", FS_TYPES)
@pytest.mark.kernel
def test_data_lasts_from_create_to_delete(driver, fs_type):
    claim = Claim(driver, fs_type).create()
    assert claim.volume.capacity_bytes == SMALL[fs_type]
    assert [each.segments for each in claim.volume.accessible_topology] == [HERE]
    first = claim.in_pod().publish().publish()
    assert (first.mount().fs_type, os.listdir(first.target)) == (fs_type, [])
    save(first.target / "file", bytes(MIB))
    first.unpublish()
    assert not first.target.exists()
    driver.restart()
    second = claim.create().in_pod().publish()
    assert second.stats().usage[0].used == MIB
    driver.reboot()
    second.publish()
    assert os.listdir(second.target) == ([] if fs_type == "tmpfs" else ["file"])
    assert available(second.target) == SMALL[fs_type] - (0 if fs_type == "tmpfs" else MIB)
    second.unpublish()
    claim.delete()
    claim.delete()
    assert not driver.leftovers()


@pytest.mark.parametrize("fs_type", ["tmpfs", "ext4"])
@pytest.mark.kernel
def test_several_targets_share_the_data_and_the_bound_and_some_are_read_only(driver, fs_type):
    claim = Claim(driver, fs_type).create()
    readers = [claim.in_pod(read_only=True).publish(), claim.in_pod(flags=["ro"]).publish()]
    writer = claim.in_pod().publish()
    assert takes(writer.target / "file", SMALL[fs_type])
    for reader in readers:
        assert (reader.target / "file").samefile(writer.target / "file")
        with pytest.raises(OSError, match=os.strerror(errno.EROFS)):
            (reader.target / "file").unlink()
        reader.unpublish()
    assert os.listdir(writer.target) == ["file"]


@pytest.mark.kernel
def test_a_targets_flags_hold_wherever_the_mount_propagates(driver):
    node_view = driver.root / "node-view"
    node_view.mkdir()
    run("mount", "--bind", driver.kubelet_dir, node_view)
    volume = Claim(driver).create().in_pod(read_only=True, flags=["noexec,noatime"]).publish()
    flags = os.statvfs(node_view / volume.target.relative_to(driver.kubelet_dir)).f_flag
    wanted = os.ST_RDONLY | os.ST_NOEXEC | os.ST_NOATIME | os.ST_NOSUID | os.ST_NODEV
    assert flags & wanted == wanted


@pytest.mark.kernel
def test_what_one_pod_mounts_in_a_claim_is_not_seen_by_another(driver):
    claim = Claim(driver).create()
    first, second = claim.in_pod().publish(), claim.in_pod().publish()
    (first.target / "nested").mkdir()
    run("mount", "-t", "tmpfs", "nested", first.target / "nested")
    assert not os.path.ismount(second.target / "nested")
    first.unpublish()
    assert os.listdir(second.target) == ["nested"]


@pytest.mark.parametrize(
    "mode", [Mode.SINGLE_NODE_WRITER, Mode.SINGLE_NODE_SINGLE_WRITER, Mode.SINGLE_NODE_READER_ONLY]
)
def test_only_the_multi_writer_mode_allows_a_second_target(driver, mode):
    claim = Claim(driver).create()
    first, second = claim.in_pod(mode=mode).publish(), claim.in_pod()
    with refused("FAILED_PRECONDITION", str(first.target)):
        second.publish()
    driver.reboot()  # the first target is still on record, but no longer in use
    second.publish()
    with refused("FAILED_PRECONDITION", str(second.target)):
        first.publish()


def test_a_bad_publish_of_a_claim_is_refused(driver):
    claim = Claim(driver).create()
    with refused("FAILED_PRECONDITION", "is ext4"):
        claim.in_pod(fs_type="xfs").publish()
    with refused("INVALID_ARGUMENT", '"password" is not allowed'):
        claim.in_pod(flags=["password=hunter2"]).publish()
    volume = claim.in_pod().publish()
    volume.request.readonly = True
    with refused("ALREADY_EXISTS"):
        volume.publish()
    assert "hunter2" not in driver.log


def test_fs_group_is_given_once(driver):
    volume = Claim(driver, "tmpfs", mode="0700").create().in_pod(group=2000).publish()
    assert (stat.S_IMODE(volume.target.stat().st_mode), volume.target.stat().st_gid) == (0o2770, 2000)
    volume.target.chmod(0o700)
    volume.publish().unpublish()
    assert stat.S_IMODE(volume.publish().target.stat().st_mode) == 0o700
    driver.reboot()
    assert volume.publish().target.stat().st_gid == 2000


@pytest.mark.parametrize("fs_type", ["tmpfs", "ext4"])
def test_a_claim_in_use_is_not_deleted(driver, fs_type):
    claim = Claim(driver, fs_type).create()
    volume = claim.in_pod().publish()
    (volume.target / "file").touch()
    with refused("FAILED_PRECONDITION", str(volume.target)):
        claim.delete()
    run("mount", "--bind", volume.target, volume.pod_dir / "volumes" / ".." / ".." / ".." / "plugins_registry")
    volume.unpublish()
    with refused("FAILED_PRECONDITION", "plugins_registry"):
        claim.delete()
    assert os.listdir(volume.publish().target) == ["file"]


@pytest.mark.kernel
def test_a_claim_that_a_container_still_holds_keeps_its_data(driver):
    claim = Claim(driver, size=512 * MIB).create()
    volume = claim.in_pod().publish()
    with container(volume.target, driver.root / "in-container") as inside:
        volume.unpublish()
        (inside / "file").write_text("in use")
        (inside / "unwritten").write_bytes(bytes(80 * MIB))
        with refused("UNAVAILABLE", "still in use"):
            claim.delete()
        assert (volume.publish().target / "file").read_text() == "in use"


def test_a_claim_is_deleted_where_the_data_dir_is_visible_twice(driver):
    (driver.root / "alias").mkdir()
    run("mount", "--bind", driver.data_dir, driver.root / "alias")
    Claim(driver).create().delete()
    assert [entry.path for entry in driver.leftovers()] == [str(driver.root / "alias")]


def test_a_memory_claim_is_not_split_when_its_first_mount_is_lost(driver):
    claim = Claim(driver, "tmpfs").create()
    reader = claim.in_pod(read_only=True).publish()
    run("umount", reader.home / "mount")
    (claim.in_pod().publish().target / "file").touch()
    assert os.listdir(reader.target) == ["file"]


def test_an_inline_request_cannot_reach_a_claim_nor_stand_in_for_a_lost_one(driver):
    claim = Claim(driver).create()
    intruder, user = inline(driver), claim.in_pod(attributes={"size": "8Mi"})
    intruder.request.volume_id = claim.id
    del user.request.volume_context["csi.storage.k8s.io/ephemeral"]
    for _ in ("while it exists", "once it is lost"):
        for volume in (intruder, user):
            with refused("INVALID_ARGUMENT", "belongs to a claim"):
                volume.publish()
        claim.delete()
    with refused("NOT_FOUND"):
        claim.in_pod().publish()
    assert not driver.leftovers()


def test_the_controller_cannot_reach_an_inline_volume(driver):
    volume = inline(driver).publish()
    claim = Claim(driver)
    claim.id = volume.id
    claim.delete()
    with refused("NOT_FOUND"):
        claim.in_pod().publish()
    assert not driver.client.controller.ListVolumes(csi.ListVolumesRequest()).entries
    assert volume.mount()


def test_memory_claims_draw_on_the_memory_budget(driver):
    driver.restart("--memory-budget=20Mi")
    Claim(driver, "tmpfs", 16 * MIB).create()
    inline(driver, "tmpfs", 64 * MIB).publish()
    assert capacity(driver, parameters={"medium": "Memory"}).available_capacity == 4 * MIB
    with refused("RESOURCE_EXHAUSTED", "4Mi of 20Mi", "--memory-budget"):
        Claim(driver, "tmpfs", 8 * MIB).create()


def test_the_size_comes_from_the_capacity_range(driver):
    for required, limit, size in ((0, 0, GIB), (MIB + 1, 0, MIB + 4 * KIB), (0, 2 * MIB + 1, 2 * MIB), (MIB, GIB, MIB)):
        wanted = csi.CapacityRange(required_bytes=required, limit_bytes=limit)
        assert create(driver, name=f"{required}-{limit}", capacity_range=wanted).capacity_bytes == size


def test_each_bad_create_is_refused_and_makes_nothing(driver):
    driver.restart("--max-volume-size=2Gi", "--disk-budget=1500Mi")
    for fields, code, phrase in [
        ({"name": ""}, "INVALID_ARGUMENT", "name"),
        ({"name": "n" * 129}, "INVALID_ARGUMENT", "128"),
        ({"volume_capabilities": []}, "INVALID_ARGUMENT", "volume_capabilities"),
        ({"volume_capabilities": [capability(), BLOCK]}, "INVALID_ARGUMENT", "block"),
        ({"volume_capabilities": [MULTI_NODE]}, "INVALID_ARGUMENT", "ReadWriteOnce"),
        ({"volume_capabilities": [capability("ext4"), capability("xfs")]}, "INVALID_ARGUMENT", "several"),
        ({"volume_capabilities": [capability(flags=["dev"])]}, "INVALID_ARGUMENT", "not allowed"),
        ({"parameters": {"size": "1Gi"}}, "INVALID_ARGUMENT", "StorageClass"),
        ({"parameters": {"csi.storage.k8s.io/size": "1"}}, "INVALID_ARGUMENT", "StorageClass"),
        ({"parameters": {"evictAt": "90%"}}, "INVALID_ARGUMENT", "StorageClass"),
        ({"parameters": {"meduim": "Disk"}}, "INVALID_ARGUMENT", "use `medium`"),
        ({"parameters": {"inodes": "999999999"}}, "INVALID_ARGUMENT", "at most 262144"),
        ({"mutable_parameters": {"speed": "fast"}}, "INVALID_ARGUMENT", "not supported"),
        ({"volume_content_source": {"volume": {"volume_id": "x"}}}, "INVALID_ARGUMENT", "dataSource"),
        ({"capacity_range": {"required_bytes": -1}}, "INVALID_ARGUMENT", "negative"),
        ({"capacity_range": {"required_bytes": MIB - 1}}, "OUT_OF_RANGE", "at least 1048576"),
        ({"capacity_range": {"limit_bytes": 100}}, "OUT_OF_RANGE", "at least 1048576"),
        ({"capacity_range": {"required_bytes": MIB + 1, "limit_bytes": MIB + 9}}, "OUT_OF_RANGE", "multiple"),
        ({"capacity_range": {"required_bytes": 2**63 - 1}}, "OUT_OF_RANGE", "multiple"),
        ({"capacity_range": {"required_bytes": 3 * GIB}}, "OUT_OF_RANGE", "largest"),
        ({"capacity_range": {"required_bytes": 2 * GIB}}, "RESOURCE_EXHAUSTED", "budget"),
        ({"accessibility_requirements": {"requisite": [{"segments": THERE}]}}, "RESOURCE_EXHAUSTED", "test-node"),
    ]:
        with refused(code, phrase):
            create(driver, **fields)
    with refused("INVALID_ARGUMENT", "volume_id"):
        driver.client.controller.DeleteVolume(csi.DeleteVolumeRequest())
    assert not driver.leftovers()


def test_create_is_idempotent_by_name(driver):
    first = create(driver, capacity_range={"required_bytes": 2 * MIB})
    driver.restart("--disk-budget=0", "--max-volume-size=1Mi")
    assert create(driver, capacity_range={"required_bytes": MIB, "limit_bytes": 2 * MIB}) == first
    for other in (
        {"capacity_range": {"required_bytes": 3 * MIB}},
        {"capacity_range": {"limit_bytes": MIB}},
        {"parameters": {"noexec": "true"}},
        {"accessibility_requirements": {"requisite": [{"segments": THERE}]}},
        {"volume_capabilities": [capability("tmpfs")]},
    ):
        with refused("ALREADY_EXISTS"):
            create(driver, **other)


@pytest.mark.xfs
def test_a_class_can_name_xfs_as_a_parameter(driver):
    claim = Claim(driver, "xfs", **{"csi.storage.k8s.io/fstype": "xfs"})
    claim.request.volume_capabilities[0].mount.fs_type = ""
    assert claim.create().in_pod().publish().mount().fs_type == "xfs"


def test_capabilities_are_confirmed_only_if_all_are_served(driver):
    claim = Claim(driver, noexec="true").create()

    def validate(volume_id=claim.id, **fields):
        request = csi.ValidateVolumeCapabilitiesRequest(
            volume_id=volume_id, **{"volume_capabilities": [capability()], **fields}
        )
        return driver.client.controller.ValidateVolumeCapabilities(request)

    assert list(validate(parameters={"noexec": "true"}).confirmed.volume_capabilities) == [capability()]
    for fields in (
        {"volume_capabilities": [capability(), BLOCK]},
        {"volume_capabilities": [MULTI_NODE]},
        {"volume_capabilities": [capability(flags=["suid"])]},
        {"volume_capabilities": [capability("xfs")]},
        {"parameters": {"medium": "Memory"}},
    ):
        reply = validate(**fields)
        assert reply.message
        assert not reply.HasField("confirmed")
    for fields, code in (
        ({"volume_id": "unknown"}, "NOT_FOUND"),
        ({"volume_id": ""}, "INVALID_ARGUMENT"),
        ({"volume_capabilities": []}, "INVALID_ARGUMENT"),
    ):
        with refused(code):
            validate(**fields)


def test_listing_pages_through_claims_that_come_and_go(driver):
    def page(**fields):
        reply = driver.client.controller.ListVolumes(csi.ListVolumesRequest(**fields))
        return [entry.volume.volume_id for entry in reply.entries], reply.next_token

    claims = sorted((Claim(driver, "tmpfs").create() for _ in range(5)), key=lambda claim: claim.id)
    ids = [claim.id for claim in claims]
    assert page() == page(max_entries=5) == (ids, "")
    first, token = page(max_entries=2)
    claims[1].delete()
    claims[2].delete()
    assert (first, page(max_entries=2, starting_token=token)) == (ids[:2], (ids[3:], ""))
    with refused("ABORTED", "starting_token"):
        page(starting_token="2")
    with refused("INVALID_ARGUMENT", "max_entries"):
        page(max_entries=-1)


def test_capacity_follows_use_of_both_kinds_and_what_it_offers_fits(driver):
    driver.restart("--disk-budget=500Mi", "--max-volume-size=450Mi")
    fresh = capacity(driver, accessible_topology={"segments": HERE})
    assert (fresh.available_capacity, fresh.maximum_volume_size.value) == (492 * MIB, 450 * MIB)
    xfs = {"csi.storage.k8s.io/fstype": "xfs"}
    assert capacity(driver, parameters=xfs).available_capacity == 404 * MIB
    assert capacity(driver, parameters=xfs).minimum_volume_size.value == 300 * MIB
    inline(driver, size=92 * MIB).publish()
    Claim(driver, size=92 * MIB).create()
    assert capacity(driver).available_capacity == 292 * MIB
    for nothing in (
        {"parameters": xfs},
        {"accessible_topology": {"segments": THERE}},
        {"volume_capabilities": [BLOCK]},
    ):
        assert capacity(driver, **nothing).available_capacity == 0
    Claim(driver, size=292 * MIB).create()
    assert capacity(driver).available_capacity == 0
