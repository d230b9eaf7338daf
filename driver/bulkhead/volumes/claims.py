"""Claims: made by CreateVolume, mounted once in the data dir, bound to each target, deleted by DeleteVolume."""

import contextlib
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from bulkhead.backends.interface import Home
from bulkhead.backends.own_mounts import OwnMounts, places_of
from bulkhead.concurrency.timeouts import Timeouts
from bulkhead.errors import Conflict, NoRoom, NotFound, NotPossible, Unavailable
from bulkhead.linux import mounts
from bulkhead.linux.files import pinned_directory
from bulkhead.model import Access, ClaimRequest, Kind, Medium, Publication, PublishRequest, Volume
from bulkhead.volumes import charges, targets
from bulkhead.volumes.budget import Budget
from bulkhead.volumes.fs_group import give_to_group
from bulkhead.volumes.lifecycle import VolumeLifecycle
from bulkhead.volumes.request.attributes import SMALLEST_SIZE, Attributes, request_digest
from bulkhead.volumes.request.mount_flags import flags_for, same_use
from bulkhead.volumes.request.size_limits import check_largest
from bulkhead.volumes.request.storage_class import parse_class, size_in_range
from bulkhead.volumes.request.values import quote, round_down
from bulkhead.volumes.store.index import Entry, Store
from bulkhead.volumes.store.keys import claim_id, key_for
from bulkhead.volumes.targets import Targets

WRITE_TIMEOUT = 10


