"""The data dir: one directory for each volume, and an index of them in memory."""

import errno
import itertools
import logging
import os
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from bulkhead.backends.directory import VolumeDir
from bulkhead.backends.volume import Backends, DamagedVolume, StoredVolume, Volume
from bulkhead.linux.files import sync
from bulkhead.linux.reaper import Reaper
from bulkhead.model import Kind, Medium, Record
from bulkhead.volumes.store import files
from bulkhead.volumes.store.files import FINISHED, PENDING
from bulkhead.volumes.store.keys import is_key, key_for
from bulkhead.volumes.store.record import Unreadable, decode

log = logging.getLogger(__name__)

DISK_FAILURES = (errno.EIO, errno.EROFS, errno.EUCLEAN)

DIRECTORIES = {Kind.INLINE: "inline", Kind.CLAIM: "claims", Kind.LAYER: "layers"}
_KUBELET_DIR = "kubelet-dir"

_V = TypeVar("_V", bound=StoredVolume)


class Store:
    """Implements `VolumeIndex`. Owns the data dir's directories and records.

    A volume goes from `new` through `begin` to `commit`, and later through `retire` to `remove`. Callers hold its lock
    for those. Volume objects are immutable, so reading takes no lock.
    """

    def __init__(self, root: Path, backends: Backends, reaper: Reaper, *, own: bool) -> None:
        """Read the data dir. Its owner, who holds the `DataDirLock`, also makes the directories in it."""
        self.root = root
        self.failure: OSError | None = None  # if its disk had failed at the start
        self.version = 0  # changes whenever the index does
        self._backends = backends
        self._reaper = reaper
        self._directories = {kind: root / name for kind, name in DIRECTORIES.items()}
        self._volumes: dict[str, StoredVolume] = {}
        self._versions = itertools.count(1)
        try:
            if own:
                _make_directories(root)
            for volume in self._scan():
                self._keep(_measured(volume))
                if own and not volume.pending:
                    _take_over(volume)
        except OSError as error:
            if not own or error.errno not in DISK_FAILURES:
                raise
            self.failure = error  # the driver must still start, to unmount the volumes of pods that end

    def get(self, key: str) -> StoredVolume | None:
        return self._volumes.get(key)

    def all(self) -> list[StoredVolume]:
        return list(self._volumes.copy().values())

    def finished(self, key: str) -> Volume | None:
        """None also for a volume that is damaged, or is being made or deleted."""
        volume = self._volumes.get(key)
        return volume if isinstance(volume, Volume) and not volume.pending else None

    def all_finished(self) -> list[Volume]:
        return [each for each in self.all() if isinstance(each, Volume) and not each.pending]

    def records(self) -> list[Record]:
        return [each.record for each in self.all_finished()]

    def unrecorded(self, kind: Kind, key: str) -> DamagedVolume:
        """An object, outside the index, for a volume that may be mounted although nothing of it is stored."""
        return self._backends.damaged_volume(kind, self._directory(kind, key), "is missing")

    def new(self, record: Record) -> Volume:
        """The object for a volume that is to be made. It is not in the index yet."""
        return replace(self._backends.volume(self._directory(record.kind, key_for(record.id)), record), pending=True)

    def begin(self, volume: Volume) -> None:
        """Note the intent to make a volume. Whether or not this succeeds, `remove` undoes it."""
        if self.failure:
            raise self.failure  # the index may lack volumes, so no budget can be trusted
        try:
            volume.directory.path.mkdir(0o700, parents=True)
        except FileExistsError:
            if not self._read(volume.kind, volume.directory).pending:  # a stray file can keep a deleted one's directory
                raise
        self._keep(volume)
        files.write(volume.directory, PENDING, volume.record, durable=False)
        _make_staging_dir(volume)

    def commit(self, volume: Volume) -> Volume:
        """Write the volume's record, and mark it finished if it is pending. If that fails, the index keeps the old."""
        directory, before = volume.directory, self._volumes[volume.key]
        durable = _outlives_a_reboot(volume.record)
        try:
            if not volume.pending:
                directory.path.mkdir(0o700, parents=True, exist_ok=True)  # somebody may have deleted it
                files.write(directory, FINISHED, volume.record, durable=durable)
            else:
                if durable or volume.image:  # otherwise `begin` has written all that there is
                    files.write(directory, PENDING, volume.record, durable=durable)
                files.rename(directory, PENDING, FINISHED)
            if durable:
                sync(directory.path)
                sync(directory.path.parent)
            return self._keep(replace(_measured(volume), pending=False, unsaved=False))
        except BaseException:
            self._keep(replace(before, unsaved=True))  # the disk may have either record
            raise

    def commit_or_defer(self, volume: Volume) -> Volume:
        """On a full disk, change only the index, and leave the record to recovery. That must keep no pod waiting.

        The same after any other fault for a layer, whose container runs whether or not its record is written.
        """
        try:
            return self.commit(volume)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT) and volume.kind is not Kind.LAYER:
                raise
            log.warning("cannot write the record in %s yet: %s", volume.directory.path, error)
            return self._keep(replace(_measured(volume), unsaved=True))

    def needs_commit(self, volume: Volume) -> bool:
        """Whether its record on disk is out of date, or somebody has deleted it."""
        return volume.unsaved or not os.path.lexists(volume.directory.path / FINISHED)

    def retire(self, volume: StoredVolume) -> None:
        """Mark a volume's contents as worthless. It still counts against the budget."""
        with suppress(FileNotFoundError):
            files.rename(volume.directory, FINISHED, PENDING)
        self.retire_in_memory(volume)

    def retire_in_memory(self, volume: StoredVolume) -> None:
        """For where its record cannot be changed. Recovery then deletes it."""
        self._keep(replace(volume, pending=True))

    def remove(self, volume: StoredVolume) -> None:
        """Delete a retired volume's files."""
        directory, reaper = volume.directory, self._reaper
        with reaper.paused() if volume.allocated else nullcontext():
            if volume.image:
                volume.image.delete(reaper)
            with suppress(FileNotFoundError), reaper.deferring(directory.path) if volume.allocated else nullcontext():
                files.remove(directory)
                if volume.kind is Kind.CLAIM:  # nothing would reclaim one that came back after a power loss
                    sync(directory.path.parent)
        volume.mounts.forget(directory.label)
        self._volumes.pop(volume.key, None)
        self.version = next(self._versions)

    def note_kubelet_dir(self, path: Path) -> None:
        """Remember whose pods the inline volumes belong to, for when their records can no longer say."""
        if not self.failure and self.kubelet_dir() != path and not any(each.kind is Kind.INLINE for each in self.all()):
            with suppress(OSError):  # a full disk must not keep the driver from starting
                (self.root / _KUBELET_DIR).write_bytes(os.fsencode(path))

    def kubelet_dir(self) -> Path | None:
        try:
            return Path(os.fsdecode((self.root / _KUBELET_DIR).read_bytes()))
        except OSError:
            return None

    def _keep(self, volume: _V) -> _V:
        self._volumes[volume.key] = volume
        self.version = next(self._versions)
        return volume

    def _directory(self, kind: Kind, key: str) -> VolumeDir:
        return VolumeDir(self._directories[kind] / key)

    def _scan(self) -> list[StoredVolume]:
        found = []
        for kind, parent in self._directories.items():
            with suppress(FileNotFoundError), os.scandir(parent) as listing:
                keys = [each.name for each in listing if is_key(each.name) and each.is_dir(follow_symlinks=False)]
                found += [self._read(kind, self._directory(kind, key)) for key in keys]
        return found

    def _read(self, kind: Kind, directory: VolumeDir) -> StoredVolume:
        volume: StoredVolume
        for name in (FINISHED, PENDING):
            try:
                record = decode((directory.path / name).read_bytes())
                if record.kind is not kind or key_for(record.id) != directory.path.name:
                    raise Unreadable("belongs to another volume")
                volume = self._backends.volume(directory, record)
            except FileNotFoundError:
                continue
            except OSError as error:
                volume = self._backends.damaged_volume(kind, directory, f"cannot be read ({error.strerror})")
            except Unreadable as error:
                volume = self._backends.damaged_volume(kind, directory, str(error))
            return replace(volume, pending=name == PENDING)
        lost = self.unrecorded(kind, directory.path.name)
        return replace(lost, pending=not (lost.has_data() or os.path.lexists(directory.mountpoint)))


