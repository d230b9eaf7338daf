"""Which file system an unreserved volume gets, and what is particular to a sparse XFS."""

import functools
import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from bulkhead.backends.image.thin import backing
from bulkhead.backends.image.thin.xfs import ThinXfs
from bulkhead.backends.statfs import sound
from bulkhead.linux import extents, syscalls
from bulkhead.linux.files import opened
from bulkhead.model import BLOCK
from tests.node.api import GROWING
from tests.node.commands import doctor
from tests.node.kubelet import GIB, MIB, unreserved
from tests.node.workload import available, fill, is_allocated, make_files, occupied, run, save, take, writable
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.kernel, pytest.mark.xfs]

TIB = 1024 * GIB
SMALLEST = 8 * MIB + BLOCK
WRITE_FOR_EVER = """
import contextlib, os
file = os.open("file", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
print(flush=True)
while True:
    with contextlib.suppress(OSError):
        os.write(file, bytes(4096))
"""


@pytest.fixture
def node(on_own_disk):
    return on_own_disk(GIB, "--allow-unreserved", "--min-free=128Mi", constants=GROWING)


def used(volume):
    return volume.stats().usage[0].used


@pytest.mark.any_kernel
@pytest.mark.parametrize(
    ("size", "options", "fs_type"),
    [
        (SMALLEST, {}, "xfs"),
        (GIB, {"inodes": "max", "crashSafe": "true"}, "xfs"),
        (GIB, {"fs_type": "xfs"}, "xfs"),
        (8 * MIB, {}, "ext4"),
        (GIB, {"fs_type": "ext4"}, "ext4"),
        (GIB, {"inodes": "1000"}, "ext4"),
        (GIB, {"crashSafe": "false"}, "ext4"),
    ],
)
def test_it_is_xfs_unless_it_is_tiny_or_asks_for_what_only_ext4_has(node, size, options, fs_type):
    assert unreserved(node, size, **options).publish().mount().fs_type == fs_type


@pytest.mark.any_kernel
def test_a_node_without_xfs_gives_ext4_and_doctor_warns(make_driver):
    driver = make_driver("--allow-unreserved")
    mkfs = Path(shutil.which("mkfs.xfs")).resolve()
    run("mount", "--bind", "/dev/null", mkfs)
    try:
        assert unreserved(driver.start()).publish().mount().fs_type == "ext4"
        verdict, finding = doctor(driver, "--allow-unreserved")[1]["unreserved"]
    finally:
        run("umount", mkfs)
    assert (verdict, "with ext4" in finding) == ("warn", True)


@pytest.mark.parametrize("size", [MIB, 8 * MIB, SMALLEST, 100 * MIB + BLOCK, 10 * GIB, 4 * TIB])
def test_an_empty_one_occupies_at_most_16_mib_at_any_size(node, size):
    volume = unreserved(node, size, inodes="max").publish()
    assert occupied(volume.image) <= 16 * MIB
    assert is_allocated(volume.image) == (size <= 8 * MIB)
    assert (volume.stats().usage[0].total, used(volume)) == (size, 0)
    assert size > GIB or available(volume.target) == size


@pytest.mark.any_kernel
def test_a_tiny_one_keeps_its_whole_size_on_a_disk_with_no_room(node):
    tiny, other = unreserved(node, 4 * MIB).publish(), unreserved(node).publish()
    save(tiny.target / "deleted", bytes(2 * MIB))
    (tiny.target / "deleted").unlink()
    take(node.data_dir / "filler", available(node.data_dir) - 8 * MIB)
    wait_until(lambda: writable(other.target) == 0, "the driver has seen that")
    assert fill(tiny.target / "file") >= 0.99 * 4 * MIB
    assert is_allocated(tiny.image)


def test_inodes_come_out_of_the_size_and_can_take_nearly_all_of_it(node):
    volume = unreserved(node, SMALLEST).publish()
    assert 0.85 * SMALLEST <= make_files(volume.target) * 512 <= used(volume) <= SMALLEST


def test_timestamps_go_past_2038(node):
    (file := unreserved(node).publish().target / "file").touch()
    os.utime(file, (2**32, 2**32))
    assert file.stat().st_mtime == 2**32


def test_neither_a_growing_file_nor_a_changed_clone_looks_larger_than_it_is(node):
    target = unreserved(node).publish().target
    with open(target / "file", "wb", buffering=0) as file:
        for _ in range(101):
            file.write(bytes(10 * BLOCK))
        assert occupied(target / "file") == 1010 * BLOCK
    run("cp", "--reflink=always", target / "file", target / "clone")
    with opened(target / "clone", os.O_WRONLY) as clone:
        os.pwrite(clone, b"x", MIB)
        assert occupied(target / "clone") <= 1011 * BLOCK


def test_usage_and_the_peak_stay_exact_as_the_limit_moves_and_inodes_do_not_seem_to_run_out(node):
    volume = unreserved(node, 10 * GIB).publish()
    for name in "ab":
        take(volume.target / name, 100 * MIB)
    wait_until(lambda: occupied(volume.image) > 210 * MIB, "they are backed, beside the log")
    for left in (300 * MIB, 0, 50 * MIB):
        (node.data_dir / "filler").unlink(missing_ok=True)
        take(node.data_dir / "filler", available(node.data_dir) - 128 * MIB - left)
        wait_until(lambda left=left: used(volume) and abs(writable(volume.target) - left) < 12 * MIB)
        space, inodes = volume.stats().usage
        assert (space.total, space.used, inodes.used) == (10 * GIB, 200 * MIB, 2)
        assert inodes.total > 10 * GIB // 1024
    assert node.metric("bulkhead_volume_peak_used_bytes") == 200 * MIB
    assert 10 * GIB <= shutil.disk_usage(volume.target).total < 1.02 * 10 * GIB


