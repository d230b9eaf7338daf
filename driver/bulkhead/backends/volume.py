"""The volume object: a volume's record, its directory and its data, with what can be done to them.

    StoredVolume        can be unmounted and deleted
      DamagedVolume     has no readable record
      Volume            has one, and can be made, mounted again and grown; a tmpfs is no more than this
        DiskVolume      lives in an image
          ThinVolume    takes the node's disk only as it fills; users know it as unreserved

Objects are immutable, so any thread can read one. A change makes a new one, which the store then keeps. `root` is
always a descriptor of one of the volume's mounts.
"""

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Protocol, Self

from bulkhead.backends import statfs
from bulkhead.backends.directory import VolumeDir
from bulkhead.backends.own_mounts import OwnMounts, is_tmpfs_anywhere
from bulkhead.linux.reaper import Reaper
from bulkhead.model import FsType, Kind, Medium, Record, Spec, Traffic, Usage

FRAGMENTED = (
    "its free space is too fragmented for XFS to allocate inodes, so creating a file can fail with ENOSPC although "
    "space is free; delete some files, or raise its size or limit"
)

# Entered before an unmount. It may yield a function that drops the unwritten data, to be called after the unmount.
Unmounting = AbstractContextManager[Callable[[], None] | None]


@dataclass(frozen=True, slots=True)
class ReadyMount:
    """A detached mount with its bound, mode and group in place."""

    fd: int
    record: Record  # with the figures that it takes to mount this file system again
    is_shared: bool = False  # the file system was still mounted elsewhere, so a process may be writing to it


@dataclass(frozen=True, slots=True)
class Unwritten:
    """What a thin volume has accepted, and has not yet taken from the node's disk."""

    buffered: int  # will be written within seconds
    preallocated: int  # not backed yet, and may never be written


class Image(Protocol):
    """The file that holds a Disk volume's data, and its loop device. None of this needs the volume's record."""

    def occupied(self) -> int:
        """What it takes from the node's disk at this moment."""

    def in_use(self) -> bool: ...

    def fault(self, root: int) -> str | None:
        """What is wrong with the file system in it, and what to do about that."""

    def traffic(self) -> Traffic | None:
        """None while it has no device."""

    def limit_io(self, root: int, spec: Spec) -> None:
        """Hold all pods to the spec's limits, until `unmounting`. Can be repeated."""

    def unmounting(self, root: int, *, may_discard: bool) -> Unmounting: ...

    def wait_until_unused(self) -> None:
        """Wait a moment for the kernel to let go of it after an unmount. Raises `StillInUse` if it does not."""

    def delete(self, reaper: Reaper) -> None:
        """Can be repeated."""


@dataclass(frozen=True, eq=False, kw_only=True)
class StoredVolume(ABC):
    kind: Kind
    directory: VolumeDir
    mounts: OwnMounts
    image: Image | None = None
    identity: object = field(default_factory=object)  # stays through changes; a new volume of the same id has another
    # The store alone sets these.
    pending: bool = False  # it is being made or deleted, so its contents are worthless
    allocated: int = 0  # what it occupied when its record was last written or read
    unsaved: bool = False  # the record on disk lacks the last change

    @cached_property
    def key(self) -> str:
        return self.directory.path.name

    @property
    def occupied(self) -> int:
        """What it takes from the node's disk."""
        return self.image.occupied() if self.image and self.pending else self.allocated

    @property
    @abstractmethod
    def medium(self) -> Medium: ...

    @property
    @abstractmethod
    def charge(self) -> int:
        """What it takes from its medium's budget."""

    def root_at(self, path: Path | str) -> AbstractContextManager[int | None]:
        """Yields None if `path` does not show this volume. The descriptor keeps it mounted."""
        return self.mounts.root(self.directory.label, path)

    def is_mounted_at(self, path: Path | str) -> bool:
        """Also if another mount covers it."""
        return self.mounts.is_at(self.directory.label, Path(path))

    def unmount(self, path: Path) -> bool:
        """Returns True if there was just the one mount and the kernel found it unused."""
        return self.mounts.unmount(self.directory.label, path)

    @abstractmethod
    def usage_from(self, counters: os.statvfs_result) -> Usage: ...

    @abstractmethod
    def in_use(self) -> bool:
        """Whether anything on the node has it mounted or open."""

    @abstractmethod
    def unmounting(self, root: int) -> Unmounting:
        """Wraps the unmount by its last pod, and undoes what that pod left that would keep it alive."""


