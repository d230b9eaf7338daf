"""Tests that are interrupted leave no guest behind."""

import shutil
import subprocess

import pytest

from tests.cluster.harness.commands import run
from tests.support.waiting import wait_until
from tests.vm.harness.guest import ONE_CORE, Guest, build

pytestmark = ONE_CORE


@pytest.mark.parametrize("begun", ["disk.new", "console.log"])
def test_a_guest_that_is_given_up_while_it_starts_leaves_nothing(scratch, begun):
    """A second Ctrl-C, which pytest's workers send themselves, removes the directory before the script is done."""
    build("6.1")
    guest = Guest(scratch / "vm", {})
    with subprocess.Popen(guest.argv("hold", "6.1"), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as script:
        file = guest.directory / begun
        wait_until(lambda: file.exists() and file.stat().st_size, "it has begun", timeout=120)
        shutil.rmtree(guest.directory)
        assert script.communicate()[0] == b"", "it went on starting"
    wait_until(lambda: str(guest.directory) not in run("ps", "-eww", "-o", "args").stdout, "no process is left")
    assert str(guest.directory) not in run("losetup", "--all").stdout
    assert not guest.directory.exists()
