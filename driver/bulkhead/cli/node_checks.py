"""What `doctor` checks on the node itself. It makes real volumes, which it never attaches."""

import functools
import os
import platform
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from bulkhead.backends.builtin import BuiltinBackends
from bulkhead.backends.directory import VolumeDir
from bulkhead.backends.image import files
from bulkhead.backends.image.volume import ImageVolume, ReservedImageVolume
from bulkhead.backends.own_mounts import OwnMounts
from bulkhead.backends.runner import Operation
from bulkhead.backends.volume import DiskVolume, Volume
from bulkhead.capacity import set_aside
from bulkhead.capacity.admission import room_hint
from bulkhead.cli.inspection import Inspection
from bulkhead.cli.settings import Settings
from bulkhead.errors import BulkheadError, NotPossible
from bulkhead.linux import mount_table, programs, syscalls
from bulkhead.linux.cgroup import PodsCgroup
from bulkhead.linux.files import nearest_existing, opened, reopened_directory
from bulkhead.linux.loop_pool import LoopPool
from bulkhead.model import GIB, MIB, FsType, Growth, Kind, Publication, Record
from bulkhead.quantity import format_bytes
from bulkhead.report import LOW_MIN_FREE, UNSAFE_JOURNAL
from bulkhead.usage.holders import HolderSurvey, KubeletFigures
from bulkhead.volumes import empty_dirs
from bulkhead.volumes.container_flags import ContainerFlags
from bulkhead.volumes.propagation import require_propagation
from bulkhead.volumes.request.attributes import SMALLEST_SIZE, parse_attributes

_OLDEST_KERNEL = (5, 8)
_OLDEST_MAINTAINED_KERNEL = (5, 10)
_MOST_HOLDERS = 5


class CheckWarning(BulkheadError):
    """Volumes work, but not as well as they could."""


