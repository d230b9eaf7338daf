"""Node tests call a real driver over its socket and make real mounts, in a mount namespace of each test process."""

import contextlib
import functools
import itertools
import os
import shutil
import sys
from pathlib import Path

import pytest

from bulkhead.linux import mounts
from tests.node.api import Api
from tests.node.launcher import Launcher
from tests.node.workload import run
from tests.support.driver import Driver
from tests.support.needs import need

_CAP_SYS_ADMIN = 21


def pytest_addoption(parser):
    parser.addoption("--hand", default="0/1", help="I/N: of the cases of each test marked dealt, the I-th share of N")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    hand, hands = map(int, config.getoption("hand", "0/1").split("/"))
    dealt = [item for item in items if item.get_closest_marker("dealt")]
    left_out = []
    # Each test begins with another hand, or the first would get every test's tmpfs.
    for first, (_, group) in enumerate(itertools.groupby(dealt, lambda item: item.function)):
        cases = list(group)
        shares = min(hands, len(cases))
        left_out += [case for number, case in enumerate(cases, first) if number % shares != hand % shares]
    config.hook.pytest_deselected(items=left_out)
    items[:] = [item for item in items if item not in left_out]


@pytest.fixture(scope="session", autouse=True)
def private_mounts():
    need(sys.platform == "linux" and os.geteuid() == 0, "node tests need root on Linux")
    capabilities = int(Path("/proc/self/status").read_text().partition("CapEff:")[2].split()[0], 16)
    need(capabilities >> _CAP_SYS_ADMIN & 1, "node tests need CAP_SYS_ADMIN")
    need(os.path.exists("/dev/loop-control"), "node tests need loop devices")
    need(shutil.which("mkfs.ext4"), "node tests need mkfs.ext4 (e2fsprogs)")
    mounts.enter_private_namespace()
    run("mount", "-t", "tmpfs", "shm", "/dev/shm")  # as a current runc leaves it in the driver's container


@pytest.fixture(autouse=True)
def xfs_if_marked(request):
    if request.node.get_closest_marker("xfs"):
        need(shutil.which("mkfs.xfs"), "mkfs.xfs (xfsprogs) is not installed")


@pytest.fixture(scope="session")
def launcher(private_mounts):
    with contextlib.closing(Launcher()) as launcher:
        yield launcher


@pytest.fixture
def make_driver(launcher, request):
    """Makes drivers that are not yet started. `constants` shortens the driver's periods and time limits."""
    with contextlib.ExitStack() as stack:

        def make(*flags, constants=None, **options):
            options.setdefault("spawn", functools.partial(launcher.spawn, constants=constants or {}))
            # /tmp is often a tmpfs, which has no direct I/O or preallocation to test.
            driver = stack.enter_context(Driver(*flags, parent="/var/tmp", **options))
            (driver.root / "log").touch()
            stack.callback(lambda: request.node.add_report_section("teardown", "driver log", driver.log[-6000:]))
            return driver

        yield make


@pytest.fixture
def driver(make_driver):
    return make_driver("--controller", "--disk-budget=100%").start()


@pytest.fixture
def api():
    with contextlib.closing(Api()) as server:
        yield server


@pytest.fixture
def adopting_driver(make_driver, api):
    """One with API access, and with none of the flags that allow unreserved volumes."""
    quick = {"volumes.empty_dirs.PATIENCE": 0.2, "volumes.hidden_files.PERIOD": 0.05}
    quick |= {"volumes.recovery.RECONCILE_PERIOD": 0.5, "kube.resize_requests.PERIOD": 0.02}
    return api.serve(make_driver(constants={f"bulkhead.{name}": value for name, value in quick.items()}))


@pytest.fixture
def sweeping_driver(make_driver):
    """One that reconciles many times a second."""
    constants = {"bulkhead.volumes.recovery.RECONCILE_PERIOD": 0.02}
    return make_driver("--controller", "--disk-budget=100%", "--allow-unreserved", constants=constants).start()


@pytest.fixture
def on_own_disk(make_driver):
    """Makes a driver whose data dir is a small file system of its own."""

    def make(size, *flags, fs_type="ext4", sector=512, **options):
        driver = make_driver("--controller", "--disk-budget=100%", *flags, **options)
        disk = driver.root / "disk"
        disk.touch()
        os.truncate(disk, size)
        run(
            f"mkfs.{fs_type}",
            "-q",
            *(["-b", "4096", "-m", "0", "-E", "assume_storage_prezeroed=1"] if fs_type == "ext4" else []),
            disk,
        )
        driver.data_dir.mkdir()
        device = run("losetup", "--find", "--show", "--sector-size", sector, disk).strip()
        try:
            run("mount", device, driver.data_dir)
        finally:
            run("losetup", "--detach", device)  # takes effect at the unmount
        return driver.start()

    return make
