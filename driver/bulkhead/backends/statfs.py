"""A volume's usage, from its file system's counters. Nothing here walks a directory."""

import os

from bulkhead.model import Usage, Volume


def usage(counters: os.statvfs_result, volume: Volume | None, own_inodes: int) -> Usage:
    """`own_inodes` are those that an empty volume uses. With no record, the totals are the file system's own."""
    available = counters.f_bavail * counters.f_frsize
    size = volume.spec.size if volume else (counters.f_blocks - counters.f_bfree) * counters.f_frsize + available
    available = min(available, size)
    used = size - available
    if volume and not volume.spec.reserve:  # more of its free blocks may be withheld than when it was made
        used = min(max(0, size - (counters.f_bfree - volume.withheld_blocks) * counters.f_frsize), used)
    inodes = max(0, counters.f_files - (own_inodes if volume else 0))
    return Usage(size, used, available, inodes, max(0, inodes - counters.f_ffree))
