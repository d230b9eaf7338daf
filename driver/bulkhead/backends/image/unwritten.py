"""How much of what a sparse ext4 volume has accepted is not yet in its image."""

import os
from contextlib import suppress
from dataclasses import dataclass

from bulkhead.backends.image import ext4
from bulkhead.backends.image.ext4_layout import INODE_SIZE
from bulkhead.backends.interface import Home, Unwritten
from bulkhead.linux.loop import LoopDevice
from bulkhead.model import MIB, Usage

_ATTRIBUTE = "user.bulkhead.unwritten"
_STEP = 4 * MIB  # smaller changes are not worth storing


@dataclass(frozen=True, slots=True)
class _Figures:
    """In steps, rounded down."""

    preallocated: int = 0
    inode_tables: int = 0  # the most that they were seen to fill, since deleted inodes give nothing back


class UnwrittenData:
    """Keeps two figures in an attribute of each image, because after a reboot they count before it is mounted."""

    def __init__(self) -> None:
        self._stored: dict[str, _Figures] = {}

    def of_unmounted(self, home: Home) -> Unwritten:
        return Unwritten(0, self._load(home).preallocated * _STEP)

    def of_mounted(self, home: Home, usage: Usage, occupied: int, device: LoopDevice | None) -> Unwritten:
        stored = self._load(home)
        buffered = ext4.unwritten_bytes(device) if device and usage.used >= MIB else 0
        tables = max(usage.inodes_used * INODE_SIZE, stored.inode_tables * _STEP)
        # The image's journal, and blocks that are about to be discarded, can hide a little of this.
        preallocated = max(0, usage.used + tables - occupied - buffered)
        if (figures := _Figures(preallocated // _STEP, tables // _STEP)) != stored:
            self._stored[home.label] = figures
            with suppress(OSError):  # the data dir is full, or has no attributes
                os.setxattr(home.image, _ATTRIBUTE, f"{figures.preallocated} {figures.inode_tables}".encode())
        return Unwritten(buffered, preallocated)

    def forget(self, home: Home) -> None:
        """For an image that is emptied or deleted."""
        self._stored.pop(home.label, None)
        with suppress(OSError):
            os.removexattr(home.image, _ATTRIBUTE)

    def _load(self, home: Home) -> _Figures:
        if (figures := self._stored.get(home.label)) is None:
            try:
                figures = _Figures(*map(int, os.getxattr(home.image, _ATTRIBUTE).split()[:2]))
            except (OSError, ValueError):
                figures = _Figures()
            self._stored[home.label] = figures
        return figures
