"""The counters and settings of XFS in sysfs. They take no lock of a file system, so they never hang."""

import re

from bulkhead.linux.files import read_setting, write_setting

# Extents allocated and freed, and the calls that map a file's blocks for a write or unmap them.
_CHANGES = re.compile(r"extent_alloc (\d+) \d+ (\d+) .*?blk_map \d+ (\d+) (\d+)", re.DOTALL)


def changes(device_name: str = "") -> int | None:
    """A count that grows when a file is written, preallocated or deleted. None if there is no such XFS.

    With no device, it covers every XFS of the node.
    """
    try:
        found = _CHANGES.match(read_setting(f"/sys/fs/xfs/{device_name}/stats/stats"))
    except FileNotFoundError:
        return None
    assert found
    return sum(map(int, found.groups()))


def log_bytes_written(device_name: str) -> int | None:
    """Return how much of the log has been written since mkfs, or None if the log has wrapped around."""
    cycle, sector = map(int, read_setting(f"/sys/fs/xfs/{device_name}/log/log_head_lsn").split(":"))
    return sector * 512 if cycle == 1 else None


def set_retry_timeout(device_name: str, seconds: int) -> None:
    """Make the file system shut down when a metadata write has failed for that long. By default XFS retries for ever.

    The shutdown releases every process that waits in the file system, which not even SIGKILL does. Synced data stays in
    the log.
    """
    _configure_errors(device_name, "retry_timeout_seconds", seconds)


def stop_retrying(device_name: str) -> None:
    """Make the file system shut down at the next failed metadata write, without waiting for the timeout."""
    _configure_errors(device_name, "max_retries", 0)


def _configure_errors(device_name: str, setting: str, value: int) -> None:
    for error in ("ENOSPC", "EIO", "default"):
        write_setting(f"/sys/fs/xfs/{device_name}/error/metadata/{error}/{setting}", value)
