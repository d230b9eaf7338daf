"""Volumes made with no driver: by the usual commands, and by the fewest system calls.

Like a driver's volume, each has a `path`, `up` and `down`, and a `close` that removes whatever is left of it.
"""

import contextlib
import errno
import fcntl
import os
import subprocess
import tempfile
from pathlib import Path

from bulkhead.backends.own_mounts import is_mountpoint
from bulkhead.linux import loop, syscalls
from bulkhead.linux.files import opened

LOOP_CTL_GET_FREE = 0x4C82
QUICK_MKFS = "-q -F -b 4096 -m 0 -E nodiscard,lazy_itable_init=1,lazy_journal_init=1,assume_storage_prezeroed=1"


def _run(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, timeout=120).stdout.strip()


class Recipe:
    def __init__(self, parent, size):
        self.size = size
        self.home = Path(tempfile.mkdtemp(dir=parent))
        self.path = self.home / "mount"
        self.image = self.home / "image"
        self.path.mkdir()

    def unmount(self):
        syscalls.call("umount2", str(self.path), 0)

    def close(self):
        if is_mountpoint(self.path):
            self.unmount()
        self.image.unlink(missing_ok=True)
        self.path.rmdir()
        self.home.rmdir()


class ShellTmpfs(Recipe):
    def up(self):
        _run("mount", "-t", "tmpfs", "-o", f"size={self.size}", "tmpfs", self.path)

    def down(self):
        _run("umount", self.path)


class ShellExt4(Recipe):
    def up(self):
        _run("fallocate", "--length", str(self.size), self.image)
        self.device = _run("losetup", "--find", "--show", self.image)
        _run("mkfs.ext4", "-q", self.device)
        _run("mount", self.device, self.path)

    def down(self):
        _run("umount", self.path)
        _run("losetup", "--detach", self.device)
        self.image.unlink()

    def close(self):
        # This device does not free itself, and an interrupt may have come before losetup gave its name.
        if self.image.exists():
            for device in _run("losetup", "--noheadings", "--output=NAME", "--associated", self.image).split():
                _run("losetup", "--detach", device)
        super().close()


class BareTmpfs(Recipe):
    def up(self):
        syscalls.call("mount", "tmpfs", str(self.path), "tmpfs", 0, f"size={self.size}")

    def down(self):
        self.unmount()


class BareExt4(Recipe):
    def up(self):
        with opened(self.image, os.O_RDWR | os.O_CREAT) as image:
            syscalls.fallocate(image, self.size)
            _run("mkfs.ext4", *QUICK_MKFS.split(), "-O", "^resize_inode", self.image)
            with _attached(image) as device:
                syscalls.call("mount", device.path, str(self.path), "ext4", 0, "noinit_itable")

    def down(self):
        self.unmount()
        self.image.unlink()


@contextlib.contextmanager
def _attached(image):
    for _ in range(100):
        with opened("/dev/loop-control", os.O_RDWR) as control:
            device = loop.LoopDevice(fcntl.ioctl(control, LOOP_CTL_GET_FREE))
        with device.open(os.O_RDWR) as descriptor:
            try:
                loop.configure(descriptor, image, "bench")
            except OSError as error:
                if error.errno == errno.EBUSY:  # another program took it first
                    continue
                raise
            yield device
            return
    raise TimeoutError("other programs took every free loop device first")
