"""Limits on a block device's I/O, set once on the cgroup that is above all pods.

There they hold for every container from its first write, and need no pod's own cgroup to exist. They stay with the
device's number until they are lifted, whatever it is attached to.
"""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from bulkhead.errors import NotPossible
from bulkhead.linux.files import write_setting

_ROOT = Path("/sys/fs/cgroup")
_PODS = re.compile(r"/(.*?\bkubepods(\.slice)?)/")


@dataclass(frozen=True, slots=True)
class IoMax:
    """For reads, and as much again for writes. None is no limit."""

    bytes_a_second: int | None = None
    operations_a_second: int | None = None

    def __str__(self) -> str:
        bandwidth, operations = self.bytes_a_second or "max", self.operations_a_second or "max"
        return f"rbps={bandwidth} wbps={bandwidth} riops={operations} wiops={operations}"


UNLIMITED = IoMax()


class PodsCgroup:
    def __init__(self, path: Path | None = None) -> None:
        """With no `path`, it is kubelet's `kubepods`."""
        self._given = path

    def io_max_file(self) -> Path:
        """Raises `NotPossible` where there is none."""
        if not (self._given or (_ROOT / "cgroup.controllers").exists()):
            raise NotPossible("the node has cgroup v1, and limits on I/O need v2")
        cgroup = self._given or _find()
        if cgroup is None or not cgroup.is_dir():
            raise NotPossible(
                f"the driver cannot see the cgroup {cgroup or 'kubepods'}; run it privileged, or set --pods-cgroup"
            )
        if not (cgroup / "io.max").exists():
            raise NotPossible(f"{cgroup} has no io.max; the kernel needs BLK_DEV_THROTTLING, and the io controller on")
        return cgroup / "io.max"

    def limit(self, device: int, limits: IoMax) -> None:
        """Lifting never fails for want of a cgroup."""
        try:
            file = self.io_max_file()
        except NotPossible:
            if limits == UNLIMITED:
                return
            raise
        # Read first: a write stops the device's queue for a moment.
        number = f"{os.major(device)}:{os.minor(device)}"
        present = dict(line.split(" ", 1) for line in file.read_text().splitlines())
        if present.get(number, str(UNLIMITED)) != str(limits):
            write_setting(str(file), f"{number} {limits}")


def _find() -> Path | None:
    """Above the driver's own pod, or for a driver that is not in one, at the top."""
    own = _PODS.search(Path("/proc/self/cgroup").read_text())
    return next(
        filter(Path.is_dir, (_ROOT / name for name in ([own[1]] if own else ["kubepods.slice", "kubepods"]))), None
    )
