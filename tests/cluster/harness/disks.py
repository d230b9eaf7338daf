"""Small disks of the tests' own, on the lab's node."""

import fcntl
import os
import stat
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.cluster.harness.commands import eventually

LOOP_CLR_FD, LOOP_CTL_ADD, LOOP_CTL_REMOVE = 0x4C01, 0x4C80, 0x4C81


@contextmanager
def small_disk(lab, path, size):
    lab.sh(f"truncate -s {size} {path}.img; mkfs.ext4 -q {path}.img; mkdir {path}; mount -o loop {path}.img {path}")
    try:
        yield
    finally:
        lab.sh(f"umount --recursive {path}; rmdir {path}; rm {path}.img")


def free_bytes(lab, path):
    return int(lab.sh(f"df --block-size=1 --output=avail {path}").split()[-1])


@contextmanager
def spare_loop_device():
    """The directory in /sys of a new device. `losetup -f` would take one that another program has made."""
    with open("/dev/loop-control") as control:
        number = fcntl.ioctl(control, LOOP_CTL_ADD, -1)
        device = Path(f"/sys/block/loop{number}")

        def removed():
            with suppress(OSError):
                fcntl.ioctl(control, LOOP_CTL_REMOVE, number)
            return not device.exists()

        try:
            yield device
        finally:
            if (device / "loop").exists():
                _detach(device)
            eventually(removed, f"{device.name} to be removed", timeout=10)


def _detach(device):
    with tempfile.TemporaryDirectory(dir="/dev") as directory:
        numbers = map(int, (device / "dev").read_text().split(":"))
        os.mknod(node := Path(directory, "device"), stat.S_IFBLK | 0o600, os.makedev(*numbers))
        with node.open() as opened:
            fcntl.ioctl(opened, LOOP_CLR_FD)
