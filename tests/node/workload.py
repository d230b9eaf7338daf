"""What a pod, or an admin, does to a volume."""

import contextlib
import errno
import os
import subprocess

from bulkhead.linux import fs_control, syscalls
from bulkhead.linux.files import opened

_CHUNK = b"\xa5" * 2**20
_WRITE_AND_WAIT = 7
_XFS_LOG_BLOCKS = 2560


def fill(path, most=2**31):
    """Write until ENOSPC, and return how many bytes the file took."""
    with opened(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND) as file:
        for chunk in (_CHUNK, _CHUNK[:4096]):
            with out_of_space():
                while os.fstat(file).st_size <= most:
                    os.write(file, chunk)
        os.fsync(file)
        return os.fstat(file).st_size


def takes(path, size):
    """Whether a file there takes `size` bytes and no more. Its index of blocks may cost one or two."""
    return size - 8192 <= fill(path) <= size


def make_files(directory):
    """Make empty files until ENOSPC, and return how many there was room for."""
    count = 0
    with out_of_space():
        for count in range(100_000):
            os.mknod(directory / f"{count}")
    return count


@contextlib.contextmanager
def out_of_space():
    try:
        yield
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
    else:
        raise AssertionError("the volume did not run out of space")


def save(path, data):
    with open(path, "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file)
    with opened(path.parent, os.O_RDONLY) as directory:
        os.fsync(directory)


def write_back(path):
    """Send a file's data to the disk and commit nothing, as the kernel does by itself after a while."""
    with opened(path, os.O_RDONLY) as file:
        syscalls.call("sync_file_range", file, 0, 0, _WRITE_AND_WAIT)


def available(path):
    counters = os.statvfs(path)
    return counters.f_bavail * counters.f_frsize


def writable(path):
    """Like `available`, but without the blocks of a large XFS that some kernels report and never hand out."""
    counters = os.statvfs(path)
    hidden = min(counters.f_bavail // 2, max(0, (counters.f_blocks + _XFS_LOG_BLOCKS) // 124 - 8192))
    with contextlib.suppress(OSError), opened(path, os.O_RDONLY) as directory:  # it is not XFS
        if counters.f_bavail - fs_control.xfs_writable_blocks(directory) > hidden // 2:
            return (counters.f_bavail - hidden) * counters.f_frsize
    return counters.f_bavail * counters.f_frsize


def take(path, size):
    """Make a file of that size at once."""
    run("fallocate", "--length", size, path)


def use_up(path):
    """Make a file that leaves its disk full. Writing all of it would be slow on an emulated node."""
    take(path, max(1, available(path.parent) - 2**24))
    fill(path)


def occupied(path):
    return path.stat().st_blocks * 512


def is_allocated(image):
    return occupied(image) >= image.stat().st_size


def shut_down(path):
    """Nothing more reaches the disk, as after a power cut."""
    with opened(path, os.O_RDONLY) as root:
        fs_control.shut_down(root)


def run(*command, **options):
    return subprocess.run(list(map(str, command)), check=True, capture_output=True, text=True, **options).stdout


def as_user(script, directory, uid=1000, groups=()):
    command = ["sh", "-c", script]
    return subprocess.run(
        command, cwd=directory, user=uid, group=uid, extra_groups=groups, capture_output=True, text=True
    )


@contextlib.contextmanager
def container(volume, mountpoint):
    """A process that has the volume mounted in a namespace of its own. Yields the volume as that process sees it."""
    mountpoint.mkdir(exist_ok=True)
    script = 'mount --bind "$0" "$1" && cd "$1" && umount "$0" && echo ready && exec cat'
    command = ["unshare", "--mount", "sh", "-c", script, volume, mountpoint]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "ready\n"
        yield type(mountpoint)(f"/proc/{process.pid}/cwd")
