"""Telling our mounts from anybody else's, and removing them.

A mount is ours if its tmpfs or its loop device carries the volume's label. That needs no record, and no I/O on a file
system that may be broken.
"""

import contextlib
import errno
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from bulkhead.backends.directory import LABEL_PREFIX, VolumeDir
from bulkhead.errors import Unavailable
from bulkhead.linux import loop, loop_pool, mount_table, mounts, syscalls
from bulkhead.linux.files import pinned_directory
from bulkhead.linux.mount_table import MountEntry

# A stats call, or a child between fork and exec, makes a mount busy for a moment.
_BUSY_PATIENCE = 0.5
_NO_DIRECTORY = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


class OwnMounts:
    """Owns what the driver remembers of its mounts. That is only a cache: the kernel has the truth."""

    def __init__(self) -> None:
        # Spares a search of the mount table. Device numbers are reused, so the file system's id and size go with them.
        self._seen: dict[str, tuple[int, int, int]] = {}
        self._sources = mount_table.Sources()

    def survey(self) -> None:
        """Learn of every tmpfs that an earlier process mounted, in one pass. Loop devices are quick to ask singly."""
        for entry in list(mount_table.entries()):
            if entry.fs_type == "tmpfs" and entry.source.startswith(LABEL_PREFIX):
                with contextlib.suppress(OSError), pinned_directory(entry.path) as root:
                    if syscalls.placement(root).device == entry.device:
                        self.remember(entry.source, root)

    def remember(self, label: str, root: int) -> None:
        self._seen[label] = _fingerprint(root, syscalls.placement(root).device)

    def forget(self, label: str) -> None:
        self._seen.pop(label, None)

    @contextlib.contextmanager
    def root(self, label: str, path: Path | str) -> Iterator[int | None]:
        """A handle on the volume's mount at `path`, or None if that is not what `path` shows."""
        with _directory(path) as fd:
            yield fd if fd is not None and self._is_ours(label, fd) else None

    def statvfs(self, label: str, path: Path | str) -> os.statvfs_result | None:
        """That of the volume's mount at `path`. This is read often, so the usual case is one system call."""
        if (seen := self._seen.get(label)) and seen[1]:
            try:
                counters = os.statvfs(path)
            except FileNotFoundError:
                return None
            if (counters.f_fsid, counters.f_blocks) == seen[1:]:
                return counters
        with self.root(label, path) as root:
            return None if root is None else os.fstatvfs(root)

    def is_at(self, label: str, path: Path) -> bool:
        """Whether the volume is mounted at `path`, if only below another mount."""
        return self._find(label, path) is not None

    def unmount(self, label: str, path: Path) -> bool:
        """Remove the volume's mount at `path`, with whatever a container mounted in it or over it.

        Returns True if there was just the one mount and the kernel found it unused.
        """
        deadline = time.monotonic() + _BUSY_PATIENCE
        plain = forced = False
        while found := self._find(label, path):
            covered = found == "covered"
            if not covered and _try_unmount(path):
                plain = True
            elif covered or _has_mounts_inside(path):
                mounts.detach_tree(path)
                forced = True
            elif time.monotonic() < deadline:
                time.sleep(0.02)
            else:
                raise Unavailable(f"{path} is busy; end the process that has files open there (`fuser -vm` finds it)")
        if forced:
            _detach_twins(label, path)
        return plain and not forced

    def _find(self, label: str, path: Path) -> Literal["on top", "covered"] | None:
        with _directory(path) as fd:
            if fd is None or not _is_mount_root(fd):
                return None
            if self._is_ours(label, fd):
                return "on top"
            place = mount_table.entry_of(fd).path
        is_below = any(entry.path == place and _label_of(entry) == label for entry in mount_table.entries())
        return "covered" if is_below else None

    def _is_ours(self, label: str, fd: int) -> bool:
        try:
            placement = syscalls.placement(fd)
        except OSError:  # XFS answers EIO once it has shut down
            return _is_mount_root(fd) and _label_of(mount_table.entry_of(fd)) == label
        if not placement.is_mount_root:
            return False
        if loop.device_for(placement.device):  # always asked, since XFS's id is only its device's number
            if _loop_label(placement.device) != label:
                return False
        elif (seen := self._seen.get(label)) and seen[0] == placement.device and seen == _fingerprint(fd, seen[0]):
            # Before Linux 5.13 every tmpfs has the id 0.
            return bool(seen[1]) or self._sources.of(placement.device) == label
        elif _label_of(mount_table.entry_of(fd)) != label:
            return False
        self.remember(label, fd)
        return True


def is_mountpoint(path: Path) -> bool:
    with _directory(path) as fd:
        return fd is not None and _is_mount_root(fd)


def is_tmpfs_anywhere(label: str) -> bool:
    return any(entry.fs_type == "tmpfs" and entry.source == label for entry in mount_table.entries())


def device_of(root: int) -> int:
    try:
        return syscalls.placement(root).device
    except OSError:  # XFS answers EIO once it has shut down
        return mount_table.entry_of(root).device


def places_of(root: int) -> list[str]:
    """Every path in this namespace at which the file system of `root`, or a part of it, is mounted."""
    return places_of_device(device_of(root))


def places_of_device(device: int) -> list[str]:
    return [entry.path for entry in mount_table.entries() if entry.device == device]


@contextlib.contextmanager
def _directory(path: Path | str) -> Iterator[int | None]:
    with contextlib.ExitStack() as stack:
        try:
            fd = stack.enter_context(pinned_directory(path))
        except OSError as error:
            if error.errno not in _NO_DIRECTORY:
                raise
            fd = None
        yield fd


def _is_mount_root(fd: int) -> bool:
    try:
        return syscalls.placement(fd).is_mount_root
    except OSError:
        return mount_table.entry_of(fd).path == os.readlink(f"/proc/self/fd/{fd}")


def _fingerprint(fd: int, device: int) -> tuple[int, int, int]:
    counters = os.fstatvfs(fd)
    return device, counters.f_fsid, counters.f_blocks


def _label_of(entry: MountEntry) -> str | None:
    return entry.source if entry.fs_type == "tmpfs" else _loop_label(entry.device)


def _loop_label(dev: int) -> str | None:
    device = loop.device_for(dev)
    if device is None or not loop_pool.is_private(device):
        return None
    try:
        status = device.status()
    except OSError as error:
        if error.errno != errno.EIO:
            raise
        return VolumeDir(Path(device.backing_path()).parent).label  # the data dir's XFS has shut down
    return status.label if status else None


def _detach_twins(label: str, path: Path) -> None:
    """Where a directory is visible at several paths, so are its mounts, and detaching a tree does not propagate."""
    for entry in list(mount_table.entries()):
        twin = Path(entry.path)
        if twin.name == path.name and _label_of(entry) == label and twin.parent.samefile(path.parent):
            while is_mountpoint(twin):
                mounts.detach_tree(twin)


def _try_unmount(path: Path) -> bool:
    try:
        mounts.unmount(path)
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
        return False
    return True


def _has_mounts_inside(path: Path) -> bool:
    parent = mount_table.entry_under(path).id
    return any(entry.parent_id == parent for entry in mount_table.entries())
