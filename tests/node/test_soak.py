"""Many clients, many cycles, random kills. `make soak` runs it at full length, and then also measures growth."""

import os
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import psutil
import pytest

from tests.node.kubelet import MIB, Claim, inline
from tests.support.driver import start_command
from tests.support.waiting import wait_until

SOAK = bool(os.environ.get("BULKHEAD_TEST_SOAK"))
CYCLES = 10_000 if SOAK else 320
CLIENTS = 16


def insist(call):
    """Retry as kubelet does, but only after what a kill can cause."""
    deadline = time.monotonic() + 120
    while True:
        try:
            return call()
        except grpc.RpcError as error:
            if error.code().name not in ("UNAVAILABLE", "ABORTED", "CANCELLED") or time.monotonic() > deadline:
                raise
        except (AttributeError, ValueError):  # the test is between two drivers, and has no open channel
            assert time.monotonic() < deadline
        time.sleep(0.02)


def cycle(driver, number):
    chance = random.Random(number)
    fs_type = chance.choices(["tmpfs", "ext4", "xfs"], [10, 10, 1])[0]
    claim = insist(Claim(driver, fs_type).create) if chance.random() < 0.2 else None
    volume = claim.in_pod() if claim else inline(driver, fs_type)
    insist(volume.publish)
    assert os.listdir(volume.target) == []
    (volume.target / "file").write_text(f"{number}")
    insist(volume.publish)
    assert insist(volume.stats).usage[1].used == 1
    assert (volume.target / "file").read_text() == f"{number}"
    insist(volume.unpublish)
    if claim:
        insist(claim.delete)
    volume.remove_pod_dir()


def run_cycles(driver, numbers):
    with ThreadPoolExecutor(CLIENTS) as clients:
        list(clients.map(lambda number: cycle(driver, number), numbers))


@pytest.mark.xfs
def test_nothing_is_lost_or_leaked_under_random_kills_on_tmpfs_ext4_and_xfs(driver):
    chance, kills = random.Random(0), 0
    with ThreadPoolExecutor(1) as thread:
        work = thread.submit(run_cycles, driver, range(CYCLES))
        finished = threading.Event()
        work.add_done_callback(lambda _: finished.set())
        while not finished.wait(chance.uniform(0.1, 1.5 if SOAK else 0.6)):
            driver.restart()
            kills += 1
        work.result()
    assert kills
    wait_until(lambda: not driver.leftovers(), "nothing is left")
    assert "Traceback" not in driver.log
    print(f"{CYCLES} cycles from {CLIENTS} clients, {kills} kills")


@pytest.mark.xfs
def test_one_process_does_not_grow_on_tmpfs_ext4_and_xfs(make_driver):
    driver = make_driver("--controller", "--disk-budget=100%", spawn=start_command).start()
    process, rounds = psutil.Process(driver.pid), []
    for quarter in range(4):
        run_cycles(driver, range(quarter, CYCLES if SOAK else CYCLES // 2, 4))
        # Housekeeping holds a few descriptors for a moment.
        descriptors = min(time.sleep(0.05) or process.num_fds() for _ in range(6))
        rounds.append((descriptors, process.memory_info().rss // MIB))
    print(f"descriptors and resident MiB after each quarter: {rounds}")
    assert rounds[-1][0] <= rounds[0][0]
    if SOAK:
        assert rounds[-1][1] <= rounds[0][1] + 3
    assert not driver.leftovers()