@dataclass(frozen=True, eq=False, kw_only=True)
class DamagedVolume(StoredVolume):
    """It may be of either medium. It counts as Disk, and is charged what it occupies."""

    image: Image
    damage: str  # what is wrong with its record, such as "is missing"

    @property
    def medium(self) -> Medium:
        return Medium.DISK

    @property
    def charge(self) -> int:
        return self.occupied

    def has_data(self) -> bool:
        return os.path.lexists(self.directory.image) or is_tmpfs_anywhere(self.directory.label)

    def usage_from(self, counters: os.statvfs_result) -> Usage:
        return statfs.usage(counters, size=statfs.own_size(counters), own_inodes=0)

    def in_use(self) -> bool:
        return self.image.in_use() or is_tmpfs_anywhere(self.directory.label)

    def unmounting(self, root: int) -> Unmounting:
        return self.image.unmounting(root, may_discard=False)


@dataclass(frozen=True, eq=False, kw_only=True)
class Volume(StoredVolume):
    record: Record

    @property
    def spec(self) -> Spec:
        return self.record.spec

    @property
    def medium(self) -> Medium:
        return self.record.spec.medium

    @property
    def charge(self) -> int:
        """A volume that is growing is charged for its new size."""
        return (self.record.growth or self.record).charge

    @property
    def mount_path(self) -> Path | str:
        """Where it is mounted, if it is."""
        return self.record.publications[0].target if self.kind is Kind.INLINE else self.directory.mountpoint

    def with_record(self, record: Record) -> Self:
        return replace(self, record=record)

    def root(self) -> AbstractContextManager[int | None]:
        return self.root_at(self.mount_path)

    def read_usage(self) -> Usage | None:
        """None if it is not mounted. A claim's pods can still use it when its own mount is gone."""
        targets = (each.target for each in self.record.publications) if self.kind is Kind.CLAIM else ()
        for path in (self.mount_path, *targets):
            if counters := self.mounts.statvfs(self.directory.label, path):
                return self.usage_from(counters)
        return None

    @abstractmethod
    def create(self, flags: Collection[str]) -> AbstractContextManager[ReadyMount]:
        """A new, empty file system."""

    @abstractmethod
    def reopen(self, flags: Collection[str]) -> AbstractContextManager[ReadyMount]:
        """The file system of a volume whose mount is gone, with all that its medium keeps."""

    @abstractmethod
    def grow(self, root: int) -> None:
        """Carry out `record.growth`, from wherever an earlier call stopped."""

    @abstractmethod
    def undo_growth(self, root: int) -> bool:
        """After `grow` has failed. False if it is too late."""


@dataclass(frozen=True, eq=False, kw_only=True)
class DiskVolume(Volume):
    image: Image

    @property
    @abstractmethod
    def footprint(self) -> int:
        """What it needs of the node's disk before it holds anything. One that is growing needs that of its new size."""

    @property
    def occupied(self) -> int:
        """An image with no holes cannot change, so it is not asked."""
        return self.image.occupied() if self.pending or self.allocated < self.footprint else self.allocated

    @property
    def shortfall(self) -> int:
        """How much of its footprint is not allocated."""
        return max(0, self.footprint - self.occupied)

    @abstractmethod
    def plan_growth(self, root: int) -> tuple[Self, int]:
        """Fill in the image's figures in `record.growth`, and give the bytes of the node's disk that it will take.

        It changes nothing, and raises if the volume cannot grow.
        """

    @abstractmethod
    def fault(self, root: int) -> str | None:
        """What is wrong with it, and what to do about that."""

    @abstractmethod
    def is_broken(self) -> bool:
        """Return whether the file system has shut down or turned read-only. Only a new mount can write to it again."""

    @abstractmethod
    def tune(self) -> None:
        """Apply the kernel settings of a new mount, such as XFS's retry timeout, to the existing mount."""

    @abstractmethod
    def has_unsafe_journal(self, root: int) -> bool:
        """Whether it was mounted in a way that lets a crash damage fsynced files. A new mount cures that."""


