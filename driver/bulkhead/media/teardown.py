"""Shortcuts for a volume that is being deleted."""

import contextlib
import os
from collections.abc import Iterator

from bulkhead.linux import fs_control, mounts
from bulkhead.linux.files import reopened_directory
from bulkhead.model import MIB

# A shutdown is logged by the kernel as an alert, so it is kept for volumes where it can save real time.
_WORTH_DISCARDING = 64 * MIB


def thaw(root: int) -> None:
    """A frozen file system keeps its loop device for ever, even once it is unmounted."""
    with contextlib.suppress(OSError), reopened_directory(root) as directory:  # one that has shut down may not open
        fs_control.thaw(directory)


@contextlib.contextmanager
def held_for_discard(root: int) -> Iterator[int | None]:
    """Keep the file system alive past its unmount, which would otherwise write out all that is unwritten."""
    counters = os.fstatvfs(root)
    if (counters.f_blocks - counters.f_bfree) * counters.f_frsize < _WORTH_DISCARDING:
        yield None
        return
    with mounts.clone(root) as held:
        yield held


def discard_unwritten(held: int) -> None:
    with contextlib.suppress(OSError), reopened_directory(held) as directory:  # failing costs only time
        fs_control.shut_down(directory)
