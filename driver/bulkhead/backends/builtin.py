"""The backend for each file system."""

from bulkhead.backends.image.backend import ImageBackend
from bulkhead.backends.image.ext4 import Ext4
from bulkhead.backends.image.xfs import Xfs
from bulkhead.backends.interface import Backend
from bulkhead.backends.tmpfs import TmpfsBackend
from bulkhead.linux.cgroup import PodsCgroup
from bulkhead.linux.loop_pool import LoopPool
from bulkhead.model import FsType


def backends(loops: LoopPool, pods: PodsCgroup | None = None) -> dict[FsType, Backend]:
    return {
        FsType.EXT4: ImageBackend(Ext4(), loops, pods),
        FsType.XFS: ImageBackend(Xfs(), loops, pods),
        FsType.TMPFS: TmpfsBackend(loops),
    }
