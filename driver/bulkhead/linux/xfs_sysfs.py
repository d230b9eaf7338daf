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


def stop_retrying(device_name: str) -> None:
    """Make it shut down at the next failed write of metadata, which it would otherwise retry for ever.

    That ends the wait of every process in it, which not even SIGKILL does. The log keeps what was synced.
    """
    for error in ("ENOSPC", "EIO", "default"):
        write_setting(f"/sys/fs/xfs/{device_name}/error/metadata/{error}/max_retries", 0)
