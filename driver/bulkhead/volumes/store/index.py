"""The data dir: one directory for each volume, and an index of them in memory.

A volume's state is in the name of its record. `pending.json` marks one that is being made or removed, whose contents
are worthless. `record.json` marks a finished one. A rename moves between them: it is atomic, it needs no free space,
and it says the same when the file's contents are torn.
"""

import contextlib
import errno
import fcntl
import os
from dataclasses import dataclass, replace
from pathlib import Path

from bulkhead.backends.interface import MOUNT, REMOUNT, Backend, Backends, Home
from bulkhead.errors import NotPossible
from bulkhead.linux.files import opened, sync
from bulkhead.linux.reaper import Reaper
from bulkhead.model import FsType, Kind, Medium, Volume
from bulkhead.volumes.store import record
from bulkhead.volumes.store.keys import is_key, key_for

DISK_FAILURES = (errno.EIO, errno.EROFS, errno.EUCLEAN)

_DIRECTORIES = {Kind.INLINE: "inline", Kind.CLAIM: "claims"}
_RECORD, _PENDING, _DRAFT = "record.json", "pending.json", "draft.json"
_REMOVAL_ORDER = (MOUNT, REMOUNT, _DRAFT, _PENDING)
_KUBELET_DIR = "kubelet-dir"


@dataclass(frozen=True, slots=True)
class Entry:
    kind: Kind
    home: Home
    volume: Volume | None  # None if the record cannot be read
    backend: Backend
    pending: bool = False
    damage: str = ""  # the message of `record.Unreadable`, if that is why
    allocated: int = 0  # what it occupied when it was finished, or when the driver started
    unsaved: bool = False  # the disk was too full for the last change to its record

    @property
    def key(self) -> str:
        return self.home.path.name

    @property
    def finished(self) -> Volume | None:
        return None if self.pending else self.volume

    @property
    def mount_path(self) -> Path | str:
        """Where it is mounted, if it is. An inline volume needs its record for this."""
        if self.kind is Kind.CLAIM:
            return self.home.mountpoint
        assert self.volume
        return self.volume.publications[0].target

    @property
    def medium(self) -> Medium:
        return self.volume.spec.medium if self.volume else Medium.DISK

    @property
    def unreserved(self) -> bool:
        return self.volume is not None and not self.volume.spec.reserve

    @property
    def sparse(self) -> bool:
        """Whether it takes the disk's space as it is written, and not in advance."""
        return self.volume is not None and self.allocated < self._full_size(self.volume)

    @property
    def occupied(self) -> int:
        return self.backend.occupied(self.home) if self.pending or self.sparse else self.allocated

    @property
    def shortfall(self) -> int:
        """How much of the space that it reserves is not allocated."""
        volume = self.finished
        if volume is None or not self.sparse or self.unreserved:
            return 0
        return max(0, self._full_size(volume) - self.occupied)

    def charge(self, medium: Medium) -> int:
        """An unreadable volume is charged what it occupies."""
        if self.medium is not medium:
            return 0
        return (self.volume.growth or self.volume).charge if self.volume else self.occupied

    def _full_size(self, volume: Volume) -> int:
        return (volume.growth or volume).image_size or self.backend.footprint(volume.spec)