def _outlives_a_reboot(record: Record) -> bool:
    if record.kind is Kind.INLINE:
        return record.spec.medium is Medium.DISK or record.is_gate
    return record.kind is Kind.CLAIM


def _measured(volume: _V) -> _V:
    """An image that is gone keeps its last figure: it was deleted by hand, and its loop device still has its blocks."""
    return replace(volume, allocated=volume.image.occupied() or volume.allocated) if volume.image else volume


def _make_directories(root: Path) -> None:
    for kind in (Kind.INLINE, Kind.CLAIM):  # the first layer makes its own, so that an upgrade needs no room
        (root / DIRECTORIES[kind]).mkdir(0o700, exist_ok=True)
    sync(root)
    sync(root.parent)


def _take_over(volume: StoredVolume) -> None:
    if isinstance(volume, DamagedVolume):
        path = volume.directory.path
        log.warning("the record in %s %s; its data is kept for as long as it is wanted", path, volume.damage)
    else:
        with suppress(OSError):
            _make_staging_dir(volume)  # release 0.1.0 made it at the first publish


def _make_staging_dir(volume: StoredVolume) -> None:
    """Made in advance, so that a claim can be published when the disk is full."""
    if volume.kind is Kind.CLAIM:
        volume.directory.staging.mkdir(0o700, exist_ok=True)
