"""Bringing the node back in line after a crash, a reboot, or an unpublish that never came."""

import contextlib
import functools
import logging
import os
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from bulkhead.backends.volume import DiskVolume, StoredVolume, Volume
from bulkhead.concurrency.keyed_lock import KeyedLock
from bulkhead.concurrency.loops import Backoff
from bulkhead.errors import BulkheadError, InProgress
from bulkhead.model import Kind, Stage
from bulkhead.volumes.empty_dirs import EmptyDir
from bulkhead.volumes.kubelet_dir import KubeletDir
from bulkhead.volumes.lifecycle import Lifecycle
from bulkhead.volumes.resize import LONGEST_PAUSE, Resizer
from bulkhead.volumes.snapshot_dir import UPPER
from bulkhead.volumes.store.index import Store
from bulkhead.volumes.store.keys import key_for

log = logging.getLogger(__name__)

RECONCILE_PERIOD = 60.0
_PENDING_PERIOD = 5.0

_WantedKeys = Callable[[], set[str] | None]  # of the inline volumes that kubelet's pods may have; None if unknown


class Reconciler:
    """Owns the decision that a volume is no longer wanted. It asks kubelet's directory, and never the API."""

    def __init__(
        self, store: Store, locks: KeyedLock, lifecycle: Lifecycle, resizer: Resizer, kubelet: KubeletDir | None
    ) -> None:
        self._store = store
        self._locks = locks
        self._lifecycle = lifecycle
        self._resizer = resizer
        self._kubelet = kubelet
        self._pass_due = 0.0
        self._growths: Backoff[str] = Backoff(2 * min(RECONCILE_PERIOD, _PENDING_PERIOD), LONGEST_PAUSE)

    def step(self) -> float:
        """A whole pass now and then. In between, only volumes that are half deleted or half grown are looked at."""
        if not self._pass_due:
            self._tune_existing_mounts()
        if time.monotonic() >= self._pass_due:
            self._pass_due = time.monotonic() + RECONCILE_PERIOD
            self._reconcile(self._store.all())
        else:
            self._reconcile(filter(_cannot_wait, self._store.all()))
        return min(RECONCILE_PERIOD, _PENDING_PERIOD)

    def _tune_existing_mounts(self) -> None:
        """Give this release's kernel settings to the volumes that an earlier process mounted."""
        for volume in self._store.all_finished():
            try:
                if isinstance(volume, DiskVolume):
                    volume.tune()
            except (BulkheadError, OSError) as error:
                log.warning("Cannot apply the kernel settings to the volume in %s: %s", volume.directory.path, error)

    def _reconcile(self, volumes: Iterable[StoredVolume]) -> None:
        """What fails is logged, and tried again in the next pass."""
        wanted_keys = functools.cache(self._wanted_keys)
        self._growths.keep_only([each.key for each in self._store.all_finished() if each.record.growth])
        for volume in volumes:
            try:
                # Looked at before taking the lock too, so that no call on a healthy volume is turned away.
                if self._remedy(volume, wanted_keys):
                    with contextlib.suppress(InProgress), self._locks.hold(volume.key):
                        if self._store.get(volume.key) is volume and (remedy := self._remedy(volume, wanted_keys)):
                            remedy()
            except (BulkheadError, OSError) as error:
                log.warning("cannot tidy %s yet: %s", volume.directory.path, error)

    def _remedy(self, volume: StoredVolume, wanted_keys: _WantedKeys) -> Callable[[], object] | None:
        if reason := self._reason_to_reclaim(volume, wanted_keys):
            return functools.partial(self._reclaim, volume, reason)
        if volume.kind is Kind.CLAIM and volume.is_mounted_at(volume.directory.staging):
            return functools.partial(volume.unmount, volume.directory.staging)
        if not isinstance(volume, Volume):
            return None
        record = volume.record
        if record.growth and self._growths.is_due(volume.key) and volume.is_mounted_at(volume.mount_path):
            return functools.partial(self._resume_growth, volume)
        if volume.kind is Kind.CLAIM:  # a pod that goes during a reboot gets no unpublish
            record = replace(record, publications=tuple(it for it in record.publications if not _is_missing(it.target)))
        if record != volume.record or self._store.needs_commit(volume):
            return functools.partial(self._store.commit_or_defer, volume.with_record(record))
        return None

    def _resume_growth(self, volume: Volume) -> None:
        try:
            self._resizer.resume(volume)
        except (BulkheadError, OSError):
            self._growths.failed(volume.key)
            raise

    def _reclaim(self, volume: StoredVolume, reason: str) -> None:
        self._lifecycle.destroy(volume)
        log.info("reclaimed %s: %s", volume.directory.path, reason)

    def _reason_to_reclaim(self, volume: StoredVolume, wanted_keys: _WantedKeys) -> str | None:
        if volume.pending:
            return "it was half made or half removed"
        if volume.kind is Kind.LAYER:
            return self._reason_to_reclaim_layer(volume)
        if volume.kind is Kind.CLAIM or self._kubelet is None:
            return None
        if isinstance(volume, Volume):
            if self._is_abandoned(volume):
                return "kubelet is deleting its emptyDir, and has no gate to unpublish"
            gone = self._kubelet.pod_is_gone(Path(volume.mount_path))
        else:
            keys = wanted_keys()
            gone = keys is not None and volume.key not in keys
        return "its pod is gone" if gone and not volume.in_use() else None

    def _reason_to_reclaim_layer(self, volume: StoredVolume) -> str | None:
        """The runtime does not tell of every removal, not even to a plugin that is connected."""
        if not volume.is_mounted_at(volume.directory.mountpoint):
            return None if volume.in_use() else "no container outlives a reboot"
        layer, adopted = (volume.record.layer, volume.record.adopted) if isinstance(volume, Volume) else (None, None)
        # containerd cannot delete a snapshot that has a mount on it, but it does empty that mount.
        if not (layer and layer.stage is Stage.SPARE) and _is_missing(volume.directory.mountpoint / UPPER):
            return "its container was removed"
        if layer is None or adopted is None or self._store.get(key_for(adopted.gate)):
            return None
        is_gone = self._kubelet and self._kubelet.pod_is_gone(self._kubelet.pods / layer.pod.uid / "volumes")
        return "its pod has ended" if is_gone or layer.stage in (Stage.SPARE, Stage.EXITED) else None

    def _is_abandoned(self, volume: Volume) -> bool:
        """Kubelet may forget a gate whose publish never succeeded. What that covered would keep the pod from ending."""
        if (adopted := volume.record.adopted) is None or self._store.get(key_for(adopted.gate)):
            return False
        # After a power cut kubelet's mark can be missing too, but then so is the mount.
        return volume.is_mounted_at(volume.mount_path) and not EmptyDir.at(Path(volume.mount_path)).is_set_up()

    def _wanted_keys(self) -> set[str] | None:
        if self._kubelet is None or self._kubelet.path != self._store.kubelet_dir():
            return None
        ids = self._kubelet.inline_volume_ids()
        return None if ids is None else set(map(key_for, ids))


def _cannot_wait(volume: StoredVolume) -> bool:
    if not volume.pending:
        return isinstance(volume, Volume) and volume.record.growth is not None
    with contextlib.suppress(OSError):  # a failed disk is reported by the whole pass
        return not volume.in_use() or (volume.kind is Kind.LAYER and volume.is_mounted_at(volume.directory.mountpoint))
    return False


def _is_missing(path: Path | str) -> bool:
    try:
        os.lstat(path)
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return False
