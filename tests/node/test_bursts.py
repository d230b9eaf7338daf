"""Heavy programs run a few at a time, however many volumes are asked for at once."""

import fcntl
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.node.kubelet import Claim, inline
from tests.node.workload import run
from tests.support.waiting import wait_until


@pytest.mark.parametrize(("program", "most"), [("mkfs.ext4", 5), ("e2fsck", 2)])
def test_only_a_few_volumes_are_formatted_or_checked_at_a_time(make_driver, program, most):
    turns = {f"bulkhead.volumes.lifecycle.{name}": 3600 for name in ("FORMAT_TURN", "CHECK_TURN")}
    driver = make_driver("--controller", constants=turns).start()
    claims = [Claim(driver) for _ in range(3)]
    calls = [inline(driver).publish for _ in range(3)] + [claim.create for claim in claims]
    if program == "e2fsck":
        for call in calls:
            call()
        calls[3:] = [claim.in_pod().publish for claim in claims]
    gated = driver.root / "bin" / program
    gated.parent.mkdir()
    gated.write_text(
        f'#!/bin/sh\n[ "$1" = -V ] || {{ touch {driver.root}/began.$$; flock --shared {driver.root}/gate true; }}\n'
        f'exec {shutil.which(program)} "$@"\n'
    )
    gated.chmod(0o755)
    driver.environment["PATH"] = f"{gated.parent}:{os.environ['PATH']}"
    driver.reboot()
    for image in driver.images():
        run("debugfs", "-w", "-R", "ssv state 3", image)  # has errors, so it is checked

    def begun():
        return len(list(driver.root.glob("began.*")))

    with ThreadPoolExecutor(6) as threads, open(driver.root / "gate", "w") as gate:
        fcntl.flock(gate, fcntl.LOCK_EX)
        running = [threads.submit(call) for call in calls[:5]]
        wait_until(lambda: begun() >= most, "the first have begun")
        running.append(threads.submit(calls[5]))
        inline(driver, "tmpfs").publish()
        time.sleep(0.5)  # for any other to begin, if it could
        assert begun() == most
    assert all(call.result() for call in running)
    assert begun() == 6
