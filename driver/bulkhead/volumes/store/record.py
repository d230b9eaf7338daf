"""The stored form of a volume. docs/storage-format.md describes it, and every later release must read it."""

import msgspec

from bulkhead.model import Kind, Volume

FORMAT = 1


class Unreadable(Exception):
    """The message completes "its record ..."."""


class _Header(msgspec.Struct):
    format: int


def encode(volume: Volume) -> bytes:
    return msgspec.json.encode({"format": FORMAT, **msgspec.to_builtins(volume)}) + b"\n"


def decode(data: bytes) -> Volume:
    try:
        if (found := msgspec.json.decode(data, type=_Header).format) > FORMAT:
            raise Unreadable(f"has format {found}, which needs a newer Bulkhead")
        volume = msgspec.json.decode(data, type=Volume)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise Unreadable("is torn or malformed") from None
    if volume.spec.size <= 0 or (volume.kind is Kind.INLINE and len(volume.publications) != 1):
        raise Unreadable("is torn or malformed")
    return volume
