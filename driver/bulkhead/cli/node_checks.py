"""What `doctor` checks on the node itself. It makes real volumes, which it never attaches."""

import os
import platform
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from bulkhead.backends.builtin import backends
from bulkhead.backends.image import files
from bulkhead.backends.image.backend import TRIM_WARNING
from bulkhead.backends.interface import Home
from bulkhead.cli.settings import Settings
from bulkhead.errors import BulkheadError, NotPossible
from bulkhead.linux import fs_control, mount_table, programs
from bulkhead.linux.files import opened, reopened_directory
from bulkhead.linux.loop_pool import LoopPool
from bulkhead.model import GIB, MIB, FsType, Kind, Volume
from bulkhead.quantity import format_bytes
from bulkhead.volumes.budget import IMAGE_CACHE_HINT, Budget
from bulkhead.volumes.charges import spare_capacity
from bulkhead.volumes.kubelet_dir import require_propagation
from bulkhead.volumes.request.attributes import SMALLEST_SIZE, parse_attributes
from bulkhead.volumes.store.index import Store

_OLDEST_KERNEL = (5, 8)
_OLDEST_MAINTAINED_KERNEL = (5, 10)


class Drawback(BulkheadError):
    """Volumes work, but not as well as they could."""


def node_checks(settings: Settings) -> dict[str, Callable[[], str]]:
    """By name. Each returns what it found, or raises."""
    node = _Node(settings)
    return {
        "kernel": check_kernel,
        "data dir": node.data_dir,
        "propagation": node.propagation,
        "room": node.room,
        "tmpfs": lambda: node.trial(FsType.TMPFS),
        "mkfs": lambda: programs.locate("mkfs.ext4", "e2fsprogs") + ", " + programs.locate("e2fsck", "e2fsprogs"),
        "loop and direct I/O": node.loop_device,
        "ext4": lambda: node.trial(FsType.EXT4),
        "xfs": lambda: node.trial(FsType.XFS),
    }


def check_kernel() -> str:
    release = platform.release()
    version, fix = tuple(map(int, re.findall(r"\d+", release)[:2])), "upgrade the node to a maintained 5.10 or later"
    if version < _OLDEST_KERNEL:
        raise NotPossible(f"Linux {release} is too old; {fix}")
    if version < _OLDEST_MAINTAINED_KERNEL:
        raise Drawback(f"Linux {release} can leak the mounts of a publish that fails; {fix}")
    return f"Linux {release}"


class _Node:
    def __init__(self, settings: Settings) -> None:
        self._kubelet = settings.kubelet
        self._limits = settings.limits
        wanted = settings.data_dir
        # Before the driver's first start, the data dir's nearest ancestor stands in for it.
        self._dir = next(path for path in (wanted, *wanted.parents) if os.path.exists(path))

    def data_dir(self) -> str:
        if not self._dir.is_dir() or not os.access(self._dir, os.W_OK):
            raise NotPossible(f"{self._dir} is not a writable directory; run as root, or set another --data-dir")
        finding = f"{self._dir} is on {mount_table.entry_under(self._dir).fs_type}"
        if not files.reserves_space(self._dir):
            raise Drawback(f"{finding}, so Disk volumes are bounded but not reserved; set --data-dir to ext4 or XFS")
        images = (entry.home.image for entry in self._store().entries() if entry.shortfall)
        if holed := [image for image in images if image.exists()]:
            raise Drawback(
                f"{finding}, but {len(holed)} of its images, such as {holed[0]}, have holes and so are not reserved; "
                "each is allocated again when it is next mounted, if the disk has room"
            )
        return finding

    def propagation(self) -> str:
        if self._kubelet is None:
            raise Drawback("not checked; give --kubelet-dir")
        self._kubelet.verify()
        try:
            require_propagation(self._dir)
        except NotPossible as error:
            raise Drawback(f"claims cannot be served: {error}") from None
        return f"mounts in {self._kubelet.pods} reach the node"

    def room(self) -> str:
        room = Budget(self._limits, self._store()).disk_room()
        spare = spare_capacity(room)
        finding = (
            f"{format_bytes(spare)} for new Disk volumes: {format_bytes(room.reserved)} of a "
            f"{format_bytes(room.budget)} budget is reserved, {format_bytes(room.free)} is free "
            f"and {format_bytes(room.floor)} must stay free"
        )
        if spare < room.budget - room.reserved:
            if spare < 16 * MIB:
                raise NotPossible(f"{finding}; {IMAGE_CACHE_HINT}")
            if spare < max(GIB, room.floor // 3):  # with the default floor, a disk that is over 80% full
                raise Drawback(f"{finding}; {IMAGE_CACHE_HINT}")
        elif spare < room.budget // 10 or not spare:
            raise Drawback(f"{finding}; raise --disk-budget (chart value diskBudget)")
        return finding

    def loop_device(self) -> str:
        with self._scratch() as (home, loops):
            files.allocate(home.image, MIB)
            with opened(home.image, os.O_RDWR) as image, loops.attach(image, home.label) as (_, status):
                if not status.direct_io:
                    raise Drawback("no direct I/O, so each page is cached twice; set --data-dir to ext4 or XFS")
        return "attached a device with direct I/O"

    def trial(self, fs_type: FsType) -> str:
        size = SMALLEST_SIZE[fs_type]
        volume = Volume("doctor", Kind.INLINE, parse_attributes({}, fs_type).spec(size), "", 0)
        with self._scratch() as (home, loops):
            backend = backends(loops)[fs_type]
            backend.check_node()
            # Sparse, so that a check never takes space that the node is short of.
            with opened(home.image, os.O_RDWR | os.O_CREAT) as image:
                os.ftruncate(image, backend.footprint(volume.spec))
            with backend.create(home, volume, ["nosuid", "nodev"]) as mount:
                available = os.fstatvfs(mount.fd).f_bavail * os.fstatvfs(mount.fd).f_frsize
                with reopened_directory(mount.fd) as root:
                    if fs_type is not FsType.TMPFS and fs_control.can_trim(root):
                        raise Drawback(TRIM_WARNING)
        return f"made and mounted a volume of {format_bytes(available)}"

    def _store(self) -> Store:
        return Store(self._dir, backends(LoopPool(str(self._dir))))

    @contextmanager
    def _scratch(self) -> Iterator[tuple[Home, LoopPool]]:
        with tempfile.TemporaryDirectory(prefix="doctor-", dir=self._dir) as directory:
            home, loops = Home(Path(directory)), LoopPool(directory)
            try:
                yield home, loops
            finally:
                files.in_use(home.image, patience=2)  # waits for the kernel to detach it
                loops.release(home.label)
                loops.remove_idle(older_than=0)
