"""What `doctor` checks on the node itself. It makes real volumes, which it never attaches."""

import functools
import os
import platform
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from bulkhead.backends.builtin import backends
from bulkhead.backends.image import files
from bulkhead.backends.image.backend import discard_warning
from bulkhead.backends.interface import Backend, Home
from bulkhead.backends.own_mounts import OwnMounts
from bulkhead.cli.settings import Settings
from bulkhead.errors import BulkheadError, NotPossible
from bulkhead.linux import mount_table, programs, syscalls
from bulkhead.linux.cgroup import PodsCgroup
from bulkhead.linux.files import nearest_existing, opened, reopened_directory
from bulkhead.linux.loop_pool import LoopPool
from bulkhead.model import GIB, MIB, FsType, Growth, Kind, Publication, Volume
from bulkhead.quantity import format_bytes
from bulkhead.report import LOW_MIN_FREE, UNSAFE_JOURNAL
from bulkhead.volumes.budget import Budget, room_hint
from bulkhead.volumes.charges import spare_capacity
from bulkhead.volumes.container_flags import ContainerFlags
from bulkhead.volumes.propagation import require_propagation
from bulkhead.volumes.request.attributes import SMALLEST_SIZE, parse_attributes
from bulkhead.volumes.stats import StatsReader
from bulkhead.volumes.store.index import Store

_OLDEST_KERNEL = (5, 8)
_OLDEST_MAINTAINED_KERNEL = (5, 10)


class Drawback(BulkheadError):
    """Volumes work, but not as well as they could."""


def node_checks(settings: Settings) -> dict[str, Callable[[], str]]:
    """By name. Each returns what it found, or raises."""
    node = _Node(settings)
    checks: dict[str, Callable[[], str]] = {
        "kernel": check_kernel,
        "data dir": node.data_dir,
        "propagation": node.propagation,
        "mount flags": node.mount_flags,
        "room": node.room,
        "minFree": node.min_free,
        "journals": node.journals,
        "tmpfs": lambda: node.trial(FsType.TMPFS),
        "mkfs": lambda: programs.locate("mkfs.ext4", "e2fsprogs") + ", " + programs.locate("e2fsck", "e2fsprogs"),
        "loop and direct I/O": node.loop_device,
        "ext4": lambda: node.trial(FsType.EXT4),
        "xfs": lambda: node.trial(FsType.XFS),
    }
    if settings.limits.set_aside:
        checks["setAside"] = node.set_aside
    if settings.limits.allow_unreserved:
        checks["unreserved"] = lambda: node.trial(FsType.EXT4, reserve=False)
    if settings.limits.allow_growth:
        checks |= {f"growing {each}": functools.partial(node.growth, each) for each in FsType}
    return checks | {"limits on I/O": lambda: _io_limits(PodsCgroup(settings.pods_cgroup))}


def _io_limits(pods: PodsCgroup) -> str:
    """Only the volumes that ask for them need them."""
    try:
        return f"set in {pods.io_max_file()}"
    except NotPossible as error:
        return f"none, so a volume with maxBandwidth or maxIOPS is refused: {error}"


def check_kernel() -> str:
    release = platform.release()
    version, fix = syscalls.kernel_version(), "upgrade the node to a maintained 5.10 or later"
    if version < _OLDEST_KERNEL:
        raise NotPossible(f"Linux {release} is too old; {fix}")
    if version < _OLDEST_MAINTAINED_KERNEL:
        raise Drawback(f"Linux {release} can leak the mounts of a publish that fails; {fix}")
    return f"Linux {release}"


