"""Giving a sparse image real blocks wherever its file system will write, so that a full disk cannot fail the write.

Preallocated space and new metadata have a place in the image, but it is a hole until it is allocated here. A pod can
make millions of extents, so none of these functions keeps a list of them. Ranges are of bytes, and in order.
"""

import errno
import heapq
import os
from collections.abc import Iterable, Iterator

from bulkhead.linux import extents, fs_control, syscalls
from bulkhead.model import MIB

_MOST_AT_ONCE = 64 * MIB  # between two looks at the disk's free space
_MOST_TRIMS = 64  # in one call, since each waits for the log
_WORTH_TRIMMING = MIB
_PIECE = 32 * MIB


def allocate(image: int, wanted: Iterable[range], floor: int = 0) -> int:
    """Fill the image's holes there, for as long as the disk keeps `floor` free. Returns the bytes left unfilled."""
    if not _can_hold_space(image):
        return 0
    left = 0
    # Only holes are asked for, because a full XFS refuses to allocate even what is allocated already.
    for hole in without(wanted, extents.allocated(image)):
        start = hole.start
        while start < hole.stop and not left and (length := _fill(image, start, hole.stop, floor)):
            start += length
        left += hole.stop - start
    return left


def give_back(image: int, root: int) -> bool:
    """Trim what an XFS image occupies and no longer uses. Returns False if there may be more.

    XFS discards what it frees by itself. But a crash can prevent that, and `allocate` can come just after it. The
    blocks are trimmed, never punched, because the file system may reuse them at any moment.
    """
    if not _can_hold_space(image):
        return True
    unused = heapq.nlargest(_MOST_TRIMS, without(extents.allocated(image), extents.in_use(root)), key=len)
    if len(unused) < _MOST_TRIMS and sum(map(len, unused)) < _WORTH_TRIMMING:
        return True
    before = os.fstat(image).st_blocks
    for part in unused:
        fs_control.trim(root, part)
    return len(unused) < _MOST_TRIMS or os.fstat(image).st_blocks >= before


def occupied_pieces(image: int) -> Iterator[range]:
    """Of the image's pieces of 32 MiB, those that have any blocks, written or not."""
    end = 0
    for part in extents.allocated(image) if _can_hold_space(image) else _written(image):
        for start in range(max(end, part.start // _PIECE * _PIECE), part.stop, _PIECE):
            yield range(start, end := start + _PIECE)


def _written(image: int) -> Iterator[range]:
    end = 0
    try:
        while True:
            start = os.lseek(image, end, os.SEEK_DATA)
            yield range(start, end := os.lseek(image, start, os.SEEK_HOLE))
    except OSError as error:
        if error.errno != errno.ENXIO:  # no more data
            raise


def _fill(image: int, start: int, stop: int, floor: int) -> int:
    """Allocate from `start` on, and return how many bytes there was room for."""
    disk = os.fstatvfs(image)
    length = max(0, min(stop - start, _MOST_AT_ONCE, (disk.f_bavail - -(-floor // disk.f_frsize)) * disk.f_frsize))
    try:
        syscalls.fallocate(image, start + length, start=start)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        return 0
    return length


def _can_hold_space(image: int) -> bool:
    """A data dir such as tmpfs cannot."""
    try:
        next(extents.allocated(image), None)
    except OSError as error:
        if error.errno != errno.EOPNOTSUPP:
            raise
        return False
    return True


def without(ranges: Iterable[range], others: Iterator[range]) -> Iterator[range]:
    """The parts of `ranges` that none of `others` covers."""
    other = next(others, None)
    for each in ranges:
        start = each.start
        while other is not None and other.start < each.stop:
            if start < other.start:
                yield range(start, other.start)
            start = max(start, other.stop)
            if other.stop > each.stop:
                break
            other = next(others, None)
        if start < each.stop:
            yield range(start, each.stop)
