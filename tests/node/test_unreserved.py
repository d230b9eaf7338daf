"""An unreserved volume has a hard size, costs only what it holds, and stays sound when the node's disk runs low."""

import errno
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from bulkhead.linux.files import opened
from tests.node import faults
from tests.node.commands import bulkhead, doctor, listed
from tests.node.kubelet import GIB, MIB, Claim, inline, refused, unreserved
from tests.node.workload import (
    available,
    fill,
    is_allocated,
    make_files,
    occupied,
    run,
    save,
    take,
    takes,
    use_up,
    writable,
)
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.kernel, pytest.mark.xfs]

DISK, FLOOR = 1024 * MIB, 512 * MIB
EXT4_KINDS = [pytest.param({"fs_type": "ext4"}, id="ext4"), pytest.param({"crashSafe": "false"}, id="not crash-safe")]
KINDS = [pytest.param({}, id="xfs"), *EXT4_KINDS]


@pytest.fixture
def node(on_own_disk):
    return on_own_disk(DISK, "--allow-unreserved", f"--min-free={FLOOR}")


def room(driver):
    return available(driver.data_dir) - FLOOR


def wait_until_available(volume, expected):
    wait_until(lambda: abs(writable(volume.target) - expected) < 8 * MIB, f"{expected // MIB} MiB is available")


def is_empty(volume):
    """Whether its image occupies little more than its log or journal."""
    is_xfs, has_journal = volume.mount().fs_type == "xfs", "crashSafe" not in volume.request.volume_context
    return occupied(volume.image) < (12 if is_xfs else 24 if has_journal else 8) * MIB


def assert_sound(volume):
    run("sync", "--file-system", volume.target)
    assert volume.stats().volume_condition.message == "healthy"


@pytest.mark.any_kernel
def test_it_is_refused_unless_the_admin_allows_it_and_never_for_a_claim(driver):
    with refused("INVALID_ARGUMENT", 'reserve: "false"', "unreserved.enabled"):
        unreserved(driver).publish()
    driver.restart("--allow-unreserved")
    with refused("INVALID_ARGUMENT", "StorageClass"):
        Claim(driver, reserve="false").create()
    assert not driver.leftovers()


@pytest.mark.dealt
@pytest.mark.parametrize("size", [MIB, 64 * MIB, 121 * MIB])
@pytest.mark.parametrize("inodes", ["", "max"])
def test_the_size_of_an_ext4_binds_exactly_also_after_a_reboot(node, size, inodes):
    volume = unreserved(node, size, "ext4", inodes=inodes).publish()
    assert available(volume.target) == size
    assert takes(volume.target / "file", size)
    node.reboot()
    assert takes(volume.publish().target / "file", size)
    assert volume.stats().usage[0].used >= size - 8192
    assert "short of room" not in node.log


@pytest.mark.dealt
@pytest.mark.parametrize("size", [9 * MIB, 64 * MIB, 121 * MIB])
def test_the_size_of_an_xfs_binds_also_after_a_reboot(node, size):
    volume = unreserved(node, size).publish()
    assert available(volume.target) == size
    assert 0.99 * size <= fill(volume.target / "file") <= size
    node.reboot()
    assert 0.99 * size <= fill(volume.publish().target / "file") <= volume.stats().usage[0].used <= size
    assert "short of room" not in node.log


@pytest.mark.dealt
@pytest.mark.parametrize(("inodes", "cap"), [("16", 22), ("", 518), ("max", 2054)])
def test_the_inode_cap_binds(node, inodes, cap):
    volume = unreserved(node, 2 * MIB, inodes=inodes).publish()
    assert make_files(volume.target) == volume.stats().usage[1].total == cap


