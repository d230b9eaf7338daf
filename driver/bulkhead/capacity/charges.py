"""What a disk volume costs. The budget, the scheduler and quota all count this one figure."""

from fractions import Fraction

from bulkhead.model import MIB, FsType

# After a change, `make tables` passes these on to the chart's admission policies.
FIXED_OVERHEAD = {FsType.EXT4: 8 * MIB, FsType.XFS: 96 * MIB, FsType.TMPFS: 0}

# No image is larger than this many times its charge. Inode tables and journals grow with the size.
IMAGE_PER_CHARGE = Fraction(9, 8)


def charge(fs_type: FsType, size: int) -> int:
    """For a reserved volume or a claim. Other volumes have no charge."""
    return size + FIXED_OVERHEAD[fs_type]
