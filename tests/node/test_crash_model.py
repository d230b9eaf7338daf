"""After a crash at a random point of a random history, each file is in a state that its history allows.

The crash is a shutdown of the volume's file system that flushes nothing. tests/vm/in_guest/test_flushes.py plays the
same histories against the loss of the disk's write cache.
"""

import os
import shutil

import pytest

from tests.node import faults
from tests.node.history import CELL, File, History
from tests.node.kubelet import MIB, Claim, inline, unreserved
from tests.node.workload import shut_down

HISTORIES = 1000 if os.environ.get("BULKHEAD_TEST_SOAK") else 60
# The reserved ext4 ones are small, so that freed blocks are soon used again.
KINDS = {
    "ext4": lambda driver: inline(driver, size=4 * MIB),
    "unreserved ext4": lambda driver: unreserved(driver, fs_type="ext4"),
    "unreserved xfs": unreserved,
    "xfs": lambda driver: inline(driver, "xfs"),
    "ext4 claim": lambda driver: Claim(driver, size=4 * MIB).create().in_pod(),
    "xfs claim": lambda driver: Claim(driver, "xfs").create().in_pod(),
}


def objections(driver, kind, histories=HISTORIES):
    """One volume takes every crash, so its free blocks hold the files of earlier histories."""
    volume = KINDS[kind](driver.start("--controller", "--allow-unreserved")).publish()
    for number in range(histories):
        history = History(volume.target / str(number), f"{kind} {number}").play()
        shut_down(volume.target)
        driver.drop_mounts()
        faults.past_recovery(volume.publish)
        assert volume.stats().volume_condition.message == "healthy"
        if objection := history.objection():
            yield objection
        shutil.rmtree(history.directory)


@pytest.mark.xfs
@pytest.mark.parametrize("kind", KINDS)
def test_each_file_is_in_a_state_that_its_history_allows(make_driver, kind):
    assert list(objections(make_driver(), kind)) == []


@pytest.mark.parametrize("kind", ["ext4", "unreserved ext4"])
def test_in_writeback_mode_one_is_not(make_driver, kind):
    faults.mount_ext4_in_writeback_mode(driver := make_driver())
    assert any(" holds b'" in objection for objection in objections(driver, kind, 600))


@pytest.mark.parametrize(
    ("content", "allowed"),
    [("ab", True), ("aB", True), ("aBc", True), ("ab0", True), ("a", False), ("a0", False), ("abx", False)],
)
def test_the_model_allows_only_what_was_not_synced_to_be_lost(content, allowed):
    def cells(letters):
        return [letter.replace("0", "\0").encode() * CELL for letter in letters]

    file = File("it")
    file.states = [cells("ab"), cells("aB"), cells("aBc")]
    assert (file.objection_to(b"".join(cells(content))) is None) == allowed
