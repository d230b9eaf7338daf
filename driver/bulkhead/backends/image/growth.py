"""Enlarging a mounted image. Every step can be repeated, so an interrupted growth is simply run again."""

import os
from dataclasses import dataclass, replace

from bulkhead.backends.image import files
from bulkhead.backends.image.file_system import FileSystem
from bulkhead.backends.image.layout import Layout
from bulkhead.backends.image.loop_image import LoopImage
from bulkhead.errors import OutOfRange, Unavailable
from bulkhead.linux.loop import LoopDevice
from bulkhead.model import BLOCK, Record
from bulkhead.quantity import format_bytes


@dataclass(frozen=True, slots=True)
class ImageGrowth:
    fs: FileSystem
    image: LoopImage
    device: LoopDevice
    root: int  # the open root directory
    record: Record  # with its `growth`
    sparse: bool

    def plan(self) -> Record:
        """Fill in the image's size and the withheld blocks that give exactly the new size."""
        fs, record = self.fs, self.record
        assert record.growth
        fs.check_growth(self.device)
        grown, layout, image_size = record.grown().spec, self._layout(), os.lstat(self.image.path).st_size
        more_data = (grown.size - record.spec.size) // BLOCK
        more_withheld = max(0, fs.least_withheld(grown) - record.withheld_blocks)
        # One that is not crash-safe is formatted anew after a reboot, in the space that it has by then.
        at_least = image_size if grown.crash_safe else max(image_size, fs.image_size(grown))
        blocks = layout.fewest_that_gain(more_data + more_withheld, at_least // BLOCK)
        if blocks is None:
            most = format_bytes(record.spec.size + (layout.gain(layout.most_blocks()) - more_withheld) * BLOCK)
            raise OutOfRange(f"its {fs.name} can grow only to {most}; ask for less, or replace the pod")
        withheld = record.withheld_blocks + layout.gain(blocks) - more_data
        to = replace(record.growth, image_size=blocks * BLOCK, withheld_blocks=withheld, blocks_before=layout.blocks)
        return replace(record, image_size=image_size, growth=to)

    def carry_out(self) -> None:
        """A reserved volume then offers its new size. A thin one keeps the limit that it had."""
        grown = self.record.grown()
        assert grown.image_size
        with self.image.open() as file:
            files.extend(file, grown.image_size, sparse=self.sparse)
        self.device.follow_file_size()
        last, layout = grown.image_size // BLOCK, self._layout()
        # New blocks can be used before they can be withheld. So the first step stops at the new size, and the surplus
        # is withheld before the second adds it.
        first = layout.most_that_gain(layout.gain(last) - (grown.withheld_blocks - self.record.withheld_blocks), last)
        with self.fs.resizing(self.root):
            self._resize(first)
            self._withhold_surplus(grown)
            self._resize(last)
        self._withhold_surplus(grown)  # XFS withholds only what is free at the time

    def undo(self) -> bool:
        """False if the file system has begun to use the new space."""
        assert self.record.growth
        assert self.record.image_size
        if self._layout().blocks != self.record.growth.blocks_before:
            return False
        self._withhold_surplus(self.record)
        with self.image.open() as file:
            os.ftruncate(file, self.record.image_size)
            os.fsync(file)
        self.device.follow_file_size()
        return True

    def _withhold_surplus(self, record: Record) -> None:
        if not self.sparse:  # a thin volume withholds more than that already
            self.fs.withhold(self.device, self.root, record.withheld_blocks)

    def _resize(self, blocks: int) -> None:
        fs, before = self.fs, self._layout()
        if before.blocks >= blocks:
            return
        try:
            fs.resize(self.root, blocks)
        finally:
            reached = self._layout().blocks
            if self.sparse:
                fs.withhold(self.device, self.root, fs.withheld(self.device, self.root) + before.gain(reached))
        if reached != blocks:
            raise Unavailable(f"its {fs.name} grew to {reached} blocks, not {blocks}; report this as a bug")

    def _layout(self) -> Layout:
        return self.fs.layout(self.device, self.root)
