"""The free blocks that XFS keeps for itself although statfs reports them as available.

Most kernels keep none. Some builds of Linux 7.3 keep up to 0.8% of a file system larger than 4 GiB, and statfs then
overstates the writable blocks by that amount, or by the writable blocks themselves if they are fewer. A large volume
on a node with little space could write nothing, and would seem to hold data, unless its limit allows for this.

The amount is measured, and stored in an attribute of the backing file for other processes. All figures are blocks.
"""

import os
from contextlib import suppress
from pathlib import Path

from bulkhead.backends.image.thin import xfs
from bulkhead.linux import fs_control
from bulkhead.model import GIB

MAX_UNAFFECTED_SIZE = 4 * GIB

_ATTRIBUTE = "user.bulkhead.hidden-reserve"
_NEGLIGIBLE = 1024


def writable(available: int, hidden: int) -> int:
    return max(available - hidden, available // 2)


def measure(root: int) -> int:
    """Measure a volume that is allowed its whole size. The caller must set the volume's limit afterwards."""
    before, (counters, pool), after = (
        fs_control.xfs_writable_blocks(root),
        xfs.counters(root),
        fs_control.xfs_writable_blocks(root),
    )
    if (estimate := counters.f_bavail - max(before, after)) < _NEGLIGIBLE:
        return 0
    # Leave half of that writable. Statfs then reports exactly twice the writable blocks, which gives an exact result.
    fs_control.set_xfs_reserve(root, pool + counters.f_bavail - 3 * estimate // 2)
    lowered, larger_pool = xfs.counters(root)
    if lowered.f_bavail > 5 * estimate // 4:  # statfs is exact after all, so the estimate was noise
        return 0
    return counters.f_bavail + pool - larger_pool - lowered.f_bavail // 2


def save(backing_file: Path, hidden: int) -> None:
    with suppress(OSError):  # the data dir is full, or has no attributes
        os.setxattr(backing_file, _ATTRIBUTE, b"%d" % hidden)


def load(backing_file: Path) -> int | None:
    with suppress(OSError, ValueError):
        return int(os.getxattr(backing_file, _ATTRIBUTE))
    return None
