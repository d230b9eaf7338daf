"""The rules that give an inline volume its size."""

from bulkhead.adoption import just_below
from bulkhead.errors import InvalidRequest, OutOfRange
from bulkhead.model import BLOCK, LARGEST_UNRESERVED_SIZE, Medium, Record
from bulkhead.quantity import format_bytes, round_down, round_up
from bulkhead.volumes.request.attributes import SMALLEST_SIZE, Attributes, too_small
from bulkhead.volumes.request.values import SIZE, SIZE_IN_BYTES, refusal

GIVE_A_SIZE = f'set {SIZE_IN_BYTES} (bytes, such as "1073741824") or {SIZE} (such as 1Gi) under volumeAttributes'


def size_asked(attributes: Attributes, default_disk_size: int | None, largest: int | None) -> int | None:
    """None only for Memory, which can take its size from the pod."""
    size = attributes.size
    if size is None and attributes.fs_type.medium is Medium.DISK:
        if default_disk_size is None:
            raise InvalidRequest(f"a Disk volume needs a size; {GIVE_A_SIZE}")
        size = round_up(default_disk_size)
        if size < SMALLEST_SIZE[attributes.fs_type]:
            raise InvalidRequest(f"the node's default size of {format_bytes(size)} {too_small(attributes.fs_type)}")
    if size is not None:
        attributes.check_against(size)
        check_largest(size, largest)
    return size


def check_reservation(attributes: Attributes, *, allow_unreserved: bool) -> None:
    if not (attributes.reserve or allow_unreserved):
        fix = "remove it, or have --allow-unreserved (chart value unreserved.enabled) turned on"
        raise refusal("reserve", "false", f"is not allowed on this node; {fix}")


def check_largest(size: int, largest: int | None) -> None:
    if largest is not None and size > largest:
        most = round_down(largest)
        raise OutOfRange(
            f"{size} bytes ({format_bytes(size)}) is above this node's largest volume size; "
            f"ask for at most {most} ({format_bytes(most)}), "
            "or have --max-volume-size (chart value maxVolumeSize) raised"
        )


def check_growth(record: Record, size: int, largest: int | None) -> None:
    if record.adopted and (limit := record.adopted.evicted_above) and size > just_below(limit):
        raise OutOfRange(
            f"kubelet evicts the pod once the volume holds more than {format_bytes(limit)}, its sizeLimit or the pod's "
            "ephemeral-storage limit; raise that in the manifest, and replace the pod"
        )
    check_largest(size, largest)
    if not record.spec.reserve and size > LARGEST_UNRESERVED_SIZE:
        raise OutOfRange(f"an unreserved volume has at most {format_bytes(LARGEST_UNRESERVED_SIZE)}; ask for less")


def memory_size(asked: int | None, ceiling: int, largest: int | None) -> int:
    most = max(BLOCK, round_up(ceiling))
    return min(most, asked or round_down(largest or most))
