"""Memory volumes: a tmpfs with a byte and an inode cap."""

import os
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from bulkhead.backends import statfs
from bulkhead.backends.interface import Home, ReadyMount, Unwritten, with_group
from bulkhead.backends.own_mounts import device_of, is_tmpfs_anywhere
from bulkhead.linux import mounts
from bulkhead.linux.loop_pool import LoopPool
from bulkhead.linux.reaper import Reaper
from bulkhead.model import Spec, Traffic, Usage, Volume

OWN_INODES = 1  # the root


class TmpfsBackend:
    """Implements `Backend`. It keeps nothing on disk, and the kernel frees a volume with its last mount."""

    def __init__(self, loops: LoopPool | None = None) -> None:
        self._loops = loops

    def check_node(self) -> None:
        """Every kernel that runs Kubernetes has tmpfs."""

    def footprint(self, spec: Spec) -> int:
        return 0

    def allocate(self, home: Home, spec: Spec) -> None:
        """Pages are taken as they are written, and charged to the writer."""

    @contextmanager
    def create(self, home: Home, volume: Volume, flags: Collection[str]) -> Iterator[ReadyMount]:
        spec = volume.spec
        options = {
            "source": home.label,
            **_caps(spec),
            "mode": f"{with_group(spec.mode, volume.group):o}",
            "uid": str(spec.uid),
            "gid": str(volume.root_gid),
        }
        with mounts.detached("tmpfs", options, flags, if_known=["noswap"]) as mount:
            yield ReadyMount(mount)

    reopen = create

    def recognises(self, home: Home) -> bool:
        return is_tmpfs_anywhere(home.label)

    def measure(self, counters: os.statvfs_result, volume: Volume | None) -> Usage:
        return statfs.usage(counters, volume, OWN_INODES)

    def fault(self, home: Home, volume: Volume | None, root: int) -> str | None:
        return None

    def has_unsafe_journal(self, volume: Volume, root: int) -> bool:
        return False

    def occupied(self, home: Home) -> int:
        return 0

    def unwritten(self, home: Home, usage: Usage | None, occupied: int) -> Unwritten:
        return Unwritten(0, 0)

    def allow(self, volume: Volume, root: int, most: int) -> None:
        raise ValueError("only a Disk volume can be unreserved")

    def occupied_stretches(self, home: Home) -> Iterator[range]:
        return iter(())

    def trim(self, root: int, stretch: range) -> None:
        """Pages are freed with their files."""

    def plan_growth(self, home: Home, volume: Volume, root: int) -> Volume:
        return volume

    def grow(self, home: Home, volume: Volume, root: int) -> None:
        mounts.reconfigure(root, _caps(volume.grown().spec))

    def undo_growth(self, home: Home, volume: Volume, root: int) -> bool:
        return os.fstatvfs(root).f_blocks * os.fstatvfs(root).f_frsize < volume.grown().spec.size

    def check_io_limits(self) -> None:
        raise ValueError("only a Disk volume can have limits on I/O")

    def limit_io(self, volume: Volume, root: int) -> None:
        """It has no I/O."""

    def traffic(self, home: Home) -> Traffic | None:
        return None

    in_use = recognises

    def unmounting(self, volume: Volume | None, root: int) -> AbstractContextManager[Callable[[], None] | None]:
        if self._loops:
            self._loops.detach_stacked_on(device_of(root))
        return nullcontext()

    def release(self, home: Home) -> None:
        """A mount elsewhere keeps the pages alive by itself, so there is nothing to wait for."""

    def destroy(self, home: Home, reaper: Reaper) -> None:
        """The pages went with the last mount."""


def _caps(spec: Spec) -> dict[str, str]:
    if spec.size <= 0 or not spec.inodes:
        raise ValueError("tmpfs reads a cap of 0 as no cap")
    return {"size": str(spec.size), "nr_inodes": str(spec.inodes + OWN_INODES)}
