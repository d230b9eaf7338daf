"""The node's page cache."""

import re

from bulkhead.linux.files import read_setting

_UNWRITTEN = re.compile(r"^(?:Dirty|Writeback): +([0-9]+) kB", re.MULTILINE)


def unwritten_bytes() -> int:
    """What programs have written, on any file system, that has not yet reached a disk."""
    return 1024 * sum(map(int, _UNWRITTEN.findall(read_setting("/proc/meminfo"))))
