"""The files in a volume's directory that hold its record.

A volume's state is in the name of its record. `pending.json` marks one that is being made or removed, whose contents
are worthless. `record.json` marks a finished one. A rename moves between them: it is atomic, it needs no free space,
and it says the same when the file's contents are torn.
"""

import os

from bulkhead.backends.directory import MOUNT, STAGING, VolumeDir
from bulkhead.linux.files import opened
from bulkhead.model import Record
from bulkhead.volumes.store.record import encode

FINISHED, PENDING = "record.json", "pending.json"

_DRAFT = "draft.json"
_REMOVAL_ORDER = (MOUNT, STAGING, _DRAFT, PENDING)


def write(directory: VolumeDir, name: str, record: Record, *, durable: bool) -> None:
    with opened(f"{directory.path}/{_DRAFT}", os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW) as draft:
        data = encode(record)
        while data:
            data = data[os.write(draft, data) :]
        if durable:
            os.fsync(draft)
    rename(directory, _DRAFT, name)


def rename(directory: VolumeDir, old: str, new: str) -> None:
    os.rename(f"{directory.path}/{old}", f"{directory.path}/{new}")


def remove(directory: VolumeDir) -> None:
    """The directory stays if it has a file that is not ours to delete."""
    present = set(os.listdir(directory.path))
    for name in filter(present.__contains__, _REMOVAL_ORDER):
        (os.rmdir if name in (MOUNT, STAGING) else os.unlink)(f"{directory.path}/{name}")
    if present.issubset(_REMOVAL_ORDER):
        os.rmdir(directory.path)