class Claims:
    """Owns what each call means for a claim, and the list of its targets. Callers hold the volume's lock."""

    def __init__(
        self, store: Store, budget: Budget, lifecycle: VolumeLifecycle, own_mounts: OwnMounts, places: Targets
    ) -> None:
        self._store = store
        self._budget = budget
        self._lifecycle = lifecycle
        self._mounts = own_mounts
        self._targets = places
        self._timeouts = Timeouts(WRITE_TIMEOUT)

    def create(self, request: ClaimRequest) -> Volume:
        attributes = parse_class(request.parameters, request.fs_type)
        volume_id, digest = claim_id(request.name), request_digest(request.parameters, attributes.fs_type)
        size = size_in_range(request.required, request.limit, attributes.fs_type)
        if entry := self._lifecycle.current(key_for(volume_id)):
            volume = _readable(entry)
            if digest != volume.request_digest or not request.required <= volume.spec.size <= (
                request.limit or volume.spec.size
            ):
                raise Conflict(
                    f"{quote(request.name)} exists with {volume.spec.size} bytes and other parameters or another size; "
                    "delete it first, or use another name"
                )
            return volume
        attributes.check_against(size)
        check_largest(size, self._budget.limits.max_volume_size)
        volume = Volume(volume_id, Kind.CLAIM, attributes.spec(size), digest, charges.charge(attributes.fs_type, size))
        home = self._store.home(Kind.CLAIM, key_for(volume_id))
        if obstacle := self._obstacle(attributes):
            raise NoRoom(obstacle)  # the one code after which the claim is scheduled again
        with self._lifecycle.turn(volume.spec.medium):
            return self._lifecycle.create(volume, home.mountpoint, flags_for(volume.spec))

    def delete(self, key: str) -> None:
        entry = self._store.get(key)
        if entry is None or entry.kind is not Kind.CLAIM:
            return
        users = [each.target for each in self._live(entry)]
        with self._mounts.root(entry.home.label, entry.home.mountpoint) as root:
            if root is not None:
                # By name, since the data dir may be visible at several paths.
                users += [place for place in places_of(root) if Path(place).parent.name != key]
        if users:
            raise NotPossible(f"the volume is in use at {users[0]}; unpublish it first")
        self._lifecycle.destroy(entry)

    def find(self, key: str) -> tuple[Entry, Volume]:
        entry = self._store.get(key)
        if entry is None or entry.kind is not Kind.CLAIM or entry.pending:
            raise NotFound(
                "this node has no claim with that id; if it was lost, delete the pod and its claim. "
                "For an inline volume, set podInfoOnMount on the CSIDriver or give a size"
            )
        return entry, _readable(entry)

    def publish(self, request: PublishRequest) -> None:
        key, wanted = key_for(request.volume_id), request.publication
        home, target = self._store.home(Kind.CLAIM, key), Path(wanted.target)
        known = self._store.get(key)
        if not (known and known.volume) and self._mounts.is_at(home.label, target):
            return  # its record is lost, but a pod may be using it
        entry, volume = self.find(key)
        live = self._live(entry)
        same_fs = request.fs_type in ("", volume.spec.fs_type)
        if first := next((each for each in live if each.target == wanted.target), None):
            if not (same_fs and same_use(first, wanted)):
                raise Conflict("the volume is published there with other flags or another fs_type; unpublish it first")
            return
        if not same_fs:
            raise NotPossible(f"the volume is {volume.spec.fs_type}, not {quote(request.fs_type)}; leave fs_type empty")
        if live and any(each.access is not Access.MULTI_WRITER for each in (*live, wanted)):
            raise NotPossible(f"the volume is in use at {live[0].target}, and its access mode allows one target only")
        others = tuple(each for each in volume.publications if each.target != wanted.target)
        new = len(others) == len(volume.publications)
        if new and self._mounts.is_at(home.label, target):  # it was published while the disk was full
            self._store.amend(entry, replace(volume, publications=(*others, wanted)))
            return
        (self._targets.check if new else self._targets.check_again)(target)
        if new:
            self._lifecycle.flags.check(volume.spec, wanted)
        self._mount_home(entry, volume, live)
        entry, volume = self.find(key)
        if new and request.group is not None and "ro" not in flags_for(volume.spec, wanted):
            entry, volume = self._give_to_group(entry, volume, request.group)
        if volume != entry.volume or wanted not in volume.publications:
            self._store.amend(entry, replace(volume, publications=(*others, wanted)))
        try:
            with targets.made(target), pinned_directory(home.mountpoint) as source:
                entry.backend.limit_io(volume, source)
                self._lifecycle.flags.bind(source, target, volume.spec, wanted, staging=self._staging(home))
        except Exception:
            if new:
                self._forget_target(key, target)
            raise

    def unpublish(self, entry: Entry, target: Path) -> None:
        publications = entry.volume.publications if entry.volume else ()
        recorded = any(Path(each.target) == target for each in publications)
        if not recorded and not (self._targets.accepts(target) and self._mounts.is_at(entry.home.label, target)):
            return
        with contextlib.ExitStack() as stack:
            with self._mounts.root(entry.home.label, target) as root:
                if root is not None and all(Path(each.target) == target for each in self._live(entry)):
                    stack.enter_context(entry.backend.unmounting(entry.volume, root))
            self._mounts.unmount(entry.home.label, target)
        targets.remove(target, with_contents=recorded)
        if recorded:
            self._forget_target(entry.key, target)

    def room(self, parameters: Mapping[str, str], fs_type: str) -> tuple[int, int, int]:
        """For claims of one class: the bytes still on offer, the largest size and the smallest."""
        attributes = parse_class(parameters, fs_type)
        chosen = attributes.fs_type
        if chosen.medium is Medium.DISK:
            spare = charges.spare_capacity(self._budget.disk_room())
        else:
            budget, reserved = self._budget.memory_room()
            spare = budget - reserved
        available = round_down(spare - charges.FIXED_OVERHEAD[chosen])
        if available < SMALLEST_SIZE[chosen] or self._obstacle(attributes):
            available = 0
        largest = min(available, round_down(self._budget.limits.max_volume_size or available))
        return available, largest, SMALLEST_SIZE[chosen]

    def _obstacle(self, attributes: Attributes) -> str | None:
        backend = self._store.backends[attributes.fs_type]
        try:
            backend.check_node()
            if attributes.max_bandwidth or attributes.max_iops:
                backend.check_io_limits()
        except (NotPossible, OSError) as error:
            return str(error)
        return None

    def _give_to_group(self, entry: Entry, volume: Volume, group: int) -> tuple[Entry, Volume]:
        """The record names a group only while every file has it, so a change that is cut short is made again."""
        if volume.group != group or os.lstat(entry.home.mountpoint).st_gid != group:
            if volume.group is not None:
                entry = self._store.amend(entry, replace(volume, group=None))
            give_to_group(entry.home.mountpoint, group, self._timeouts)
        return entry, replace(volume, group=group)

    def _forget_target(self, key: str, target: Path) -> None:
        entry = self._store.get(key)
        if entry and (volume := entry.finished) and not self._mounts.is_at(entry.home.label, target):
            others = tuple(each for each in volume.publications if Path(each.target) != target)
            # The mounts are the truth, so a stale line does no harm, and a failed disk must not hold the pod.
            with contextlib.suppress(OSError):
                self._store.amend(entry, replace(volume, publications=others))

    def _live(self, entry: Entry) -> list[Publication]:
        publications = entry.volume.publications if entry.volume else ()
        return [each for each in publications if self._mounts.is_at(entry.home.label, Path(each.target))]

    def _mount_home(self, entry: Entry, volume: Volume, live: list[Publication]) -> None:
        home = entry.home
        if not live:
            self._drop_unsafe_mount(entry, volume)
        if self._mounts.is_at(home.label, home.mountpoint):
            return
        # A publication's mount options may be locked, so the one with the fewest serves best.
        for publication in sorted(live, key=lambda each: len(each.flags)):
            with self._mounts.root(home.label, Path(publication.target)) as root:
                if root is not None:  # a new tmpfs would split the volume in two
                    flags = flags_for(volume.spec) | set(publication.flags)
                    with targets.made(home.mountpoint):
                        mounts.bind(root, home.mountpoint, flags, staging=self._staging(home))
                    return
        self._lifecycle.restore(entry, volume, home.mountpoint, flags_for(volume.spec))

    def _drop_unsafe_mount(self, entry: Entry, volume: Volume) -> None:
        """A claim stays mounted between its pods, so it would otherwise keep an unsafe option until a reboot."""
        with self._mounts.root(entry.home.label, entry.home.mountpoint) as root:
            is_unsafe = root is not None and entry.backend.has_unsafe_journal(volume, root)
        if is_unsafe:
            with contextlib.suppress(Unavailable):  # something on the node uses it, and `doctor` goes on naming it
                self._mounts.unmount(entry.home.label, entry.home.mountpoint)
                entry.backend.release(entry.home)

    def _staging(self, home: Home) -> Path:
        home.remount_point.mkdir(0o700, exist_ok=True)
        self._mounts.unmount(home.label, home.remount_point)  # a crash in the middle of a bind leaves one
        return home.remount_point


def _readable(entry: Entry) -> Volume:
    if entry.volume is None:
        raise Unavailable(
            f"the volume in {entry.home.path} is kept but cannot be used, because its record {entry.damage}; "
            "delete the pod and its claim to start afresh"
        )
    return entry.volume
