"""What a node's driver serves at /volumes, and `kubectl bulkhead` reads. Sizes are bytes.

The plugin and the drivers of one cluster can be of different releases, so a field that is added needs a default.
"""

from msgspec import Struct

from bulkhead.model import Kind, Medium

ROUTE = "/volumes"

# How both doctors explain `unsafe_journal`.
UNSAFE_JOURNAL = "mounted by release 0.2.0 with data=writeback, so a crash of the node can damage fsynced files"
# And `min_free_too_low`.
LOW_MIN_FREE = (
    "minFree lets volumes take kubelet's disk to where it evicts other pods, by default at 15% free; "
    "set it to at least 16%, unless kubelet's thresholds are lower"
)


def kind_shown(kind: str, medium: str | None, *, reserved: bool, adopted: bool) -> str:
    """For the column KIND of both commands' tables."""
    if kind == Kind.LAYER:
        return kind
    return "adopted" if adopted else "unreserved" if medium == Medium.DISK and not reserved else kind


class VolumeReport(Struct, rename="camel", kw_only=True):
    """One for each pod that uses a volume, or one with no pod."""

    namespace: str = ""
    pod: str = ""
    pod_uid: str = ""
    volume: str  # its name in the pod; for a claim that of its PersistentVolume, or its id while no pod uses it
    kind: str
    medium: str
    fs_type: str
    reserved: bool
    size_bytes: int
    peak_bytes: int
    peak_inodes: int
    used_bytes: int | None = None  # these four are None for a volume that is unmounted or does not answer
    available_bytes: int | None = None
    inodes: int | None = None
    inodes_used: int | None = None
    fault: str | None = None
    unsafe_journal: bool = False
    adopted: bool = False


class LayerReport(Struct, rename="camel", kw_only=True):
    """The bounded writable layer of a container's latest run. Its figures include the image's VOLUMEs."""

    namespace: str
    pod: str
    pod_uid: str
    container: str
    running: bool
    fs_type: str
    size_bytes: int
    peak_bytes: int
    peak_inodes: int
    used_bytes: int | None = None  # these four are None for a layer that does not answer
    available_bytes: int | None = None
    inodes: int | None = None
    inodes_used: int | None = None
    fault: str | None = None


class UnboundedLayerReport(Struct, rename="camel", kw_only=True):
    """A running container of a whole-pod namespace that can write without a ceiling."""

    namespace: str
    pod: str
    pod_uid: str
    container: str
    cause: str  # and the fix


class EmptyDirReport(Struct, rename="camel", kw_only=True):
    namespace: str
    pod: str
    pod_uid: str
    volume: str
    medium: str
    used_bytes: int
    inodes_used: int
    peak_bytes: int  # since the driver started


class DiskReport(Struct, rename="camel", kw_only=True):
    usable: bool
    budget_bytes: int
    reserved_bytes: int
    room_bytes: int
    set_aside_bytes: int
    held_volumes: int
    damaged_volumes: int
    volumes_short_of_room: int
    min_free_too_low: bool = False
    on_kubelets_disk: bool = True


class NodeReport(Struct, rename="camel", kw_only=True):
    node: str
    version: str
    volumes: list[VolumeReport]
    disk: DiskReport | None = None  # None if the data dir cannot be read
    empty_dirs: list[EmptyDirReport] | None = None  # None unless they are watched, and kubelet answers
    kubelet_summary_available: bool = False
    layout_fault: str | None = None  # why no emptyDir can be adopted on this node
    layers: list[LayerReport] = []
    unbounded_layers: list[UnboundedLayerReport] = []
    layers_fault: str | None = None  # why no layer can be bounded on this node, where they are to be
