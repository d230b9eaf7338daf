"""A volume's own directory in the data dir."""

from dataclasses import dataclass
from pathlib import Path

LABEL_PREFIX = "bulkhead-"
IMAGE, MOUNT, STAGING = "image", "mount", "staging"


@dataclass(frozen=True, slots=True)
class VolumeDir:
    """Its name is a hash, so no text from a request is in any of these."""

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
        """Where a claim or a layer is mounted."""
        return self.path / MOUNT

    @property
    def staging(self) -> Path:
        """Where a claim's bind mounts get their flags, before they appear at a target."""
        return self.path / STAGING
