"""Walking a tree that an untrusted user made, and may still be changing.

It follows no link and stays on one file system. Whatever the tree's width and depth, it holds two descriptors, and 16
bytes for each level.
"""

import ctypes
import os
import stat
import struct
from array import array
from collections.abc import Iterator

from bulkhead.errors import Unavailable
from bulkhead.linux import syscalls
from bulkhead.linux.files import closing

_DIRECTORY = os.O_RDONLY | os.O_DIRECTORY
_DIRENT = struct.Struct("=8xQHx")  # of linux_dirent64: the next entry's offset and this one's length; the name follows


def walk(root: int) -> Iterator[tuple[int, os.stat_result]]:
    """A pinned handle on each file below `root`, with its status. The handle is valid until the next one."""
    directory = os.open(".", _DIRECTORY, dir_fd=root)
    try:
        device, offset = os.fstat(directory).st_dev, 0
        above = array("Q")  # for each directory on the way here, its inode and the offset at which to go on
        while True:
            for name, next_offset in _entries(directory, offset):
                try:
                    handle = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=directory)
                except FileNotFoundError:
                    continue
                with closing(handle):
                    if (status := os.fstat(handle)).st_dev != device:
                        continue
                    yield handle, status
                    if stat.S_ISDIR(status.st_mode):
                        above.extend((os.fstat(directory).st_ino, next_offset))
                        directory, offset = _move(directory, handle, "."), 0
                        break
            else:
                if not above:
                    return
                directory, offset = _move(directory, directory, ".."), above.pop()
                if ((status := os.fstat(directory)).st_dev, status.st_ino) != (device, above.pop()):
                    raise Unavailable("a directory in it was moved meanwhile")
    finally:
        os.close(directory)


def _move(old: int, start: int, name: str) -> int:
    new = os.open(name, _DIRECTORY, dir_fd=start)
    os.close(old)
    return new


def _entries(directory: int, offset: int) -> Iterator[tuple[bytes, int]]:
    """Names from `offset` on. Unlike `os.scandir`, this tells how to go on after each."""
    os.lseek(directory, offset, os.SEEK_SET)
    buffer = ctypes.create_string_buffer(4096)
    while length := syscalls.call("getdents64", directory, buffer, len(buffer)):
        data, start = buffer.raw, 0
        while start < length:
            next_offset, size = _DIRENT.unpack_from(data, start)
            name = data[start + _DIRENT.size : start + size].partition(b"\0")[0]
            start += size
            if name not in (b".", b".."):
                yield name, next_offset