def node_checks(settings: Settings) -> dict[str, Callable[[], str]]:
    """By name. Each returns what it found, or raises."""
    node = _Node(settings)
    checks: dict[str, Callable[[], str]] = {
        "kernel": check_kernel,
        "data dir": node.data_dir,
        "propagation": node.propagation,
        "mount flags": node.mount_flags,
        "emptyDirs": node.empty_dirs,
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
    if settings.limits.allow_unreserved or empty_dirs.can_check_layout():  # the chart's driver serves adopted pods
        checks["unreserved"] = node.unreserved
    if settings.limits.allow_growth:
        checks |= {f"growing {each}": functools.partial(node.growth, each) for each in FsType}
    if paths := settings.runtime:
        from bulkhead.runtime.plugin import check_runtime  # loaded only where layers are bounded

        checks["layers"] = lambda: check_runtime(paths)
    return checks | {"limits on I/O": lambda: _io_limits(PodsCgroup(settings.pods_cgroup))}


def _io_limits(pods: PodsCgroup) -> str:
    """Only the volumes that ask for them need them."""
    try:
        return f"set in {pods.io_max_file()}"
    except NotPossible as error:
        return f"none, so a volume with maxBandwidth or maxIOPS is refused: {error}"


def check_holders(settings: Settings, kubelet: KubeletFigures | None) -> str:
    """Of the data dir's disk, and of kubelet's if that is another."""
    data_dir = nearest_existing(settings.data_dir)
    shared = settings.is_on_kubelets_disk(data_dir)
    survey = HolderSurvey(Inspection(settings, data_dir).sampler, kubelet, on_kubelets_disk=shared)
    finding = survey.of_data_disk(max_age=0).sentence(most=_MOST_HOLDERS) or "No volume or layer holds 1Mi."
    if not shared and (others := survey.of_kubelets_disk().sentence(most=_MOST_HOLDERS)):
        finding = f"Data dir: {finding} Kubelet's directory: {others}"
    return finding.encode("unicode_escape").decode()  # so that a name cannot send the terminal control codes


def check_kernel() -> str:
    release = platform.release()
    version, fix = syscalls.kernel_version(), "upgrade the node to a maintained 5.10 or later"
    if version < _OLDEST_KERNEL:
        raise NotPossible(f"Linux {release} is too old; {fix}")
    if version < _OLDEST_MAINTAINED_KERNEL:
        raise CheckWarning(f"Linux {release} can leak the mounts of a publish that fails; {fix}")
    return f"Linux {release}"


class _Node:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._kubelet = settings.kubelet
        self._limits = settings.limits
        # Before the driver's first start, the data dir's nearest ancestor stands in for it.
        self._dir = nearest_existing(settings.data_dir)

    def data_dir(self) -> str:
        if not self._dir.is_dir() or not os.access(self._dir, os.W_OK):
            raise NotPossible(f"{self._dir} is not a writable directory; run as root, or set another --data-dir")
        finding = f"{self._dir} is on {mount_table.entry_under(self._dir).fs_type}"
        if not files.reserves_space(self._dir):
            raise CheckWarning(
                f"{finding}, so Disk volumes are bounded but not reserved; set --data-dir to ext4 or XFS"
            )
        reserved = (each for each in self._node.store.all_finished() if isinstance(each, ReservedImageVolume))
        images = (each.image.path for each in reserved if each.shortfall)
        if holed := [image for image in images if image.exists()]:
            raise CheckWarning(
                f"{finding}, but {len(holed)} of its images, such as {holed[0]}, have holes and so are not reserved; "
                "each is allocated again when it is next mounted, if the disk has room"
            )
        return finding

    def propagation(self) -> str:
        if self._kubelet is None:
            raise CheckWarning("not checked; give --kubelet-dir")
        self._kubelet.verify()
        try:
            require_propagation(self._dir)
        except NotPossible as error:
            raise CheckWarning(f"claims cannot be served: {error}") from None
        return f"mounts in {self._kubelet.pods} reach the node"

    def mount_flags(self) -> str:
        if obstacle := ContainerFlags(self._dir, None).obstacle():
            raise CheckWarning(obstacle)
        return "locked, so containers keep nosuid, nodev and noexec"

    def empty_dirs(self) -> str:
        if self._kubelet is None or not empty_dirs.can_check_layout():
            return "kubelet's layout is checked only in the chart's pod"
        if fault := empty_dirs.layout_fault(self._kubelet):
            raise NotPossible(fault)
        return "kubelet keeps them where adoption expects"

    def room(self) -> str:
        disk = self._node.capacity.disk()
        room, budget, spare = disk.room, disk.budget, disk.spare
        aside = f", {format_bytes(room.set_aside)} is set aside" if room.set_aside or self._limits.set_aside else ""
        finding = (
            f"{format_bytes(spare)} for new Disk volumes: {format_bytes(budget.charged)} of a "
            f"{format_bytes(budget.total)} budget is reserved{aside}, {format_bytes(room.free)} is free "
            f"and {format_bytes(room.floor)} must stay free"
        )
        if spare < budget.left:
            if spare < 16 * MIB:
                raise NotPossible(f"{finding}; {room_hint(self._limits)}")
            if spare < max(GIB, room.floor // 3):  # with the default floor, a disk that is over 80% full
                raise CheckWarning(f"{finding}; {room_hint(self._limits)}")
        elif spare < budget.total // 10 or not spare:
            raise CheckWarning(f"{finding}; raise --disk-budget (chart value diskBudget)")
        if room.on_kubelets_disk:
            return f"{finding}; the image cache can take that room, up to kubelet's imageGCHighThresholdPercent"
        return finding

    def min_free(self) -> str:
        room = self._node.capacity.room()
        if room.floor_is_too_low:
            raise CheckWarning(LOW_MIN_FREE)
        if self._kubelet is None:
            return "not compared with kubelet's thresholds; give --kubelet-dir"
        shared = room.on_kubelets_disk
        return "clear of kubelet's default eviction threshold" if shared else "the data dir is not on kubelet's disk"

    def set_aside(self) -> str:
        if warning := set_aside.excess_warning(self._limits.set_aside, self._node.capacity.room()):
            raise CheckWarning(warning)
        return "fits the disk"

    def journals(self) -> str:
        unsafe = (it.record for it in self._node.sampler.snapshot(0, Operation.HEALTH) if it.health.unsafe_journal)
        if names := [_name(record, use) for record in unsafe for use in record.publications]:
            raise CheckWarning(f"replace the pods of these volumes, which were {UNSAFE_JOURNAL}: {', '.join(names)}")
        return "no volume is mounted with data=writeback"

    def loop_device(self) -> str:
        with self._scratch() as (directory, loops):
            files.allocate(directory.image, MIB, sparse=False)
            with opened(directory.image, os.O_RDWR) as image, loops.attach(image, directory.label) as (_, status):
                if not status.direct_io:
                    raise CheckWarning("no direct I/O, so each page is cached twice; set --data-dir to ext4 or XFS")
        return "attached a device with direct I/O"

    def unreserved(self) -> str:
        fs_type = self._node.backends.best_for_thin(SMALLEST_SIZE[FsType.XFS])
        finding = self.trial(fs_type, reserve="false")
        if fs_type is not FsType.XFS:
            raise CheckWarning(f"{finding} with ext4, which a full disk can break; see the lines for kernel and xfs")
        return finding

    def trial(self, fs_type: FsType, **attributes: str) -> str:
        with self._trial_volume(fs_type, attributes) as (volume, mount), reopened_directory(mount) as root:
            if isinstance(volume, ImageVolume) and (warning := volume.discard_warning(root)):
                raise CheckWarning(warning)
            return f"made and mounted a volume of {format_bytes(_available(root))}"

    def growth(self, fs_type: FsType) -> str:
        try:
            with self._trial_volume(fs_type, {}) as (volume, mount):
                spec = volume.spec
                volume = volume.with_record(
                    replace(volume.record, growth=Growth(spec.size + MIB, spec.inodes, None, 0))
                )
                (volume.plan_growth(mount)[0] if isinstance(volume, DiskVolume) else volume).grow(mount)
                return f"grew a volume from {format_bytes(spec.size)} to {format_bytes(_available(mount))}"
        except NotPossible as error:
            raise CheckWarning(str(error)) from None

    @contextmanager
    def _trial_volume(self, fs_type: FsType, attributes: dict[str, str]) -> Iterator[tuple[Volume, int]]:
        spec = parse_attributes(attributes, fs_type).spec(SMALLEST_SIZE[fs_type])
        with self._scratch() as (directory, loops):
            backends = BuiltinBackends(OwnMounts(), loops, PodsCgroup(self._settings.pods_cgroup))
            backends.check_node(fs_type)
            volume = backends.volume(directory, Record("doctor", Kind.INLINE, spec, "", 0))
            if isinstance(volume, ImageVolume):
                # Sparse whatever its kind, so that a check never takes space that the node is short of.
                files.allocate(directory.image, volume.fs.image_size(spec), sparse=True)
            make = volume.format if isinstance(volume, ImageVolume) else volume.create
            with make(["nosuid", "nodev"]) as mount:
                yield volume.with_record(mount.record), mount.fd

    @functools.cached_property
    def _node(self) -> Inspection:
        return Inspection(self._settings, self._dir)

    @contextmanager
    def _scratch(self) -> Iterator[tuple[VolumeDir, LoopPool]]:
        with tempfile.TemporaryDirectory(prefix="doctor-", dir=self._dir) as path:
            directory, loops = VolumeDir(Path(path)), LoopPool(path)
            try:
                yield directory, loops
            finally:
                files.in_use(directory.image, patience=2)  # waits for the kernel to detach it
                loops.release(directory.label)
                loops.remove_idle(older_than=0)


def _name(record: Record, publication: Publication) -> str:
    pod = publication.pod
    name = f"{pod.namespace}/{pod.name}/{publication.name}" if pod else record.id
    return name.encode("unicode_escape").decode()  # so that it cannot send the terminal control codes


def _available(root: int) -> int:
    counters = os.fstatvfs(root)
    return counters.f_bavail * counters.f_frsize
