"""The driver is the first to use the loop module, whose options move every device's number."""

import os
from pathlib import Path

import pytest

from tests.node.kubelet import SMALL, inline
from tests.node.workload import run, takes


@pytest.fixture
def unloaded_with_partitions():
    options = Path("/etc/modprobe.d/loop.conf")
    run("modprobe", "--remove", "loop")
    options.write_text("options loop max_part=15\n")
    yield
    options.unlink()
    run("modprobe", "--remove", "--wait=10000", "loop")


def test_the_first_volume_gets_a_loop_device_and_is_known_again(unloaded_with_partitions, make_driver):
    driver = make_driver().start()
    assert not os.path.exists("/sys/module/loop")
    volume = inline(driver).publish()
    assert os.major(volume.mount().device) == 7
    assert takes(volume.target / "file", SMALL["ext4"])
    driver.restart()
    assert not volume.stats().volume_condition.abnormal
    volume.unpublish()
    assert not driver.leftovers()
