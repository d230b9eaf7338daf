"""What a StorageClass and a capacity range ask for."""

from collections.abc import Mapping

from bulkhead.errors import InvalidRequest, OutOfRange
from bulkhead.model import GIB, FsType, Record
from bulkhead.quantity import MAX_BYTES, round_down, round_up
from bulkhead.volumes.request.attributes import (
    SMALLEST_SIZE,
    Attributes,
    check_bulk,
    parse_attributes,
    request_digest,
    too_small,
)
from bulkhead.volumes.request.values import SIZE, SIZE_IN_BYTES, quote

_FS_TYPE = "csi.storage.k8s.io/fstype"
_DEFAULT_SIZE = GIB


def parse_class(parameters: Mapping[str, str], fs_type: str) -> Attributes:
    check_bulk(parameters)
    for key in (SIZE_IN_BYTES, SIZE):
        if key in parameters:
            raise InvalidRequest(
                f"{key} cannot be set in a StorageClass; remove it, and set the claim's storage request"
            )
    if "evictAt" in parameters:
        raise InvalidRequest("evictAt cannot be set in a StorageClass; remove it, or use an inline volume")
    in_class = parameters.get(_FS_TYPE, "")
    if in_class and fs_type and in_class != fs_type:
        raise InvalidRequest(
            f"{_FS_TYPE} {quote(in_class)} contradicts fs_type {quote(fs_type)}; remove one of the two"
        )
    attributes = parse_attributes(parameters, fs_type or in_class)
    if not attributes.reserve:
        raise InvalidRequest('reserve cannot be "false" in a StorageClass; remove it, or use an inline volume')
    return attributes


def size_in_range(required: int, limit: int, fs_type: FsType) -> int:
    """The smallest size that meets the range. 0 leaves an end open."""
    if required < 0 or limit < 0:
        raise InvalidRequest("capacity_range cannot be negative; give a number of bytes, or 0 for no bound")
    most = round_down(limit or MAX_BYTES)
    size = round_up(required) if required else min(_DEFAULT_SIZE, most)
    if size > most:
        raise OutOfRange(f"no multiple of 4Ki lies from {required} to {limit or MAX_BYTES} bytes; widen the range")
    if (required or size) < SMALLEST_SIZE[fs_type]:
        raise OutOfRange(f"a size of {required or limit} bytes {too_small(fs_type)}")
    return size


def is_of_class(record: Record, parameters: Mapping[str, str]) -> bool:
    fs_type = record.spec.fs_type
    return (
        parameters.get(_FS_TYPE, "") in ("", fs_type) and request_digest(parameters, fs_type) == record.request_digest
    )
