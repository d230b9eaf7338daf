"""The driver on the nodes that users have: Debian's kernels, systemd, udev and cgroup v2, emulated by QEMU.

    make test-vm
    make test-vm ARGS="-k 5.10"                                           one kernel
    make test-vm ARGS="-k two_nodes"                                      the cluster
    make test-vm ARGS="-k node_tests" BULKHEAD_GUEST_ARGS="-k lost_and"   only some of the node tests
    make test-vm ARGS="-k node_tests" BULKHEAD_GUEST_ARGS=--hand=0/1      every case of them on every kernel

It needs what the cluster tests need, and the packages that `harness/vm-node.sh check` names. It uses no KVM. The root
file system and the kernels are built once, in ~/.cache/bulkhead-tests.
"""

import signal
import tempfile
from pathlib import Path

import pytest

from tests.cluster.harness.commands import run
from tests.support.needs import need
from tests.vm.harness.guest import SCRIPT

collect_ignore = [] if Path("/etc/bulkhead-guest").exists() else ["in_guest"]


@pytest.fixture(scope="module")
def scratch():
    """Short enough for a socket's path."""
    check = run(SCRIPT, "check", check=False)
    need(check.returncode == 0, check.stderr.strip())
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="bulkhead-") as directory:
        yield Path(directory)
