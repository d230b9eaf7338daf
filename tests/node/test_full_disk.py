"""What unreserved volumes do when something fills the node's disk, or takes it to the floor.

A volume that names no fsType is XFS.
"""

import contextlib
import errno
import os
import shutil
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from bulkhead.linux.files import opened, sync
from bulkhead.model import GIB, KIB, MIB
from tests.node import full_disk
from tests.node.kubelet import inline, unreserved
from tests.node.seeded_programs import OK, Delete, Log, Read, WriteLargeFiles, running
from tests.node.workload import available, fill, occupied, run, save, shut_down, take, writable
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.kernel, pytest.mark.xfs]

SOAK = bool(os.environ.get("BULKHEAD_TEST_SOAK"))
FLOOR = 128 * MIB
# The last of the room is kept for new volumes and their first bytes, and that part can lie below the floor.
LOWEST = FLOOR // 2
FS_TYPES = [pytest.param("", id="default"), "ext4"]


@pytest.fixture
def node(on_own_disk):
    return on_own_disk(GIB, "--allow-unreserved", f"--min-free={FLOOR}")


def new_volume(node, fs_type=""):
    return unreserved(node, fs_type=fs_type).publish()


def data(size):
    return bytes(range(256)) * (size // 256)


@contextlib.contextmanager
def each_in_a_volume(node, kinds, fs_type=""):
    """Yields the volumes, and the runner of the program in each."""
    volumes = [new_volume(node, fs_type) for _ in kinds]
    with contextlib.ExitStack() as stack:
        runners = [
            stack.enter_context(running(kind, volume.target, node.root, str(seed)))
            for seed, (kind, volume) in enumerate(zip(kinds, volumes, strict=True))
        ]
        assert full_disk.take_steps(runners, 1) == []
        yield volumes, runners


def reboot(node, volumes, runners=()):
    """Afterwards, what is read comes from the disk."""
    full_disk.crash_node(node, volumes, runners)
    node.start()
    full_disk.publish_again(volumes)


def assert_they_come_through(node, volumes, runners):
    assert full_disk.objections_once_there_is_room(runners) == []
    reboot(node, volumes, runners)
    assert full_disk.objections(runners) == []


def give_the_driver_time_to_back(volume, size):
    """It needs about a second. This gives up before the kernel would write the data back by itself, after 30."""
    with contextlib.suppress(AssertionError):
        wait_until(lambda: occupied(volume.image) >= size - MIB, timeout=20)
    time.sleep(1)  # for the last MiB, which cannot be told from changes in the image's metadata


def test_volumes_that_log_read_or_delete_work_again_by_themselves(node):
    with each_in_a_volume(node, [Log, Read, Delete]) as (volumes, runners):
        with full_disk.kept_full(node.data_dir):
            full_disk.try_steps(runners, 20)
        assert_they_come_through(node, volumes, runners)


def test_ext4_volumes_that_only_log_read_or_delete_come_through_with_no_driver(node):
    with each_in_a_volume(node, [Log, Read, Delete], "ext4") as (volumes, runners):
        assert {volume.mount().fs_type for volume in volumes} == {"ext4"}
        node.kill()
        with full_disk.kept_full(node.data_dir):
            full_disk.try_steps(runners, 20)
        assert_they_come_through(node, volumes, runners)


@pytest.mark.parametrize("fs_type", FS_TYPES)
def test_data_that_was_accepted_before_the_disk_filled_is_written(node, fs_type):
    volume, content = new_volume(node, fs_type), data(24 * MIB)
    empty = occupied(volume.image)
    with open(volume.target / "file", "wb") as file:
        file.write(content)
        file.flush()
        give_the_driver_time_to_back(volume, empty + len(content))
        with full_disk.kept_full(node.data_dir):
            os.fsync(file)
            sync(volume.target)
    reboot(node, [volume])
    assert (volume.target / "file").read_bytes() == content


@pytest.mark.parametrize("fs_type", FS_TYPES)
def test_preallocated_space_can_be_written_whatever_took_the_disk_since_and_harms_no_bystander(on_own_disk, fs_type):
    floor, content = 32 * MIB, data(160 * MIB)  # more than one of ext4's groups
    node = on_own_disk(512 * MIB, "--allow-unreserved", f"--min-free={floor}")
    volume = new_volume(node, fs_type)
    empty = occupied(volume.image)
    with each_in_a_volume(node, [Log]) as (bystanders, runners):
        take(volume.target / "file", len(content))
        give_the_driver_time_to_back(volume, empty + len(content))
        with full_disk.leaving_free(node.data_dir, floor), open(volume.target / "file", "r+b") as file:
            runners[0].ask(20)
            file.write(content)
            file.flush()
            os.fsync(file)
            assert available(node.data_dir) > floor - 4 * MIB
        assert_they_come_through(node, [volume, *bystanders], runners)
    assert (volume.target / "file").read_bytes() == content


def free_unwritten_blocks(image):
    """Makes the log or journal sparse, so that a full disk can break any volume."""
    with opened(image, os.O_RDONLY) as file:
        end, size = 0, os.fstat(file).st_size
        while end < size and (start := os.lseek(file, end, os.SEEK_HOLE)) < size:
            try:
                end = os.lseek(file, start, os.SEEK_DATA)
            except OSError as error:
                if error.errno != errno.ENXIO:  # no data follows
                    raise
                end = size
            run("fallocate", "--punch-hole", "--offset", start, "--length", end - start, image)


def commit_until_it_fails(volume):
    """Touches the volume no more after that, since ext4 records the error only at the next change."""
    for _ in range(10_000):
        try:
            os.utime(volume.target)
            sync(volume.target)
        except OSError:
            return
    raise AssertionError("the volume did not break")


def assert_abnormal_and_owed_nothing(node, volume):
    """Then a reserved volume can have the room, and the broken one can be unpublished."""

    def is_so():
        series = [sample.value for sample in node.samples("bulkhead_volume_abnormal")]
        owed = available(node.data_dir) - FLOOR - node.metric("bulkhead_disk_room_bytes")
        found = {"stats": volume.stats().volume_condition.abnormal, "series": series, "owed": owed > 16 * MIB}
        assert found == {"stats": True, "series": [1], "owed": False}, f"{found}, {owed // MIB} MiB"
        return True

    wait_until(is_so, "it is abnormal and owed nothing")
    inline(node, size=available(node.data_dir) - FLOOR - 96 * MIB).publish()
    volume.unpublish()


@pytest.mark.parametrize("fs_type", FS_TYPES)
def test_a_volume_that_a_full_disk_broke_is_abnormal_and_its_lost_data_is_not_owed(node, fs_type):
    volume = new_volume(node, fs_type)
    node.kill()  # so that the data below is never backed
    free_unwritten_blocks(volume.image)
    (volume.target / "lost").write_bytes(bytes(128 * MIB))
    with full_disk.kept_full(node.data_dir):
        commit_until_it_fails(volume)
    node.start()
    assert_abnormal_and_owed_nothing(node, volume)


@pytest.mark.parametrize("fs_type", FS_TYPES)
def test_a_volume_that_breaks_while_the_driver_runs_is_abnormal_and_owed_nothing(node, fs_type):
    volume = new_volume(node, fs_type)
    before = node.metric("bulkhead_disk_room_bytes")
    take(volume.target / "preallocated", 256 * MIB)
    wait_until(lambda: node.metric("bulkhead_disk_room_bytes") < before - 200 * MIB, "it is counted")
    assert not volume.stats().volume_condition.abnormal
    shut_down(volume.target)
    assert_abnormal_and_owed_nothing(node, volume)


def test_an_orderly_stop_leaves_limits_that_add_up_to_the_room(node):
    volumes = [new_volume(node) for _ in range(10)]
    with full_disk.leaving_free(node.data_dir, FLOOR + 128 * MIB):
        for volume in volumes:
            (volume.target / "accepted").write_bytes(bytes(4 * MIB))
        assert node.stop() == 0
        limits = [writable(volume.target) // MIB for volume in volumes]
        left = 128 - 4 * len(volumes)
        assert left // 2 <= sum(limits) <= left + (FLOOR - LOWEST) // MIB, limits
        assert min(limits) > 0
        with ThreadPoolExecutor(len(volumes)) as threads:
            list(threads.map(lambda volume: fill(volume.target / "accepted"), volumes))
        assert available(node.data_dir) > LOWEST - 8 * MIB


def test_writers_that_fill_the_disk_after_the_driver_was_killed_come_through(on_own_disk):
    node = on_own_disk(GIB, "--allow-unreserved")
    with each_in_a_volume(node, [WriteLargeFiles] * 10) as (volumes, runners):
        node.kill()
        with full_disk.leaving_free(node.data_dir, 48 * MIB):
            full_disk.try_steps(runners, 5)
        full_disk.wait_until_idle(runners)
        assert any(outcome != OK for runner in runners for outcome in runner.outcomes().values()), "it was never full"
        assert_they_come_through(node, volumes, runners)


def test_the_space_of_deleted_inodes_goes_back_to_the_node(node):
    rounds, files = (10, 50_000) if SOAK else (3, 15_000)
    volume = new_volume(node)
    empty = occupied(volume.image)
    for _ in range(rounds):
        directory = tempfile.mkdtemp(dir=volume.target)
        for name in range(files):
            os.mknod(f"{directory}/{name}")
        run("sync", "--file-system", volume.target)
        shutil.rmtree(directory)

    def is_back():
        kept = occupied(volume.image) - empty
        assert kept < 3 * MIB, f"the image keeps {kept // KIB} KiB more than when it was new"
        return True

    wait_until(is_back, "the node has the space back")


@pytest.mark.parametrize("free", [FLOOR, FLOOR - 40 * MIB], ids=["at the floor", "below it"])
def test_a_volume_on_a_low_disk_can_use_again_what_it_deleted_and_no_more(node, free):
    volume = new_volume(node)
    save(volume.target / "kept", bytes(40 * MIB))
    save(volume.target / "deleted", bytes(30 * MIB))
    node.kill()  # if it read the disk half-way through the filling, the rest would seem to take what the volume frees
    with full_disk.leaving_free(node.data_dir, free):
        node.start()
        wait_until(lambda: writable(volume.target) < MIB, "it has no room")
        (volume.target / "deleted").unlink()
        run("sync", "--file-system", volume.target)
        time.sleep(1.5)  # until the driver next looks, the volume has its old limit, which would do in any case
        wait_until(lambda: writable(volume.target) >= 28 * MIB, "it has what it freed")
        assert 28 * MIB <= fill(volume.target / "new") <= 34 * MIB


@pytest.mark.parametrize("fs_type", FS_TYPES)
def test_what_a_volume_can_come_to_occupy_with_no_data_is_counted_when_it_is_made(node, fs_type):
    volumes, refusal = [], None
    with full_disk.leaving_free(node.data_dir, FLOOR + 32 * MIB):
        while len(volumes) < 24 and not refusal:
            try:
                volumes.append(new_volume(node, fs_type))
            except grpc.RpcError as error:
                refusal = error.code().name
        before = available(node.data_dir)
        for volume in volumes[:2]:
            for _ in range(300):  # each commit takes the next blocks of the log or journal
                os.utime(volume.target)
                sync(volume.target)
        assert (before - available(node.data_dir)) // KIB < 512
        assert available(node.data_dir) >= LOWEST
        assert refusal == "RESOURCE_EXHAUSTED"
        assert volumes