@pytest.mark.parametrize(
    ("fs_type", "inodes", "bytes_each"), [("", "", 512), ("ext4", "", 4096), ("ext4", "max", 1024)]
)
def test_an_empty_one_may_exceed_the_disk_occupies_little_and_has_no_charge(node, fs_type, inodes, bytes_each):
    volume = unreserved(node.restart("--disk-budget=0"), fs_type=fs_type, inodes=inodes).publish()
    assert is_empty(volume)
    assert node.metric("bulkhead_disk_reserved_bytes") == 0
    space, files = volume.stats().usage
    assert (space.total, space.used) == (50 * GIB, 0)
    assert room(node) - 16 * MIB < space.available == writable(volume.target) <= room(node) + MIB
    assert 0 <= files.total - 50 * GIB // bytes_each < files.total // 100


@pytest.mark.parametrize("attributes", KINDS)
def test_deleted_data_goes_back_to_the_node_whoever_had_the_loop_device_before(node, attributes):
    inline(node).publish().unpublish()
    volume = unreserved(node, **attributes).publish()
    save(volume.target / "file", bytes(100 * MIB))
    assert occupied(volume.image) > 100 * MIB
    (volume.target / "file").unlink()
    wait_until(lambda: is_empty(volume), "the node has it back")
    volume.unpublish()
    after = inline(node).publish()
    assert subprocess.run(["fstrim", after.target], capture_output=True).returncode != 0
    assert is_allocated(after.image)


