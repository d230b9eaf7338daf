"""Fills a node's disk and cuts its power, and checks that the programs on it come through.

A process that waits on a full XFS cannot be killed until there is room. So enter `kept_full` and `leaving_free` after
starting the programs: the disk is then freed before they are ended, also when a test fails.
"""

import contextlib
import errno
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from bulkhead.linux.files import opened
from bulkhead.model import MIB
from tests.node import faults
from tests.node.seeded_programs import OK
from tests.node.workload import available, fill, run, shut_down, take, use_up, writable
from tests.support.waiting import wait_until

# The disk is freed after this long in any case, since the test itself may be what waits for room.
_LONGEST_FULL = 200
_WRITTEN_BY_A_GRADUAL_FILLER = 96 * MIB


@contextlib.contextmanager
def leaving_free(disk, free):
    """Takes all but `free` bytes of the disk at once, and gives them back at the end."""
    take(ballast := disk / "ballast", available(disk) - free)
    try:
        yield
    finally:
        _free(ballast)


@contextlib.contextmanager
def kept_full(disk, *, gradually=False):
    """Fills the disk, takes whatever comes free, and frees it at the end. Yields a lock that pauses the taking."""
    filler, pause, ended = disk / "filler", threading.Lock(), threading.Event()

    def top_up():
        try:
            fill(filler)
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise

    def keep_full():
        deadline = time.monotonic() + _LONGEST_FULL
        try:
            while not ended.wait(0.02):
                assert time.monotonic() < deadline, "the test did not get on while the disk was full"
                with pause:
                    top_up()
        finally:
            _free(filler)

    with ThreadPoolExecutor(1) as thread:
        try:
            if gradually:
                take(filler, available(disk) - _WRITTEN_BY_A_GRADUAL_FILLER)
            else:
                use_up(filler)
            # Once the filler's data is on the disk, the file system releases what it had kept for its metadata.
            for _ in range(2):
                top_up()
        except BaseException:
            _free(filler)
            raise
        keeper = thread.submit(keep_full)
        try:
            yield pause
        finally:
            ended.set()
            keeper.result()


def _free(path):
    os.truncate(path, 0)  # XFS frees a deleted file's blocks only later
    path.unlink()


def take_steps(runners, steps):
    """Waits for them. Returns the errors that they got."""
    asked = [(runner, runner.ask(steps)) for runner in runners]
    wait_until_idle(runners)
    errors = [(runner, {runner.outcomes()[number] for number in numbers} - {OK}) for runner, numbers in asked]
    return [f"{type(runner.program).__name__}: {error}" for runner, found in errors for error in sorted(found)]


def wait_until_idle(runners):
    wait_until(lambda: all(runner.is_idle() for runner in runners), "the programs have taken their steps", timeout=120)


def progress(runners):
    return sum(len(runner.outcomes()) for runner in runners)


def try_steps(runners, steps):
    """For a full disk, where a step may wait. Returns when the programs have all finished or stopped advancing."""
    for runner in runners:
        runner.ask(steps)
    before = None
    while before != (before := progress(runners)):
        time.sleep(1.5)  # also lets the kernel's periodic commit meet the full disk
        if all(runner.is_idle() for runner in runners):
            return


def objections_once_there_is_room(runners):
    """Empty if the programs work again, had only mild errors, and find all that they synced."""
    wait_until_idle(runners)
    with contextlib.suppress(AssertionError):  # the steps below tell what is wrong
        wait_until(lambda: all(writable(runner.program.directory) >= 16 * MIB for runner in runners))
    take_steps(runners, 1)  # an fsync may still have to report a write that failed while the disk was full
    return [f"{error}, though there is room" for error in take_steps(runners, 3)] + objections(runners)


def objections(runners):
    return [objection for runner in runners for objection in runner.objections()]


def crash_node(driver, volumes, runners=()):
    """A power cut for the volumes and the disk below them. The disk is mounted again, and nothing is started."""
    if driver.process:
        driver.kill()
    for runner in runners:
        runner.process.kill()
    for volume in volumes:
        shut_down(volume.target)  # also releases a process that waits for room
    shut_down(driver.data_dir)
    for runner in runners:
        runner.end()
    driver.drop_mounts()
    device = run("findmnt", "--noheadings", "--output", "SOURCE", driver.data_dir).strip()
    with opened(device, os.O_RDONLY):  # or the unmount would detach the loop device
        run("umount", driver.data_dir)
        run("mount", device, driver.data_dir)


def publish_again(volumes):
    for volume in volumes:
        faults.past_recovery(volume.publish)
