"""Who holds a node's disk, from kubelet's /stats/summary and the driver's own report. Pure functions.

Kubelet counts each pod's emptyDirs, layers and logs, bounded or not. The driver's figure for one that it bounds is
fresher, and replaces kubelet's. Kubelet does not count inline volumes and claims, so those are added.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from enum import StrEnum

from msgspec import Struct, field

from bulkhead.model import MIB, Kind, Medium
from bulkhead.quantity import format_bytes
from bulkhead.report import LayerReport, VolumeReport
from bulkhead.schema import Identity, Object

NOTABLE = MIB  # a pod that holds less is not worth naming


class Figure(Object):
    """Of a directory or a file system. The capacity and the available bytes are always the whole file system's."""

    name: str = ""
    time: datetime | None = None
    used_bytes: int | None = None
    available_bytes: int | None = None
    capacity_bytes: int | None = None
    pvc_ref: Object | None = None


class ContainerStats(Object):
    name: str = ""
    start_time: datetime | None = None
    rootfs: Figure | None = None
    logs: Figure | None = None


class PodStats(Object):
    pod_ref: Identity
    start_time: datetime | None = None
    containers: list[ContainerStats] | None = None
    volume: list[Figure] | None = None
    total: Figure | None = field(name="ephemeral-storage", default=None)


class RuntimeStats(Object):
    image_fs: Figure | None = None
    container_fs: Figure | None = None  # where the layers are; with the images if it is not given


class NodeStats(Object):
    fs: Figure = field(default_factory=Figure)
    runtime: RuntimeStats = field(default_factory=RuntimeStats)


class Summary(Object):
    node: NodeStats = field(default_factory=NodeStats)
    pods: list[PodStats] | None = None


class Use(StrEnum):
    VOLUME = "volume"  # an inline volume or a claim of the driver's
    EMPTY_DIR = "emptyDir"  # or another directory that kubelet counts, such as a ConfigMap's
    LAYER = "layer"
    LOGS = "logs"


class Part(Struct, frozen=True, gc=False):
    use: Use
    name: str  # of the volume or container; empty for what kubelet counts and does not name
    held: int  # a reserved volume holds its whole size
    ceiling: int | None = None
    measured_at: float | None = None  # by the node's clock; None for a figure of the driver's, which is of this moment
    started_at: float | None = None
    elsewhere: bool = False  # on the runtime's own disk, or on the data dir's

    @property
    def on_image_disk(self) -> bool:
        """What has a ceiling is in the data dir."""
        return self.elsewhere and self.ceiling is None


class Holder(Struct, frozen=True, gc=False):
    """A pod, or with no name the claims that no pod uses."""

    namespace: str
    pod: str
    parts: tuple[Part, ...]

    @property
    def held(self) -> int:
        """Of kubelet's disk."""
        return sum(part.held for part in self.parts if not part.elsewhere)


class NodeDisk(Struct, frozen=True, gc=False):
    fs: Figure  # kubelet's
    image_fs: Figure | None  # None unless the images have a disk of their own
    images: int | None  # on whichever disk
    holders: list[Holder]  # largest first

    @property
    def unaccounted(self) -> int | None:
        """What is neither a pod's nor an image: the system, hostPath volumes, and files that are deleted but open."""
        if self.fs.used_bytes is None:
            return None
        images = 0 if self.image_fs else self.images or 0
        return max(0, self.fs.used_bytes - images - sum(holder.held for holder in self.holders))


def node_disk(
    summary: Summary,
    volumes: Iterable[VolumeReport] = (),
    layers: Iterable[LayerReport] = (),
    *,
    images_include_layers: bool = True,
    data_dir_elsewhere: bool = False,
) -> NodeDisk:
    """`volumes` and `layers` are the driver's. containerd counts the layers among its images, and CRI-O does not."""
    fs, runtime = summary.node.fs, summary.node.runtime
    layers_elsewhere = _is_another_disk(runtime.container_fs or runtime.image_fs, fs)
    parts = _driver_parts(volumes, layers, data_dir_elsewhere)
    for pod in summary.pods or ():
        own = parts[pod.pod_ref.namespace, pod.pod_ref.name]
        own += list(_kubelet_parts(pod, fs, {(part.use, part.name) for part in own}, layers_elsewhere))
    holders = [Holder(*name, tuple(own)) for name, own in parts.items() if own]
    holders.sort(key=lambda holder: (-holder.held, holder.namespace, holder.pod))
    images = runtime.image_fs.used_bytes if runtime.image_fs else None
    if images and images_include_layers and not _is_another_disk(runtime.container_fs, runtime.image_fs):
        roots = (each.rootfs for pod in summary.pods or () for each in pod.containers or () if each.rootfs)
        images = max(0, images - sum(root.used_bytes or 0 for root in roots))
    return NodeDisk(fs, runtime.image_fs if _is_another_disk(runtime.image_fs, fs) else None, images, holders)


