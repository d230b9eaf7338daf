"""Making, restoring and destroying a volume: the steps that inline volumes and claims share.

Callers hold the volume's lock. The record is pending from before anything is made until the mount is in place, and
again from before any data is given up. So after a crash at any step, a pending volume can simply be destroyed.
"""

import logging
from collections.abc import Collection
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import replace
from pathlib import Path

from bulkhead.backends.own_mounts import OwnMounts, device_of, places_of_device
from bulkhead.concurrency.throttle import Throttle
from bulkhead.errors import BulkheadError, NoRoom, StillInUse, Unavailable
from bulkhead.linux import mounts
from bulkhead.model import Kind, Medium, Volume
from bulkhead.volumes import targets
from bulkhead.volumes.budget import Budget
from bulkhead.volumes.container_flags import ContainerFlags
from bulkhead.volumes.growth import VolumeGrowth
from bulkhead.volumes.notices import Notices
from bulkhead.volumes.space.allowance import Allowances
from bulkhead.volumes.store.index import DISK_FAILURES, Entry, Store
from bulkhead.volumes.store.keys import key_for

log = logging.getLogger(__name__)

FORMAT_TURN = 0.25
CHECK_TURN = 30.0


class VolumeLifecycle:
    """Owns the order of the steps on a volume's record, its backend and its mount, and how each is undone."""

    def __init__(
        self, store: Store, budget: Budget, own_mounts: OwnMounts, allowances: Allowances, notices: Notices
    ) -> None:
        self._store = store
        self._budget = budget
        self._mounts = own_mounts
        self._allowances = allowances
        self._notices = notices
        self.flags = ContainerFlags(store.root)
        self.growth = VolumeGrowth(store, budget, own_mounts, allowances, notices)
        # A new loop device is mostly a wait for the kernel, which the volumes of one pod should share.
        self._formatting = Throttle(width=2, turn=FORMAT_TURN, few=5)
        # After a reboot every volume is asked for at once, and each check takes memory in the driver's container.
        self._checking = Throttle(width=2, turn=CHECK_TURN)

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
        backend = self._store.backends[volume.spec.fs_type]
        if volume.spec.limits_io:
            backend.check_io_limits()
        with ExitStack() as stack:
            try:
                with self._budget.admit(volume, backend.footprint(volume.spec)):
                    entry = self._store.begin(volume)
                    backend.allocate(entry.home, volume.spec)
                stack.enter_context(targets.made(path))
                with backend.create(entry.home, volume, flags) as mount:
                    volume = mount.recorded_in(volume)
                    self._attach(entry, volume, mount.fd, path)
                self._store.commit(entry, volume)
            except Exception as error:
                self._roll_back(key_for(volume.id), path, error)
                raise
        return volume

    def restore(self, entry: Entry, volume: Volume, path: Path, flags: Collection[str]) -> None:
        """Mount a finished volume again. If that fails, its data stays as it is."""
        try:
            turn = self._checking.enter() if entry.medium is Medium.DISK else nullcontext()
            with turn, targets.made(path), entry.backend.reopen(entry.home, volume, flags) as mount:
                if mount.recorded_in(volume) != volume:  # it was formatted anew
                    volume = mount.recorded_in(volume)
                    entry = self._store.amend(replace(entry, allocated=0), volume)
                if volume.growth:
                    volume = self.growth.finish(entry, mount.fd)
                self._attach(entry, volume, mount.fd, path)
        except (BulkheadError, OSError) as error:
            # Never a final code: after one of those, kubelet may forget to unpublish the volume.
            last_resort = "" if isinstance(error, NoRoom) else "; if this lasts, delete the pod to start afresh"
            raise Unavailable(
                f"cannot mount the volume in {entry.home.path} again, and has kept it: {error}{last_resort}"
            ) from error

    def destroy(self, entry: Entry) -> None:
        """Unmount a volume and delete it. While anything still uses it, its data and its charge stay."""
        self._take_down(entry, None)
        self._delete(entry)

    def destroy_for_pod(self, entry: Entry, target: Path) -> None:
        """The same, but only the unmount has to succeed, or a node could never be drained. Recovery does the rest."""
        self._take_down(entry, target)
        try:
            self._store.retire(entry)
            self._delete(entry)
        except (StillInUse, OSError) as error:
            if isinstance(error, OSError) and error.errno not in DISK_FAILURES:
                raise
            self._store.leave_to_recovery(entry)
            log.warning("cannot delete %s yet: %s", entry.home.path, error)
            if entry.volume and isinstance(error, StillInUse):
                self._notices.warn(entry.volume, "VolumeStillInUse", f"keeps its space on the node: {error}.")

    def _take_down(self, entry: Entry, path: Path | None) -> None:
        if entry.kind is Kind.CLAIM:
            self._mounts.unmount(entry.home.label, entry.home.remount_point)
            path = entry.home.mountpoint
        elif entry.volume:
            path = Path(entry.volume.publications[0].target)
        if path:
            self._unmount(entry, path)
            targets.remove(path, with_contents=entry.finished is not None)

    def _attach(self, entry: Entry, volume: Volume, mount: int, path: Path) -> None:
        if not volume.spec.reserve:
            self._allowances.set_first(entry, volume, mount)
        self._mounts.remember(entry.home.label, mount)
        if volume.kind is Kind.INLINE:
            entry.backend.limit_io(volume, mount)
            self.flags.attach(mount, path, volume.spec, volume.publications[0])
        else:  # a claim gets its limits and its flags with each pod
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
        with ExitStack() as stack:
            discard, device = None, 0
            with self._mounts.root(entry.home.label, path) as root:
                if root is not None:
                    discard, device = stack.enter_context(entry.backend.unmounting(entry.volume, root)), device_of(root)
            unused = self._mounts.unmount(entry.home.label, path)
            if discard and unused and not places_of_device(device):
                self._store.retire(entry)
                discard()

    def _delete(self, entry: Entry) -> None:
        entry.backend.release(entry.home)
        self._store.retire(entry)
        self._store.remove(entry)
        self._mounts.forget(entry.home.label)
