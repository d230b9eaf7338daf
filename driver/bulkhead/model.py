"""The frozen values that the layers share. Sizes are bytes."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from fractions import Fraction
from pathlib import Path

KIB = 1024
MIB = 1024 * KIB
GIB = 1024 * MIB
BLOCK = 4 * KIB

DEFAULT_DRIVER_NAME = "bulkhead.csi"

# The kernel keeps a description of each of a volume's block groups in memory, however little it holds.
LARGEST_UNRESERVED_SIZE = 4096 * GIB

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
    LAYER = "layer"  # a container's writable layer; lives until the container is removed or its pod ends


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
class ScalingRules:
    """The attributes `inodes` and `evictAt` as they were asked for. They give a volume's figures at any size."""

    inodes: int | InodeRule = InodeRule.DEFAULT
    evict_at: int | Fraction | None = None  # bytes, or a share


@dataclass(frozen=True, slots=True)
class Spec:
    """What a volume is, with every default filled in. Only growth changes it."""

    fs_type: FsType
    size: int
    inodes: int | None  # None for XFS, which has no exact cap
    mode: int = 0o777
    uid: int = 0  # the owner of its root directory
    gid: int = 0  # the group of that directory, where the pod has no fsGroup
    noexec: bool = False
    nosuid: bool = True
    nodev: bool = True
    crash_safe: bool = True
    reserve: bool = True  # False makes a thin volume, which users know as unreserved
    evict_at: int | None = None
    max_bandwidth: int | None = None  # bytes a second
    max_iops: int | None = None
    clones: bool = True  # False keeps thin XFS from cloning files
    asked: ScalingRules | None = field(default=None, compare=False)  # None for a volume of 0.1.0, whose figures stay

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
class Adopted:
    """Marks a volume on an emptyDir or a writable layer. Kubelet measures it, and evicts its pod, as it did before."""

    gate: str  # the id of the volume whose publish mounts it
    evicted_above: int | None  # the limit that the pod's author declared


@dataclass(frozen=True, slots=True)
class LayerCeiling:
    container: str  # empty for every debug container
    size: int
    evicted_above: int | None
    clones: bool
    read_only: bool  # the container needs a layer only if its image has a VOLUME
    restarts: bool = True  # kubelet may start the container again, so a spare layer is kept for it


class Stage(StrEnum):
    SPARE = "spare"  # made ahead, for a container that does not exist yet
    ATTACHED = "attached"  # mounted on a container's snapshot
    RUNNING = "running"  # the container was seen to use it
    EXITED = "exited"


@dataclass(frozen=True, slots=True)
class Layer:
    """From the stage `ATTACHED` on, its record has one publication, whose target is the snapshot's directory."""

    pod: PodRef
    container: str
    stage: Stage = Stage.SPARE
    container_id: str = ""
    attached_at: float = 0  # tells the latest of a container's runs
    keeps_min_free: bool = False  # it takes from kubelet's disk, while kubelet puts it down to the images' disk


@dataclass(frozen=True, slots=True)
class ContainerRef:
    """One run of a container. Each restart has another id."""

    pod_uid: str
    name: str
    id: str


@dataclass(frozen=True, slots=True)
class RuntimePaths:
    nri_socket: Path
    containerd_socket: Path
    containerd_root: Path


@dataclass(frozen=True, slots=True)
class Record:
    """All that is stored about a volume. An inline volume has exactly one publication."""

    id: str
    kind: Kind
    spec: Spec
    request_digest: str  # of the attributes and fsType as they were typed
    charge: int  # what it takes from its medium's budget
    group: int | None = None  # the fsGroup that its root was given
    publications: tuple[Publication, ...] = ()
    withheld_blocks: int = 0  # the free blocks beyond its size, which nobody may use
    image_size: int | None = None  # both None for Memory, and for a volume of 0.1.0
    sector_size: int | None = None
    growth: Growth | None = None  # begun, and not finished
    adopted: Adopted | None = None
    covers: tuple[str, ...] | None = None  # for a gate, the names of the emptyDirs that were adopted through it
    layer_ceilings: tuple[LayerCeiling, ...] = ()  # for the gate of a whole-pod namespace
    layer: Layer | None = None

    @property
    def limit(self) -> int:
        """The most that it can hold and keep: its size, or the lower limit at which kubelet evicts its pod."""
        return min(self.spec.size, (self.adopted and self.adopted.evicted_above) or self.spec.size)

    @property
    def is_gate(self) -> bool:
        return self.covers is not None

    @property
    def is_spare_layer(self) -> bool:
        return self.layer is not None and self.layer.stage is Stage.SPARE

    @property
    def is_reported(self) -> bool:
        """A gate holds nothing, and a layer counts as bounded only once its container was seen to use it."""
        return not self.is_gate and (self.layer is None or self.layer.stage in (Stage.RUNNING, Stage.EXITED))

    @property
    def may_cause_pressure(self) -> bool:
        """Whether kubelet would blame the right pod if this volume filled the data dir's disk."""
        return self.adopted is not None and not (self.layer and self.layer.keeps_min_free)

    def grown(self) -> "Record":
        """The record as it will be once its growth is finished."""
        if (to := self.growth) is None:
            return self
        spec = replace(self.spec, size=to.size, inodes=to.inodes, evict_at=to.evict_at)
        return replace(
            self, spec=spec, charge=to.charge, withheld_blocks=to.withheld_blocks, image_size=to.image_size, growth=None
        )

    @property
    def pod(self) -> PodRef | None:
        """The one pod of an inline volume, if kubelet named it. None for a claim or a layer."""
        return self.publications[0].pod if self.kind is Kind.INLINE else None

    @property
    def owning_pod(self) -> PodRef | None:
        """The pod of an inline volume or a layer. None for a claim."""
        return self.layer.pod if self.layer else self.pod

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
class MemoryCeiling:
    """The most that a pod's Memory volume may hold."""

    size: int
    reason: str  # what sets it, such as "the pod's memory limit"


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
class Traffic:
    """Between a Disk volume and the node's disk, since it was mounted."""

    reads: int
    read_bytes: int
    writes: int
    written_bytes: int
