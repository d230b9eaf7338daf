"""Bringing the node back in line after a crash, a reboot, or an unpublish that never came."""

import contextlib
import functools
import logging
import os
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from bulkhead.backends.own_mounts import OwnMounts
from bulkhead.concurrency.keyed_lock import KeyedLock
from bulkhead.concurrency.periodic import Backoff
from bulkhead.errors import BulkheadError, InProgress
from bulkhead.model import Kind
from bulkhead.volumes.growth import LONGEST_PAUSE
from bulkhead.volumes.kubelet_dir import KubeletDir
from bulkhead.volumes.lifecycle import VolumeLifecycle
from bulkhead.volumes.store.index import Entry, Store
from bulkhead.volumes.store.keys import key_for

log = logging.getLogger(__name__)


RECONCILE_PERIOD = 60.0
_PENDING_PERIOD = 5.0


class Reconciler:
    """Owns the decision that a volume is no longer wanted. It asks kubelet's directory, and never the API."""

    def __init__(
        self,
        store: Store,
        lifecycle: VolumeLifecycle,
        locks: KeyedLock,
        own_mounts: OwnMounts,
        kubelet: KubeletDir | None,
    ) -> None:
        self._store = store
        self._lifecycle = lifecycle
        self._locks = locks
        self._mounts = own_mounts
        self._kubelet = kubelet
        self._pass_due = 0.0
        self._growths: Backoff[str] = Backoff(2 * min(RECONCILE_PERIOD, _PENDING_PERIOD), LONGEST_PAUSE)

    def step(self) -> float:
        """A whole pass now and then. In between, only volumes that are half deleted or half grown are looked at."""
        if time.monotonic() >= self._pass_due:
            self._pass_due = time.monotonic() + RECONCILE_PERIOD
            self.reconcile()
        else:
            self._reconcile(filter(_cannot_wait, self._store.entries()))
        return min(RECONCILE_PERIOD, _PENDING_PERIOD)

    def reconcile(self) -> None:
        """One pass. What fails is logged, and tried again in the next."""
        self._reconcile(self._store.entries())

    def _reconcile(self, entries: Iterable[Entry]) -> None:
        wanted_keys = functools.cache(self._wanted_keys)
        self._growths.keep_only([entry.key for entry in self._store.entries() if entry.volume and entry.volume.growth])
        for entry in entries:
            try:
                # Looked at before taking the lock too, so that no call on a healthy volume is turned away.
                if self._remedy(entry, wanted_keys):
                    with contextlib.suppress(InProgress), self._locks.hold(entry.key):
                        if self._store.get(entry.key) is entry and (remedy := self._remedy(entry, wanted_keys)):
                            remedy()
            except (BulkheadError, OSError) as error:
                log.warning("cannot tidy %s yet: %s", entry.home.path, error)

    def _remedy(self, entry: Entry, wanted_keys: Callable[[], set[str] | None]) -> Callable[[], object] | None:
        if reason := self._reason_to_reclaim(entry, wanted_keys):
            return functools.partial(self._reclaim, entry, reason)
        if entry.kind is Kind.CLAIM and self._mounts.is_at(entry.home.label, entry.home.remount_point):
            return functools.partial(self._mounts.unmount, entry.home.label, entry.home.remount_point)
        if (volume := entry.volume) is None:
            return None
        if self._store.has_lost_record(entry):
            return functools.partial(self._store.rewrite, entry, volume)
        if volume.growth and self._mounts.is_at(entry.home.label, Path(entry.mount_path)):
            return functools.partial(self._resume_growth, entry) if self._growths.is_due(entry.key) else None
        if entry.kind is Kind.INLINE and entry.unsaved:
            return functools.partial(self._store.amend, entry, volume)
        if entry.kind is Kind.CLAIM:
            # A pod that goes during a reboot gets no unpublish.
            present = tuple(each for each in volume.publications if not _is_missing(each.target))
            if entry.unsaved or present != volume.publications:
                return functools.partial(self._store.amend, entry, replace(volume, publications=present))
        return None

    def _resume_growth(self, entry: Entry) -> None:
        try:
            self._lifecycle.growth.resume(entry)
        except (BulkheadError, OSError):
            self._growths.failed(entry.key)
            raise

    def _reclaim(self, entry: Entry, reason: str) -> None:
        self._lifecycle.destroy(entry)
        log.info("reclaimed %s: %s", entry.home.path, reason)

    def _reason_to_reclaim(self, entry: Entry, wanted_keys: Callable[[], set[str] | None]) -> str | None:
        if entry.pending:
            return "it was half made or half removed"
        if entry.kind is Kind.CLAIM or self._kubelet is None:
            return None
        if entry.volume:
            target = Path(entry.volume.publications[0].target)
            gone = self._kubelet.pod_is_gone(target)
        else:
            keys = wanted_keys()
            gone = keys is not None and entry.key not in keys
        return "its pod is gone" if gone and not entry.backend.in_use(entry.home) else None

    def _wanted_keys(self) -> set[str] | None:
        if self._kubelet is None or self._kubelet.path != self._store.kubelet_dir():
            return None
        ids = self._kubelet.inline_volume_ids()
        return None if ids is None else set(map(key_for, ids))


def _cannot_wait(entry: Entry) -> bool:
    if entry.finished and entry.finished.growth:
        return True
    with contextlib.suppress(OSError):  # a failed disk is reported by the whole pass
        return entry.pending and not entry.backend.in_use(entry.home)
    return False


def _is_missing(path: str) -> bool:
    try:
        os.lstat(path)
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return False
