"""Volume attributes and StorageClass parameters. Nothing that a pod's author typed gets past here as text."""

import difflib
import hashlib
import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction

from bulkhead.errors import InvalidRequest
from bulkhead.model import BLOCK, KIB, LARGEST_UNRESERVED_SIZE, MIB, FsType, InodeRule, Medium, ScalingRules, Spec
from bulkhead.quantity import SPACE, format_bytes, round_up
from bulkhead.volumes.request.values import (
    SIZE,
    SIZE_IN_BYTES,
    parse_decimal_bytes,
    parse_quantity,
    parse_share,
    quote,
    refusal,
)

MAX_ATTRIBUTES = 64
MAX_VALUE_BYTES = 4 * KIB

SMALLEST_SIZE = {FsType.TMPFS: BLOCK, FsType.EXT4: MIB, FsType.XFS: 300 * MIB}

MIN_INODES = 16
ALWAYS_ALLOWED_INODES = 256
MAX_INODES = 2**31
# The default, and the least for a reserved Disk volume, whose inode tables take the node's space from the start.
BYTES_PER_INODE = BLOCK
LEAST_BYTES_PER_INODE = KIB

# Below these, writing out what a pod has cached takes so long that it can hardly end.
LEAST_BANDWIDTH = 64 * KIB
FEWEST_IOPS = 10
MAX_OWNER_ID = 2**32 - 2  # the next means "no change" to chown

KEYS = (
    SIZE_IN_BYTES,
    SIZE,
    "medium",
    "inodes",
    "mode",
    "noexec",
    "crashSafe",
    "evictAt",
    "nosuid",
    "nodev",
    "owner",
    "reserve",
    "maxBandwidth",
    "maxIOPS",
)
IGNORED_PREFIXES = ("csi.storage.k8s.io/", "storage.kubernetes.io/")
# What people put among the attributes, with its name in an inline volume and in a StorageClass.
_NOT_ATTRIBUTES = {
    "fs.?type": ("fsType", "`csi.storage.k8s.io/fstype`"),
    "read.?only": ("readOnly", "the mount option `ro`"),
}
_SYNONYMS = {
    "sizelimit": SIZE,
    "capacity": SIZE,
    "storage": SIZE,
    "limit": SIZE,
    "type": "medium",
    "uid": "owner",
    "user": "owner",
    "chown": "owner",
    "bps": "maxBandwidth",
    "throughput": "maxBandwidth",
}


@dataclass(frozen=True, slots=True)
class Attributes:
    """What was asked for, before the node has had its say on the size."""

    fs_type: FsType
    size: int | None
    inodes: int | InodeRule | None
    mode: int
    noexec: bool
    nosuid: bool
    nodev: bool
    crash_safe: bool
    evict_at: int | Fraction | None  # bytes, or a share of the size
    owner: tuple[int, int]
    reserve: bool
    fs_type_is_open: bool  # nothing that was asked for needs ext4, and the node may choose XFS
    max_bandwidth: int | None
    max_iops: int | None

    def check_against(self, size: int) -> None:
        """Refuse what cannot hold for a volume of the size asked for."""
        if not self.reserve and size > LARGEST_UNRESERVED_SIZE:
            largest = format_bytes(LARGEST_UNRESERVED_SIZE)
            raise refusal("reserve", "false", f"allows at most {largest}, not {format_bytes(size)}; lower the size")
        if isinstance(self.inodes, int) and self.inodes > (most := most_inodes(size, self._least_bytes_per_inode)):
            each = format_bytes(self._least_bytes_per_inode)
            problem = f"is more than one per {each} of a {format_bytes(size)} volume; write at most {most}"
            raise refusal("inodes", str(self.inodes), problem)
        if isinstance(self.evict_at, int) and self.evict_at > size:
            problem = f"is above the size of {format_bytes(size)} and could never be reached; write a share such as 90%"
            raise refusal("evictAt", format_bytes(self.evict_at), problem)

    def spec(self, size: int) -> Spec:
        """The volume at its final size. Where that is less than was asked for, its other limits shrink with it."""
        asked = ScalingRules(self.inodes or InodeRule.DEFAULT, self.evict_at)
        inodes, evict_at = _figures(asked, self.fs_type, size, reserve=self.reserve)
        return Spec(
            fs_type=self.fs_type,
            size=size,
            inodes=inodes,
            mode=self.mode,
            noexec=self.noexec,
            crash_safe=self.crash_safe,
            evict_at=evict_at,
            asked=asked,
            nosuid=self.nosuid,
            nodev=self.nodev,
            uid=self.owner[0],
            gid=self.owner[1],
            reserve=self.reserve,
            max_bandwidth=self.max_bandwidth,
            max_iops=self.max_iops,
        )

    @property
    def _least_bytes_per_inode(self) -> int:
        return _least_bytes_per_inode(self.fs_type, reserve=self.reserve)


