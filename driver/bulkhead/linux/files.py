"""File descriptors that close themselves."""

import errno
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from bulkhead.errors import NotPossible


@contextmanager
def closing(fd: int) -> Iterator[int]:
    try:
        yield fd
    finally:
        os.close(fd)


def opened(path: Path | str, flags: int, mode: int = 0o600) -> AbstractContextManager[int]:
    return closing(os.open(path, flags, mode))


def pinned_directory(path: Path | str) -> AbstractContextManager[int]:
    """A handle that does no I/O on the directory itself, and does not follow a symlink to it."""
    return opened(path, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW)


def reopened_directory(handle: int) -> AbstractContextManager[int]:
    """A descriptor for ioctls, fsync and chmod, which a pinned directory or a detached mount does not take."""
    return closing(os.open(".", os.O_RDONLY | os.O_DIRECTORY, dir_fd=handle))


def sync(path: Path) -> None:
    with opened(path, os.O_RDONLY) as fd:
        os.fsync(fd)


def remove_tree(path: Path) -> None:
    """Follows no symlink. Unlike `shutil.rmtree` it takes any depth, by moving each directory up to the top."""
    flags = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
    with opened(path, flags) as top:
        waiting = ["."]
        while waiting:
            name = waiting.pop()
            with closing(os.open(name, flags, dir_fd=top)) as directory:
                for child in os.listdir(directory):
                    try:
                        os.unlink(child, dir_fd=directory)
                    except IsADirectoryError:
                        waiting.append(os.urandom(16).hex())
                        os.rename(child, waiting[-1], src_dir_fd=directory, dst_dir_fd=top)
            if name != ".":
                os.rmdir(name, dir_fd=top)
    os.rmdir(path)


def read_setting(path: str) -> str:
    """Read a one-line file of sysfs."""
    with opened(path, os.O_RDONLY) as fd:
        return os.fsdecode(os.read(fd, 4096).removesuffix(b"\n"))


def write_setting(path: str, value: object) -> None:
    """Write to a file of sysfs or procfs."""
    try:
        with opened(path, os.O_WRONLY) as fd:
            os.write(fd, str(value).encode())
    except OSError as error:
        if error.errno != errno.EROFS:
            raise
        top = "/" + path.split("/")[1]
        raise NotPossible(
            f"{top} is read-only; run the driver privileged, and `mount -o remount,rw {top}` first, as the chart does"
        ) from None
