"""The same seeded programs run in an unreserved volume and in a plain directory, on a disk that fills and is freed.

Both sides get the same checks: only mild errors, nothing lost that was synced, and no error once there is room.
"""

import contextlib
import itertools
import os

import grpc
import pytest

from bulkhead.model import MIB
from tests.node import full_disk
from tests.node.kubelet import inline, unreserved
from tests.node.seeded_programs import Delete, Log, MakeFiles, Preallocate, Read, Replace, running
from tests.node.workload import run, save

pytestmark = [pytest.mark.kernel, pytest.mark.xfs]

PROGRAMS = (Log, Read, Delete, Replace, MakeFiles, Preallocate)
NEIGHBOURS_DATA = bytes(range(256)) * (4 * MIB // 256)

DRIVER_STATES = ("up", "stopped", "killed")
DATA_DIRS = ("ext4", "xfs")
FILLINGS = ("at once", "gradually")
ENDINGS = ("no reboot", "reboot")
# Any two values of different dimensions meet in one of these.
CASES = [
    ("up", "ext4", "at once", "no reboot", 0),
    ("up", "xfs", "gradually", "reboot", 1),
    ("stopped", "ext4", "gradually", "reboot", 2),
    ("stopped", "xfs", "at once", "no reboot", 3),
    ("killed", "ext4", "gradually", "no reboot", 4),
    ("killed", "xfs", "at once", "reboot", 5),
]
if os.environ.get("BULKHEAD_TEST_SOAK"):
    every_case = list(itertools.product(DRIVER_STATES, DATA_DIRS, FILLINGS, ENDINGS))
    CASES = [(*case, seed) for seed, case in enumerate(every_case * 3)]


def assert_neither_side_has(find_objections, sides):
    found = {side: find_objections(runners) for side, runners in sides.items()}
    assert found == {"directory": [], "volume": []}, str(found)


def publish_on_a_full_disk(volume):
    """It may have to wait for room, but the attempt must do no harm."""
    try:
        full_disk.publish_again([volume])
    except grpc.RpcError as error:
        if error.code().name != "UNAVAILABLE":
            raise


def assert_image_is_clean(volume):
    check = {"xfs": ("xfs_repair", "-n", "-f"), "ext4": ("e2fsck", "-fn")}[volume.mount().fs_type]
    volume.driver.kill()
    volume.driver.drop_mounts()
    run(*check, volume.image)


@pytest.mark.parametrize(("driver_state", "data_dir", "filling", "ending", "seed"), CASES)
def test_a_volume_comes_through_a_full_disk_as_a_directory_does(
    on_own_disk, driver_state, data_dir, filling, ending, seed
):
    node = on_own_disk(512 * MIB, "--allow-unreserved", fs_type=data_dir)
    volumes = volume, neighbour = unreserved(node, fs_type="").publish(), inline(node).publish()
    (plain := node.data_dir / "plain").mkdir()
    with contextlib.ExitStack() as stack:
        sides = {
            side: [stack.enter_context(running(kind, parent, node.root, str(seed))) for kind in PROGRAMS]
            for side, parent in (("directory", plain), ("volume", volume.target))
        }
        runners = [*sides["directory"], *sides["volume"]]
        assert full_disk.take_steps(runners, 5) == []
        if driver_state != "up":
            node.stop() if driver_state == "stopped" else node.kill()

        for runner in runners:
            runner.ask(20)  # these are under way while the disk fills
        with full_disk.kept_full(node.data_dir, gradually=filling == "gradually") as pause:
            full_disk.try_steps(runners, 30)
            full_disk.wait_until_idle(sides["directory"])
            assert any("ENOSPC" in runner.outcomes().values() for runner in sides["directory"]), "it was never full"
            save(neighbour.target / "file", NEIGHBOURS_DATA)
            if ending == "reboot":
                with pause:
                    full_disk.crash_node(node, volumes, runners)
                node.start()
                full_disk.publish_again([neighbour])
                publish_on_a_full_disk(volume)

        if ending == "reboot":
            full_disk.publish_again([volume])
            for runner in runners:
                runner.start()
            assert_neither_side_has(full_disk.objections, sides)  # before later steps write over the evidence
        assert_neither_side_has(full_disk.objections_once_there_is_room, sides)
        if not node.process:
            node.start()
        assert [each.stats().volume_condition.message for each in volumes] == ["healthy", "healthy"]

        # So far the page cache may have answered for data that never reached the disk.
        full_disk.crash_node(node, volumes, runners)
        node.start()
        full_disk.publish_again(volumes)
        assert_neither_side_has(full_disk.objections, sides)
    assert (neighbour.target / "file").read_bytes() == NEIGHBOURS_DATA
    assert_image_is_clean(volume)


def erase(path):
    path.write_bytes(bytes(path.stat().st_size))


@pytest.mark.any_kernel
@pytest.mark.parametrize(
    ("kind", "damage", "objection"),
    [
        (Log, lambda program: os.truncate(program.path("log"), len(program.content(0))), "record 1 is not in the log"),
        (Read, lambda program: erase(program.path(1)), "file 1 has changed"),
        (Delete, lambda program: program.path(1).touch(), "file 1 is back"),
        (Replace, lambda program: program.step(0), "version 1 has gone back to 0"),
        (Replace, lambda program: erase(program.path("current")), "the file is not a whole version"),
        (MakeFiles, lambda program: program.path("1/7").unlink(), "directory 1 has 99 files"),
        (Preallocate, lambda program: erase(program.path(1)), "file 1 has changed"),
    ],
    ids=["log", "read", "delete", "old version", "torn version", "make files", "preallocate"],
)
def test_the_checks_notice_the_loss_of_what_was_synced(tmp_path, kind, damage, objection):
    with running(kind, tmp_path, tmp_path) as runner:
        assert full_disk.take_steps([runner], 2) == runner.objections() == []
        damage(runner.program)
        assert runner.objections() == [f"{kind.__name__}: {objection}"]