@dataclass(frozen=True, eq=False, kw_only=True)
class ThinVolume(DiskVolume):
    """A mount from `reopen` has no bound until `set_limit` is called.

    `write_out`, `back` and `trim` can take long, and do nothing while it is not mounted.
    """

    limit_lock: "threading.RLock" = field(default_factory=threading.RLock)  # a growth holds it too

    @property
    def occupied(self) -> int:
        return self.image.occupied()

    @property
    def is_allocated(self) -> bool:
        """Whether it is too small to gain from being sparse. It can then always have its whole size."""
        return False

    @property
    def has_sparse_log(self) -> bool:
        """Whether `allocate_log` may have work to do. Only XFS can defer the allocation of its log."""
        return False

    def is_log_in_use(self) -> bool:
        """Return whether the log is about to grow past the part that `release_log` keeps."""
        return True

    def release_log(self, root: int) -> None:
        """Return most of an unused log to the node. No process may be able to write to the volume during the call."""

    def allocate_log(self) -> None:
        """Allocate the whole log, if the node's disk has space for it."""

    @property
    def was_fragmented(self) -> bool:
        """Whether its free space was at any time too fragmented for new files, since the driver started."""
        return False

    def calibrate(self, root: int) -> None:
        """Measure what `set_limit` must know about the kernel, after a mount or a growth."""

    @abstractmethod
    def usage_at(self, root: int) -> Usage: ...

    @abstractmethod
    def unwritten(self, usage: Usage, occupied: int) -> Unwritten: ...

    @abstractmethod
    def set_limit(self, root: int, limit: int) -> None:
        """Let it hold only that many bytes, until the next call or its unmount. Hold `limit_lock`."""

    @abstractmethod
    def activity(self) -> object:
        """A value that changes when its files do, or None if it is not mounted. This never waits for the volume."""

    @abstractmethod
    def write_out(self) -> bool:
        """Write the data that it has accepted, and commit its deletions. Returns False if it is not mounted."""

    @abstractmethod
    def back(self, floor: int) -> bool:
        """Give real blocks to all that its file system has allocated. False if the disk's `floor` prevents that."""

    @abstractmethod
    def trim(self) -> bool:
        """Give back to the node what is free in it. False if there may be more."""

    @abstractmethod
    def stop_waiting(self) -> None:
        """From now on a full disk shuts it down, and keeps no process waiting. For a volume whose pod must end."""


class Backends(Protocol):
    """Makes the objects, which does no I/O, and knows what the node can do."""

    def volume(self, directory: VolumeDir, record: Record) -> Volume: ...

    def damaged_volume(self, kind: Kind, directory: VolumeDir, damage: str) -> DamagedVolume: ...

    def check_node(self, fs_type: FsType) -> None:
        """Raise `NotPossible` if this node cannot make such volumes at all."""

    def best_for_thin(self, size: int) -> FsType:
        """The file system for a thin volume whose request leaves that open."""

    def check_io_limits(self) -> None:
        """Raise `NotPossible` if this node cannot limit a volume's I/O."""


class VolumeIndex(Protocol):
    """The node's volumes, by key. It does no I/O and takes no lock."""

    version: int  # changes whenever a volume is added, changed or removed

    def get(self, key: str) -> StoredVolume | None: ...

    def all(self) -> list[StoredVolume]: ...


def with_group(mode: int, group: int | None) -> int:
    """The mode of a root that has an fsGroup. These are the bits that kubelet adds."""
    return mode if group is None else mode | 0o2770
