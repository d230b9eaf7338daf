"""A file that holds disk space for volumes in advance.

It must shrink when anything else needs the space, and only a running driver can see to that. So the file has no name
and is only kept open, and the kernel frees it when the driver ends. A symbolic link in the data dir leads to it, for
`doctor` and for anybody who wonders what holds the disk.
"""

import errno
import fcntl
import logging
import os
from dataclasses import replace
from pathlib import Path

from bulkhead.capacity.room import Room
from bulkhead.capacity.thin_rules import FASTEST_WRITING, SLOWEST_LOOK
from bulkhead.linux import syscalls
from bulkhead.linux.files import opened
from bulkhead.model import GIB, MIB, Amount, resolve
from bulkhead.quantity import format_bytes, round_down

log = logging.getLogger(__name__)

FILE_NAME = "set-aside"
SETTING = "--set-aside (chart value setAside)"

# Outside the driver's container the link names another process, which is unlikely to have a descriptor this high.
_DESCRIPTOR = 1000
_MOST_AT_ONCE = 64 * GIB  # so that no publish waits long for the lock
_QUICKEST_LOOK = 0.05


def next_size(room: Room, wanted: int, *, newly_taken: int) -> int:
    """The file gives up what volumes have `newly_taken` and what the node needs, or else grows toward `wanted`."""
    handed_over = min(room.set_aside, max(0, newly_taken))
    room = replace(room, free=room.free + handed_over, set_aside=room.set_aside - handed_over)
    # Whole MiB, and one to spare for the file's own index, so that it never goes below the floor.
    top_up = min(max(0, (room.above(room.shared_floor) // MIB - 1) * MIB), _MOST_AT_ONCE)
    return round_down(min(room.set_aside + top_up - room.set_aside_to_release, max(0, wanted)))


def seconds_to_next_look(room: Room) -> float:
    """The next look must come before other programs could take the disk to kubelet's threshold."""
    return min(max(_QUICKEST_LOOK, room.above(room.lowest_floor - room.margin) / FASTEST_WRITING), SLOWEST_LOOK)


def excess_warning(setting: Amount, room: Room) -> str | None:
    """If more is to be set aside than the disk has, even when it is empty."""
    wanted, most = resolve(setting, room.total), max(0, room.total - room.floor)
    if wanted <= most:
        return None
    return (
        f"{SETTING} asks for {format_bytes(wanted)}, but the disk has only {format_bytes(most)} above minFree, "
        "so it takes all that is free there; lower it"
    )


def remove_link(data_dir: Path) -> None:
    """Also removes the named file that release 0.2.0 left there."""
    path = data_dir / FILE_NAME
    if not path.is_symlink() and path.is_file():
        os.truncate(path, 0)  # XFS frees a deleted file only some time later
    if os.path.lexists(path):
        path.unlink()


class SetAside:
    """Owns the file. Callers of `resize` take turns; `size` can be read at any time."""

    def __init__(self, data_dir: Path) -> None:
        self._link = data_dir / FILE_NAME
        self._file: int | None = None
        self._length = 0  # as last set
        self._is_linked = False

    @property
    def size(self) -> int:
        """Measured each time, since anybody on the node can truncate the file."""
        return 0 if self._file is None else _allocated(os.fstat(self._file))

    def resize(self, size: int) -> None:
        """A full disk leaves it smaller than asked."""
        try:
            if self._file is None:
                with opened(self._link.parent, os.O_RDWR | os.O_TMPFILE) as file:
                    self._file = fcntl.fcntl(file, fcntl.F_DUPFD_CLOEXEC, _DESCRIPTOR)
            self._set_length(self._file, size)
            self._keep_linked(self._file)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise

    def _set_length(self, file: int, size: int) -> None:
        status = os.fstat(file)
        if not status.st_size == _allocated(status) == self._length:
            change = f"{self._link} went from {format_bytes(self._length)} to {format_bytes(_allocated(status))}"
            log.warning("%s, and is taken again as far as there is room; to free it, lower %s", change, SETTING)
            os.ftruncate(file, 0)
            self._length = 0
        if size < self._length:
            os.ftruncate(file, size)
        elif size > self._length:
            try:
                syscalls.fallocate(file, size, start=self._length)
            except OSError:
                os.ftruncate(file, self._length)
                raise
        self._length = size

    def _keep_linked(self, file: int) -> None:
        if self._link.is_symlink():
            return
        if self._is_linked:
            log.warning("%s was deleted, which frees nothing; to free that space, lower %s", self._link, SETTING)
        self._is_linked = False
        remove_link(self._link.parent)
        self._link.symlink_to(f"/proc/{os.getpid()}/fd/{file}")
        self._is_linked = True


class ObservedSetAside(SetAside):
    """That of the running driver, as another process sees it through the link. Only `size` applies."""

    @property
    def size(self) -> int:
        try:
            status = self._link.stat()
        except OSError:
            return 0
        # The link of a driver that has died can lead to any file of the process that got its id.
        return 0 if self._link.is_symlink() and status.st_nlink else _allocated(status)


def _allocated(status: os.stat_result) -> int:
    return min(status.st_size, status.st_blocks * 512)
