"""Small disks of the tests' own, on the lab's node."""

import fcntl
import os
import stat
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.cluster.harness.commands import eventually

LOOP_CLR_FD, LOOP_CTL_ADD, LOOP_CTL_REMOVE = 0x4C01, 0x4C80, 0x4C81
EVICTION_PERIOD = 10  # kubelet's, in seconds


class KubeletDisk:
    """Of a lab that was started with LAB_DISK."""

    def __init__(self, lab, cluster):
        self._lab, self._cluster = lab, cluster
        self.total = os.statvfs(lab.root / "var/lib").f_blocks * 4096

    def free(self):
        """As a share of the disk, counted as kubelet counts it."""
        return os.statvfs(self._lab.root / "var/lib").f_bavail * 4096 / self.total

    def fill_to(self, share):
        """It adds to what an earlier call has left."""
        filler = self._lab.root / "var/lib/filler"
        length = (filler.stat().st_size if filler.exists() else 0) + int((self.free() - share) * self.total)
        self._lab.sh(f"truncate --size {length} /var/lib/filler; fallocate --length {length} /var/lib/filler")

    def has_pressure(self):
        conditions = self._cluster.get("node", self._cluster.node)["status"]["conditions"]
        return next(each["status"] for each in conditions if each["type"] == "DiskPressure") == "True"

    def wait_for_kubelet(self):
        """Until it has seen the disk as it is now, and has had its turn to evict."""

        def has_seen():
            return abs(self._cluster.summary()["node"]["fs"]["availableBytes"] / self.total - self.free()) < 0.001

        eventually(has_seen, "kubelet to measure the disk", interval=1)
        time.sleep(EVICTION_PERIOD + 2)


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
