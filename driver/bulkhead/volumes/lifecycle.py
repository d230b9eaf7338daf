"""Making, restoring and destroying a volume: the steps that inline volumes, claims and layers share.

Callers hold the volume's lock. The record is pending from before anything is made until the mount is in place, and
again from before any data is given up. So after a crash at any step, a pending volume can simply be destroyed.
"""

import logging
import os
from contextlib import AbstractContextManager, ExitStack, nullcontext
from pathlib import Path

from bulkhead.backends.own_mounts import device_of, places_of, places_of_device
from bulkhead.backends.volume import Backends, ReadyMount, StoredVolume, ThinVolume, Volume
from bulkhead.capacity.accounts import Capacity
from bulkhead.capacity.deferred_logs import may_defer_log
from bulkhead.capacity.thin_limiter import ThinLimiter
from bulkhead.concurrency.throttle import Throttle
from bulkhead.errors import BulkheadError, NoRoom, StillInUse, Unavailable
from bulkhead.events import EventRecorder, volume_events
from bulkhead.linux import mounts
from bulkhead.model import Kind, Medium, Record
from bulkhead.volumes import targets
from bulkhead.volumes.container_flags import ContainerFlags
from bulkhead.volumes.request.mount_flags import flags_for
from bulkhead.volumes.resize import Resizer
from bulkhead.volumes.store.index import DISK_FAILURES, Store

log = logging.getLogger(__name__)

FORMAT_TURN = 0.25
CHECK_TURN = 30.0