class Store:
    """Owns the data dir's directories and records, and the index of them.

    Callers hold a volume's lock to change it. Entries are immutable, so reading takes no lock.
    """

    def __init__(self, root: Path, backends: Backends, *, own: bool = False) -> None:
        """Read the data dir. Its owner also makes it, and keeps other drivers out until the process exits."""
        self.root = root
        self.backends = backends
        self.owned = own
        self._directories = {kind: root / name for kind, name in _DIRECTORIES.items()}
        self.reaper = Reaper()
        self.failure: OSError | None = None
        self._entries: dict[str, Entry] = {}
        try:
            if own:
                _acquire(root)
            for entry in self._scan():
                self._entries[entry.key] = replace(entry, allocated=entry.backend.occupied(entry.home))
                if own and entry.finished:
                    with contextlib.suppress(OSError):
                        _make_remount_point(entry)  # release 0.1.0 made it at the first publish
        except OSError as error:
            if not own or error.errno not in DISK_FAILURES:
                raise
            self.failure = error  # the driver must still start, to unmount the volumes of pods that end

    def __len__(self) -> int:
        return len(self._entries)

    def note_kubelet_dir(self, path: Path) -> None:
        """Remember whose pods the inline volumes belong to, for when their records can no longer say."""
        if (
            not self.failure
            and self.kubelet_dir() != path
            and not any(entry.kind is Kind.INLINE for entry in self.entries())
        ):
            with contextlib.suppress(OSError):  # a full disk must not keep the driver from starting
                (self.root / _KUBELET_DIR).write_bytes(os.fsencode(path))

    def kubelet_dir(self) -> Path | None:
        try:
            return Path(os.fsdecode((self.root / _KUBELET_DIR).read_bytes()))
        except OSError:
            return None

    def home(self, kind: Kind, key: str) -> Home:
        return Home(self._directories[kind] / key)

    def get(self, key: str) -> Entry | None:
        return self._entries.get(key)

    def unrecorded(self, kind: Kind, key: str) -> Entry:
        """An entry, outside the index, for a volume that may exist although nothing of it is stored."""
        return self._damaged(kind, self.home(kind, key), "is missing")

    def entries(self) -> list[Entry]:
        return list(self._entries.copy().values())

    def begin(self, volume: Volume) -> Entry:
        """Note the intent to make a volume. Whether or not this succeeds, `remove` undoes it."""
        home = self.home(volume.kind, key_for(volume.id))
        entry = Entry(volume.kind, home, volume, self.backends[volume.spec.fs_type], pending=True)
        if self.failure:
            raise self.failure  # the index may lack volumes, so no budget can be trusted
        try:
            entry.home.path.mkdir(0o700, parents=True)
        except FileExistsError:
            if not self._read(entry.kind, home).pending:  # a stray file can keep the directory of a deleted volume
                raise
        self._entries[entry.key] = entry
        _write(entry.home, _PENDING, volume, durable=False)
        _make_remount_point(entry)
        return entry

    def commit(self, entry: Entry, volume: Volume) -> None:
        """Mark a volume finished, or change the record of one that is."""
        # An inline Memory volume does not outlive a reboot, so its record need not either.
        durable = volume.kind is Kind.CLAIM or volume.spec.medium is Medium.DISK
        if durable or entry.unsaved or volume != entry.volume:
            _write(entry.home, _PENDING if entry.pending else _RECORD, volume, durable=durable)
        if entry.pending:
            _rename(entry.home, _PENDING, _RECORD)
        if durable:
            sync(entry.home.path)
            sync(entry.home.path.parent)
        self._entries[entry.key] = replace(entry, volume=volume, pending=False, allocated=entry.occupied, unsaved=False)

    def amend(self, entry: Entry, volume: Volume) -> Entry:
        """Change what a record says of a volume's use. A full disk must not keep a pod from space that is reserved."""
        try:
            self.commit(entry, volume)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            self._entries[entry.key] = replace(entry, volume=volume, unsaved=True)
        return self._entries[entry.key]

    def index(self, entry: Entry) -> None:
        """Change a finished volume in the index alone."""
        self._entries[entry.key] = entry

    def save(self, entry: Entry) -> None:
        """Write its record as it is in the index."""
        assert entry.volume
        _write(entry.home, _RECORD, entry.volume, durable=True)
        sync(entry.home.path)

    def has_lost_record(self, entry: Entry) -> bool:
        return entry.finished is not None and not os.path.lexists(entry.home.path / _RECORD)

    def rewrite(self, entry: Entry, volume: Volume) -> None:
        """Put back, from memory, a record that somebody deleted."""
        entry.home.path.mkdir(0o700, parents=True, exist_ok=True)
        _write(entry.home, _RECORD, volume, durable=True)

    def retire(self, entry: Entry) -> None:
        """Mark a volume's contents as worthless. It still counts against the budget."""
        with contextlib.suppress(FileNotFoundError):
            _rename(entry.home, _RECORD, _PENDING)
        self.leave_to_recovery(entry)

    def leave_to_recovery(self, entry: Entry) -> None:
        """Retire a volume in the index alone, where its record cannot be changed."""
        self._entries[entry.key] = replace(entry, pending=True)

    def remove(self, entry: Entry) -> None:
        """Delete a retired volume's files. Whatever else is in its directory is not ours to delete."""
        with self.reaper.paused() if entry.allocated else contextlib.nullcontext():
            entry.backend.destroy(entry.home, self.reaper)
            self._remove_home(entry)
        self._entries.pop(entry.key, None)

    def _remove_home(self, entry: Entry) -> None:
        home = entry.home
        with contextlib.ExitStack() as stack, contextlib.suppress(FileNotFoundError):
            present = set(os.listdir(home.path))
            if entry.allocated:
                stack.enter_context(self.reaper.deferring(home.path))
            for name in filter(present.__contains__, _REMOVAL_ORDER):
                (os.rmdir if name in (MOUNT, REMOUNT) else os.unlink)(f"{home.path}/{name}")
            if present.issubset(_REMOVAL_ORDER):
                os.rmdir(home.path)
            if entry.kind is Kind.CLAIM:  # nothing would reclaim one that came back after a power loss
                sync(home.path.parent)

    def _scan(self) -> list[Entry]:
        found = []
        for kind, name in _DIRECTORIES.items():
            with contextlib.suppress(FileNotFoundError), os.scandir(self.root / name) as listing:
                keys = [each.name for each in listing if is_key(each.name) and each.is_dir(follow_symlinks=False)]
                found += [self._read(kind, self.home(kind, key)) for key in keys]
        return found

    def _read(self, kind: Kind, home: Home) -> Entry:
        for name in (_RECORD, _PENDING):
            try:
                volume = record.decode((home.path / name).read_bytes())
                if volume.kind is not kind or key_for(volume.id) != home.path.name:
                    raise record.Unreadable("belongs to another volume")
                return Entry(kind, home, volume, self.backends[volume.spec.fs_type], pending=name == _PENDING)
            except FileNotFoundError:
                continue
            except OSError as error:
                return self._damaged(kind, home, f"cannot be read ({error.strerror})", pending=name == _PENDING)
            except record.Unreadable as error:
                return self._damaged(kind, home, str(error), pending=name == _PENDING)
        entry = self._damaged(kind, home, "is missing")
        return replace(entry, pending=not (entry.backend.recognises(home) or os.path.lexists(home.mountpoint)))

    def _damaged(self, kind: Kind, home: Home, damage: str, *, pending: bool = False) -> Entry:
        # A Disk volume may still be mounted after its files are deleted, and takes the most care to unmount.
        backend = next((each for each in self.backends.values() if each.recognises(home)), self.backends[FsType.EXT4])
        return Entry(kind, home, None, backend, pending, damage)


def _acquire(root: Path) -> None:
    with contextlib.suppress(FileExistsError):
        root.mkdir(0o700, parents=True)
    lock = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(lock)
        raise NotPossible(f"another driver is using {root}; stop it, or give this one its own --data-dir") from None
    for name in _DIRECTORIES.values():
        (root / name).mkdir(0o700, exist_ok=True)
    sync(root)
    sync(root.parent)


def _make_remount_point(entry: Entry) -> None:
    """Made in advance, so that a claim can be published when the disk is full."""
    if entry.kind is Kind.CLAIM:
        entry.home.remount_point.mkdir(0o700, exist_ok=True)


def _write(home: Home, name: str, volume: Volume, *, durable: bool) -> None:
    with opened(f"{home.path}/{_DRAFT}", os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW) as draft:
        data = record.encode(volume)
        while data:
            data = data[os.write(draft, data) :]
        if durable:
            os.fsync(draft)
    _rename(home, _DRAFT, name)


def _rename(home: Home, old: str, new: str) -> None:
    os.rename(f"{home.path}/{old}", f"{home.path}/{new}")
