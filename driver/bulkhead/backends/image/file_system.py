"""What differs between the file systems that an image can hold."""

from contextlib import AbstractContextManager
from typing import Protocol

from bulkhead.backends.image.layout import Layout
from bulkhead.linux import programs
from bulkhead.linux.loop import LoopDevice
from bulkhead.model import Spec


class FileSystem(Protocol):
    """`image` is the open image file, and `root` the open root directory of its mount."""

    name: str
    package: str  # that has its mkfs
    own_inodes: int  # in use when it is empty

    def image_size(self, spec: Spec) -> int:
        """Enough for the volume's size and all the metadata."""

    def format(self, image: int, spec: Spec, timeout: float) -> programs.Outcome: ...

    def mount_options(self, spec: Spec) -> dict[str, str | None]: ...

    def tune(self, device: LoopDevice) -> None:
        """Set, on a new mount, what no mount option can."""

    def room_to_mount(self, spec: Spec) -> int:
        """What the node's disk must have free for an image with holes to be mounted again, or checked."""

    def prepare_replay(self, image: int, spec: Spec) -> None:
        """Remove what would keep the kernel from replaying the journal, or raise `NoRoom`."""

    def needs_check(self, device: LoopDevice) -> bool:
        """Whether the mounted file system has recorded errors."""

    def check(self, image: int) -> None:
        """Repair what is safe to repair unattended, or raise `Unavailable`."""

    def hide_clashes(self, root: int) -> None:
        """Rename any file of the pod's that `check` would take for its own."""

    def tidy(self, root: int) -> None:
        """Remove what `format` or `check` left in the root."""

    def restore_clashes(self, root: int) -> None:
        """Undo `hide_clashes`, also where an earlier process did that."""

    def withheld(self, device: LoopDevice, root: int) -> int:
        """How many free blocks nobody can use, not even root."""

    def withhold(self, device: LoopDevice, root: int, blocks: int) -> None:
        """Set that number. It lasts until the unmount."""

    def least_withheld(self, spec: Spec) -> int:
        """How many blocks must be withheld at least, for the file system's own use when it is full."""

    def check_growth(self, device: LoopDevice) -> None:
        """Raise `NotPossible` if the kernel would refuse."""

    def layout(self, device: LoopDevice, root: int) -> Layout: ...

    def resizing(self, root: int) -> AbstractContextManager[None]:
        """Wraps the calls of `resize`."""

    def resize(self, root: int, blocks: int) -> None:
        """Grow to that many in all. It is on disk when this returns."""
