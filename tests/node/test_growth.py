"""Volumes grow under their pods, and every promise then holds for the new size."""

import json
import os
import random
import subprocess
import sys
import threading
from contextlib import contextmanager

import pytest

from bulkhead.capacity.charges import IMAGE_PER_CHARGE
from bulkhead.linux.files import opened
from bulkhead.linux.syscalls import fallocate
from tests.node.api import GROWING, needs_ext4_growth
from tests.node.faults import past_recovery
from tests.node.kubelet import GIB, KIB, MIB, SMALL, AdoptedPod, Claim, inline, refused, unreserved
from tests.node.workload import available, fill, is_allocated, make_files, occupied, run, save, take, takes
from tests.support.driver import clean_environment, start_command
from tests.support.release import since
from tests.support.samples import pod
from tests.support.waiting import wait_until

KINDS = [
    pytest.param("tmpfs", {}, id="tmpfs"),
    pytest.param("xfs", {}, id="xfs", marks=pytest.mark.xfs),
    pytest.param("ext4", {}, id="ext4", marks=needs_ext4_growth),
    pytest.param("ext4", {"reserve": "false", "inodes": "max"}, id="unreserved ext4", marks=needs_ext4_growth),
    pytest.param("xfs", {"reserve": "false"}, id="unreserved xfs", marks=pytest.mark.xfs),
]
NOT_CRASH_SAFE = pytest.param("ext4", {"crashSafe": "false"}, id="not crash-safe", marks=needs_ext4_growth)
DATA = bytes(range(256)) * 16


@pytest.fixture
def driver(make_driver, api):
    return api.serve(make_driver("--controller", "--disk-budget=100%", "--allow-unreserved", constants=GROWING))


def record(volume):
    return json.loads((volume.home / "record.json").read_text())


@contextmanager
def meanwhile(step):
    """Repeats `step` in a thread. Its first failure fails the test."""
    stop, failures = threading.Event(), []

    def repeat():
        try:
            while not stop.is_set():
                step()
        except Exception as error:
            failures.append(error)

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
    assert not failures


