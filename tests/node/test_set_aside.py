"""Space that the driver holds in advance is the volumes', until the node itself would be short without it."""

import contextlib
import itertools
import os
import signal

import grpc
import psutil
import pytest

from tests.node import faults
from tests.node.commands import doctor
from tests.node.kubelet import DISK_FS_TYPES, MIB, Claim, inline, refused, unreserved
from tests.node.workload import available, fill, is_allocated, occupied, run, save, take, writable
from tests.support.waiting import wait_until

FLOOR, ASIDE = 200 * MIB, 400 * MIB
LESS_ASIDE = 128 * MIB  # for tests that write all of it, which is slow on an emulated node


@pytest.fixture
def make_node(on_own_disk):
    def make(*flags, aside=ASIDE, **options):
        constants = {"bulkhead.capacity.accounts.SETTLE_PERIOD": 0.02}
        settings = ("--allow-unreserved", f"--min-free={FLOOR}", f"--set-aside={aside}")
        node = on_own_disk(1024 * MIB, *settings, *flags, constants=constants, **options)
        if not flags:
            wait_until_held(node, aside)
            wait_until((node.data_dir / "set-aside").is_symlink, "its link is made, which comes after its space")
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


def test_it_stays_room_for_reserved_volumes_below_a_generous_floor_and_is_not_taken_from_there(make_node):
    wait_until_held(node := make_node("--min-free=400Mi"), ASIDE)
    image_cache_grows(node, until_free=250 * MIB)
    volume = inline(node, size=300 * MIB).publish()
    assert available(node.data_dir) == pytest.approx(250 * MIB, abs=MIB)
    volume.unpublish()
    wait_until_held(node, ASIDE - 150 * MIB)
    assert available(node.data_dir) >= 400 * MIB


@pytest.mark.parametrize("host", DISK_FS_TYPES)
def test_it_gives_way_before_kubelets_threshold_and_grows_again_as_images_go(on_own_disk, host):
    node = on_own_disk(1024 * MIB, "--min-free=", f"--set-aside={ASIDE}", fs_type=host)
    total = os.statvfs(node.data_dir).f_blocks * 4096
    wait_until_held(node, ASIDE)
    image_cache_grows(node, until_free=total * 18 // 100)
    for step in range(1, 4):
        take(node.data_dir / f"log-{step}", total // 10)
        wait_until(lambda: available(node.data_dir) >= 0.169 * total, "it has given way")
        wait_until_held(node, ASIDE + total // 100 - step * total // 10)
    next(node.data_dir.glob("cache-*")).unlink()
    wait_until_held(node, ASIDE)


@pytest.mark.dealt
@pytest.mark.parametrize("host", DISK_FS_TYPES)
@pytest.mark.kernel
def test_an_unreserved_volume_can_take_all_of_it_and_gives_it_back(make_node, host):
    node = make_node(fs_type=host, aside=LESS_ASIDE)
    image_cache_grows(node)
    volume = unreserved(node).publish()
    assert writable(volume.target) + occupied(volume.image) == pytest.approx(LESS_ASIDE, abs=8 * MIB)
    assert fill(volume.target / "file") == pytest.approx(LESS_ASIDE, abs=16 * MIB)
    wait_until(lambda: abs(available(node.data_dir) - FLOOR) < 16 * MIB, "the node is at its floor")
    assert not volume.stats().volume_condition.abnormal
    (volume.target / "file").unlink()
    wait_until_held(node, LESS_ASIDE - 11 * MIB)  # its log stays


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


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_it_is_free_while_no_driver_is_there_to_shrink_it(make_node, stop):
    node = make_node()
    free = available(node.data_dir)
    node.stop(stop)
    wait_until(lambda: available(node.data_dir) >= free + ASIDE, "its space is free")
    wait_until_held(node.start(), ASIDE)


TAMPERING = {
    "truncated": (lambda path: os.truncate(path, 0), "went from 400Mi to 0"),
    "halved": (lambda path: os.truncate(path, ASIDE // 2), "went from 400Mi to 200Mi"),
    "holed": (lambda path: run("fallocate", "--punch-hole", "--length", ASIDE, path), "went from 400Mi to"),
    "lengthened": (lambda path: os.truncate(path, 0) or os.truncate(path, 2 * ASIDE), "went from 400Mi to 0"),
    "deleted": (os.unlink, "frees nothing"),
    "replaced": (lambda path: path.unlink() or path.touch(), "frees nothing"),
}


@pytest.mark.parametrize("how", TAMPERING)
def test_only_what_the_file_holds_counts_and_a_change_by_hand_gets_a_warning(make_node, how):
    node, (tamper, warning) = make_node(), TAMPERING[how]
    node.process.send_signal(signal.SIGSTOP)  # so that the space is taken before the driver can look
    wait_until(lambda: psutil.Process(node.pid).status() == psutil.STATUS_STOPPED, "the driver stands still")
    before = available(node.data_dir)
    tamper(node.data_dir / "set-aside")
    held = ASIDE - (available(node.data_dir) - before)
    image_cache_grows(node)
    node.process.send_signal(signal.SIGCONT)
    wait_until(lambda: warning in node.log, "it is noticed")
    assert node.metric("bulkhead_disk_set_aside_bytes") == pytest.approx(held, abs=MIB)
    with contextlib.nullcontext() if "frees" in warning else refused("RESOURCE_EXHAUSTED"):
        inline(node, size=300 * MIB).publish()
    assert available(node.data_dir) > FLOOR - MIB
    assert node.log.count("chart value setAside") == 1


def test_asking_for_more_than_the_disk_gets_a_warning_and_leaves_the_floor(make_node):
    node = make_node("--set-aside=2Gi")
    assert "asks for 2Gi, but the disk has only" in node.log
    wait_until(lambda: available(node.data_dir) < FLOOR + 4 * MIB, "it has taken the rest")
    assert available(node.data_dir) >= FLOOR
    verdicts = [doctor(node, f"--set-aside={size}")[1]["setAside"][0] for size in ("2Gi", "50%")]
    assert verdicts == ["warn", "ok"]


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


def test_the_named_file_of_the_last_release_is_replaced(make_node):
    node = make_node()
    free = available(node.data_dir)
    node.kill()
    (node.data_dir / "set-aside").unlink()
    take(node.data_dir / "set-aside", ASIDE)
    wait_until_held(node.start(), ASIDE)
    assert available(node.data_dir) == pytest.approx(free, abs=MIB)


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
    finding = doctor(node, *flags, f"--set-aside={ASIDE}")[1]["room"][1]
    assert ("is set aside" in finding, "--set-aside" in finding, finding.startswith("35")) == (True, False, True)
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
