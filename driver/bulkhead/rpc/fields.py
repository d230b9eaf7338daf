"""Checks of the fields that several calls share, and their conversion to the driver's own values."""

import re
from dataclasses import dataclass
from pathlib import Path

from bulkhead.errors import InvalidRequest, NotPossible
from bulkhead.model import Access
from bulkhead.rpc.generated import csi_pb2 as csi
from bulkhead.volumes.request.mount_flags import parse_mount_flags
from bulkhead.volumes.request.values import refusal

_Mode = csi.VolumeCapability.AccessMode
_ACCESS = {
    _Mode.SINGLE_NODE_WRITER: Access.WRITER,
    _Mode.SINGLE_NODE_READER_ONLY: Access.READER,
    _Mode.SINGLE_NODE_SINGLE_WRITER: Access.SINGLE_WRITER,
    _Mode.SINGLE_NODE_MULTI_WRITER: Access.MULTI_WRITER,
}
_LONGEST_STRING = 128  # the specification's limit
_LONGEST_PATH = 4095
_LONGEST_FILE_NAME = 255
_NO_GROUP = 2**32 - 1


@dataclass(frozen=True, slots=True)
class Capability:
    access: Access
    fs_type: str
    flags: tuple[str, ...]
    group: int | None


def required(name: str, value: str) -> str:
    if not value:
        raise InvalidRequest(f"{name} is missing; set it")
    return value


def identifier(name: str, value: str) -> str:
    if len(required(name, value).encode()) > _LONGEST_STRING:
        raise refusal(name, value, f"is too long; use at most {_LONGEST_STRING} bytes")
    return value


def target_path(value: str) -> Path:
    path = Path(required("target_path", value))
    if not path.is_absolute() or ".." in path.parts or "\0" in value or not path.name:
        raise refusal("target_path", value, "is not usable; give an absolute path without `..`")
    if len(value.encode()) > _LONGEST_PATH or any(len(part.encode()) > _LONGEST_FILE_NAME for part in path.parts):
        raise refusal("target_path", value, "is longer than Linux allows; give a shorter one")
    return path


def capability(message: csi.VolumeCapability) -> Capability:
    """Raises `InvalidRequest` for one that is incomplete or malformed, and `NotPossible` for one that is not served."""
    if message.WhichOneof("access_type") is None or message.access_mode.mode == _Mode.UNKNOWN:
        raise InvalidRequest("volume_capability is missing or incomplete; set its access type and its access mode")
    if message.HasField("block"):
        raise NotPossible("block access is not supported; use a file system: fsType ext4, xfs or tmpfs")
    if message.access_mode.mode not in _ACCESS:
        raise NotPossible("a volume lives on one node; use the access mode ReadWriteOnce or ReadWriteOncePod")
    group = message.mount.volume_mount_group
    if group and not (re.fullmatch(r"[0-9]{1,10}", group) and int(group) < _NO_GROUP):
        raise refusal("volume_mount_group", group, "is not a group id; give a decimal number")
    return Capability(
        access=_ACCESS[message.access_mode.mode],
        fs_type=message.mount.fs_type,
        flags=parse_mount_flags(message.mount.mount_flags),
        group=int(group) if group else None,
    )