def largest_holders(disk: NodeDisk, namespace: str | None = None, most: int = 3) -> str:
    """A sentence, or nothing if nothing is known. With a `namespace`, the pods of all others are one unnamed sum."""
    named = [each for each in disk.holders if namespace in (None, each.namespace)]
    others = sum(each.held for each in disk.holders) - sum(each.held for each in named)
    found = [(each.held, _described(each, with_namespace=namespace is None)) for each in named[:most]]
    sums = {
        "pods of other namespaces": others,
        "images": 0 if disk.image_fs else disk.images or 0,
        "other files of the node": disk.unaccounted or 0,
    }
    # However large the sums are, they do not push the pods out: those are what somebody can act on.
    found += [(held, f"{name} ({format_bytes(held)})") for name, held in sums.items()]
    phrases = [phrase for held, phrase in sorted(found, key=lambda pair: -pair[0]) if held >= NOTABLE]
    return f"The largest holders of the disk are {_listed(phrases)}." if phrases else ""


def place_of(part: Part) -> str:
    """Such as `emptyDir "cache"`."""
    if part.use in (Use.LAYER, Use.LOGS):
        return f'the {"writable layer" if part.use is Use.LAYER else "logs"} of container "{part.name}"'
    return f'{part.use} "{part.name}"' if part.name else "emptyDirs"


def _described(holder: Holder, *, with_namespace: bool) -> str:
    if not holder.pod:
        return f"claims that no pod uses ({format_bytes(holder.held)})"
    largest = max(holder.parts, key=lambda part: 0 if part.elsewhere else part.held)
    where = f", mostly in {place_of(largest)}" if 2 * largest.held > holder.held else ""
    return f"pod {holder.namespace + '/' if with_namespace else ''}{holder.pod} ({format_bytes(holder.held)}{where})"


def _listed(phrases: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(phrases[:-1]), phrases[-1])))


def _driver_parts(
    volumes: Iterable[VolumeReport], layers: Iterable[LayerReport], elsewhere: bool
) -> defaultdict[tuple[str, str], list[Part]]:
    """All of these are in the data dir, wherever the runtime keeps its own layers."""
    parts, claims = defaultdict(list), set()
    for volume in volumes:
        held = volume.size_bytes if volume.reserved else volume.used_bytes
        if volume.medium != Medium.DISK or held is None:
            continue
        if volume.kind == Kind.CLAIM:  # several pods can use one, and it counts for the first
            if volume.volume in claims:
                continue
            claims.add(volume.volume)
        use = Use.EMPTY_DIR if volume.adopted else Use.VOLUME
        parts[volume.namespace, volume.pod].append(
            Part(use, volume.volume, held, volume.size_bytes, elsewhere=elsewhere)
        )
    for layer in layers:
        if layer.used_bytes is not None:
            part = Part(Use.LAYER, layer.container, layer.used_bytes, layer.size_bytes, elsewhere=elsewhere)
            parts[layer.namespace, layer.pod].append(part)
    return parts


def _kubelet_parts(pod: PodStats, fs: Figure, known: set[tuple[Use, str]], layers_elsewhere: bool) -> Iterator[Part]:
    """The summary does not say what kind a volume is, but the pod's total has only those that kubelet counts."""
    rest = (pod.total.used_bytes or 0) if pod.total else 0
    for container in pod.containers or ():
        for use, figure in ((Use.LAYER, container.rootfs), (Use.LOGS, container.logs)):
            if figure and (used := figure.used_bytes) is not None:
                rest -= used
                if (use, container.name) not in known:
                    started = _seconds(container.start_time if use is Use.LAYER else pod.start_time)
                    elsewhere = layers_elsewhere and use is Use.LAYER
                    yield Part(use, container.name, used, None, _seconds(figure.time) or 0, started, elsewhere)
    started, unplaced = _seconds(pod.start_time), []
    for figure in sorted(pod.volume or (), key=lambda it: -(it.used_bytes or 0)):
        used = figure.used_bytes or 0
        if (Use.EMPTY_DIR, figure.name) in known:
            rest -= used
        elif not figure.pvc_ref and (Use.VOLUME, figure.name) not in known:
            unplaced.append(figure)
    # Those on kubelet's own file system come first. Of the others an adopted one is in the total, and a tmpfs is not.
    for figure in sorted(unplaced, key=lambda it: it.capacity_bytes != fs.capacity_bytes):
        used = figure.used_bytes or 0
        if used <= rest and (figure.capacity_bytes == fs.capacity_bytes or used >= NOTABLE):
            rest -= used
            yield Part(Use.EMPTY_DIR, figure.name, used, None, _seconds(figure.time) or 0, started)
    if pod.total and rest >= NOTABLE:
        yield Part(Use.EMPTY_DIR, "", rest, None, _seconds(pod.total.time) or 0, started)


def _is_another_disk(one: Figure | None, other: Figure | None) -> bool:
    """The summary names no device. Two readings of one disk can be moments apart, so their free space may differ."""
    if not (one and other and one.capacity_bytes and other.capacity_bytes):
        return False
    apart = abs((one.available_bytes or 0) - (other.available_bytes or 0))
    return one.capacity_bytes != other.capacity_bytes or apart > one.capacity_bytes // 10


def _seconds(time: datetime | None) -> float | None:
    return time.timestamp() if time else None
