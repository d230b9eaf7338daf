"""The frozen values that the layers share. Sizes are bytes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from fractions import Fraction
from typing import Protocol

KIB = 1024
MIB = 1024 * KIB
GIB = 1024 * MIB
BLOCK = 4 * KIB

DEFAULT_DRIVER_NAME = "bulkhead.csi"

NOT_MOUNTED = "the volume is no longer mounted there; replace the pod, unless the node has just restarted"

Amount = int | Fraction  # bytes, or a share of the whole


def resolve(amount: Amount, whole: int) -> int:
    return int(amount * whole) if isinstance(amount, Fraction) else amount


class Medium(StrEnum):
    DISK = "Disk"
    MEMORY = "Memory"


class FsType(StrEnum):
    EXT4 = "ext4"
    XFS = "xfs"
    TMPFS = "tmpfs"

    @property
    def medium(self) -> Medium:
        return Medium.MEMORY if self is FsType.TMPFS else Medium.DISK


class Kind(StrEnum):
    INLINE = "inline"  # lives from publish to unpublish
    CLAIM = "claim"  # lives from CreateVolume to DeleteVolume


class Access(StrEnum):
    WRITER = "writer"
    READER = "reader"
    SINGLE_WRITER = "single-writer"
    MULTI_WRITER = "multi-writer"


@dataclass(frozen=True, slots=True)
class PodRef:
    namespace: str
    name: str
    uid: str


class InodeRule(StrEnum):
    """An inode cap that follows the size."""

    DEFAULT = "default"
    MOST = "max"


@dataclass(frozen=True, slots=True)
class Asked:
    """The limits that depend on a volume's size, as they were asked for. They give its figures at any other size."""

    inodes: int | InodeRule = InodeRule.DEFAULT
    evict_at: int | Fraction | None = None  # bytes, or a share


@dataclass(frozen=True, slots=True)
class Spec:
    """What a volume is, with every default filled in. Only growth changes it."""

    fs_type: FsType
    size: int
    inodes: int | None  # None for XFS, which has no exact cap
    mode: int = 0o777
    noexec: bool = False
    crash_safe: bool = True
    evict_at: int | None = None
    asked: Asked | None = field(default=None, compare=False)  # None for a volume of 0.1.0, whose figures stay
    nosuid: bool = True
    nodev: bool = True
    uid: int = 0  # of the root
    gid: int = 0  # likewise, where the pod has no fsGroup
    reserve: bool = True
    max_bandwidth: int | None = None  # bytes a second
    max_iops: int | None = None

    @property
    def medium(self) -> Medium:
        return self.fs_type.medium

    @property
    def limits_io(self) -> bool:
        return bool(self.max_bandwidth or self.max_iops)

    @property
    def evict_share(self) -> Fraction | None:
        """`evict_at` as a share, if it was asked for as one."""
        return self.asked.evict_at if self.asked and isinstance(self.asked.evict_at, Fraction) else None


@dataclass(frozen=True, slots=True)
class Publication:
    """One place where a volume is offered to a pod."""

    target: str
    read_only: bool = False
    access: Access = Access.WRITER
    flags: tuple[str, ...] = ()
    pod: PodRef | None = None
    name: str = ""  # for an inline volume its name in the pod, for a claim that of its PersistentVolume


@dataclass(frozen=True, slots=True)
class Growth:
    """The figures that a volume will have once it has grown."""

    size: int
    inodes: int | None
    evict_at: int | None
    charge: int
    withheld_blocks: int = 0
    image_size: int | None = None
    blocks_before: int = 0  # of the file system; while it has no more, the growth can be undone


