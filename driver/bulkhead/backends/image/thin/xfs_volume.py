"""A thin volume with XFS.

Its limit is XFS's reserve pool. statfs counts that pool as used, so what the files hold takes a second figure: how many
blocks the pool has.
"""

import errno
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

from bulkhead.backends import statfs
from bulkhead.backends.image.loop_image import device_under
from bulkhead.backends.image.thin import backing, hidden_reserve, xfs
from bulkhead.backends.image.thin.volume import ThinImageVolume
from bulkhead.backends.volume import FRAGMENTED
from bulkhead.errors import Unavailable
from bulkhead.linux import extents, fs_control, syscalls, xfs_sysfs
from bulkhead.linux.files import reopened_directory
from bulkhead.model import BLOCK, KIB, MIB, Usage

_LOCK_PATIENCE = 0.2
_KEPT_LOG = 512 * KIB  # the start of a log whose allocation is deferred
# XFS stores inodes in runs of four aligned blocks, and looks for them in free extents of at least this size.
_EXTENT_FOR_INODES = 7 * BLOCK


@dataclass(slots=True)
class _LastSeen:
    pool: int | None = None  # the blocks in the reserve pool, if that was full
    groups: int = 1
    hidden: int | None = None  # the blocks in the kernel's hidden reserve, once that is known
    usage: Usage | None = None
    is_being_read: bool = False


