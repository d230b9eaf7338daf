"""The directory of an overlayfs snapshot, on which a layer is mounted. This layout is containerd's, and is no API.

snapshots/<number>/fs           the overlay's upper directory: all that the container writes
snapshots/<number>/work         its work directory
snapshots/<number>/work/work    made by the kernel when the overlay is mounted
"""

import os
import shutil
from pathlib import Path

from bulkhead.backends.own_mounts import is_mountpoint
from bulkhead.errors import NotPossible
from bulkhead.linux.files import is_empty

UPPER, WORK = "fs", "work"


def imitate(snapshot: Path, root: Path) -> None:
    """Give a layer's root the directories of the snapshot that it will cover."""
    if is_mountpoint(snapshot):
        raise NotPossible(f"something else is mounted on {snapshot}; let only one program bound the layers")
    if not is_empty(snapshot / UPPER):
        raise NotPossible(f"a mount would hide the files in {snapshot / UPPER}, as those of a restored checkpoint")
    for name in (".", UPPER, WORK):
        make_like(snapshot / name, root / name)


def make_like(model: Path, directory: Path) -> None:
    """Make a directory with the owner, mode, times and extended attributes of another."""
    directory.mkdir(0o700, exist_ok=True)
    owner = os.stat(model)
    os.chown(directory, owner.st_uid, owner.st_gid)
    shutil.copystat(model, directory)


def has_had_an_overlay(root: Path) -> bool:
    return os.path.lexists(root / WORK / "work")
