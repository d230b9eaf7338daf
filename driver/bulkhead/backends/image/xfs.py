"""XFS: how large an image must be, and how it is formatted and held to its size."""

import functools

from bulkhead.linux import fs_control, programs
from bulkhead.linux.loop import LoopDevice
from bulkhead.model import BLOCK, MIB, Spec

OWN_INODES = 3  # the root, and two for the unused realtime section

# Newer mkfs.xfs turn these on, and Linux 5.8 cannot mount them. Reflinks would also let files outgrow the size.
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


class Xfs:
    name = "xfs"
    package = "xfsprogs"
    own_inodes = OWN_INODES

    def image_size(self, spec: Spec) -> int:
        """A 64 MiB log, 32 MiB of reserve, and 2% for the trees that grow with the size."""
        return (spec.size + spec.size // 50 + 96 * MIB) // BLOCK * BLOCK

    def format(self, image: int, spec: Spec, timeout: float) -> programs.Outcome:
        # Without -K, mkfs gives the preallocated space back.
        command = [programs.locate("mkfs.xfs", self.package), "-q", "-f", "-K"]
        command += ["-b", f"size={BLOCK}", "-s", f"size={BLOCK}"]
        for section, feature in _FEATURES_OFF:
            if f"{feature}=" in self._usage:  # mkfs refuses an option that it does not know
                command += [section, f"{feature}=0"]
        return programs.run(command, on_file=image, timeout=timeout)

    def mount_options(self, spec: Spec) -> dict[str, str | None]:
        # By default XFS sets aside as much again as a growing file holds, which would count as usage.
        return {"allocsize": "64k"}

    def tune(self, device: LoopDevice) -> None:
        """The mount options are all that it needs."""

    def needs_check(self, image: int) -> bool:
        """The kernel replays the log at mount, and refuses a damaged file system."""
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

    @functools.cached_property
    def _usage(self) -> str:
        return programs.run([programs.locate("mkfs.xfs", self.package)], timeout=10).output