@dataclass(slots=True)
class _Space:
    log: list[range] | None = None  # its place in the backing file
    is_log_allocated: bool = False
    is_fragmented: bool = False
    was_fragmented: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class ThinXfsVolume(ThinImageVolume):
    seen: _LastSeen = field(default_factory=_LastSeen)  # changed under `limit_lock`
    space: _Space = field(default_factory=_Space)

    @cached_property
    def footprint(self) -> int:
        return xfs.most_occupied_when_empty(self.spec.size)

    def read_usage(self) -> Usage | None:
        """Blocks are in neither figure while the limit is being changed, so a reading waits for that."""
        while not self.limit_lock.acquire(timeout=_LOCK_PATIENCE):
            if self.seen.is_being_read:  # a reading that hangs must not pass for one that has not changed
                continue
            if self.seen.usage is None:
                raise Unavailable("its limit is being changed")
            return self.seen.usage  # it is growing or frozen
        self.seen.is_being_read = True
        try:
            counters = self.mounts.statvfs(self.directory.label, self.mount_path)
            # Freed blocks refill the pool first, so it is as good as full while any are available. The usual reading
            # is therefore one system call.
            if counters and self.seen.pool is not None and statfs.sound(counters).f_bavail:
                return self._usage(counters, self.seen.pool)
            with self.root() as root:
                return None if root is None else self.usage_at(root)
        finally:
            self.seen.is_being_read = False
            self.limit_lock.release()

    def usage_at(self, root: int) -> Usage:
        with self.limit_lock, reopened_directory(root) as directory:
            counters, pool = xfs.counters(directory)
            self.seen.pool = pool if pool == fs_control.xfs_reserve(directory) else None
            layout = self.fs.layout(device_under(root), directory)
            self.seen.groups = layout.groups(layout.blocks)
            return self._usage(counters, pool)

    def set_limit(self, root: int, limit: int) -> None:
        if self._hidden is None:  # an earlier release mounted it
            self.calibrate(root)
        self.seen.pool = None
        with self._writable(root) as directory:
            super().set_limit(directory, min(self.spec.size, limit + (self._hidden or 0) * BLOCK))

    def calibrate(self, root: int) -> None:
        if self.spec.size <= hidden_reserve.MAX_UNAFFECTED_SIZE:
            self.seen.hidden = 0
            return
        with self.limit_lock, self._writable(root) as directory:
            self.seen.pool, pool = None, fs_control.xfs_reserve(directory)
            try:
                fs_control.set_xfs_reserve(directory, self.record.withheld_blocks)
                self.seen.hidden = hidden_reserve.measure(directory)
            finally:
                self.fs.withhold(device_under(root), directory, pool)
        hidden_reserve.save(self.image.path, self.seen.hidden)

    def plan_growth(self, root: int) -> tuple[Self, int]:
        planned, _ = super().plan_growth(root)
        with reopened_directory(root) as directory:
            layout = self.fs.layout(device_under(root), directory)
        return planned, xfs.most_occupied_by_growth(layout, (planned.record.grown().image_size or 0) // BLOCK)

    def grow(self, root: int) -> None:
        with self.limit_lock:
            self.seen.pool = None
            super().grow(root)

    def activity(self) -> object:
        return xfs_sysfs.changes(device.name) if (device := self.image.device()) else None

    def fault(self, root: int) -> str | None:
        return super().fault(root) or (FRAGMENTED if self.space.is_fragmented else None)

    @property
    def was_fragmented(self) -> bool:
        return self.space.was_fragmented

    @property
    def has_sparse_log(self) -> bool:
        return not self.space.is_log_allocated

    def is_log_in_use(self) -> bool:
        with suppress(FileNotFoundError):  # it is not mounted
            if device := self.image.device():
                return not _is_log_unused(device.name)
        return False

    def release_log(self, root: int) -> None:
        if not _is_log_unused(device_under(root).name):
            return
        # Until the log first wraps around, XFS treats zeros after the head of the log as unused blocks.
        with self.image.open() as file:
            for log in self._log(file):
                try:
                    syscalls.punch_hole(file, log.start + _KEPT_LOG, len(log) - _KEPT_LOG)
                except OSError as error:
                    if error.errno != errno.EOPNOTSUPP:
                        raise
        self.space.is_log_allocated = False

    def allocate_log(self) -> None:
        with self.image.open() as file:
            self.space.is_log_allocated = not backing.allocate(file, self._log(file))

    def trim(self) -> bool:
        with self._open_root() as root:
            if root is None:
                return True
            with self.image.open() as file:
                return backing.give_back(file, root)

    def stop_waiting(self) -> None:
        # The descriptor keeps the volume mounted, so the setting cannot reach its device's next user.
        with self.root() as root, suppress(FileNotFoundError):
            if root is not None:
                xfs_sysfs.stop_retrying(device_under(root).name)

    @property
    def _hidden(self) -> int | None:
        if self.seen.hidden is None:
            self.seen.hidden = hidden_reserve.load(self.image.path)
        return self.seen.hidden

    def _usage(self, counters: os.statvfs_result, pool: int) -> Usage:
        usage, size = self.usage_from(counters), self.spec.size
        if (withheld := pool - self.record.withheld_blocks) > 0 and self._hidden:
            available = hidden_reserve.writable(usage.available // BLOCK, self._hidden) * BLOCK
            usage, withheld = replace(usage, used=size - available, available=available), withheld + self._hidden
        used = min(max(0, usage.used - withheld * BLOCK), size - usage.available)
        # XFS derives its free inodes from its free blocks, which the limit lowers. Count those that the size allows.
        inodes = max(usage.inodes, usage.inodes_used + (size - used) // xfs.INODE_SIZE)
        self.seen.usage = usage = replace(usage, used=used, inodes=inodes)
        return usage

    def _overhead(self, usage: Usage) -> int:
        return xfs.least_occupied(self.seen.groups)

    def _in_use(self, file: int, root: int) -> Iterable[range]:
        return backing.without(self._noting_fragmentation(file, root), iter(self._log(file)))

    def _noting_fragmentation(self, file: int, root: int) -> Iterator[range]:
        """Yield the extents in use, and note whether the gaps between them are all too small for new inodes."""
        end = largest_gap = 0
        for extent in extents.in_use(root):
            end, largest_gap = extent.stop, max(largest_gap, extent.start - end)
            yield extent
        has_only_small_gaps = max(largest_gap, os.fstat(file).st_size - end) < _EXTENT_FOR_INODES
        # A full volume has no large gaps either, but that has an event of its own.
        self.space.is_fragmented = has_only_small_gaps and statfs.sound(os.fstatvfs(root)).f_bavail * BLOCK > MIB
        self.space.was_fragmented |= self.space.is_fragmented

    def _log(self, file: int) -> list[range]:
        if not self.space.log:
            self.space.log = xfs.log_range(file)
        return self.space.log

    @contextmanager
    def _writable(self, root: int) -> Iterator[int]:
        """XFS takes a new limit only through a mount that is not read-only."""
        is_read_only = os.fstatvfs(root).f_flag & os.ST_RDONLY
        mount = self._mounted(device_under(root), ()) if is_read_only else nullcontext(root)
        with mount as writable, reopened_directory(writable) as directory:
            yield directory


def _is_log_unused(device_name: str) -> bool:
    written = xfs_sysfs.log_bytes_written(device_name)
    return written is not None and written < _KEPT_LOG // 2
