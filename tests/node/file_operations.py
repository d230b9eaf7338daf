"""What programs do with files. Run as `python -m MODULE DIRECTORY UID SIZE`, it prints every outcome as JSON.

An outcome is a value or the name of an errno. None holds what two sound file systems may choose freely, such as inode
numbers, the order of a listing or the size of a directory.
"""

import contextlib
import ctypes
import errno
import fcntl
import json
import mmap
import os
import random
import shutil
import socket
import stat
import struct
import subprocess
import sys
import zlib
from pathlib import Path

from bulkhead.linux.files import opened

SEED, ROUNDS, STEPS = 1, 20, 60
PAGE = 4096
YEAR = 31_556_952 * 10**9

_AT_FDCWD = -100
_NOREPLACE, _EXCHANGE, _WHITEOUT = 1, 2, 4
_KEEP_SIZE, _PUNCH_HOLE, _COLLAPSE_RANGE, _ZERO_RANGE, _INSERT_RANGE = 1, 3, 8, 16, 32
_IN_CREATE = 0x100
_CREATE = os.O_RDWR | os.O_CREAT | os.O_NONBLOCK
_libc = ctypes.CDLL(None, use_errno=True)
_ID = shutil.which("id")


def attempt(call, *arguments, **options):
    try:
        return call(*arguments, **options)
    except OSError as error:
        return errno.errorcode[error.errno]


def _checked(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), "")
    return result


def describe(path):
    status = os.lstat(path)
    facts = [stat.filemode(status.st_mode), status.st_uid, status.st_gid]
    if stat.S_ISDIR(status.st_mode):
        return [*facts, attempt(lambda: sorted(os.listdir(path)))]
    if stat.S_ISLNK(status.st_mode):
        return [*facts, os.readlink(path)]
    content = stat.S_ISREG(status.st_mode) and attempt(lambda: zlib.crc32(Path(path).read_bytes()))
    return [*facts, status.st_nlink, status.st_size, content]


def write(path, data=b"data", offset=0):
    with opened(path, _CREATE) as file:
        return os.pwrite(file, data, offset)


def write_mapped(path, data, offset):
    with opened(path, _CREATE) as file:
        os.ftruncate(file, max(os.fstat(file).st_size, offset + len(data)))
        with mmap.mmap(file, 0) as mapped:
            mapped[offset : offset + len(data)] = data
            mapped.flush()


def write_direct(path, data, offset):
    with opened(path, _CREATE | os.O_DIRECT) as file, mmap.mmap(-1, len(data)) as aligned:
        aligned.write(data)
        written = os.pwrite(file, aligned, offset)
        aligned[:] = bytes(len(data))
        return [written, os.preadv(file, [aligned], offset), aligned[:] == data]


def fallocate(path, mode, offset, length):
    with opened(path, _CREATE) as file:
        _checked(_libc.fallocate64(file, mode, ctypes.c_int64(offset), ctypes.c_int64(length)))


def rename(old, new, flags=0):
    _checked(_libc.renameat2(_AT_FDCWD, old.encode(), _AT_FDCWD, new.encode(), flags))


def set_xattr(path, name, value):
    os.setxattr(path, name, value)
    return os.getxattr(path, name) == value


def set_acl(path, kind, user):
    """Lets `user` read and write, beside the owner's every right."""
    entries = [(0x01, 7, -1), (0x02, 6, user), (0x04, 0, -1), (0x10, 6, -1), (0x20, 0, -1)]
    value = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    return set_xattr(path, f"system.posix_acl_{kind}", value)


def set_time(path, nanoseconds):
    os.utime(path, ns=(nanoseconds, nanoseconds))
    return os.stat(path).st_mtime_ns


