"""Space that the driver holds in advance stays the volumes', whatever else fills the disk."""

import contextlib
import itertools
import os

import grpc
import pytest

from tests.node import faults
from tests.node.commands import doctor
from tests.node.kubelet import DISK_FS_TYPES, MIB, Claim, inline, refused, unreserved
from tests.node.workload import available, fill, is_allocated, occupied, run, save, take, use_up
from tests.support.waiting import wait_until

FLOOR, ASIDE = 200 * MIB, 400 * MIB
LESS_ASIDE = 128 * MIB  # for tests that write all of it, which is slow on an emulated node


@pytest.fixture
def make_node(on_own_disk):
    def make(*flags, aside=ASIDE, **options):
        constants = {"bulkhead.volumes.space.allowance.IDLE_PERIOD": 0.02}
        settings = ("--allow-unreserved", f"--min-free={FLOOR}", f"--set-aside={aside}")
        node = on_own_disk(1024 * MIB, *settings, *flags, constants=constants, **options)
        if not flags:
            wait_until_held(node, aside)
        return node

    return make


def wait_until_held(node, size):
    wait_until(lambda: abs(node.metric("bulkhead_disk_set_aside_bytes") - size) < 4 * MIB, f"{size // MIB} MiB is held")


def image_cache_grows(node, until_free=FLOOR):
    take(node.data_dir / f"cache-{until_free}", available(node.data_dir) - until_free)


@pytest.mark.parametrize("host", DISK_FS_TYPES)
def test_reserved_volumes_draw_on_it_and_return_to_it_while_the_cache_has_the_rest(make_node, host):
    node = make_node(fs_type=host)
    image_cache_grows(node)
    assert Claim(node).room() == pytest.approx(ASIDE * 8 / 9 - 8 * MIB, abs=MIB)
    volume, claim = inline(node, size=200 * MIB).publish(), Claim(node, size=100 * MIB).create()
    assert all(map(is_allocated, node.images()))
    wait_until_held(node, ASIDE - sum(map(occupied, node.images())))
    assert available(node.data_dir) == pytest.approx(FLOOR, abs=4 * MIB)
    with refused("RESOURCE_EXHAUSTED"):
        inline(node, size=100 * MIB).publish()
    volume.unpublish()
    claim.delete()
    wait_until_held(node, ASIDE)
    assert available(node.data_dir) >= FLOOR - MIB


def test_volumes_draw_on_it_first_and_can_go_beyond_it(make_node):
    node = make_node()
    free = available(node.data_dir)
    inline(node, size=100 * MIB).publish()
    assert available(node.data_dir) == pytest.approx(free, abs=MIB)
    inline(node, size=400 * MIB).publish()
    assert node.metric("bulkhead_disk_set_aside_bytes") == 0


def test_it_stays_room_for_reserved_volumes_below_the_floor_and_is_not_taken_from_there(make_node):
    node = make_node()
    image_cache_grows(node, until_free=FLOOR - 150 * MIB)
    volume = inline(node, size=300 * MIB).publish()
    assert available(node.data_dir) == pytest.approx(50 * MIB, abs=MIB)
    volume.unpublish()
    wait_until_held(node, ASIDE - 150 * MIB)
    assert available(node.data_dir) >= FLOOR


@pytest.mark.dealt
@pytest.mark.parametrize("host", DISK_FS_TYPES)
@pytest.mark.kernel
def test_an_unreserved_volume_can_take_all_of_it_and_gives_it_back(make_node, host):
    node = make_node(fs_type=host, aside=LESS_ASIDE)
    image_cache_grows(node)
    volume = unreserved(node).publish()
    assert available(volume.target) == pytest.approx(LESS_ASIDE, abs=8 * MIB)
    assert fill(volume.target / "file") == pytest.approx(LESS_ASIDE, abs=16 * MIB)
    wait_until(lambda: abs(available(node.data_dir) - FLOOR) < 16 * MIB, "the node is at its floor")
    assert not volume.stats().volume_condition.abnormal
    (volume.target / "file").unlink()
    wait_until_held(node, LESS_ASIDE - 2 * MIB)


