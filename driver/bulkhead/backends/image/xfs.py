"""XFS: how large an image must be, and how it is formatted, held to its size and grown."""

import functools
from collections.abc import Collection
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from bulkhead.backends.image.layout import Layout
from bulkhead.linux import fs_control, programs, xfs_sysfs
from bulkhead.linux.loop import LoopDevice
from bulkhead.model import BLOCK, MIB, Spec
from bulkhead.quantity import round_down

OWN_INODES = 3  # the root, and two for the unused realtime section

# How many seconds XFS retries a metadata write that the node's disk cannot hold. This gives kubelet time to evict the
# pod that filled the disk, and it ends every wait even if the driver is down.
RETRY_TIMEOUT = 60

# Newer mkfs.xfs turn these on by default, and the oldest kernels cannot mount some of them.
_FEATURES_OFF = (
    ("-m", "reflink"),
    ("-m", "rmapbt"),
    ("-m", "bigtime"),
    ("-m", "inobtcount"),
    ("-m", "metadir"),
    ("-i", "nrext64"),
    ("-i", "exchange"),
    ("-n", "parent"),
)


# Of each allocation group: four headers, the roots of three trees, and eight blocks kept for its free list.
_GROUP_OVERHEAD = 15
_INODES_PER_RECORD = 64
_FEWEST_IN_A_LEAF, _FEWEST_IN_A_NODE = 126, 252
_MOST_GROUPS = 2**13  # each takes some kernel memory, and some time at every mount


@dataclass(frozen=True, slots=True)
class XfsLayout(Layout):
    inode_size: int

    def capacity(self, blocks: int) -> int:
        whole, rest = divmod(blocks, self.group_blocks)
        return whole * self._group_capacity(self.group_blocks) + (self._group_capacity(rest) if rest else 0)

    def shortest_group(self) -> int:
        return 64

    def most_blocks(self) -> int:
        return _MOST_GROUPS * self.group_blocks

    def _group_capacity(self, blocks: int) -> int:
        """The kernel also keeps back the most that the tree of free inodes could take."""
        level = -(-(blocks * (BLOCK // self.inode_size) // _INODES_PER_RECORD) // _FEWEST_IN_A_LEAF)
        tree = level
        while level > 1:
            level = -(-level // _FEWEST_IN_A_NODE)
            tree += level
        return blocks - _GROUP_OVERHEAD - tree


class Xfs:
    name = "xfs"
    package = "xfsprogs"
    own_inodes = OWN_INODES

    def image_size(self, spec: Spec) -> int:
        """A 64 MiB log, 32 MiB that XFS withholds for itself, and 2% for the trees that grow with the size."""
        return round_down(spec.size + spec.size // 50 + 96 * MIB)

    def format(self, image: int, spec: Spec, timeout: float) -> programs.Outcome:
        return self._mkfs(image, [], timeout)

    def mount_options(self, spec: Spec) -> dict[str, str | None]:
        # By default XFS sets aside as much again as a growing file holds, which would count as usage.
        return {"allocsize": "64k"}

    def tune(self, device: LoopDevice) -> None:
        xfs_sysfs.set_retry_timeout(device.name, RETRY_TIMEOUT)

    def room_to_mount(self, spec: Spec) -> int:
        """A replay that finds no room changes nothing, and XFS retries its later writes."""
        return 0

    def prepare_replay(self, image: int, spec: Spec) -> None:
        """Only the kernel ever replays its log."""

    def needs_check(self, device: LoopDevice) -> bool:
        """The kernel refuses to mount a damaged one."""
        return False

    def check(self, image: int) -> None:
        """Never needed."""

    def tidy(self, root: int) -> None:
        """XFS starts empty, and with no check nothing can clash."""

    hide_clashes = restore_clashes = tidy

    def withheld(self, device: LoopDevice, root: int) -> int:
        return fs_control.xfs_reserve(root)

    def withhold(self, device: LoopDevice, root: int, blocks: int) -> None:
        fs_control.set_xfs_reserve(root, blocks)

    def least_withheld(self, spec: Spec) -> int:
        """What it has from the start is enough at any size."""
        return 0

    def check_growth(self, device: LoopDevice) -> None:
        """Whoever can mount it can grow it."""

    def layout(self, device: LoopDevice, root: int) -> Layout:
        geometry = fs_control.xfs_geometry(root)
        return XfsLayout(geometry.blocks, geometry.group_blocks, geometry.inode_size)

    def resizing(self, root: int) -> AbstractContextManager[None]:
        return nullcontext()

    def resize(self, root: int, blocks: int) -> None:
        fs_control.grow_xfs(root, blocks)

    def _mkfs(self, image: int, options: list[str], timeout: float, keeping: Collection[str] = ()) -> programs.Outcome:
        # Without -K, mkfs gives the preallocated space back.
        command = [programs.locate("mkfs.xfs", self.package), "-q", "-f", "-K", *options]
        command += ["-b", f"size={BLOCK}", "-s", f"size={BLOCK}"]
        for section, feature in _FEATURES_OFF:
            if feature not in keeping and f"{feature}=" in self._usage:  # mkfs refuses an option that it does not know
                command += [section, f"{feature}=0"]
        return programs.run(command, on_file=image, timeout=timeout)

    @functools.cached_property
    def _usage(self) -> str:
        return programs.run([programs.locate("mkfs.xfs", self.package)], timeout=10).output