class _Node:
    def __init__(self, settings: Settings) -> None:
        self._kubelet = settings.kubelet
        self._limits = settings.limits
        # Before the driver's first start, the data dir's nearest ancestor stands in for it.
        self._dir = nearest_existing(settings.data_dir)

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

    def mount_flags(self) -> str:
        if obstacle := ContainerFlags(self._dir).obstacle():
            raise Drawback(obstacle)
        return "locked, so containers keep nosuid, nodev and noexec"

    def room(self) -> str:
        room = self._budget().disk_room()
        spare = spare_capacity(room)
        aside = f", {format_bytes(room.set_aside)} is set aside" if room.set_aside or self._limits.set_aside else ""
        finding = (
            f"{format_bytes(spare)} for new Disk volumes: {format_bytes(room.reserved)} of a "
            f"{format_bytes(room.budget)} budget is reserved{aside}, {format_bytes(room.free)} is free "
            f"and {format_bytes(room.floor)} must stay free"
        )
        if spare < room.budget - room.reserved:
            if spare < 16 * MIB:
                raise NotPossible(f"{finding}; {room_hint(self._limits)}")
            if spare < max(GIB, room.floor // 3):  # with the default floor, a disk that is over 80% full
                raise Drawback(f"{finding}; {room_hint(self._limits)}")
        elif spare < room.budget // 10 or not spare:
            raise Drawback(f"{finding}; raise --disk-budget (chart value diskBudget)")
        if self._kubelet and self._kubelet.is_on_the_disk_of(self._dir):
            return f"{finding}; the image cache can take that room, up to kubelet's imageGCHighThresholdPercent"
        return finding

    def min_free(self) -> str:
        if self._budget().disk_room().floor_is_too_low:
            raise Drawback(LOW_MIN_FREE)
        if self._kubelet is None:
            return "not compared with kubelet's thresholds; give --kubelet-dir"
        shared = self._kubelet.is_on_the_disk_of(self._dir)
        return "clear of kubelet's default eviction threshold" if shared else "the data dir is not on kubelet's disk"

    def set_aside(self) -> str:
        if warning := self._budget().ledger.set_aside_warning():
            raise Drawback(warning)
        return "fits the disk"

    def journals(self) -> str:
        store = self._store()
        stats = StatsReader(store, Budget(self._limits, store), OwnMounts())
        unsafe = stats.unsafely_mounted(volumes := stats.volumes())
        if names := [_name(volume, use) for volume in volumes if volume.id in unsafe for use in volume.publications]:
            raise Drawback(f"replace the pods of these volumes, which were {UNSAFE_JOURNAL}: {', '.join(names)}")
        return "no volume is mounted with data=writeback"

    def loop_device(self) -> str:
        with self._scratch() as (home, loops):
            files.allocate(home.image, MIB)
            with opened(home.image, os.O_RDWR) as image, loops.attach(image, home.label) as (_, status):
                if not status.direct_io:
                    raise Drawback("no direct I/O, so each page is cached twice; set --data-dir to ext4 or XFS")
        return "attached a device with direct I/O"

    def trial(self, fs_type: FsType, *, reserve: bool = True) -> str:
        with self._trial_volume(fs_type, reserve=reserve) as (_, _, volume, mount), reopened_directory(mount) as root:
            if fs_type is not FsType.TMPFS and (warning := discard_warning(volume.spec, root)):
                raise Drawback(warning)
            return f"made and mounted a volume of {format_bytes(_available(root))}"

    def growth(self, fs_type: FsType) -> str:
        try:
            with self._trial_volume(fs_type) as (backend, home, volume, mount):
                size = volume.spec.size + MIB
                volume = replace(volume, growth=Growth(size, volume.spec.inodes, None, 0))
                backend.grow(home, backend.plan_growth(home, volume, mount), mount)
                return f"grew a volume from {format_bytes(volume.spec.size)} to {format_bytes(_available(mount))}"
        except NotPossible as error:
            raise Drawback(str(error)) from None

    @contextmanager
    def _trial_volume(self, fs_type: FsType, *, reserve: bool = True) -> Iterator[tuple[Backend, Home, Volume, int]]:
        spec = parse_attributes({} if reserve else {"reserve": "false"}, fs_type).spec(SMALLEST_SIZE[fs_type])
        with self._scratch() as (home, loops):
            backend, volume = backends(loops)[fs_type], Volume("doctor", Kind.INLINE, spec, "", 0)
            backend.check_node()
            if reserve:  # sparse all the same, so that a check never takes space that the node is short of
                files.allocate(home.image, backend.footprint(spec), sparse=True)
            else:
                backend.allocate(home, spec)
            with backend.create(home, volume, ["nosuid", "nodev"]) as mount:
                yield backend, home, mount.recorded_in(volume), mount.fd

    def _budget(self) -> Budget:
        return Budget(self._limits, self._store(), self._kubelet)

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


def _name(volume: Volume, publication: Publication) -> str:
    pod = publication.pod
    name = f"{pod.namespace}/{pod.name}/{publication.name}" if pod else volume.id
    return name.encode("unicode_escape").decode()  # so that it cannot send the terminal control codes


def _available(root: int) -> int:
    counters = os.fstatvfs(root)
    return counters.f_bavail * counters.f_frsize
