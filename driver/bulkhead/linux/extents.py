"""Which bytes of a device its file system uses, and which bytes of a file have blocks on the disk."""

import ctypes
import struct
from collections.abc import Iterator

from bulkhead.linux import syscalls

_FS_IOC_FIEMAP, _FS_IOC_GETFSMAP = 0xC020660B, 0xC0C0583B
_AT_ONCE = 1024
_ALL_32, _ALL_64 = 2**32 - 1, 2**64 - 1

_FIEMAP_HEAD = struct.Struct("=QQIII4x")  # start, length, flags, extents returned, room for extents
_FIEMAP_EXTENT = struct.Struct("=Q8xQ16xI12x")  # start, length, flags
_FIEMAP_LAST = 0x1

_FSMAP_HEAD = struct.Struct("=8xII48x")  # room for records, records returned; the lowest and highest key follow
_FSMAP_RECORD = struct.Struct("=IIQQQQ24x")  # device, flags, start, owner, offset in the owner, length
_FSMAP_SPECIAL_OWNER, _FSMAP_LAST = 0x10, 0x20
_OWNER_UNKNOWN = 2


def in_use(directory: int) -> Iterator[range]:
    """The bytes of its device that a file system has allocated, in order. Delayed data has no place there yet.

    It is for ext4, and for XFS without `rmapbt`. Neither knows who owns allocated space, and ext4 leaves some of it out
    of its answer altogether. So this gives all that is not named as free or, by ext4, as its tables and bitmaps.
    """
    lowest, highest = bytes(_FSMAP_RECORD.size), _FSMAP_RECORD.pack(_ALL_32, _ALL_32, _ALL_64, _ALL_64, _ALL_64, 0)
    position = 0
    while True:
        request = _FSMAP_HEAD.pack(_AT_ONCE, 0) + lowest + highest
        reply = _ask(directory, _FS_IOC_GETFSMAP, request, _AT_ONCE * _FSMAP_RECORD.size)
        records = reply[len(request) :][: _FSMAP_HEAD.unpack_from(reply)[1] * _FSMAP_RECORD.size]
        flags = _FSMAP_LAST
        for _, flags, start, owner, _, length in _FSMAP_RECORD.iter_unpack(records):
            is_named = flags & _FSMAP_SPECIAL_OWNER and owner != _OWNER_UNKNOWN
            if position < (end := start if is_named else start + length):
                yield range(position, end)
            position = max(position, start + length)
        if flags & _FSMAP_LAST:
            return
        lowest = records[-_FSMAP_RECORD.size :]


def allocated(file: int) -> Iterator[range]:
    """The bytes of a file that are not holes, in order. Unlike SEEK_DATA, this includes preallocated space."""
    position = 0
    while True:
        request = _FIEMAP_HEAD.pack(position, _ALL_64 - position, 0, 0, _AT_ONCE)
        reply = _ask(file, _FS_IOC_FIEMAP, request, _AT_ONCE * _FIEMAP_EXTENT.size)
        records = reply[len(request) :][: _FIEMAP_HEAD.unpack_from(reply)[3] * _FIEMAP_EXTENT.size]
        flags = _FIEMAP_LAST
        for start, length, flags in _FIEMAP_EXTENT.iter_unpack(records):  # noqa: B007 - the last flags are read below
            position = start + length
            yield range(start, position)
        if flags & _FIEMAP_LAST:
            return


def _ask(fd: int, command: int, request: bytes, room: int) -> bytes:
    """With a buffer of over 1 KiB, `fcntl.ioctl` keeps the GIL. One volume that hangs would stop every thread."""
    buffer = ctypes.create_string_buffer(request, len(request) + room)
    syscalls.call("ioctl", fd, command, buffer)
    return buffer.raw
