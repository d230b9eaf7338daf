"""Making, restoring and destroying a volume: the steps that inline volumes and claims share.

Callers hold the volume's lock. The record is pending from before anything is made until the mount is in place, and
again from before any data is given up. So after a crash at any step, a pending volume can simply be destroyed.
"""

import logging
from collections.abc import Collection
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import replace
from pathlib import Path

from bulkhead.backends.image import files, teardown
from bulkhead.backends.image.backend import Disk
from bulkhead.backends.image.ext4 import Ext4
from bulkhead.backends.image.xfs import Xfs
from bulkhead.backends.interface import Backend, Home
from bulkhead.backends.own_mounts import OwnMounts, places_of
from bulkhead.backends.tmpfs import Memory
from bulkhead.concurrency.throttle import Throttle
from bulkhead.errors import BulkheadError, Unavailable
from bulkhead.linux import mounts
from bulkhead.linux.loop_pool import LoopPool
from bulkhead.model import FsType, Kind, Medium, Volume
from bulkhead.volumes import targets
from bulkhead.volumes.budget import Budget
from bulkhead.volumes.store.index import DISK_FAILURES, Entry, Store, key_for

log = logging.getLogger(__name__)

_DETACH_PATIENCE = 0.5


def backends(loops: LoopPool) -> dict[FsType, Backend]:
    return {FsType.TMPFS: Memory(), FsType.EXT4: Disk(Ext4(), loops), FsType.XFS: Disk(Xfs(), loops)}


class VolumeLifecycle:
    def __init__(self, store: Store, budget: Budget, own_mounts: OwnMounts, loops: LoopPool) -> None:
        self._store = store
        self._budget = budget
        self._mounts = own_mounts
        self._loops = loops
        self._backends = backends(loops)
        self._formatting = Throttle(width=2, turn=0.25)

    def current(self, key: str) -> Entry | None:
        """The volume's entry, after clearing away what an interrupted call left."""
        entry = self._store.get(key)
        if entry and entry.pending:
            self.destroy(entry)
            return None
        return entry

    def turn(self, medium: Medium) -> AbstractContextManager[None]:
        """Hold this around `create` and the system calls that lead to it, or a burst holds up other calls."""
        return self._formatting.enter() if medium is Medium.DISK else nullcontext()

    def create(self, volume: Volume, path: Path, flags: Collection[str]) -> Volume:
        """Make a volume and mount it at `path`, or leave nothing."""
        backend = self._backends[volume.spec.fs_type]
        with ExitStack() as stack:
            try:
                with self._budget.admit(volume, backend.footprint(volume.spec)):
                    entry = self._store.begin(volume)
                    backend.allocate(entry.home, volume.spec)
                stack.enter_context(targets.made(path))
                with backend.create(entry.home, volume, flags) as mount:
                    self._attach(entry.home, mount.fd, path)
                volume = replace(volume, withheld_blocks=mount.withheld_blocks)
                self._store.commit(entry, volume)
            except Exception as error:
                self._roll_back(key_for(volume.id), path, error)
                raise
        return volume

    def restore(self, entry: Entry, volume: Volume, path: Path, flags: Collection[str]) -> None:
        """Mount a finished volume again. If that fails, its image stays as it is."""
        try:
            with targets.made(path), self._backends[volume.spec.fs_type].reopen(entry.home, volume, flags) as mount:
                if mount.withheld_blocks != volume.withheld_blocks:  # it was formatted anew, by another mkfs
                    self._store.commit(entry, replace(volume, withheld_blocks=mount.withheld_blocks))
                self._attach(entry.home, mount.fd, path)
        except (BulkheadError, OSError) as error:
            # Never a final code: after one of those, kubelet may forget to unpublish the volume.
            raise Unavailable(
                f"cannot mount the volume in {entry.home.path} again, and has kept it: {error}; "
                "if this lasts, delete the pod to start afresh"
            ) from error

    def destroy(self, entry: Entry) -> None:
        """Unmount a volume and delete it. While anything still uses it, its image and its charge stay."""
        self._take_down(entry, None)
        self._delete(entry)

    def destroy_for_pod(self, entry: Entry, target: Path) -> None:
        """The same, but a failed data disk does not hold the pod, or the node could never be drained."""
        self._take_down(entry, target)
        try:
            self._delete(entry)
        except OSError as error:
            if error.errno not in DISK_FAILURES:
                raise
            self._store.leave_to_recovery(entry)
            log.warning("cannot delete %s yet: %s", entry.home.path, error)

    def _take_down(self, entry: Entry, path: Path | None) -> None:
        if entry.kind is Kind.CLAIM:
            self._mounts.unmount(entry.home.label, entry.home.staging)
            path = entry.home.mountpoint
        elif entry.volume:
            path = Path(entry.volume.publications[0].target)
        if path:
            self._unmount(entry, path)
            targets.remove(path, with_contents=entry.finished is not None)

    def _attach(self, home: Home, mount: int, path: Path) -> None:
        self._mounts.remember(home.label, mount)
        mounts.attach(mount, path)

    def _roll_back(self, key: str, path: Path, cause: Exception) -> None:
        if entry := self._store.get(key):
            try:
                self._store.retire(entry)
                self._mounts.unmount(entry.home.label, path)
                self._delete(entry)
            except (BulkheadError, OSError) as error:
                # Kubelet unpublishes after this code, and after a final one it does not.
                raise Unavailable(f"{cause}; undoing that failed too, and will be retried: {error}") from error

    def _unmount(self, entry: Entry, path: Path) -> None:
        # A mount in another namespace cannot be seen from here. Kubelet unpublishes only once the pod's containers
        # have ended, but nothing says as much of a claim. And node monitors take a shutdown of XFS for a failure.
        may_discard = entry.kind is Kind.INLINE and entry.volume and entry.volume.spec.fs_type is FsType.EXT4
        with ExitStack() as stack:
            held = None
            if entry.may_have_image:
                with self._mounts.root(entry.home.label, path) as root:
                    if root is not None:
                        teardown.thaw(root)
                        held = stack.enter_context(teardown.held_for_discard(root)) if may_discard else None
            unused = self._mounts.unmount(entry.home.label, path)
            if held is not None and unused and not places_of(held):
                self._store.retire(entry)
                teardown.discard_unwritten(held)

    def _delete(self, entry: Entry) -> None:
        if entry.may_have_image and files.in_use(image := entry.home.image, patience=_DETACH_PATIENCE):
            teardown.thaw_unreachable(image)
            if files.in_use(image, patience=_DETACH_PATIENCE):
                raise Unavailable(
                    f"{image} is still in use, by a mount elsewhere or in a container; "
                    "this passes when that ends (`losetup -j` names the device)"
                )
        self._store.retire(entry)
        self._store.remove(entry)
        self._loops.release(entry.home.label)
        self._mounts.forget(entry.home.label)
