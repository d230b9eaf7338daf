from hypothesis import example, given
from hypothesis import strategies as st

from bulkhead.backends.image.ext4 import Ext4
from bulkhead.backends.image.xfs import Xfs
from bulkhead.capacity.charges import IMAGE_PER_CHARGE, charge
from bulkhead.capacity.room import Budget, DiskCapacity, Room
from bulkhead.model import BLOCK, GIB, MIB, FsType, Spec
from bulkhead.volumes.request.attributes import most_inodes

sizes = st.integers(8, 50).flatmap(lambda bits: st.integers(2**bits, 2 ** (bits + 1) - 1)).map(lambda n: n * BLOCK)


def ext4_image(size, inodes, crash_safe=True):
    return Ext4().image_size(Spec(FsType.EXT4, size, inodes, crash_safe=crash_safe))


@given(sizes, st.booleans(), st.booleans())
@example(2**50, True, True)
def test_an_ext4_image_is_never_larger_than_the_advertised_capacity_assumes(size, most, crash_safe):
    image = ext4_image(size, most_inodes(size) if most else 16, crash_safe)
    assert size < image <= charge(FsType.EXT4, size) * IMAGE_PER_CHARGE


def test_that_holds_where_a_new_block_group_makes_the_image_jump():
    for size in range(MIB, GIB, MIB // 2):
        assert ext4_image(size, most_inodes(size)) <= charge(FsType.EXT4, size) * IMAGE_PER_CHARGE


@given(sizes)
def test_an_xfs_image_is_never_larger_than_the_advertised_capacity_assumes(size):
    assert Xfs().image_size(Spec(FsType.XFS, size, None)) <= charge(FsType.XFS, size) * IMAGE_PER_CHARGE


def capacities(budget, claimed, free, inline_images):
    disk = DiskCapacity(Room(2000, free, floor=100), budget, claimed, inline_images, usable=True)
    return disk.for_inline, disk.spare


def test_capacity_is_the_budget_less_claims_while_the_disk_has_room():
    assert capacities(Budget(100, charged=50), claimed=30, free=900, inline_images=22) == (70, 50)


def test_capacity_follows_the_disk_when_that_is_tighter_and_is_never_negative():
    assert capacities(Budget(1000, charged=16), claimed=0, free=172, inline_images=18) == (80, 64)
    assert capacities(Budget(1000, charged=0), claimed=0, free=50, inline_images=0) == (0, 0)