@dataclass(frozen=True, slots=True)
class Volume:
    """All that is stored about a volume. An inline volume has exactly one publication."""

    id: str
    kind: Kind
    spec: Spec
    request_digest: str  # of the attributes and fsType as they were typed
    charge: int  # what it takes from its medium's budget
    group: int | None = None  # the fsGroup that its root was given
    withheld_blocks: int = 0
    publications: tuple[Publication, ...] = ()
    image_size: int | None = None  # both None for Memory, and for a volume of 0.1.0
    sector_size: int | None = None
    growth: Growth | None = None  # begun, and not finished

    def grown(self) -> "Volume":
        if (to := self.growth) is None:
            return self
        spec = replace(self.spec, size=to.size, inodes=to.inodes, evict_at=to.evict_at)
        return replace(
            self, spec=spec, charge=to.charge, withheld_blocks=to.withheld_blocks, image_size=to.image_size, growth=None
        )

    @property
    def root_gid(self) -> int:
        return self.spec.gid if self.group is None else self.group


@dataclass(frozen=True, slots=True)
class PublishRequest:
    volume_id: str
    publication: Publication
    inline: bool
    attributes: Mapping[str, str]
    fs_type: str = ""
    group: int | None = None


@dataclass(frozen=True, slots=True)
class ClaimRequest:
    name: str
    parameters: Mapping[str, str]
    fs_type: str = ""
    required: int = 0  # 0 leaves that end of the range open
    limit: int = 0


@dataclass(frozen=True, slots=True)
class Usage:
    capacity: int
    used: int
    available: int
    inodes: int
    inodes_used: int


@dataclass(frozen=True, slots=True)
class Peak:
    """The highest readings of a volume, which need not be of one moment."""

    used: int
    inodes_used: int


@dataclass(frozen=True, slots=True)
class Ending:
    """A volume as one of its pods left it."""

    spec: Spec
    publication: Publication
    usage: Usage | None  # None if it was unmounted, as after a reboot, or did not answer
    peak: Peak


@dataclass(frozen=True, slots=True)
class Traffic:
    """Between a Disk volume and the node's disk, since it was mounted."""

    reads: int
    read_bytes: int
    writes: int
    written_bytes: int


@dataclass(frozen=True, slots=True)
class DiskRoom:
    """The node's disk budget, and the file system that holds the images."""

    budget: int
    reserved: int  # the charges of all disk volumes
    claimed: int  # the part of `reserved` that belongs to claims
    free: int
    floor: int
    inline_images: int  # what the images of reserved inline volumes occupy
    usable: bool = True  # False on a node that cannot make Disk volumes
    owed: int = 0  # the part of `free` that volumes were promised or have accepted data for
    set_aside: int = 0
    floor_is_too_low: bool = False  # to keep volumes clear of kubelet's default eviction threshold

    @property
    def left(self) -> int:
        """For new volumes. Negative below the floor, which returned space refills first, unless some is set aside."""
        above = self.free - self.owed - self.floor
        return self.set_aside + max(0, above) if self.set_aside else above


@dataclass(frozen=True, slots=True)
class MemoryCeiling:
    """The most that a pod's Memory volume may hold."""

    size: int
    reason: str  # what sets it, such as "the pod's memory limit"


class PodAdvisor(Protocol):
    """What the lifecycle asks of, and tells, a layer that can see the pod."""

    def memory_ceiling(self, pod: PodRef) -> MemoryCeiling:
        """Answer within a few seconds, or raise `Unavailable`."""

    def kubelet_version(self, patience: float) -> tuple[int, int] | None:
        """As last read. If the node has never been read, wait that many seconds for it, and else give None."""

    def published(self, volume: Volume, asked: int | None, cut_to: MemoryCeiling | None) -> None:
        """Note a new inline volume, and the ceiling if that cut down the size asked for. Never blocks or raises."""


class VolumeSource(Protocol):
    """A read-only view of the node's volumes, safe to use from any thread."""

    def volumes(self) -> Sequence[Volume]:
        """Every finished volume. Does no I/O."""

    def usage(self, volumes: Sequence[Volume]) -> Mapping[str, Usage]:
        """Fresh counters by volume id. A volume that is unmounted, broken or hung is left out."""

    def faults(self, volumes: Sequence[Volume]) -> Mapping[tuple[str, str], str]:
        """What is wrong, by volume id and target, which is empty for a claim with no pod. Dearer than `usage`."""

    def disk_room(self) -> DiskRoom: ...
