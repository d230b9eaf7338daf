"""How much of what a sparse ext4 volume has accepted is not yet in its image."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from bulkhead.backends.image import ext4
from bulkhead.backends.image.ext4_layout import INODE_SIZE
from bulkhead.backends.volume import Unwritten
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
    """Keeps two figures in an attribute of the image, because after a reboot they count before it is mounted."""

    def __init__(self, image: Path) -> None:
        self._image = image
        self._stored: _Figures | None = None

    def of_unmounted(self) -> Unwritten:
        return Unwritten(0, self._load().preallocated * _STEP)

    def of_mounted(self, usage: Usage, occupied: int, device: LoopDevice | None) -> Unwritten:
        stored = self._load()
        buffered = ext4.unwritten_bytes(device) if device and usage.used >= MIB else 0
        tables = max(usage.inodes_used * INODE_SIZE, stored.inode_tables * _STEP)
        # The image's journal, and blocks that are about to be discarded, can hide a little of this.
        preallocated = max(0, usage.used + tables - occupied - buffered)
        if (figures := _Figures(preallocated // _STEP, tables // _STEP)) != stored:
            self._stored = figures
            with suppress(OSError):  # the data dir is full, or has no attributes
                os.setxattr(self._image, _ATTRIBUTE, f"{figures.preallocated} {figures.inode_tables}".encode())
        return Unwritten(buffered, preallocated)

    def forget(self) -> None:
        """For an image that is emptied."""
        self._stored = None
        with suppress(OSError):
            os.removexattr(self._image, _ATTRIBUTE)

    def _load(self) -> _Figures:
        if self._stored is None:
            try:
                self._stored = _Figures(*map(int, os.getxattr(self._image, _ATTRIBUTE).split()[:2]))
            except (OSError, ValueError):
                self._stored = _Figures()
        return self._stored
