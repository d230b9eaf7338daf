"""What a disk volume costs. The budget, the scheduler and quota all count this one figure."""

from fractions import Fraction

from bulkhead.model import MIB, DiskRoom, FsType

# After a change, `make tables` passes these on to the chart's admission policies.
FIXED_OVERHEAD = {FsType.EXT4: 8 * MIB, FsType.XFS: 96 * MIB, FsType.TMPFS: 0}

# No image is larger than this many times its charge. Inode tables and journals grow with the size.
IMAGE_PER_CHARGE = Fraction(9, 8)


def charge(fs_type: FsType, size: int, *, reserve: bool = True) -> int:
    return size + FIXED_OVERHEAD[fs_type] if reserve else 0


def inline_capacity(room: DiskRoom) -> int:
    """The sum of charges, existing inline volumes included, that is sure to fit both the budget and the disk."""
    on_disk = int((room.left + room.inline_images) / IMAGE_PER_CHARGE)
    return max(0, min(room.budget - room.claimed, on_disk)) if room.usable else 0


def spare_capacity(room: DiskRoom) -> int:
    """The largest further charge that is sure to fit."""
    return max(0, min(room.budget - room.reserved, int(room.left / IMAGE_PER_CHARGE)))
