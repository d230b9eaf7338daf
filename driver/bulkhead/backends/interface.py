"""What the lifecycle needs from a medium."""

from collections.abc import Collection
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from bulkhead.model import Spec, Volume

LABEL_PREFIX = "bulkhead-"
IMAGE, MOUNT, STAGING = "image", "mount", "staging"


@dataclass(frozen=True, slots=True)
class Home:
    """A volume's own directory. Its name is a hash, so no text from a request is in any of these."""

    path: Path

    @property
    def label(self) -> str:
        """Carried by the tmpfs or the loop device, so that a mount is known for ours even with no record."""
        return LABEL_PREFIX + self.path.name

    @property
    def image(self) -> Path:
        return self.path / IMAGE

    @property
    def mountpoint(self) -> Path:
        """Where a claim is mounted."""
        return self.path / MOUNT

    @property
    def staging(self) -> Path:
        """Where a claim's bind mounts get their flags."""
        return self.path / STAGING


@dataclass(frozen=True, slots=True)
class ReadyMount:
    """A detached mount with its bound, mode and group in place."""

    fd: int
    withheld_blocks: int = 0


class Backend(Protocol):
    def footprint(self, spec: Spec) -> int:
        """What `allocate` takes from the node's disk."""

    def allocate(self, home: Home, spec: Spec) -> None: ...

    def create(self, home: Home, volume: Volume, flags: Collection[str]) -> AbstractContextManager[ReadyMount]:
        """A new, empty file system."""

    def reopen(self, home: Home, volume: Volume, flags: Collection[str]) -> AbstractContextManager[ReadyMount]:
        """The file system of a finished volume whose mount is gone, with all that its medium keeps."""


def with_group(mode: int, group: int | None) -> int:
    """The mode of a root that has an fsGroup. These are the bits that kubelet adds."""
    return mode if group is None else mode | 0o2770
