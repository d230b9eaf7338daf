"""`doctor`, and the tests that touch the kernel, on each kernel that Debian maintains."""

import re
from pathlib import Path

import pytest

from tests.vm.harness import project
from tests.vm.harness.guest import ONE_CORE, OTHER_CORE, booted

KERNELS = {"5.10": ONE_CORE, "6.1": OTHER_CORE, "6.12": ONE_CORE}


@pytest.fixture(scope="module", params=[pytest.param(each, marks=core) for each, core in KERNELS.items()])
def kernel(request):
    return request.param


@pytest.fixture(scope="module")
def guest(kernel, scratch):
    files = project.settings(directory := scratch / kernel)
    with booted(directory / "vm", kernel, VM_MEMORY=3072, **files) as guest:
        assert guest.sh("uname -r").startswith(f"{kernel}.")
        assert guest.sh("stat -f -c %T /sys/fs/cgroup; systemctl is-active systemd-udevd") == "cgroup2fs\nactive"
        yield guest


def test_a_guests_network_leads_nowhere_else(guest):
    emulator = (guest.directory / "pid").read_text().strip()
    routes = Path(f"/proc/{emulator}/net/route").read_text().splitlines()[1:]
    assert {route.split()[0] for route in routes} == {guest.name}


def test_doctor_passes(guest):
    found = guest.sh(f"{project.ENTER}; python3 -m bulkhead doctor --allow-unreserved --allow-growth")
    verdicts = {
        name: verdict for verdict, name, _ in (re.split(r" {2,}", row, maxsplit=2) for row in found.splitlines())
    }
    # There is no kubelet and no API here, and Debian 12's runc is 1.1.
    assert {name for name, verdict in verdicts.items() if verdict != "ok"} == {"propagation", "API", "mount flags"}, (
        found
    )
    assert {"tmpfs", "ext4", "xfs", "unreserved", "growing ext4"} < verdicts.keys()


def test_the_loop_module_flushes_and_limits_on_io(guest):
    """In one run, since pytest takes as long to start as several tests. The module must not be in use yet."""
    files = [f"tests/vm/in_guest/test_{name}.py" for name in ("loop_module", "flushes", "io_limits")]
    assert project.pytest_in(guest, *files)


def test_a_small_memory_limit_kills_no_writer(guest):
    assert project.pytest_in(guest, "tests/vm/in_guest/test_memory_limits.py")


def test_the_node_tests_pass(guest, kernel):
    hand = f"--hand={list(KERNELS).index(kernel)}/{len(KERNELS)}"
    assert project.pytest_in(guest, "-m", "kernel and not any_kernel", hand, "tests/node")