def figures_at(spec: Spec, size: int) -> tuple[int | None, int | None]:
    """The inodes and `evict_at` of a volume that grows. Where nobody knows what was asked, they stay."""
    if spec.asked is None:
        return spec.inodes, spec.evict_at
    return _figures(spec.asked, spec.fs_type, size, reserve=spec.reserve)


def asked_in(attributes: Mapping[str, str]) -> ScalingRules:
    """From the attributes with which a volume was made."""
    inodes = _inodes(attributes.get("inodes", ""), FsType.EXT4)
    return ScalingRules(inodes or InodeRule.DEFAULT, _evict_at(attributes.get("evictAt", "")))


def _figures(asked: ScalingRules, fs_type: FsType, size: int, *, reserve: bool) -> tuple[int | None, int | None]:
    each = BYTES_PER_INODE if asked.inodes is InodeRule.DEFAULT else _least_bytes_per_inode(fs_type, reserve=reserve)
    inodes = min(most_inodes(size, each), asked.inodes if isinstance(asked.inodes, int) else MAX_INODES)
    evict_at = math.ceil(asked.evict_at * size) if isinstance(asked.evict_at, Fraction) else asked.evict_at
    return None if fs_type is FsType.XFS else inodes, None if evict_at is None else min(evict_at, size)


def _least_bytes_per_inode(fs_type: FsType, *, reserve: bool) -> int:
    return LEAST_BYTES_PER_INODE if fs_type is FsType.TMPFS or not reserve else BYTES_PER_INODE