@pytest.mark.dealt
@pytest.mark.kernel
@pytest.mark.parametrize(("fs_type", "attributes"), [*KINDS, NOT_CRASH_SAFE])
def test_each_step_up_to_a_hundred_times_gives_exactly_the_size(on_own_disk, api, fs_type, attributes):
    (driver := on_own_disk(48 * GIB, "--allow-unreserved", constants=GROWING)).kill()  # the disk is a sparse file
    api.serve(driver)
    draw = random.Random(f"{fs_type} {attributes}")
    firsts = {"tmpfs": [64 * KIB], "xfs": [300 * MIB, 333 * MIB], "ext4": [MIB, 24 * MIB, 110 * MIB]}[fs_type]
    for first in (each + 4096 * draw.randrange(256) for each in firsts):
        volume = inline(driver, fs_type, first, **attributes).publish()
        small_steps = [first + 4096, first + 4096 * draw.randrange(2, first // 4096)]
        for size in (
            *small_steps,
            *sorted(4096 * draw.randrange(first // 2048, first // 41) for _ in range(2)),
            100 * first,
        ):
            inodes = volume.stats().usage[1].total
            api.grow(volume, size)
            stats = volume.stats()
            assert (available(volume.target), stats.usage[0].total, stats.usage[0].used) == (size, size, 0)
            assert stats.usage[1].total >= inodes
            assert not stats.volume_condition.abnormal
            if fs_type != "tmpfs" and "reserve" not in attributes:
                assert is_allocated(volume.image)
                assert record(volume)["charge"] == size + (96 if fs_type == "xfs" else 8) * MIB
                assert volume.image.stat().st_size <= record(volume)["charge"] * IMAGE_PER_CHARGE
        assert "reserve" not in attributes or occupied(volume.image) < 32 * MIB
        driver.kill()
        driver.drop_mounts()
        if fs_type == "ext4":
            run("e2fsck", "-fn", volume.image)
        api.serve(driver)
        assert available(volume.publish().target) == 100 * first
        volume.unpublish()
    assert not driver.leftovers()


@pytest.mark.dealt
@pytest.mark.kernel
@pytest.mark.parametrize(("fs_type", "attributes"), KINDS)
def test_a_writer_never_notices_and_its_files_are_there_after_a_reboot(driver, api, fs_type, attributes):
    volume, size = inline(driver, fs_type, **attributes).publish(), SMALL[fs_type] + 150 * MIB
    save(volume.target / "old", DATA)
    with meanwhile(lambda: save(volume.target / "busy", DATA * 64)):
        api.grow(volume, size)
    (volume.target / "busy").unlink()
    if fs_type != "tmpfs":
        driver.kill()
        driver.drop_mounts()
        api.serve(driver)
    assert (volume.publish().target / "old").read_bytes() == DATA
    take(volume.target / "most", size - 8 * MIB)
    assert 8 * MIB - 64 * KIB <= fill(volume.target / "rest") <= 8 * MIB - len(DATA)
    assert api.answers(volume) == [
        ("VolumeGrown", f'Volume "scratch" grew from {SMALL[fs_type] // MIB}Mi to {size // MIB}Mi.')
    ]
    assert [event["type"] for event in api.events("VolumeGrown")] == ["Normal"]


@pytest.mark.dealt
@pytest.mark.kernel
@needs_ext4_growth
@pytest.mark.parametrize("reserve", ["true", "false"])
def test_a_pod_that_takes_every_new_block_at_once_gets_no_more_than_the_size(driver, api, reserve):
    volume, file = inline(driver, reserve=reserve).publish(), "greedy"

    def take_all():
        with opened(volume.target / file, os.O_WRONLY | os.O_CREAT) as fd:
            start = os.fstat(fd).st_size
            try:
                fallocate(fd, start + available(volume.target), start=start)
            except OSError:
                assert available(volume.target) < 600 * MIB

    with meanwhile(take_all):
        api.grow(volume, 600 * MIB)
    take_all()
    assert 0.99 * 600 * MIB <= occupied(volume.target / file) <= 600 * MIB + 64 * KIB  # with its index


@pytest.mark.parametrize(("inodes", "expected"), [("", 1024), ("max", 4096), ("100", 100)])
def test_a_memory_volumes_inodes_and_evict_at_follow_as_they_were_asked(driver, api, inodes, expected):
    volume = inline(driver, "tmpfs", MIB, inodes=inodes, evictAt="50%" if inodes else "512Ki").publish()
    api.grow(volume, "4Mi")
    assert make_files(volume.target) == volume.stats().usage[1].total == expected
    assert record(volume)["spec"]["evict_at"] == (2 * MIB if inodes else 512 * KIB)


@pytest.mark.kernel
@needs_ext4_growth
def test_stats_tell_how_many_inodes_the_new_block_groups_brought(driver, api):
    volume = inline(driver, size=MIB).publish()
    before = volume.stats().usage[1].total
    api.grow(volume, "300Mi")
    assert make_files(volume.target) == volume.stats().usage[1].total > 2 * before


@pytest.mark.parametrize(("fs_type", "attributes"), KINDS[:3])
def test_a_volume_of_an_earlier_release_grows_and_can_go_back_to_it(make_driver, api, released, fs_type, attributes):
    driver = make_driver(spawn=start_command)
    driver.environment = released.environment
    volume, size = inline(driver.start(), fs_type, evictAt="50%").publish(), 2 * SMALL[fs_type]
    save(volume.target / "old", DATA)
    driver.kill()
    driver.environment = clean_environment()
    api.serve(driver)
    api.grow(volume, size)
    assert (available(volume.target), record(volume)["spec"]["evict_at"]) == (size - len(DATA), size // 2)

    driver.environment, driver.flags = released.environment, []
    driver.reboot()
    assert available(volume.publish().target) == size - (0 if fs_type == "tmpfs" else len(DATA))
    volume.unpublish()
    assert not driver.leftovers()


@pytest.mark.xfs
@since("0.3.0")
def test_so_do_its_thin_xfs_volumes_and_adopted_empty_dirs(make_driver, api, released):
    driver = make_driver("--allow-unreserved", spawn=start_command)
    driver.environment = released.environment
    thin = unreserved(api.serve(driver), 300 * MIB, "xfs").publish()
    (adopted := AdoptedPod(driver, api, {"tmp": None})).publish()
    paths = thin.target, adopted["tmp"]
    for path in paths:
        save(path / "old", DATA)
    driver.kill()
    driver.environment = clean_environment()
    api.serve(driver)
    api.grow(thin, "1Gi")
    assert adopted.ask_to_grow("tmp=1Gi")[0] == "VolumeGrown"
    assert [available(path) for path in paths] == [GIB - len(DATA)] * 2

    driver.environment = released.environment
    driver.reboot()
    for each in (thin, adopted):
        each.publish()
    assert [(available(path), (path / "old").read_bytes()) for path in paths] == [(GIB - len(DATA), DATA)] * 2
    for each in (thin, adopted):
        each.unpublish()
    assert not driver.leftovers()


@pytest.mark.dealt
@pytest.mark.kernel
@pytest.mark.parametrize(("fs_type", "attributes"), KINDS[:3])
def test_a_claim_grows_though_its_pod_may_only_read(driver, fs_type, attributes):
    claim = Claim(driver, fs_type).create()
    volume, size = claim.in_pod(read_only=True).publish(), SMALL[fs_type] + 16 * MIB
    assert volume.expand(size - 1) == volume.expand(size) == volume.expand(MIB) == volume.expand(0) == size
    assert available(volume.target) == claim.create().volume.capacity_bytes == size
    with refused("OUT_OF_RANGE", "never shrinks"):
        volume.expand(0, limit=size - 4096)
    with refused("INVALID_ARGUMENT", "negative"):
        volume.expand(-1)
    charged = driver.metric(f"bulkhead_{'memory' if fs_type == 'tmpfs' else 'disk'}_reserved_bytes")
    assert charged == size + {"tmpfs": 0, "ext4": 8 * MIB, "xfs": 96 * MIB}[fs_type]


@pytest.mark.xfs
def test_a_read_only_inline_volume_grows_and_stays_read_only(driver, api):
    volume = inline(driver, "xfs", read_only=True).publish()
    api.grow(volume, "400Mi")
    assert available(volume.target) == 400 * MIB
    assert os.statvfs(volume.target).f_flag & os.ST_RDONLY


def test_nothing_grows_unless_the_admin_allows_it(make_driver):
    volume = Claim(make_driver("--controller").start(), "tmpfs").create().in_pod().publish()
    with refused("OUT_OF_RANGE", "growth.enabled"):
        volume.expand(GIB)
    assert available(volume.target) == SMALL["tmpfs"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("scratch=4Mi", 'Volume "scratch" cannot grow to 4Mi: it has 8Mi, and never shrinks'),
        ("scratch=2Gi", "maxVolumeSize"),
        ("scrach=16Mi", "no inline volume of that name"),
        ("scratch=16MB", "write 16M or 16Mi"),
        ("16Mi", "is not VOLUME=SIZE"),
        ("scratch=16Mi,scratch=32Mi", "named twice"),
        ("scratch=16Mi" + " " * 5000, "at most 4096 characters"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_request_gets_one_event_and_a_good_one_still_works(make_driver, api, text, cause):
    volume = inline(api.serve(make_driver("--max-volume-size=1Gi", constants=GROWING)), "tmpfs").publish()
    reason, message = api.answer_to(volume, lambda: api.annotate(volume, text))
    assert (reason, cause in message, available(volume.target)) == ("VolumeNotGrown", True, 8 * MIB), message
    api.annotate(volume, text, memory="1Gi")
    api.answer_to(volume, lambda: api.annotate(volume, " scratch = 16Mi ,\n"))
    assert [reason for reason, _ in api.answers(volume)] == ["VolumeNotGrown", "VolumeGrown"]


def test_a_refused_size_in_another_spelling_is_answered_again(driver, api):
    volume = inline(driver, "tmpfs").publish()
    assert [api.ask(volume, size)[0] for size in ("4Mi", "4096Ki")] == ["VolumeNotGrown"] * 2


def test_a_pod_that_is_made_with_the_annotation_grows_once_it_has_its_volume(driver, api):
    volume = inline(driver, "tmpfs")
    api.annotate(volume, "scratch=16Mi")
    assert api.answer_to(volume, volume.publish)[0] == "VolumeGrown"


def test_memory_waits_for_the_pods_limit(driver, api):
    volume = inline(driver, "tmpfs").publish()
    reason, message = api.ask(volume, "64Mi", memory="32Mi")
    assert (reason, "the pod's memory limit is 32Mi" in message) == ("VolumeGrowthPending", True)
    assert api.ask(volume, "64Mi", memory="64Mi")[0] == "VolumeGrown"
    assert takes(volume.target / "file", 64 * MIB)


def test_memory_claims_keep_to_their_budget(make_driver, api):
    driver = api.serve(make_driver("--controller", "--memory-budget=32Mi"))
    volume, _ = (Claim(driver, "tmpfs").create().in_pod().publish() for _ in range(2))
    with refused("RESOURCE_EXHAUSTED", "memoryBudget"):
        volume.expand(24 * MIB + 1)
    assert volume.expand(24 * MIB) == 24 * MIB


@pytest.mark.xfs
def test_one_that_lacks_budget_grows_when_another_pod_ends(make_driver, api):
    driver = api.serve(make_driver("--disk-budget=696Mi", constants=GROWING))
    volume, other = inline(driver, "xfs").publish(), inline(driver).publish()
    reason, message = api.ask(volume, "600Mi")
    assert (reason, "680Mi of 696Mi is left" in message) == ("VolumeGrowthPending", True), message
    assert api.answer_to(volume, other.unpublish)[0] == "VolumeGrown"
    assert driver.metric("bulkhead_disk_reserved_bytes") == 696 * MIB


@pytest.mark.xfs
def test_one_that_would_pass_the_floor_grows_when_the_disk_is_freed(on_own_disk, api):
    driver = on_own_disk(GIB, "--min-free=200Mi", constants=GROWING)
    driver.kill()
    volume = inline(api.serve(driver), "xfs").publish()
    take(driver.data_dir / "images", 200 * MIB)
    reason, message = api.ask(volume, "550Mi")
    assert (reason, "minFree" in message) == ("VolumeGrowthPending", True), message
    assert api.answer_to(volume, (driver.data_dir / "images").unlink)[0] == "VolumeGrown"
    assert available(driver.data_dir) >= 200 * MIB


@pytest.mark.xfs
def test_it_takes_no_room_that_a_scheduled_pod_has_requested(make_driver, api):
    driver = api.serve(make_driver("--controller", "--disk-budget=1Gi", constants=GROWING))
    volume, claimed = inline(driver, "xfs").publish(), Claim(driver, "xfs").create().in_pod().publish()
    api.put(scheduled := pod("scheduled", disk="200Mi", status={"phase": "Pending"}))
    reason, message = api.ask(volume, "340Mi")
    assert (reason, "have requested 200Mi" in message) == ("VolumeGrowthPending", True), message
    with refused("RESOURCE_EXHAUSTED", "have requested 200Mi"):
        claimed.expand(340 * MIB)
    assert claimed.expand(332 * MIB) == 332 * MIB
    assert api.answer_to(volume, lambda: api.delete(scheduled))[0] == "VolumeGrown"


@pytest.mark.kernel
@pytest.mark.parametrize("fs_type", ["", pytest.param("ext4", marks=needs_ext4_growth)])
def test_an_unreserved_volume_that_has_grown_still_stops_at_the_floor(on_own_disk, api, fs_type):
    driver = on_own_disk(256 * MIB, "--min-free=128Mi", "--allow-unreserved", constants=GROWING)
    driver.kill()
    volume = unreserved(api.serve(driver), 16 * MIB, fs_type).publish()
    api.grow(volume, "10Gi")
    assert 64 * MIB < fill(volume.target / "file") < 128 * MIB
    assert (volume.stats().usage[0].total, volume.stats().volume_condition.abnormal) == (10 * GIB, False)
    assert "at most 4Ti" in api.ask(volume, "5Ti")[1]


def test_without_the_capability_ext4_stays_as_it_is_and_the_event_and_doctor_say_why(make_driver, api):
    without = ["setpriv", "--bounding-set=-sys_resource", sys.executable, "-m", "bulkhead"]

    def spawn(arguments, environment, log):
        with open(log, "ab") as output:
            return subprocess.Popen([*without, *arguments], env=environment, stderr=output)

    volume = inline(driver := api.serve(make_driver(spawn=spawn))).publish()
    before = record(volume), volume.image.stat().st_size, available(volume.target)
    reason, message = api.ask(volume, "64Mi")
    assert (reason, "CAP_SYS_RESOURCE" in message) == ("VolumeNotGrown", True)
    assert (record(volume), volume.image.stat().st_size, available(volume.target)) == before
    doctor = [*without, "doctor", "--allow-growth", "--min-free=0", f"--data-dir={driver.data_dir}"]
    found = " ".join(run(*doctor, env=driver.environment).split())
    assert "warn growing ext4 growing ext4 needs CAP_SYS_RESOURCE" in found
    assert "ok growing tmpfs grew a volume from 4Ki to 1Mi" in found


@pytest.mark.kernel
@pytest.mark.xfs
def test_a_frozen_volume_holds_up_neither_other_growths_nor_the_end_of_its_pod(driver, api):
    frozen, other = inline(driver, "xfs").publish(), inline(driver, "tmpfs").publish()
    run("fsfreeze", "--freeze", frozen.target)
    api.annotate(frozen, "scratch=400Mi")
    wait_until(lambda: "growth" in record(frozen), "it has begun")
    api.grow(other, "16Mi")
    past_recovery(frozen.unpublish)
    other.unpublish()
    wait_until(lambda: not driver.leftovers(), "nothing is left")
