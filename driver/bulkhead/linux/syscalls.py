"""The system calls that Python's standard library lacks. Each raises `OSError` as its peers in `os` do."""

import ctypes
import os
import re
import struct
from dataclasses import dataclass

_libc = ctypes.CDLL(None, use_errno=True)

# Called by number, since glibc wraps them only from 2.36. The numbers hold wherever Kubernetes runs.
_BY_NUMBER = {"open_tree": 428, "move_mount": 429, "fsopen": 430, "fsconfig": 431, "fsmount": 432, "fspick": 433}

CAP_SYS_RESOURCE = 24

_CAPABILITY_VERSION = 0x20080522
_AT_EMPTY_PATH = 0x1000
_AT_STATX_DONT_SYNC = 0x4000
_STATX_ATTR_MOUNT_ROOT = 0x2000
_FALLOC_FL_PUNCH_HOLE, _FALLOC_FL_ZERO_RANGE = 0x3, 0x10
# One call for terabytes would outlive even SIGKILL by a minute.
_MOST_AT_ONCE = 2**30


def call(name: str, *arguments: int | str | ctypes.Array[ctypes.c_char] | None) -> int:
    converted = [
        os.fsencode(each) if isinstance(each, str) else ctypes.c_long(each) if isinstance(each, int) else each
        for each in arguments
    ]
    if name in _BY_NUMBER:
        result: int = _libc.syscall(ctypes.c_long(_BY_NUMBER[name]), *converted)
    else:
        result = getattr(_libc, name)(*converted)
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, f"{name}: {os.strerror(code)}")
    return result


def kernel_version() -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"[0-9]+", os.uname().release)[:2]))


def has_capability(number: int) -> bool:
    header, sets = (
        ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITY_VERSION, 0)),
        ctypes.create_string_buffer(24),
    )
    call("capget", header, sets)
    return bool(struct.unpack_from("I", sets, 12 * (number // 32))[0] >> number % 32 & 1)


def fallocate(fd: int, size: int, *, zero: bool = False, start: int = 0) -> None:
    """Unlike `os.posix_fallocate`, fails where the file system cannot, rather than writing every block."""
    for offset in range(start, size, _MOST_AT_ONCE):
        call("fallocate", fd, _FALLOC_FL_ZERO_RANGE if zero else 0, offset, min(_MOST_AT_ONCE, size - offset))


def punch_hole(fd: int, offset: int, length: int) -> None:
    call("fallocate", fd, _FALLOC_FL_PUNCH_HOLE, offset, length)


@dataclass(frozen=True, slots=True)
class Placement:
    device: int
    is_mount_root: bool


def placement(fd: int) -> Placement:
    """Where `fd` lives. Answered from the kernel's cache, so a dead FUSE or NFS server cannot hang it."""
    reply = ctypes.create_string_buffer(256)
    call("statx", fd, "", _AT_EMPTY_PATH | _AT_STATX_DONT_SYNC, 0, reply)
    (attributes,) = struct.unpack_from("Q", reply, 8)
    major, minor = struct.unpack_from("II", reply, 136)
    return Placement(os.makedev(major, minor), bool(attributes & _STATX_ATTR_MOUNT_ROOT))
