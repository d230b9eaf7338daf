"""A disk that logs its writes in the order in which they became durable, through the kernel's log-writes target."""

import os
import struct
from contextlib import ExitStack, contextmanager

from tests.node.workload import run

_NAME = "bulkhead-logged"
_SUPER = struct.Struct("<QQQI")  # magic, version, entries, sector size
_ENTRY = struct.Struct("<QQQQ")  # sector, sectors, flags, length of a mark's name
_DISCARD, _MARK = 4, 8


@contextmanager
def logged_disk(directory, size):
    """Yields the device. Its log is complete once the block has ended."""
    with ExitStack() as stack:
        devices = []
        for name in ("disk", "write-log"):
            run("truncate", "--size", size, directory / name)
            devices.append(run("losetup", "--find", "--show", directory / name).strip())
            stack.callback(run, "losetup", "--detach", devices[-1])
        run("dmsetup", "create", _NAME, "--table", f"0 {size // 512} log-writes {' '.join(devices)}")
        stack.callback(run, "dmsetup", "remove", "--retry", _NAME)
        yield f"/dev/mapper/{_NAME}"


def mark(name):
    run("dmsetup", "message", _NAME, 0, "mark", name)


def replay(directory, onto):
    """Apply the log to the file `onto`, pausing at each mark. It then holds only what had been flushed by that time."""
    run("truncate", "--reference", directory / "disk", onto)
    with open(directory / "write-log", "rb") as log, open(onto, "r+b", buffering=0) as disk:
        _, _, entries, sector_size = _SUPER.unpack(log.read(_SUPER.size))
        log.seek(sector_size)
        for _ in range(entries):
            header = log.read(sector_size)
            sector, sectors, flags, length = _ENTRY.unpack_from(header)
            if flags & _MARK:
                yield header[_ENTRY.size :][:length].decode()
            elif not flags & _DISCARD:
                os.pwrite(disk.fileno(), log.read(sectors * sector_size), sector * sector_size)