@pytest.mark.kernel
def test_an_allowance_that_counts_on_it_is_safe_while_the_driver_is_down(make_node):
    node = make_node(aside=LESS_ASIDE)
    image_cache_grows(node)
    volume = unreserved(node).publish()
    node.kill()
    assert fill(volume.target / "file") > LESS_ASIDE - 16 * MIB
    assert available(node.data_dir) > FLOOR - 4 * MIB
    node.start()
    assert not volume.stats().volume_condition.abnormal
    volume.unpublish()
    wait_until_held(node, LESS_ASIDE)


def test_with_no_unreserved_volume_it_is_held_while_the_driver_is_down(make_node):
    node = make_node()
    free = available(node.data_dir)
    unreserved(node).publish().unpublish()
    file = node.data_dir / "set-aside"
    wait_until(lambda: not file.is_symlink() and file.exists() and occupied(file) >= ASIDE, "it has its name again")
    node.kill()
    assert available(node.data_dir) == pytest.approx(free, abs=MIB)
    use_up(node.data_dir / "filler")
    assert is_allocated(inline(node.start(), size=300 * MIB).publish().image)


def test_it_is_taken_only_from_above_the_floor_and_filled_up_when_room_appears(make_node):
    node = make_node("--set-aside=0")
    image_cache_grows(node, until_free=FLOOR + 100 * MIB)
    node.restart(f"--set-aside={ASIDE}")
    wait_until_held(node, 100 * MIB)
    assert available(node.data_dir) >= FLOOR
    next(node.data_dir.glob("cache-*")).unlink()
    wait_until_held(node, ASIDE)


def test_it_shrinks_with_the_value_and_goes_with_it(make_node):
    node = make_node()
    free, total = available(node.data_dir), os.statvfs(node.data_dir).f_blocks * 4096
    wait_until_held(node.restart("--set-aside=10%"), total // 10)
    node.restart("--set-aside=")
    wait_until(lambda: not os.path.lexists(node.data_dir / "set-aside"), "the file is gone")
    wait_until(lambda: available(node.data_dir) >= free + ASIDE, "its space is free")


def test_a_copy_of_it_with_holes_is_not_counted(make_node):
    node = make_node()
    node.kill()
    run("fallocate", "--punch-hole", "--length", ASIDE, node.data_dir / "set-aside")
    image_cache_grows(node)
    with refused("RESOURCE_EXHAUSTED"):
        inline(node.start(), size=100 * MIB).publish()


@pytest.mark.parametrize("make", [inline, unreserved])
def test_after_a_kill_at_any_step_of_a_publish_it_is_whole_again(make_node, make):
    node = make_node()
    free = available(node.data_dir)
    for step in itertools.count():
        volume = make(node)
        faults.plan(node, step, faults.KILL)
        with contextlib.suppress(grpc.RpcError):
            volume.publish()
            break
        node.restart()
        faults.past_recovery(volume.publish)
        save(volume.target / "file", b"works")
        faults.past_recovery(volume.unpublish)
        wait_until(lambda: abs(available(node.data_dir) - free) < MIB, "the disk is as it was")
    assert "ftruncate" in faults.steps(node)


def test_doctor_counts_it_and_recommends_it_where_it_is_not_set(make_node):
    node, flags = make_node(), [f"--min-free={FLOOR}"]
    image_cache_grows(node)
    for _ in ("with its name", "without"):
        finding = doctor(node, *flags, f"--set-aside={ASIDE}")[1]["room"][1]
        assert ("is set aside" in finding, "--set-aside" in finding, finding.startswith("35")) == (True, False, True)
        unreserved(node).publish()
    node.restart("--set-aside=0")
    image_cache_grows(node, until_free=FLOOR + MIB)
    verdict, finding = doctor(node, *flags)[1]["room"]
    assert (verdict, "chart value setAside" in finding) == ("FAIL", True)


def test_nothing_is_set_aside_in_the_drivers_memory(make_driver):
    driver = make_driver("--set-aside=32Mi")
    driver.data_dir.mkdir()
    run("mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", driver.data_dir)
    inline(driver.start()).publish()
    assert available(driver.data_dir) > 60 * MIB
    assert "none is set aside" in driver.log
