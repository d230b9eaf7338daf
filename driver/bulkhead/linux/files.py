"""File descriptors that close themselves."""

import errno
import fcntl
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


def try_lock(fd: int) -> bool:
    """Take an exclusive flock without waiting, and return whether that succeeded."""
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def sync(path: Path) -> None:
    with opened(path, os.O_RDONLY) as fd:
        os.fsync(fd)


def remove_tree(path: Path) -> None:
    """Follows no symlink. Unlike `shutil.rmtree` it takes a tree of any size and depth in the same memory.

    Each directory is moved up to the top, under a number, and emptied in its turn.
    """
    flags, prefix = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, os.urandom(16).hex()
    with opened(path, flags) as top:
        moved = emptied = 0
        while emptied <= moved:
            name = f"{prefix}{emptied}" if emptied else "."
            with closing(os.open(name, flags, dir_fd=top)) as directory, os.scandir(directory) as children:
                for child in (each.name for each in children if not each.name.startswith(prefix)):
                    try:
                        os.unlink(child, dir_fd=directory)
                    except IsADirectoryError:
                        moved += 1
                        os.rename(child, f"{prefix}{moved}", src_dir_fd=directory, dst_dir_fd=top)
            if emptied:
                os.rmdir(name, dir_fd=top)
            emptied += 1
    os.rmdir(path)


def nearest_existing(path: Path) -> Path:
    """The path, or the ancestor on whose file system it would be made."""
    return next(each for each in (path, *path.parents) if os.path.exists(each))


def is_empty(directory: Path) -> bool:
    with os.scandir(directory) as children:
        return next(children, None) is None


def read_setting(path: str) -> str:
    """Read a short file of sysfs or procfs."""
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
        raise _read_only(path) from None


def require_writable(settings: str) -> None:
    """Check ahead that `write_setting` can work in a directory."""
    if os.statvfs(settings).f_flag & os.ST_RDONLY:
        raise _read_only(settings)


def _read_only(path: str) -> NotPossible:
    top = "/" + path.split("/")[1]
    return NotPossible(
        f"{top} is read-only; run the driver privileged, and `mount -o remount,rw {top}` first, as the chart does"
    )
