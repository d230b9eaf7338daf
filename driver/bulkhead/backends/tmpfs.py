"""Memory volumes: a tmpfs with a byte and an inode cap."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace

from bulkhead.backends import statfs
from bulkhead.backends.own_mounts import device_of, is_tmpfs_anywhere
from bulkhead.backends.volume import ReadyMount, Unmounting, Volume, with_group
from bulkhead.linux import mounts
from bulkhead.linux.loop_pool import LoopPool
from bulkhead.model import Spec, Usage

OWN_INODES = 1  # the root


@dataclass(frozen=True, eq=False, kw_only=True)
class TmpfsVolume(Volume):
    """Its pages are charged to whoever writes them, and the kernel frees them with its last mount."""

    loops: LoopPool

    @contextmanager
    def create(self, flags: Collection[str]) -> Iterator[ReadyMount]:
        options = {
            "source": self.directory.label,
            **_caps(self.spec),
            "mode": f"{with_group(self.spec.mode, self.record.group):o}",
            "uid": str(self.spec.uid),
            "gid": str(self.record.root_gid),
        }
        with mounts.detached("tmpfs", options, flags, if_known=["noswap"]) as mount:
            yield ReadyMount(mount, replace(self.record, growth=None))

    reopen = create

    def usage_from(self, counters: os.statvfs_result) -> Usage:
        return statfs.usage(counters, size=self.spec.size, own_inodes=OWN_INODES)

    def grow(self, root: int) -> None:
        mounts.reconfigure(root, _caps(self.record.grown().spec))

    def undo_growth(self, root: int) -> bool:
        counters = os.fstatvfs(root)
        return counters.f_blocks * counters.f_frsize < self.record.grown().spec.size

    def in_use(self) -> bool:
        return is_tmpfs_anywhere(self.directory.label)

    def unmounting(self, root: int) -> Unmounting:
        self.loops.detach_stacked_on(device_of(root))
        return nullcontext()


def _caps(spec: Spec) -> dict[str, str]:
    if spec.size <= 0 or not spec.inodes:
        raise ValueError("tmpfs reads a cap of 0 as no cap")
    return {"size": str(spec.size), "nr_inodes": str(spec.inodes + OWN_INODES)}
