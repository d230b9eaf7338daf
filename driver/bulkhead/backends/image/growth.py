"""Enlarging a mounted image. Every step can be repeated, so an interrupted growth is simply run again."""

import os
from contextlib import AbstractContextManager
from dataclasses import replace

from bulkhead.backends.image import files
from bulkhead.backends.image.file_system import FileSystem
from bulkhead.backends.interface import Home
from bulkhead.errors import OutOfRange, Unavailable
from bulkhead.linux.files import opened
from bulkhead.linux.loop import LoopDevice
from bulkhead.model import BLOCK, Volume
from bulkhead.quantity import format_bytes


def plan(fs: FileSystem, home: Home, device: LoopDevice, root: int, volume: Volume) -> Volume:
    """Fill in the image's size and the withheld blocks that give exactly the new size."""
    assert volume.growth
    fs.check_growth(device)
    grown, layout, image_size = volume.grown().spec, fs.layout(device, root), os.lstat(home.image).st_size
    more_data = (grown.size - volume.spec.size) // BLOCK
    more_reserve = max(0, fs.reserve(grown) - volume.withheld_blocks)
    # One that is not crash-safe is formatted anew after a reboot, in the space that it has by then.
    at_least = image_size if grown.crash_safe else max(image_size, fs.image_size(grown))
    blocks = layout.fewest_that_gain(more_data + more_reserve, at_least // BLOCK)
    if blocks is None:
        most = format_bytes(volume.spec.size + (layout.gain(layout.most_blocks()) - more_reserve) * BLOCK)
        raise OutOfRange(f"its {fs.name} can grow only to {most}; ask for less, or replace the pod")
    withheld = volume.withheld_blocks + layout.gain(blocks) - more_data
    growth = replace(volume.growth, image_size=blocks * BLOCK, withheld_blocks=withheld, blocks_before=layout.blocks)
    return replace(volume, image_size=image_size, growth=growth)


def carry_out(fs: FileSystem, home: Home, device: LoopDevice, root: int, volume: Volume) -> None:
    """A reserved volume then offers its new size. An unreserved one keeps the allowance that it had."""
    grown = volume.grown()
    assert grown.image_size
    with _image(home) as image:
        files.extend(image, grown.image_size, sparse=not grown.spec.reserve)
    device.follow_file_size()
    last, layout = grown.image_size // BLOCK, fs.layout(device, root)
    # New blocks can be used before they can be withheld. So the first step stops at the new size, and the surplus is
    # withheld before the second adds it.
    first = layout.most_that_gain(layout.gain(last) - (grown.withheld_blocks - volume.withheld_blocks), last)
    with fs.resizing(root):
        _resize(fs, device, root, first, keep_allowance=not grown.spec.reserve)
        if grown.spec.reserve:
            fs.withhold(device, root, grown.withheld_blocks)
        _resize(fs, device, root, last, keep_allowance=not grown.spec.reserve)
    if grown.spec.reserve:
        fs.withhold(device, root, grown.withheld_blocks)  # XFS withholds only what is free at the time


def undo(fs: FileSystem, home: Home, device: LoopDevice, root: int, volume: Volume) -> bool:
    """False if the file system has begun to use the new space."""
    assert volume.growth
    assert volume.image_size
    if fs.layout(device, root).blocks != volume.growth.blocks_before:
        return False
    if volume.spec.reserve:
        fs.withhold(device, root, volume.withheld_blocks)
    with _image(home) as image:
        os.ftruncate(image, volume.image_size)
        os.fsync(image)
    device.follow_file_size()
    return True


def _resize(fs: FileSystem, device: LoopDevice, root: int, blocks: int, *, keep_allowance: bool) -> None:
    before = fs.layout(device, root)
    if before.blocks >= blocks:
        return
    try:
        fs.resize(root, blocks)
    finally:
        reached = fs.layout(device, root).blocks
        if keep_allowance:
            fs.withhold(device, root, fs.withheld(device, root) + before.gain(reached))
    if reached != blocks:
        raise Unavailable(f"its {fs.name} grew to {reached} blocks, not {blocks}; report this as a bug")


def _image(home: Home) -> AbstractContextManager[int]:
    return opened(home.image, os.O_RDWR | os.O_NOFOLLOW)
