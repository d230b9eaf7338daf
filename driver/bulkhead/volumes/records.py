"""The stored form of a volume. docs/storage-format.md describes it, and every later release must read it."""

import json
from dataclasses import asdict
from typing import Any, TypeVar

from bulkhead.model import Access, FsType, Kind, PodRef, Publication, Spec, Volume

FORMAT = 1

_T = TypeVar("_T")


class Unreadable(Exception):
    """The message completes "its record ..."."""


def encode(volume: Volume) -> bytes:
    return json.dumps({"format": FORMAT, **asdict(volume)}, separators=(",", ":")).encode() + b"\n"


def decode(data: bytes) -> Volume:
    try:
        fields = json.loads(data)
        if _typed(fields["format"], int) > FORMAT:
            raise Unreadable(f"has format {fields['format']}, which needs a newer Bulkhead")
        volume = _volume(fields)
    except (ValueError, LookupError, TypeError, RecursionError):
        raise Unreadable("is torn or malformed") from None
    if volume.spec.size <= 0 or (volume.kind is Kind.INLINE and len(volume.publications) != 1):
        raise Unreadable("is torn or malformed")
    return volume


def _volume(fields: Any) -> Volume:
    spec = fields["spec"]
    return Volume(
        id=_typed(fields["id"], str),
        kind=Kind(fields["kind"]),
        spec=Spec(
            fs_type=FsType(spec["fs_type"]),
            size=_typed(spec["size"], int),
            inodes=_optional(spec["inodes"]),
            mode=_typed(spec["mode"], int),
            noexec=_typed(spec["noexec"], bool),
            crash_safe=_typed(spec["crash_safe"], bool),
            evict_at=_optional(spec["evict_at"]),
        ),
        request_digest=_typed(fields["request_digest"], str),
        charge=_typed(fields["charge"], int),
        group=_optional(fields["group"]),
        withheld_blocks=_typed(fields["withheld_blocks"], int),
        publications=tuple(map(_publication, fields["publications"])),
    )


def _publication(fields: Any) -> Publication:
    pod = fields["pod"]
    return Publication(
        target=_typed(fields["target"], str),
        read_only=_typed(fields["read_only"], bool),
        access=Access(fields["access"]),
        flags=tuple(_typed(flag, str) for flag in fields["flags"]),
        pod=None if pod is None else PodRef(*(_typed(pod[key], str) for key in ("namespace", "name", "uid"))),
        name=_typed(fields["name"], str),
    )


def _typed(value: object, kind: type[_T]) -> _T:
    if not isinstance(value, kind):
        raise TypeError(value)
    return value


def _optional(value: object) -> int | None:
    return None if value is None else _typed(value, int)
