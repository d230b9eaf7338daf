"""Chooses the class of each volume."""

from typing import Any

from bulkhead.backends.directory import VolumeDir
from bulkhead.backends.image.ext4 import Ext4
from bulkhead.backends.image.file_system import FileSystem
from bulkhead.backends.image.loop_image import LoopImage, require_io_limits
from bulkhead.backends.image.thin.ext4 import LARGEST_ALLOCATED_SIZE, ThinExt4, ThinExt4Volume
from bulkhead.backends.image.thin.xfs import OLDEST_KERNEL, ThinXfs
from bulkhead.backends.image.thin.xfs_volume import ThinXfsVolume
from bulkhead.backends.image.volume import ReservedImageVolume
from bulkhead.backends.image.xfs import Xfs
from bulkhead.backends.own_mounts import OwnMounts
from bulkhead.backends.tmpfs import TmpfsVolume
from bulkhead.backends.volume import DamagedVolume, Volume
from bulkhead.errors import NotPossible
from bulkhead.linux import loop, mounts, programs, syscalls
from bulkhead.linux.cgroup import PodsCgroup
from bulkhead.linux.files import require_writable
from bulkhead.linux.loop_pool import LoopPool
from bulkhead.model import FsType, Kind, Record


class BuiltinBackends:
    """Implements `Backends`."""

    def __init__(self, own_mounts: OwnMounts, loops: LoopPool, pods: PodsCgroup) -> None:
        self._mounts = own_mounts
        self._loops = loops
        self._pods = pods
        self._file_systems: dict[FsType, FileSystem] = {FsType.EXT4: Ext4(), FsType.XFS: Xfs()}
        self._thin_ext4, self._thin_xfs = ThinExt4(), ThinXfs()

    def volume(self, directory: VolumeDir, record: Record) -> Volume:
        common: dict[str, Any] = {"kind": record.kind, "directory": directory, "mounts": self._mounts, "record": record}
        if record.spec.fs_type is FsType.TMPFS:
            return TmpfsVolume(**common, loops=self._loops)
        image = LoopImage(directory, self._loops, self._pods)
        if record.spec.reserve:
            return ReservedImageVolume(**common, image=image, fs=self._file_systems[record.spec.fs_type])
        if record.spec.fs_type is FsType.XFS:
            return ThinXfsVolume(**common, image=image, fs=self._thin_xfs)
        return ThinExt4Volume(**common, image=image, fs=self._thin_ext4)

    def damaged_volume(self, kind: Kind, directory: VolumeDir, damage: str) -> DamagedVolume:
        image = LoopImage(directory, self._loops, self._pods)
        return DamagedVolume(kind=kind, directory=directory, mounts=self._mounts, image=image, damage=damage)

    def check_node(self, fs_type: FsType) -> None:
        if fs := self._file_systems.get(fs_type):  # every kernel that runs Kubernetes has tmpfs
            loop.load()
            require_writable("/sys/block")
            programs.locate(f"mkfs.{fs.name}", fs.package)
            if not mounts.is_supported(fs.name):
                raise NotPossible(f"the kernel lacks {fs.name}; run `modprobe {fs.name}` on the node")

    def best_for_thin(self, size: int) -> FsType:
        if size <= LARGEST_ALLOCATED_SIZE or syscalls.kernel_version() < OLDEST_KERNEL:
            return FsType.EXT4
        try:
            self.check_node(FsType.XFS)
        except NotPossible:
            return FsType.EXT4
        return FsType.XFS

    def check_io_limits(self) -> None:
        require_io_limits(self._pods)