@pytest.mark.dealt
@pytest.mark.parametrize("attributes", KINDS)
def test_one_writer_stops_at_the_floor_deletes_its_file_and_carries_on(node, attributes):
    take(node.data_dir / "filler", 200 * MIB)  # leaves less to write
    volume, before = unreserved(node, **attributes).publish(), room(node)
    # What the empty image occupies cannot be told from data that is on its way there.
    hidden = occupied(volume.image)
    written = fill(volume.target / "runaway")
    assert before - 16 * MIB < written <= before + hidden
    assert -2 * MIB < room(node) < 16 * MIB
    assert_sound(volume)
    space = volume.stats().usage[0]
    assert (space.total, space.used // MIB) == (50 * GIB, written // MIB)
    assert space.available < 16 * MIB
    fill(volume.target / "runaway")
    wait_until(lambda: node.metric("bulkhead_volumes_short_of_room") == 1, "it is known to be short")
    assert node.log.count("the node, not the volume, is short of room") == 1
    (volume.target / "runaway").unlink()
    wait_until(lambda: is_empty(volume) and writable(volume.target) > 0.9 * before, "room returns")
    save(volume.target / "next", bytes(100 * MIB))
    wait_until(lambda: node.metric("bulkhead_volumes_short_of_room") == 0, "it is no longer short")


@pytest.mark.any_kernel
def test_a_volume_that_cannot_be_read_for_a_while_stays_short_and_is_not_reported_again(node):
    volume, neighbour = unreserved(node).publish(), unreserved(node).publish()

    def wait_for_readings():
        for _ in range(2):
            before = node.metric("bulkhead_disk_unreserved_bytes")
            save(neighbour.target / str(before), bytes(4 * MIB))
            wait_until(lambda before=before: node.metric("bulkhead_disk_unreserved_bytes") >= before + 4 * MIB)

    fill(volume.target / "runaway")
    wait_until(lambda: node.metric("bulkhead_volumes_short_of_room") == 1, "it is known to be short")
    run("mount", "-t", "tmpfs", "cover", volume.target)
    try:
        wait_for_readings()
        assert node.metric("bulkhead_volumes_short_of_room") == 1
    finally:
        run("umount", volume.target)
    wait_for_readings()
    assert node.log.count("the node, not the volume, is short of room") == 1


def test_several_runaways_get_enospc_and_stay_sound_and_their_neighbours_are_not_starved(on_own_disk):
    node = on_own_disk(2 * GIB, "--allow-unreserved", "--min-free=0")
    reserved = inline(node, size=64 * MIB).publish()
    # On a slow machine each can take all the room between two readings. Half of this floor is more than that.
    floor = available(node.data_dir) - 160 * MIB
    neighbour = unreserved(node.restart(f"--min-free={floor}")).publish()
    runaways = [unreserved(node).publish() for _ in range(4)]
    with ThreadPoolExecutor(4) as threads:
        written = list(threads.map(lambda volume: fill(volume.target / "runaway"), runaways))
    assert -4 * 160 * MIB < available(node.data_dir) - floor < 16 * MIB
    for volume, size in zip(runaways, written, strict=True):
        assert_sound(volume)
        assert (volume.target / "runaway").stat().st_size == size
    for volume in (neighbour, unreserved(node).publish()):
        save(volume.target / "first", bytes(32 * MIB))
    assert takes(reserved.target / "file", 64 * MIB)


@pytest.mark.parametrize("how", ["buffered", "preallocated"])
def test_data_that_is_accepted_but_not_yet_written_is_room_for_nobody_else(node, how):
    first, second, before = unreserved(node).publish(), unreserved(node).publish(), room(node)
    with opened(first.target / "file", os.O_WRONLY | os.O_CREAT) as file:
        os.write(file, bytes(300 * MIB)) if how == "buffered" else os.posix_fallocate(file, 0, 300 * MIB)
        assert os.fstat(file).st_size == 300 * MIB
    wait_until_available(second, before - 300 * MIB)
    wait_until(lambda: abs(node.metric("bulkhead_disk_room_bytes") - before + 300 * MIB) < 8 * MIB, "it counts once")
    with refused("RESOURCE_EXHAUSTED", "no room on the node's disk"):
        inline(node, size=250 * MIB).publish()
    # Data that reaches the disk between two readings counts twice until the next, so the room can be less for a while.
    assert node.metric("bulkhead_disk_room_bytes") < before - 292 * MIB


def test_volumes_that_each_preallocate_all_the_room_starve_no_neighbour(node):
    neighbour, greedy = unreserved(node).publish(), [unreserved(node).publish() for _ in range(3)]
    node.kill()  # so that all come between two readings
    for volume in greedy:
        take(volume.target / "file", 360 * MIB)
    node.start()
    wait_until(lambda: writable(neighbour.target) < 33 * MIB, "the room is known to be gone")
    # Until the first pass of backing, as much as the whole machine has in dirty pages may be data that is on its way.
    faults.past_recovery((newcomer := unreserved(node)).publish, "RESOURCE_EXHAUSTED")
    for volume in (neighbour, newcomer):
        wait_until(lambda volume=volume: writable(volume.target) >= 32 * MIB, "it is known to be preallocated")
        save(volume.target / "first", bytes(32 * MIB))
    with refused("RESOURCE_EXHAUSTED", "promised to other volumes"):
        inline(node).publish()


def test_preallocated_space_goes_to_nobody_else_between_a_reboot_and_the_mount(node):
    volume, before = unreserved(node).publish(), room(node)
    take(volume.target / "file", 300 * MIB)
    wait_until(lambda: room(node) < before - 290 * MIB, "it is backed")
    node.reboot()
    with refused("RESOURCE_EXHAUSTED", "no room on the node's disk"):
        inline(node, size=250 * MIB).publish()
    assert writable(volume.publish().target) == pytest.approx(before - 300 * MIB, abs=8 * MIB)


@pytest.mark.any_kernel
def test_the_tables_of_deleted_inodes_hide_no_preallocation(node):
    volume = unreserved(node, 256 * MIB, "ext4").publish()
    make_files(volume.target)
    run("sync", "--file-system", volume.target)
    wait_until(lambda: node.metric("bulkhead_disk_unreserved_bytes") > 20 * MIB, "the tables are seen")
    run("find", volume.target, "-type", "f", "-delete")
    take(volume.target / "file", 100 * MIB)
    wait_until(lambda: occupied(volume.image) >= (4 + 16 + 100) * MIB, "it is backed beside journal and tables")


def test_the_allowance_follows_another_program_down_to_half_the_floor_and_back(node):
    volume, before = unreserved(node).publish(), room(node)
    (volume.target / "file").touch()
    take(node.data_dir / "filler", 200 * MIB)
    wait_until_available(volume, before - 200 * MIB)
    take(node.data_dir / "more", room(node) + FLOOR // 2 - 48 * MIB)
    wait_until(lambda: writable(volume.target) < 33 * MIB, "only its first bytes are left")
    save(unreserved(node).publish().target / "first", bytes(32 * MIB))
    take(node.data_dir / "last", 32 * MIB)
    wait_until(lambda: writable(volume.target) == 0, "nothing is left")
    assert fill(volume.target / "file") == 0
    assert_sound(volume)
    with refused("RESOURCE_EXHAUSTED", "even for an unreserved volume", "256Mi must stay free"):
        unreserved(node).publish()
    for name in ("filler", "more", "last"):
        (node.data_dir / name).unlink()
    wait_until_available(volume, before - 42 * MIB)  # the other's first bytes, and its log


def test_what_it_occupies_lowers_the_offer_and_a_new_reservation_lowers_its_allowance(node):
    volume, offer = unreserved(node).publish(), Claim(node).room()
    save(volume.target / "file", bytes(90 * MIB))
    wait_until(lambda: abs(offer - Claim(node).room() - 80 * MIB) < 4 * MIB, "the offer is lower")
    inline(node, size=200 * MIB).publish()
    wait_until_available(volume, room(node))


@pytest.mark.any_kernel
def test_the_allowance_stays_while_the_driver_is_down_and_goes_on_where_the_feature_is_off(node):
    volume = unreserved(node).publish()
    node.kill()
    fill(volume.target / "file")
    assert -2 * MIB < room(node) < 16 * MIB
    node.start("--allow-unreserved=false")
    assert_sound(volume.publish())
    os.truncate(volume.target / "file", 0)
    take(node.data_dir / "filler", 300 * MIB)
    wait_until(lambda: 100 * MIB < writable(volume.target) <= room(node), "it follows the room")


@pytest.mark.dealt
@pytest.mark.parametrize("attributes", KINDS)
@pytest.mark.parametrize("reboot", [False, True], ids=["new", "after a reboot"])
def test_the_allowance_is_in_place_when_the_mount_appears(node, attributes, reboot):
    volume = unreserved(node, **attributes)
    if reboot:
        save(volume.publish().target / "file", b"fsynced")
        take(volume.target / "preallocated", 100 * MIB)
        node.reboot()
    take(node.data_dir / "filler", 200 * MIB)
    faults.plan(node, "move_mount", faults.HANG)
    with ThreadPoolExecutor() as threads:
        call = threads.submit(volume.publish)
        wait_until(lambda: faults.is_hanging(node), "it is about to be attached")
        (device,) = node.loop_devices()
        (node.root / "early").mkdir()
        run("mount", device.path, node.root / "early")
        early = writable(node.root / "early")
        run("umount", node.root / "early")
        faults.release(node)
    call.result()
    kept = reboot and "crashSafe" not in attributes
    wait_until(lambda: occupied(volume.image) > 100 * MIB if kept else is_empty(volume), "only that is backed")
    assert early == pytest.approx(room(node), abs=8 * MIB)
    assert sorted(os.listdir(volume.target)) == (["file", "preallocated"] if kept else [])
    assert not kept or (volume.target / "file").read_bytes() == b"fsynced"


def test_what_was_deleted_while_the_driver_was_down_goes_back_after_the_next_mount(node):
    volume = unreserved(node, fs_type="ext4").publish()
    save(volume.target / "file", b"\xa5" * 64 * MIB)
    node.kill()
    (volume.target / "file").unlink()
    node.drop_mounts()
    node.start()
    assert occupied(volume.image) > 64 * MIB
    faults.plan(node, "move_mount", faults.HANG)
    with ThreadPoolExecutor() as threads:
        call = threads.submit(volume.publish)
        wait_until(lambda: faults.is_hanging(node), "it is about to be attached")
        time.sleep(1.5)  # the driver looks at it meanwhile, and finds it unmounted
        faults.release(node)
    call.result()
    wait_until(lambda: is_empty(volume), "the node has it back")


@pytest.mark.dealt
@pytest.mark.parametrize("attributes", EXT4_KINDS)
def test_on_a_disk_that_something_else_filled_a_damaged_ext4_is_abnormal_and_its_pod_can_end(node, attributes):
    volume = unreserved(node, **attributes).publish()
    node.kill()
    use_up(node.data_dir / "filler")
    with pytest.raises(OSError, match=f"Errno ({errno.ENOSPC}|{errno.EIO}|{errno.EROFS})"):
        save(volume.target / "file", bytes(20 * MIB))
    node.start()
    assert volume.stats().volume_condition.abnormal
    assert [sample.value for sample in node.samples("bulkhead_volume_abnormal")] == [1]
    volume.unpublish()
    assert not node.leftovers()


def test_a_volume_that_is_rewritten_over_and_over_near_the_floor_stays_sound(node):
    volume = unreserved(node).publish()
    take(node.data_dir / "filler", room(node) - 100 * MIB)
    wait_until_available(volume, 100 * MIB)

    def saved(content):
        """Deleted data keeps its room until it has left the image."""
        try:
            save(volume.target / "file", content)
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
            (volume.target / "file").unlink()
            return False
        return True

    for version in range(10):  # in all, more than the disk has free
        content = bytes([version + 1]) * 80 * MIB
        wait_until(lambda content=content: saved(content), "the file is rewritten", timeout=60, interval=2)
        assert (volume.target / "file").read_bytes() == content
        assert room(node) > -FLOOR // 2
    assert_sound(volume)


@pytest.mark.any_kernel
def test_their_number_and_sizes_are_limited_and_huge_ones_keep_no_small_one_out(on_own_disk):
    most = {"SIZE": 100 * GIB, "VOLUMES": 3}
    constants = {f"bulkhead.capacity.admission.MOST_THIN_{name}": value for name, value in most.items()}
    node = on_own_disk(DISK, "--allow-unreserved", constants=constants)
    first, _ = unreserved(node).publish(), unreserved(node).publish()
    with refused("RESOURCE_EXHAUSTED", "over 100Gi", "at most 16Gi"):
        unreserved(node).publish()
    small = unreserved(node, 10 * GIB).publish()
    with refused("RESOURCE_EXHAUSTED", "3 unreserved volumes, which is the most"):
        unreserved(node, MIB).publish()
    for volume in (first, small):
        volume.unpublish()
    unreserved(node).publish()


@pytest.mark.any_kernel
def test_the_commands_and_the_series_tell_the_two_kinds_apart(node):
    sparse, whole = unreserved(node).publish(), inline(node).publish()
    save(sparse.target / "file", bytes(20 * MIB))
    rows = {row["id"]: (row["kind"], row["reserved"], row["chargeBytes"], row["occupiedBytes"]) for row in listed(node)}
    assert rows[whole.id] == ("inline", True, 16 * MIB, occupied(whole.image))
    assert rows[sparse.id] == ("inline", False, 0, pytest.approx(30 * MIB, abs=2 * MIB))
    table = bulkhead("volumes", "--data-dir", node.data_dir).stdout.splitlines()
    assert sorted(line.split()[3] for line in table[1:]) == ["inline", "unreserved"]
    wait_until(lambda: 30 * MIB < node.metric("bulkhead_disk_unreserved_bytes") < 32 * MIB, "the series has it")
    assert node.metric("bulkhead_volumes_unreserved") == 1
    assert doctor(node, "--allow-unreserved")[1]["unreserved"][0] == "ok"


def test_doctor_warns_of_a_data_dir_that_cannot_take_deleted_data_back(make_driver):
    driver = make_driver()
    driver.data_dir.mkdir()
    run("mount", "-t", "ramfs", "ramfs", driver.data_dir)
    verdict, finding = doctor(driver, "--allow-unreserved")[1]["unreserved"]
    assert (verdict, "cannot take back" in finding) == ("warn", True)
