"""What to do about a volume that is nearly full. Growth is offered only where it would be granted, and would help."""

from dataclasses import dataclass

from bulkhead import pod_resources
from bulkhead.model import Kind, Medium
from bulkhead.quantity import format_bytes, quantity_bytes
from bulkhead.report import VolumeReport
from bulkhead.schema import Pod


@dataclass(frozen=True, slots=True)
class Bounds:
    """Those that the pod does not set itself. None is no bound."""

    growth_enabled: bool
    largest: int | None  # of its namespace and the release
    room: int | None  # for more reserved space on its node


def advice(volume: VolumeReport, pod: Pod, bounds: Bounds) -> tuple[str, int | None]:
    """A sentence, and the size to grow it to if that would work."""
    if volume.kind == Kind.CLAIM:
        return "Delete files, or raise its claim's request if its StorageClass allows expansion.", None
    size = 2 * volume.size_bytes
    if bounds.largest is not None and (size := min(size, bounds.largest)) <= volume.size_bytes:
        return "Delete files. It has the largest size that its namespace's max-size and maxVolumeSize allow.", None
    for name, limit in _own_limits(volume, pod).items():
        if limit and limit < size:
            return f"Delete files, or raise {name} of {format_bytes(limit)} in its manifest and replace the pod.", None
    setting = "sizeLimit" if volume.adopted else "size"
    replace = f"Delete files, or raise its {setting} in the manifest and replace the pod."
    if not bounds.growth_enabled:
        return f"{replace} Growing in place is off (growth.enabled).", None
    is_reserved = volume.reserved and volume.medium == Medium.DISK
    if is_reserved and bounds.room is not None and bounds.room < size - volume.size_bytes:
        return f"{replace} Its node has only {format_bytes(bounds.room)} for it to grow into.", None
    return "Delete files, or grow it.", size


def _own_limits(volume: VolumeReport, pod: Pod) -> dict[str, int | None]:
    """Above these the pod is evicted or killed, whatever the volume's size."""
    if volume.medium == Medium.MEMORY:
        memory = pod_resources.memory_limit(pod.spec)
        return {"the pod's memory limit": memory.size if memory else None}
    source = next((each.empty_dir for each in pod.spec.volumes if each.name == volume.volume), None)
    return {
        "its sizeLimit": quantity_bytes(source.size_limit) if source and source.size_limit else None,
        "the pod's ephemeral-storage limit": pod_resources.storage_limit(pod.spec),
    }