def seeded_steps(size):
    """Operations on a few names, so that they meet each other's files, directories and links."""
    chance = random.Random(SEED)

    def path():
        return "/".join(chance.choices("abcdef", k=chance.choice([1, 1, 1, 2])))

    def data():
        return chance.randbytes(chance.randrange(1, 3 * PAGE))

    def offset():
        return chance.randrange(16 * PAGE)

    steps = [
        lambda: (write, path(), data(), offset()),
        lambda: (write_mapped, path(), data(), offset()),
        lambda: (write_direct, path(), chance.randbytes(PAGE), offset() // PAGE * PAGE),
        lambda: (fallocate, path(), chance.choice([0, _KEEP_SIZE, _PUNCH_HOLE]), offset(), 1 + offset()),
        lambda: (os.truncate, path(), offset()),
        lambda: (os.mkdir, path()),
        lambda: (os.rmdir, path()),
        lambda: (os.unlink, path()),
        lambda: (os.link, path(), path()),
        lambda: (os.symlink, path(), path()),
        lambda: (rename, path(), path(), chance.choice([0, 0, _NOREPLACE, _EXCHANGE])),
        lambda: (os.chmod, path(), chance.choice([0o700, 0o755, 0o500, 0o1777, 0o2775])),
        lambda: (os.chown, path(), chance.choice([-1, 1000]), chance.choice([1000, 2000])),
        lambda: (set_acl, path(), chance.choice(["access", "default"]), chance.randrange(1000, 1003)),
        lambda: (set_time, path(), chance.randrange(60 * YEAR)),
    ]
    for directory in map(str, range(ROUNDS)):
        os.mkdir(directory)
        with contextlib.chdir(directory):
            for _ in range(STEPS):
                call, first, *arguments = chance.choice(steps)()
                outcome = attempt(call, first, *arguments)
                if call is rename and outcome == "ENOTEMPTY":  # `rename_onto_a_directory` tells the two apart
                    outcome = "EEXIST"
                yield [call.__name__, first, outcome, attempt(describe, first)]


def the_root(size):
    yield describe("..")
    yield attempt(os.chmod, "..", 0o777)
    yield attempt(os.mkdir, "../lost+found", 0o700)
    yield attempt(os.rmdir, "../lost+found")


def links(size):
    write("file")
    yield [attempt(os.link, "file", f"link-{number}") for number in range(200)]
    with opened(".", os.O_TMPFILE | os.O_RDWR) as unnamed, opened("file", os.O_RDONLY) as unlinked:
        os.unlink("file")
        yield [os.fstat(unnamed).st_nlink, os.fstat(unlinked).st_nlink, os.read(unlinked, 9).decode()]
        with opened(".", os.O_RDONLY) as here:
            yield attempt(os.link, f"/proc/self/fd/{unnamed}", "named", dst_dir_fd=here)
    yield attempt(os.symlink, "x" * 1023, "symbolic")


def long_symbolic_links(size):
    yield [attempt(os.symlink, "x" * length, str(length)) for length in (1024, 4095, 4096)]


def rename_onto_a_directory(size):
    os.mkdir("old")
    os.makedirs("new/inside")
    yield attempt(rename, "old", "new")


def whiteouts(size):
    write("file")
    yield [attempt(rename, "file", "moved", _WHITEOUT), attempt(describe, "file")]


def long_and_odd_names(size):
    for name in ("n" * 255, "n" * 256, "é" * 127, "\udcff\n\\ ", "Case", "case"):
        yield attempt(write, name)
    yield describe(".")
    deep = "/".join(["d" * 200] * 20)
    yield [attempt(os.makedirs, deep), attempt(write, f"{deep}/file")]


def sparse_files(size):
    yield attempt(write, "file", b"x" * PAGE, 2**40)
    with opened("file", os.O_RDWR) as file:
        os.fsync(file)
        yield [os.lseek(file, 0, os.SEEK_DATA), os.lseek(file, 0, os.SEEK_HOLE), os.pread(file, 4, 2**39).hex()]
        yield os.fstat(file).st_blocks * 512 < size


def ranges(size):
    write("file", random.Random(SEED).randbytes(16 * PAGE))
    for mode in (_ZERO_RANGE, _COLLAPSE_RANGE, _INSERT_RANGE):
        yield [attempt(fallocate, "file", mode, PAGE, 2 * PAGE), describe("file")]
    with opened("file", os.O_RDONLY) as source, opened("copy", _CREATE) as copy:
        yield [attempt(os.copy_file_range, source, copy, 4 * PAGE), attempt(os.sendfile, copy, source, 0, PAGE)]
        yield [attempt(os.fdatasync, copy), zlib.crc32(os.pread(copy, 16 * PAGE, 0))]


def direct_io_by_sector(size):
    yield [attempt(write_direct, "file", b"x" * 512, 512 * number) for number in range(8)]


def locks(size):
    write("file")
    whole_file = struct.pack("hhqqi4x", fcntl.F_WRLCK, 0, 0, 0, 0)
    with opened("file", os.O_RDWR) as first, opened("file", os.O_RDWR) as second:
        for file in (first, second):
            yield attempt(fcntl.flock, file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            yield attempt(lambda file=file: bool(fcntl.fcntl(file, fcntl.F_OFD_SETLK, whole_file)))
            yield attempt(fcntl.lockf, file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    with opened("file", os.O_RDONLY) as file:
        yield attempt(fcntl.fcntl, file, fcntl.F_SETLEASE, fcntl.F_RDLCK)


def extended_attributes(size):
    write("file")
    for name in ("user.small", "trusted.overlay.opaque", "user." + "n" * 250, "unknown.name"):
        yield attempt(set_xattr, "file", name, b"y")
    yield attempt(set_xattr, "file", "user.large", b"x" * 3000)
    yield attempt(os.removexattr, "file", "user.small")
    yield sorted(name for name in os.listxattr("file") if name != "security.selinux")


def very_large_extended_attributes(size):
    write("file")
    yield attempt(set_xattr, "file", "user.large", b"x" * 60_000)


def inherited_acls(size):
    yield attempt(set_acl, ".", "default", 1234)
    write("file")
    yield [describe("file"), attempt(lambda: os.getxattr("file", "system.posix_acl_access").hex())]


def sockets_and_fifos(size):
    with socket.socket(socket.AF_UNIX) as server, socket.socket(socket.AF_UNIX) as client:
        server.bind("socket")
        server.listen()
        yield [attempt(client.connect, "socket"), describe("socket")]
    os.mkfifo("fifo")
    with opened("fifo", os.O_RDWR) as fifo:
        yield [os.write(fifo, b"data"), os.read(fifo, 9).decode(), describe("fifo")]


def notifications(size):
    with open(_checked(_libc.inotify_init1(os.O_NONBLOCK)), "rb") as watcher:
        _checked(_libc.inotify_add_watch(watcher.fileno(), b".", _IN_CREATE))
        write("file")
        yield watcher.read().hex()


def timestamps(size):
    write("file")
    yield [set_time("file", years * YEAR + 1) for years in (-60, 0, 67)]
    set_time("file", 0)
    Path("file").read_bytes()
    yield os.stat("file").st_atime > 0


def timestamps_after_2038(size):
    write("file")
    yield [set_time("file", years * YEAR) for years in (69, 400)]


def programs(size):
    shutil.copy(_ID, "id")
    yield attempt(subprocess.check_output, ["./id", "-u"], text=True)


def setuid_programs(size):
    shutil.copy(_ID, "id")
    os.chown("id", 1000, -1)
    os.chmod("id", 0o4755)
    yield subprocess.check_output(["./id", "-u"], text=True)


def device_nodes(size):
    yield attempt(os.mknod, "null", stat.S_IFCHR | 0o666, os.makedev(1, 3))
    yield attempt(lambda: len(Path("null").read_bytes()))


def very_many_files(size):
    yield sorted({str(attempt(os.mknod, str(number))) for number in range(5000)})


def more_than_the_size(size):
    yield attempt(fallocate, "file", 0, 0, size + 2**20)


OPERATIONS = (
    the_root,
    seeded_steps,
    links,
    long_symbolic_links,
    rename_onto_a_directory,
    whiteouts,
    long_and_odd_names,
    sparse_files,
    ranges,
    direct_io_by_sector,
    locks,
    extended_attributes,
    very_large_extended_attributes,
    inherited_acls,
    sockets_and_fifos,
    notifications,
    timestamps,
    timestamps_after_2038,
    programs,
    setuid_programs,
    device_nodes,
    very_many_files,
    more_than_the_size,
)


def main(directory, uid, size):
    os.chdir(directory)
    os.umask(0o022)
    os.setgroups([])
    os.setgid(uid)
    os.setuid(uid)
    outcomes = {}
    for operation in OPERATIONS:
        os.mkdir(operation.__name__)
        with contextlib.chdir(operation.__name__):
            outcomes[operation.__name__] = list(operation(size))
        shutil.rmtree(operation.__name__, ignore_errors=True)
    print(json.dumps(outcomes))


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
