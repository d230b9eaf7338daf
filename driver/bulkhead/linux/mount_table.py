"""This process's mount table. Reading all of it costs time for each mount, so hot paths look up early entries only."""

import errno
import os
import re
import select
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from bulkhead.linux.files import opened

_MOUNTINFO = "/proc/self/mountinfo"


@dataclass(frozen=True, slots=True)
class MountEntry:
    id: int
    parent_id: int
    device: int
    path: str
    shared: bool
    fs_type: str
    source: str
    slave: bool


class Sources:
    """The source of each mounted device. The table is read again only when the kernel says that it has changed."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._changes = select.poll()
        self._by_device: dict[int, str] | None = None

    def of(self, device: int) -> str | None:
        with self._lock:
            if self._by_device is None:
                self._changes.register(os.open(_MOUNTINFO, os.O_RDONLY), select.POLLPRI)
            if self._changes.poll(0) or self._by_device is None:
                self._by_device = {entry.device: entry.source for entry in entries()}
            return self._by_device.get(device)


def entries() -> Iterator[MountEntry]:
    with open(_MOUNTINFO, "rb") as table:
        yield from map(parse_entry, table)


def entry_of(fd: int) -> MountEntry:
    """The mount that `fd` is on. Works on a file system that answers every other call with EIO."""
    with opened(f"/proc/self/fdinfo/{fd}", os.O_RDONLY) as info:
        prefix = os.read(info, 4096).partition(b"mnt_id:")[2].split()[0] + b" "
    with open(_MOUNTINFO, "rb") as table:
        for line in table:
            if line.startswith(prefix):
                return parse_entry(line)
    raise OSError(errno.ENOENT, "its mount has left the mount table")


def entry_under(path: Path) -> MountEntry:
    with opened(path, os.O_PATH) as fd:
        return entry_of(fd)


def parse_entry(line: bytes) -> MountEntry:
    fields = line.rstrip(b"\n").split(b" ")
    separator = fields.index(b"-", 6)
    major, minor = fields[2].split(b":")
    return MountEntry(
        id=int(fields[0]),
        parent_id=int(fields[1]),
        device=os.makedev(int(major), int(minor)),
        path=_unescape(fields[4]),
        shared=any(field.startswith(b"shared:") for field in fields[6:separator]),
        slave=any(field.startswith(b"master:") for field in fields[6:separator]),
        fs_type=_unescape(fields[separator + 1]),
        source=_unescape(fields[separator + 2]),
    )


def _unescape(field: bytes) -> str:
    return os.fsdecode(re.sub(rb"\\([0-3][0-7]{2})", lambda octal: bytes([int(octal[1], 8)]), field))
