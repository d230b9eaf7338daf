"""Getting the kernel to let go of a volume that is being deleted, and quickly."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from bulkhead.backends.image import ext4, files
from bulkhead.linux import fs_control, loop, mounts, syscalls
from bulkhead.linux.files import opened, reopened_directory
from bulkhead.model import MIB

# A shutdown is logged by the kernel as an alert, so it is kept for volumes where it can save real time.
_WORTH_DISCARDING = 64 * MIB


def free_unreachable(image: Path) -> None:
    """Free a file system whose last mount went while it was frozen, or held the file of a loop device."""
    with opened(image, os.O_RDONLY | os.O_NOFOLLOW) as fd, files.pinned_device(fd) as device:
        if device is None:
            return
        for number in device.with_partitions():
            loop.detach_stacked_on(number, loop.devices())
        # A new mount of its device leads to it.
        for fs_type in ("ext4", "xfs"):
            with contextlib.suppress(OSError), mounts.detached(fs_type, {"source": device.path}, ()) as root:
                fs_control.thaw_if_possible(root)


@contextlib.contextmanager
def pinned_for_discard(root: int) -> Iterator[int | None]:
    """Keep the file system alive past its unmount, which would otherwise write out all that is unwritten."""
    device = loop.device_for(syscalls.placement(root).device)
    if device is None or ext4.unwritten_bytes(device) < _WORTH_DISCARDING:
        yield None
        return
    with mounts.clone(root) as pinned:
        yield pinned


def discard_unwritten(pinned: int) -> None:
    with contextlib.suppress(OSError), reopened_directory(pinned) as directory:  # failing costs only time
        fs_control.shut_down(directory)
