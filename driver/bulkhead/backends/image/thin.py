"""Thin volumes: a sparse image. Its limit is set by withholding more blocks than the surplus."""

import os
import time
from dataclasses import dataclass, replace
from functools import cached_property

from bulkhead.backends.image import files
from bulkhead.backends.image.loop_image import device_under
from bulkhead.backends.image.unwritten import UnwrittenData
from bulkhead.backends.image.volume import ImageVolume
from bulkhead.backends.volume import ThinVolume, Unwritten
from bulkhead.linux import fs_control
from bulkhead.linux.files import reopened_directory
from bulkhead.model import BLOCK, MIB, Usage

_SIZE_PER_EMPTY_BYTE = 2**14  # mkfs writes only the group descriptors


@dataclass(frozen=True, eq=False, kw_only=True)
class ThinImageVolume(ImageVolume, ThinVolume):
    unwritten_data: UnwrittenData
    sparse = True

    @cached_property
    def footprint(self) -> int:
        return MIB + self.fs.image_size(self.record.grown().spec) // _SIZE_PER_EMPTY_BYTE

    def usage_from(self, counters: os.statvfs_result) -> Usage:
        """The blocks that its limit withholds are neither available nor used."""
        usage = super().usage_from(counters)
        used = self.spec.size - (counters.f_bfree - self.record.withheld_blocks) * counters.f_frsize
        return replace(usage, used=min(max(0, used), usage.used))

    def unwritten(self, usage: Usage | None, occupied: int) -> Unwritten:
        if usage is None:
            return self.unwritten_data.of_unmounted()
        return self.unwritten_data.of_mounted(usage, occupied, self.image.device())

    def set_limit(self, root: int, limit: int) -> None:
        self.fs.withhold(device_under(root), root, self.record.withheld_blocks + (self.spec.size - limit) // BLOCK)

    def trim(self) -> None:
        """A trim of the whole volume would take time and memory for its whole size, however little it occupies."""
        for part in files.occupied_ranges(self.image.path):
            # Looked up each time, so that an unpublish has to wait for one part at most.
            with self.root() as root:
                if root is None:
                    return
                with reopened_directory(root) as directory:
                    fs_control.trim(directory, part)
            time.sleep(0.001)

    def _wipe(self, file: int) -> None:
        self.unwritten_data.forget()
        super()._wipe(file)
