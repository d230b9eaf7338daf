"""The stored form of a volume. README.md in this directory describes it, and every later release must read it.

The types here are the format, so the model can change without changing what is on disk. A reader ignores the fields
that it does not know. A new field therefore needs a new format only if a release that ignored it would do harm.
"""

from fractions import Fraction

import msgspec
from msgspec import Struct
from msgspec.structs import asdict

from bulkhead.model import (
    Access,
    Adopted,
    FsType,
    Growth,
    InodeRule,
    Kind,
    Layer,
    LayerCeiling,
    Publication,
    Record,
    ScalingRules,
    Spec,
    Stage,
)

FORMAT = 3  # the newest that this release reads


class Unreadable(Exception):
    """A record that cannot be used. The message is a sentence that lacks its subject, such as "is missing"."""


class _Header(Struct):
    format: int


class _Spec(Struct):
    fs_type: FsType
    size: int
    inodes: int | None
    mode: int = 0o777
    noexec: bool = False
    crash_safe: bool = True
    evict_at: int | None = None


class _Additions(Struct, omit_defaults=True):
    """What format 2 adds to the spec. Release 0.1.0 would mount a volume that has any of these wrongly."""

    nosuid: bool = True
    nodev: bool = True
    uid: int = 0
    gid: int = 0
    reserve: bool = True
    max_bandwidth: int | None = None
    max_iops: int | None = None
    clones: bool = True  # False only for an adopted volume, and so in format 3


class _Growth(Struct):
    """Only in format 2: release 0.1.0 would mount a half-grown volume with no exact bound."""

    size: int
    inodes: int | None
    evict_at: int | None
    charge: int
    withheld_blocks: int
    image_size: int | None
    blocks_before: int


class _Adopted(Struct):
    gate: str
    evicted_above: int | None


class _Asked(Struct):
    inodes: int | InodeRule
    evict_at_bytes: int | None
    evict_at_share: tuple[int, int] | None  # numerator and denominator


class _Pod(Struct):
    namespace: str
    name: str
    uid: str


class _Publication(Struct):
    target: str
    read_only: bool = False
    access: Access = Access.WRITER
    flags: tuple[str, ...] = ()
    pod: _Pod | None = None
    name: str = ""


class _LayerCeiling(Struct, omit_defaults=True):
    container: str
    size: int
    evicted_above: int | None
    clones: bool
    read_only: bool
    restarts: bool = True


class _Layer(Struct):
    pod: _Pod
    container: str
    stage: Stage
    container_id: str
    attached_at: float
    keeps_min_free: bool


class _Record(_Header, omit_defaults=True):
    id: str
    kind: Kind
    spec: _Spec
    request_digest: str
    charge: int
    group: int | None
    withheld_blocks: int
    publications: tuple[_Publication, ...]
    # Release 0.1.0 neither writes nor needs these.
    asked: _Asked | None = None
    image_size: int | None = None
    sector_size: int | None = None
    additions: _Additions | None = None
    growth: _Growth | None = None
    # Only in format 3: release 0.2.0 knows neither a gate nor what it covers.
    adopted: _Adopted | None = None
    covers: tuple[str, ...] | None = None
    layer_ceilings: tuple[_LayerCeiling, ...] = ()
    layer: _Layer | None = None


def encode(record: Record) -> bytes:
    additions = msgspec.convert(record.spec, _Additions, from_attributes=True)
    needs_additions = additions != _Additions()
    # Release 0.2.0 would take all that the limit of such a volume withholds for data.
    is_thin_xfs = record.spec.fs_type is FsType.XFS and not record.spec.reserve
    stored = _Record(
        format=3 if is_thin_xfs or record.adopted or record.is_gate else 2 if needs_additions or record.growth else 1,
        id=record.id,
        kind=record.kind,
        spec=msgspec.convert(record.spec, _Spec, from_attributes=True),
        request_digest=record.request_digest,
        charge=record.charge,
        group=record.group,
        withheld_blocks=record.withheld_blocks,
        publications=msgspec.convert(record.publications, tuple[_Publication, ...], from_attributes=True),
        asked=_stored(record.spec.asked) if record.spec.asked else None,
        image_size=record.image_size,
        sector_size=record.sector_size,
        additions=additions if needs_additions else None,
        growth=msgspec.convert(record.growth, _Growth, from_attributes=True) if record.growth else None,
        adopted=msgspec.convert(record.adopted, _Adopted, from_attributes=True) if record.adopted else None,
        covers=record.covers,
        layer_ceilings=msgspec.convert(record.layer_ceilings, tuple[_LayerCeiling, ...], from_attributes=True),
        layer=msgspec.convert(record.layer, _Layer, from_attributes=True) if record.layer else None,
    )
    return msgspec.json.encode(stored) + b"\n"


def decode(data: bytes) -> Record:
    try:
        if (found := msgspec.json.decode(data, type=_Header).format) > FORMAT:
            raise Unreadable(f"has format {found}, which needs a newer Bulkhead")
        stored = msgspec.json.decode(data, type=_Record)
        asked = _loaded(stored.asked) if stored.asked else None
    except (msgspec.DecodeError, UnicodeError, RecursionError, ZeroDivisionError):
        raise Unreadable("is torn or malformed") from None
    if stored.spec.size <= 0 or (stored.kind is Kind.INLINE and len(stored.publications) != 1):
        raise Unreadable("is torn or malformed")
    return Record(
        id=stored.id,
        kind=stored.kind,
        spec=Spec(**asdict(stored.spec), **asdict(stored.additions or _Additions()), asked=asked),
        request_digest=stored.request_digest,
        charge=stored.charge,
        group=stored.group,
        withheld_blocks=stored.withheld_blocks,
        publications=msgspec.convert(stored.publications, tuple[Publication, ...], from_attributes=True),
        image_size=stored.image_size,
        sector_size=stored.sector_size,
        growth=Growth(**asdict(stored.growth)) if stored.growth else None,
        adopted=Adopted(**asdict(stored.adopted)) if stored.adopted else None,
        covers=stored.covers,
        layer_ceilings=tuple(LayerCeiling(**asdict(each)) for each in stored.layer_ceilings),
        layer=msgspec.convert(stored.layer, Layer, from_attributes=True) if stored.layer else None,
    )


def _stored(asked: ScalingRules) -> _Asked:
    if isinstance(asked.evict_at, Fraction):
        return _Asked(asked.inodes, None, asked.evict_at.as_integer_ratio())
    return _Asked(asked.inodes, asked.evict_at, None)


def _loaded(asked: _Asked) -> ScalingRules:
    return ScalingRules(asked.inodes, Fraction(*asked.evict_at_share) if asked.evict_at_share else asked.evict_at_bytes)
