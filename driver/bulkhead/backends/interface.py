"""What `volumes` needs from whatever holds a volume's data."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from bulkhead.linux.reaper import Reaper
from bulkhead.model import FsType, Spec, Traffic, Usage, Volume

LABEL_PREFIX = "bulkhead-"
IMAGE, MOUNT, REMOUNT = "image", "mount", "staging"


@dataclass(frozen=True, slots=True)
class Home:
    """A volume's own directory. Its name is a hash, so no text from a request is in any of these."""

    path: Path

    @property
    def label(self) -> str:
        """Carried by the tmpfs or the loop device, so that a mount is known for ours even with no record."""
        return LABEL_PREFIX + self.path.name

    @property
    def image(self) -> Path:
        return self.path / IMAGE

    @property
    def mountpoint(self) -> Path:
        """Where a claim is mounted."""
        return self.path / MOUNT

    @property
    def remount_point(self) -> Path:
        """Where a claim's bind mounts get their flags, before they appear at a target."""
        return self.path / REMOUNT


@dataclass(frozen=True, slots=True)
class ReadyMount:
    """A detached mount with its bound, mode and group in place, and the figures that it takes to mount it again."""

    fd: int
    withheld_blocks: int = 0
    image_size: int | None = None
    sector_size: int | None = None
    is_new: bool = True  # False if it kept its data

    def recorded_in(self, volume: Volume) -> Volume:
        return replace(
            volume,
            withheld_blocks=self.withheld_blocks,
            image_size=self.image_size,
            sector_size=self.sector_size,
            growth=None if self.is_new else volume.growth,
        )


@dataclass(frozen=True, slots=True)
class Unwritten:
    """What a volume has accepted, and has not yet taken from the node's disk."""

    buffered: int  # will be written within seconds
    preallocated: int  # may never be


class Backend(Protocol):
    """Owns a volume's data from `allocate` to `destroy`. The caller owns its record, and where it is mounted.

    A `volume` of None is one whose record is lost. `root` is a handle on one of the volume's mounts.
    """

    def check_node(self) -> None:
        """Raise `NotPossible` if this node cannot make such volumes at all."""

    def footprint(self, spec: Spec) -> int:
        """What a new volume takes from the node's disk."""

    def allocate(self, home: Home, spec: Spec) -> None: ...

    def create(self, home: Home, volume: Volume, flags: Collection[str]) -> AbstractContextManager[ReadyMount]:
        """A new, empty file system."""

    def reopen(self, home: Home, volume: Volume, flags: Collection[str]) -> AbstractContextManager[ReadyMount]:
        """The file system of a finished volume whose mount is gone, with all that its medium keeps.

        An unreserved volume has no bound until `allow` is called.
        """

    def recognises(self, home: Home) -> bool:
        """Whether this backend holds data for `home`, judged with no record."""

    def measure(self, counters: os.statvfs_result, volume: Volume | None) -> Usage: ...

    def fault(self, home: Home, volume: Volume | None, root: int) -> str | None:
        """What is wrong with the mounted volume, and what to do about it."""

    def has_unsafe_journal(self, volume: Volume, root: int) -> bool:
        """Whether it was mounted in a way that lets a crash damage fsynced files. A new mount cures that."""

    def occupied(self, home: Home) -> int:
        """What the volume takes from the node's disk at this moment."""

    def unwritten(self, home: Home, usage: Usage | None, occupied: int) -> Unwritten:
        """For an unreserved volume. One that is not mounted has no `usage`, and gives what was last known."""

    def allow(self, volume: Volume, root: int, most: int) -> None:
        """Let an unreserved volume hold only `most` bytes, until the next call or its unmount."""

    def occupied_stretches(self, home: Home) -> Iterator[range]:
        """The parts of an unreserved volume that take space from the node, each short enough for one `trim`."""

    def trim(self, root: int, stretch: range) -> None:
        """Give back to the node what is free there."""

    def plan_growth(self, home: Home, volume: Volume, root: int) -> Volume:
        """Fill in this backend's figures in `volume.growth`, or raise if it cannot grow. Changes nothing."""

    def grow(self, home: Home, volume: Volume, root: int) -> None:
        """Carry out `volume.growth`, from wherever an earlier call stopped."""

    def undo_growth(self, home: Home, volume: Volume, root: int) -> bool:
        """After `grow` has failed. False if it is too late."""

    def check_io_limits(self) -> None:
        """Raise `NotPossible` if this node cannot limit a volume's I/O."""

    def limit_io(self, volume: Volume, root: int) -> None:
        """Hold all pods to the volume's limits, until `unmounting`. Can be repeated."""

    def traffic(self, home: Home) -> Traffic | None:
        """None if it has no device."""

    def in_use(self, home: Home) -> bool:
        """Whether anything on the node has the volume mounted or open."""

    def unmounting(self, volume: Volume | None, root: int) -> AbstractContextManager[Callable[[], None] | None]:
        """Wraps the unmount by a volume's last pod, and undoes what that pod left that would keep the volume alive.

        For an inline volume it may yield a function that drops the unwritten data, to be called after the unmount.
        """

    def release(self, home: Home) -> None:
        """Wait a moment for the kernel to let go of an unmounted volume. Raises `StillInUse` if it does not."""

    def destroy(self, home: Home, reaper: Reaper) -> None:
        """Delete the data of a volume that is released. Can be repeated."""


Backends = Mapping[FsType, Backend]


def with_group(mode: int, group: int | None) -> int:
    """The mode of a root that has an fsGroup. These are the bits that kubelet adds."""
    return mode if group is None else mode | 0o2770
