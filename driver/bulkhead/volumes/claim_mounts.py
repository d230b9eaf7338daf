"""Publishing a claim: its mount in the data dir is bound to each pod's target."""

import contextlib
import os
from dataclasses import replace
from pathlib import Path

from bulkhead.backends.volume import DiskVolume, StoredVolume, Volume
from bulkhead.concurrency.timeouts import Timeouts
from bulkhead.errors import Conflict, NotPossible, Unavailable
from bulkhead.linux import mounts
from bulkhead.linux.files import pinned_directory
from bulkhead.model import Access, Kind, Publication, PublishRequest
from bulkhead.volumes import targets
from bulkhead.volumes.claims import live_publications, usable_claim
from bulkhead.volumes.container_flags import ContainerFlags
from bulkhead.volumes.fs_group import give_to_group
from bulkhead.volumes.lifecycle import Lifecycle
from bulkhead.volumes.request.mount_flags import flags_for, same_use
from bulkhead.volumes.request.values import quote
from bulkhead.volumes.store.index import Store
from bulkhead.volumes.store.keys import key_for
from bulkhead.volumes.targets import Targets

WRITE_TIMEOUT = 10


class ClaimMounts:
    """Owns the list of each claim's targets. Callers hold the volume's lock."""

    def __init__(self, store: Store, lifecycle: Lifecycle, places: Targets, flags: ContainerFlags) -> None:
        self._store = store
        self._lifecycle = lifecycle
        self._targets = places
        self._flags = flags
        self._timeouts = Timeouts(WRITE_TIMEOUT)

    def publish(self, request: PublishRequest) -> None:
        key, wanted, target = key_for(request.volume_id), request.publication, Path(request.publication.target)
        found = self._store.get(key)
        if not isinstance(found, Volume) and self._store.unrecorded(Kind.CLAIM, key).is_mounted_at(target):
            return  # its record is lost, but a pod may be using it
        claim = usable_claim(found)
        live = live_publications(claim)
        if _is_published(claim, live, request):
            return
        others = tuple(each for each in claim.record.publications if each.target != wanted.target)
        is_new = len(others) == len(claim.record.publications)
        if is_new and claim.is_mounted_at(target):  # it was published while the disk was full
            self._store.commit_or_defer(claim.with_record(replace(claim.record, publications=(*others, wanted))))
            return
        if is_new:
            self._targets.check(target)
            self._flags.check(claim.spec, wanted)
        else:
            self._targets.check_again(target)
        claim = self._mount_in_data_dir(claim, live)
        if is_new and request.group is not None and "ro" not in flags_for(claim.spec, wanted):
            claim = self._give_to_group(claim, request.group)
        if wanted not in claim.record.publications:
            claim = claim.with_record(replace(claim.record, publications=(*others, wanted)))
            claim = self._store.commit_or_defer(claim)
        try:
            with targets.made(target), pinned_directory(claim.directory.mountpoint) as source:
                if claim.image:
                    claim.image.limit_io(source, claim.spec)
                self._flags.bind(source, target, claim.spec, wanted, staging=_empty_staging_dir(claim))
        except Exception:
            if is_new:
                self._forget_target(claim, target)
            raise

    def unpublish(self, claim: StoredVolume, target: Path) -> None:
        publications = claim.record.publications if isinstance(claim, Volume) else ()
        recorded = any(Path(each.target) == target for each in publications)
        if not recorded and not (self._targets.accepts(target) and claim.is_mounted_at(target)):
            return
        with contextlib.ExitStack() as stack:
            with claim.root_at(target) as root:
                if root is not None and all(Path(each.target) == target for each in live_publications(claim)):
                    stack.enter_context(claim.unmounting(root))
            claim.unmount(target)
        targets.remove(target, with_contents=recorded)
        if recorded and isinstance(claim, Volume):
            self._forget_target(claim, target)

    def _mount_in_data_dir(self, claim: Volume, live: list[Publication]) -> Volume:
        mountpoint = claim.directory.mountpoint
        if isinstance(claim, DiskVolume) and claim.is_broken():
            if live:
                raise Unavailable("its file system has shut down, and is mounted again when its other pods have ended")
            claim.unmount(mountpoint)
            claim.image.wait_until_unused()
        elif not live and isinstance(claim, DiskVolume):
            _drop_unsafe_mount(claim)
        if claim.is_mounted_at(mountpoint):
            return claim
        # A publication's mount options may be locked, so the one with the fewest serves best.
        for publication in sorted(live, key=lambda each: len(each.flags)):
            with claim.root_at(publication.target) as root:
                if root is not None:  # a new tmpfs would split the volume in two
                    flags = flags_for(claim.spec) | set(publication.flags)
                    with targets.made(mountpoint):
                        mounts.bind(root, mountpoint, flags, staging=_empty_staging_dir(claim))
                    return claim
        return self._lifecycle.restore(claim)

    def _give_to_group(self, claim: Volume, group: int) -> Volume:
        """The record names a group only while every file has it, so a change that is cut short is made again.

        The result is stored with the new publication.
        """
        if claim.record.group != group or os.lstat(claim.directory.mountpoint).st_gid != group:
            if claim.record.group is not None:
                claim = self._store.commit_or_defer(claim.with_record(replace(claim.record, group=None)))
            give_to_group(claim.directory.mountpoint, group, self._timeouts)
        return claim.with_record(replace(claim.record, group=group))

    def _forget_target(self, claim: Volume, target: Path) -> None:
        if not claim.pending and not claim.is_mounted_at(target):
            others = tuple(each for each in claim.record.publications if Path(each.target) != target)
            # The mounts are the truth, so a stale line does no harm, and a failed disk must not hold the pod.
            with contextlib.suppress(OSError):
                self._store.commit_or_defer(claim.with_record(replace(claim.record, publications=others)))


def _is_published(claim: Volume, live: list[Publication], request: PublishRequest) -> bool:
    """Whether the request is met already. Raises if it conflicts with how the claim is in use."""
    wanted, same_fs = request.publication, request.fs_type in ("", claim.spec.fs_type)
    if first := next((each for each in live if each.target == wanted.target), None):
        if not (same_fs and same_use(first, wanted)):
            raise Conflict("the volume is published there with other flags or another fs_type; unpublish it first")
        return True
    if not same_fs:
        raise NotPossible(f"the volume is {claim.spec.fs_type}, not {quote(request.fs_type)}; leave fs_type empty")
    if live and any(each.access is not Access.MULTI_WRITER for each in (*live, wanted)):
        raise NotPossible(f"the volume is in use at {live[0].target}, and its access mode allows one target only")
    return False


def _drop_unsafe_mount(claim: DiskVolume) -> None:
    """A claim stays mounted between its pods, so it would otherwise keep an unsafe option until a reboot."""
    with claim.root() as root:
        is_unsafe = root is not None and claim.has_unsafe_journal(root)
    if is_unsafe:
        with contextlib.suppress(Unavailable):  # something on the node uses it, and `doctor` goes on naming it
            claim.unmount(claim.directory.mountpoint)
            claim.image.wait_until_unused()


def _empty_staging_dir(claim: Volume) -> Path:
    staging = claim.directory.staging
    staging.mkdir(0o700, exist_ok=True)
    claim.unmount(staging)  # a crash in the middle of a bind leaves a mount there
    return staging