def most_inodes(size: int, bytes_per_inode: int = BYTES_PER_INODE) -> int:
    return min(max(ALWAYS_ALLOWED_INODES, size // bytes_per_inode), MAX_INODES)


def check_bulk(attributes: Mapping[str, str]) -> None:
    """Refuse oversized input before any work is spent on it."""
    if len(attributes) > MAX_ATTRIBUTES:
        raise InvalidRequest(f"{len(attributes)} attributes are too many; give at most {MAX_ATTRIBUTES}")
    for key, value in attributes.items():
        if len(value.encode()) > MAX_VALUE_BYTES:
            # Not quoted: it may be a token.
            raise InvalidRequest(f"the value of {quote(key)} is too long; give at most {MAX_VALUE_BYTES} bytes")


def request_digest(attributes: Mapping[str, str], fs_type: str) -> str:
    """Equal for a request and its repeats. Leaves out what Kubernetes adds, which may change between them."""
    typed = {key: value for key, value in attributes.items() if not _is_ignored(key)}
    return hashlib.sha256(json.dumps([typed, fs_type], sort_keys=True).encode()).hexdigest()


def parse_attributes(attributes: Mapping[str, str], fs_type: str = "") -> Attributes:
    check_bulk(attributes)
    for key in sorted(attributes):
        if key not in KEYS and not _is_ignored(key):
            raise _unknown_key(key)
    values = {key: attributes.get(key, "").strip(SPACE) for key in KEYS}
    chosen = choose_fs_type(values["medium"], fs_type)
    crash_safe = _boolean("crashSafe", values["crashSafe"], default=True)
    reserve = _boolean("reserve", values["reserve"], default=True)
    if values["crashSafe"] and chosen is not FsType.EXT4:
        raise refusal("crashSafe", values["crashSafe"], f"applies only to Disk with ext4, not to {chosen}; remove it")
    for key in ("reserve", "maxBandwidth", "maxIOPS"):
        if values[key] and chosen is FsType.TMPFS:
            raise refusal(key, values[key], "applies only to Disk, not to Memory; remove it")
    size, inodes = _size(values[SIZE_IN_BYTES], values[SIZE], chosen), _inodes(values["inodes"], chosen)
    return Attributes(
        fs_type=chosen,
        size=size,
        inodes=inodes,
        mode=_mode(values["mode"]),
        noexec=_boolean("noexec", values["noexec"], default=False),
        crash_safe=crash_safe,
        evict_at=_evict_at(values["evictAt"]),
        nosuid=_boolean("nosuid", values["nosuid"], default=True),
        nodev=_boolean("nodev", values["nodev"], default=True),
        owner=_owner(values["owner"]),
        reserve=reserve,
        fs_type_is_open=not reserve and not fs_type.strip(SPACE) and crash_safe and not isinstance(inodes, int),
        max_bandwidth=_bandwidth(values["maxBandwidth"]),
        max_iops=_iops(values["maxIOPS"]),
    )


def adopted_attributes(further: Mapping[str, str]) -> Attributes:
    """Those that make a volume as free as an emptyDir, with the chart's `adopt.attributes` laid over them."""
    return parse_attributes({"nosuid": "false", "nodev": "false", "inodes": "max", **further, "reserve": "false"})


def choose_fs_type(medium: str, fs_type: str) -> FsType:
    wanted = next((known for known in Medium if medium.isascii() and known.lower() == medium.lower()), None)
    if medium and wanted is None:
        raise refusal("medium", medium, "is not a medium; write Disk or Memory")
    if not (fs_type := fs_type.strip(SPACE)):
        return FsType.TMPFS if wanted is Medium.MEMORY else FsType.EXT4
    if fs_type not in tuple(FsType):
        raise refusal("fsType", fs_type, "is not supported; write ext4 or xfs for Disk, or tmpfs for Memory")
    chosen = FsType(fs_type)
    if wanted not in (None, chosen.medium):
        raise refusal("fsType", fs_type, f"contradicts medium {wanted}; remove one of the two")
    return chosen


def too_small(fs_type: FsType) -> str:
    """The refusal of a size below the smallest, to follow the size as it was typed."""
    smallest = SMALLEST_SIZE[fs_type]
    advice = ", or use fsType ext4" if fs_type is FsType.XFS else ""
    return f"is below the smallest size for {fs_type}; ask for at least {smallest} ({format_bytes(smallest)}){advice}"


def _is_ignored(key: str) -> bool:
    return key != SIZE_IN_BYTES and key.startswith(IGNORED_PREFIXES)


def _unknown_key(key: str) -> InvalidRequest:
    folded = key[:64].strip(SPACE).lower()
    for pattern, (inline, in_class) in _NOT_ATTRIBUTES.items():
        if re.search(pattern, folded):
            fix = f"use `{inline}` beside `driver`, outside volumeAttributes, or in a StorageClass {in_class}"
            return InvalidRequest(f"unknown attribute {quote(key)}; {fix}")
    known = {name.lower(): name for name in KEYS} | _SYNONYMS
    nearest = difflib.get_close_matches(folded, known, n=1)
    fix = f"use `{known[nearest[0]]}`" if nearest else f"use one of {', '.join(KEYS)}"
    return InvalidRequest(f"unknown attribute {quote(key)}; {fix}")


def _size(in_bytes: str, quantity: str, fs_type: FsType) -> int | None:
    if in_bytes and quantity:
        raise InvalidRequest(
            f"{SIZE_IN_BYTES} ({quote(in_bytes)}) and {SIZE} ({quote(quantity)}) are both set; keep one"
        )
    if in_bytes:
        key, value, size = SIZE_IN_BYTES, in_bytes, parse_decimal_bytes(SIZE_IN_BYTES, in_bytes)
    elif quantity:
        key, value, size = SIZE, quantity, parse_quantity(SIZE, quantity)
    else:
        return None
    if size < SMALLEST_SIZE[fs_type]:
        raise refusal(key, value, ("counts bytes, and " if value.isdigit() else "") + too_small(fs_type))
    return round_up(size)


def _inodes(value: str, fs_type: FsType) -> int | InodeRule | None:
    if not value:
        return None
    if fs_type is FsType.XFS:
        raise refusal("inodes", value, "cannot be enforced on xfs; remove it, or use fsType ext4")
    if value == InodeRule.MOST:
        return InodeRule.MOST
    if not re.fullmatch(r"[0-9]{1,18}", value) or int(value) < MIN_INODES:
        raise refusal("inodes", value, f'is not a whole number of at least {MIN_INODES}; write one such as "10000"')
    return int(value)


def _mode(value: str) -> int:
    if value and not re.fullmatch(r"0?[0-7]{3,4}", value):
        raise refusal("mode", value, 'is not an octal mode; write one such as "0770" or "1777", in quotes')
    return int(value or "777", 8)


def _owner(value: str) -> tuple[int, int]:
    match = re.fullmatch(r"([0-9]{1,10})(?::([0-9]{1,10}))?", value or "0")
    if match is None or max(int(match[1]), int(match[2] or 0)) > MAX_OWNER_ID:
        raise refusal("owner", value, 'is not a UID or UID:GID; write numbers such as "999" or "999:999", in quotes')
    return int(match[1]), int(match[2] or 0)


def _bandwidth(value: str) -> int | None:
    if not value:
        return None
    if (rate := parse_quantity("maxBandwidth", value.removesuffix("/s"))) < LEAST_BANDWIDTH:
        problem = f"counts bytes a second, and is below {format_bytes(LEAST_BANDWIDTH)}; write one such as 50Mi"
        raise refusal("maxBandwidth", value, problem)
    return rate


def _iops(value: str) -> int | None:
    if value and not (re.fullmatch(r"[0-9]{1,9}", value) and int(value) >= FEWEST_IOPS):
        raise refusal(
            "maxIOPS", value, f'is not a whole number from {FEWEST_IOPS} to 999999999; write one such as "500"'
        )
    return int(value) if value else None


def _boolean(key: str, value: str, *, default: bool) -> bool:
    if value not in ("", "true", "false"):
        raise refusal(key, value, 'is not a boolean; write "true" or "false"')
    return value == "true" if value else default


def _evict_at(value: str) -> int | Fraction | None:
    if not value:
        return None
    if not value.endswith("%"):
        if (size := parse_quantity("evictAt", value)) < BLOCK:
            raise refusal("evictAt", value, "counts bytes, and is below 4Ki; write a share such as 90%, or a quantity")
        return size
    if not (share := parse_share(value)):
        raise refusal("evictAt", value, "is not a share above 0% and up to 100%; write one such as 90%")
    return share