def test_a_read_only_one_gets_its_limit_too(node):
    volume = unreserved(node, read_only=True).publish()
    take(node.data_dir / "filler", 500 * MIB)
    wait_until(lambda: writable(volume.target) < 400 * MIB, "it follows the room")
    assert "Cannot" not in node.log


def test_the_limit_is_set_even_if_a_writer_spoils_the_first_try(node):
    volume, fs = unreserved(node, 100 * MIB).publish(), ThinXfs()
    node.kill()
    command = [sys.executable, "-c", WRITE_FOR_EVER]
    with opened(volume.target, os.O_RDONLY) as root:
        surplus = fs.withheld(None, root)
        with subprocess.Popen(command, cwd=volume.target, stdout=subprocess.PIPE) as process:
            try:
                process.stdout.readline()
                for _ in range(3000):
                    fs.withhold(None, root, surplus)
                    fs.withhold(None, root, surplus + 100 * MIB // BLOCK)
                    assert sound(os.fstatvfs(root)).f_bavail == 0
            finally:
                process.kill()


def test_more_extents_than_one_call_returns_are_all_backed_and_no_gap_is(node):
    volume, pieces = unreserved(node).publish(), 2500
    node.kill()
    empty = occupied(volume.image)
    take(volume.target / "file", 2 * pieces * BLOCK)
    with opened(volume.target / "file", os.O_WRONLY) as file:
        for piece in range(pieces):
            syscalls.punch_hole(file, 2 * piece * BLOCK, BLOCK)
    run("sync", "--file-system", volume.target)
    node.start()
    wait_until(lambda: occupied(volume.image) - empty >= pieces * BLOCK, "they are backed")
    assert occupied(volume.image) - empty < 1.1 * pieces * BLOCK


@pytest.mark.any_kernel
def test_other_threads_run_while_extents_are_listed(node, request):
    """The listing can wait for a volume that hangs."""
    volume = unreserved(node).publish()
    request.addfinalizer(functools.partial(sys.setswitchinterval, sys.getswitchinterval()))
    sys.setswitchinterval(1000)  # so another thread runs only when this one lets go of the GIL
    for listing, path in ((extents.in_use, volume.target), (extents.allocated, volume.image)):
        with opened(path, os.O_RDONLY) as fd, ThreadPoolExecutor() as pool:
            go = threading.Event()
            other = pool.submit(go.wait)
            go.set()
            assert any(list(listing(fd)) and other.done() for _ in range(20_000))


def test_blocks_that_the_image_has_and_no_file_uses_go_back_to_the_node(node):
    """A crash leaves such blocks, and so does a file that is deleted while it is being backed."""
    volume = unreserved(node).publish()
    save(volume.target / "file", b"kept")
    node.kill()
    empty = occupied(volume.image)
    with opened(volume.image, os.O_RDWR) as image:
        assert backing.allocate(image, [range(at * MIB, (at + 1) * MIB) for at in range(100, 300, 2)]) == 0
    assert occupied(volume.image) >= empty + 100 * MIB
    node.start()
    wait_until(lambda: occupied(volume.image) < empty + MIB, "the node has them back")
    node.reboot()
    assert (volume.publish().target / "file").read_bytes() == b"kept"


def test_the_log_is_allocated_again_after_a_sparse_copy(node):
    volume = unreserved(node).publish()
    node.kill()
    node.drop_mounts()
    run("cp", "--sparse=always", volume.image, node.root / "copy")
    run("cp", "--sparse=always", node.root / "copy", volume.image)
    assert occupied(volume.image) < 8 * MIB
    node.start("--min-free=100%")  # so that nothing is backed afterwards
    assert occupied(volume.publish().image) > 10 * MIB


@pytest.mark.dealt
@pytest.mark.parametrize(("first", "last"), [(SMALLEST, 8000 * MIB), (4 * GIB, 4 * TIB)])
def test_it_grows_a_thousandfold_to_exactly_the_size_with_no_capability(on_own_disk, api, first, last):
    (node := on_own_disk(GIB, "--allow-unreserved", constants=GROWING)).kill()
    volume = unreserved(api.serve(node), first).publish()
    api.grow(volume, last)
    for _ in range(2):
        assert (volume.stats().usage[0].total, used(volume)) == (last, 0)
        assert occupied(volume.image) < 64 * MIB
        node.reboot()
        volume.publish()


@pytest.mark.any_kernel
def test_a_growth_whose_new_groups_the_disk_cannot_hold_waits_for_room(node, api):
    node.kill()
    volume = unreserved(api.serve(node), 4 * GIB).publish()
    take(node.data_dir / "filler", available(node.data_dir) - 128 * MIB - 8 * MIB)
    reason, message = api.ask(volume, "4Ti")
    assert (reason, "no room on the node's disk" in message) == ("VolumeGrowthPending", True)
    assert api.answer_to(volume, (node.data_dir / "filler").unlink)[0] == "VolumeGrown"
