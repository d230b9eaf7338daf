"""A volume's usage, from its file system's counters. Nothing here walks a directory."""

import os

from bulkhead.model import Usage


def usage(counters: os.statvfs_result, *, size: int, own_inodes: int) -> Usage:
    """`own_inodes` are those that an empty volume uses."""
    counters = sound(counters)
    available = min(counters.f_bavail * counters.f_frsize, size)
    inodes = max(0, counters.f_files - own_inodes)
    return Usage(size, size - available, available, inodes, max(0, inodes - counters.f_ffree))


def sound(counters: os.statvfs_result) -> os.statvfs_result:
    """While it refuses a write, a full XFS can report a few blocks less than none, which may read as a huge number."""
    if 0 <= counters.f_bfree <= counters.f_blocks:
        return counters
    inodes_used = (counters.f_files - counters.f_ffree) % 2**64
    return os.statvfs_result((*counters[:3], 0, 0, inodes_used, 0, 0, *counters[8:]))


def own_size(counters: os.statvfs_result) -> int:
    """The size as the file system gives it, for a volume whose record is lost."""
    return (counters.f_blocks - counters.f_bfree + counters.f_bavail) * counters.f_frsize