class Lifecycle:
    """Owns the order of the steps on a volume's record, its data and its mount, and how each is undone."""

    def __init__(
        self,
        store: Store,
        backends: Backends,
        capacity: Capacity,
        limiter: ThinLimiter,
        resizer: Resizer,
        flags: ContainerFlags,
        events: EventRecorder,
    ) -> None:
        self._store = store
        self._backends = backends
        self._capacity = capacity
        self._limiter = limiter
        self._resizer = resizer
        self._flags = flags
        self._events = events
        # A new loop device is mostly a wait for the kernel, which the volumes of one pod should share.
        self._formatting = Throttle(width=2, turn=FORMAT_TURN, few=5)
        # After a reboot every volume is asked for at once, and each check takes memory in the driver's container.
        self._checking = Throttle(width=2, turn=CHECK_TURN)

    def find_or_clear(self, key: str) -> StoredVolume | None:
        """The volume with that key. One that an interrupted call left pending is destroyed, and counts as none."""
        volume = self._store.get(key)
        if volume and volume.pending:
            self.destroy(volume)
            return None
        return volume

    def throttled(self, medium: Medium) -> AbstractContextManager[None]:
        """Wrap `create` and the system calls that lead to it in this, or a burst holds up other calls."""
        return self._formatting.enter() if medium is Medium.DISK else nullcontext()

    def create(self, record: Record) -> Volume:
        """Make a volume and mount it, or leave nothing."""
        if record.spec.limits_io:
            self._backends.check_io_limits()
        volume = self._store.new(record)  # its class follows from the spec: tmpfs, reserved or thin
        with ExitStack() as stack:
            try:
                with self._capacity.admit(volume):
                    self._store.begin(volume)
                    stack.enter_context(targets.made(Path(volume.mount_path)))
                    with volume.create(_mount_flags(record)) as mount:
                        volume = volume.with_record(mount.record)
                        self._attach(volume, mount)
                    return self._store.commit(volume)
            except Exception as error:
                self._roll_back(volume, error)
                raise

    def restore(self, volume: Volume) -> Volume:
        """Mount a finished volume again. If that fails, its data stays as it is."""
        try:
            turn = self._checking.enter() if volume.medium is Medium.DISK else nullcontext()
            with turn, targets.made(Path(volume.mount_path)), volume.reopen(_mount_flags(volume.record)) as mount:
                if mount.record != volume.record:  # it was formatted anew
                    volume = self._store.commit_or_defer(volume.with_record(mount.record))
                if volume.record.growth:
                    volume = self._resizer.finish(volume, mount.fd)
                self._attach(volume, mount)
        except (BulkheadError, OSError) as error:
            # Never a final code: after one of those, kubelet may forget to unpublish the volume.
            last_resort = "" if isinstance(error, NoRoom) else "; if this lasts, delete the pod to start afresh"
            raise Unavailable(
                f"cannot mount the volume in {volume.directory.path} again, and has kept it: {error}{last_resort}"
            ) from error
        return volume

    def destroy(self, volume: StoredVolume) -> None:
        """Unmount a volume and delete it. While anything still uses it, its data and its charge stay."""
        if volume.kind is Kind.CLAIM:
            volume.unmount(volume.directory.staging)
        if volume.kind is not Kind.INLINE:
            self._take_down(volume, volume.directory.mountpoint)
        elif isinstance(volume, Volume):  # only the record knows an inline volume's target
            self._take_down(volume, Path(volume.mount_path))
        self._delete(volume)

    def destroy_for_pod(self, volume: StoredVolume, target: Path) -> None:
        """The same, but only the unmount has to succeed, or a node could never be drained. Recovery does the rest."""
        self._take_down(volume, target)
        try:
            self._store.retire(volume)
            self._delete(volume)
        except (StillInUse, OSError) as error:
            if isinstance(error, OSError) and error.errno not in DISK_FAILURES:
                raise
            self._store.retire_in_memory(volume)
            log.warning("cannot delete %s yet: %s", volume.directory.path, error)
            if isinstance(volume, Volume) and isinstance(error, StillInUse):
                problem = f"keeps its space on the node: {error}."
                self._events.record(*volume_events(volume.record, "VolumeStillInUse", problem))

    def _attach(self, volume: Volume, ready: ReadyMount) -> None:
        """Put the last limits on a detached mount, and make it appear at the volume's path."""
        path, mount = Path(volume.mount_path), ready.fd
        if isinstance(volume, ThinVolume):
            room = self._limiter.set_limit_now(volume, mount)
            if may_defer_log(volume.record, room) and not ready.is_shared:
                volume.release_log(mount)
        volume.mounts.remember(volume.directory.label, mount)
        if volume.kind is not Kind.INLINE:  # a claim gets its limits on I/O and its flags with each pod
            mounts.attach(mount, path)
            return
        if volume.image:
            volume.image.limit_io(mount, volume.spec)
        self._flags.attach(mount, path, volume.spec, volume.record.publications[0])

    def _roll_back(self, volume: Volume, cause: Exception) -> None:
        if self._store.get(volume.key):
            try:
                self._store.retire(volume)
                volume.unmount(Path(volume.mount_path))
                self._delete(volume)
            except (BulkheadError, OSError) as error:
                # Kubelet unpublishes after this code, and after a final one it does not.
                raise Unavailable(f"{cause}; undoing that failed too, and will be retried: {error}") from error

    def _take_down(self, volume: StoredVolume, path: Path) -> None:
        if volume.kind is Kind.LAYER:
            leave_snapshot(volume)
        with ExitStack() as stack:
            discard_unwritten, device = None, 0
            with volume.root_at(path) as root:
                if root is not None:
                    discard_unwritten, device = stack.enter_context(volume.unmounting(root)), device_of(root)
            unused = volume.unmount(path)
            if discard_unwritten and unused and not places_of_device(device):
                self._store.retire(volume)
                discard_unwritten()
        is_empty_dir = isinstance(volume, Volume) and volume.kind is Kind.INLINE and volume.record.adopted
        if not is_empty_dir:  # which is kubelet's, and made only once
            targets.remove(path, with_contents=isinstance(volume, Volume) and not volume.pending)

    def _delete(self, volume: StoredVolume) -> None:
        if volume.image:
            volume.image.wait_until_unused()
        self._store.retire(volume)
        self._store.remove(volume)


def leave_snapshot(layer: StoredVolume) -> None:
    """Unmount a layer from containerd's directory. Its own mount stays, so nothing has to be written out yet."""
    if isinstance(layer, Volume):
        places = [each.target for each in layer.record.publications]
    else:
        with layer.root_at(own := layer.directory.mountpoint) as root:
            places = [] if root is None else [each for each in places_of(root) if Path(each).name != own.name]
    for place in places:
        layer.unmount(Path(place))


def is_held(volume: StoredVolume) -> bool:
    """Whether its pod has ended, and something else on the node keeps it from being deleted."""
    if not volume.pending or volume.kind is Kind.CLAIM:
        return False
    return not (isinstance(volume, Volume) and os.path.lexists(volume.mount_path)) and volume.in_use()


def _mount_flags(record: Record) -> set[str]:
    return flags_for(record.spec, record.publications[0] if record.kind is Kind.INLINE else None)
