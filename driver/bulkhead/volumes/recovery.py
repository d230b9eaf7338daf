"""Bringing the node back in line after a crash, a reboot, or an unpublish that never came."""

import contextlib
import functools
import logging
from collections.abc import Callable
from pathlib import Path

from bulkhead.backends.own_mounts import OwnMounts
from bulkhead.concurrency.keyed_lock import KeyedLock
from bulkhead.errors import BulkheadError, InProgress
from bulkhead.model import Kind
from bulkhead.volumes.kubelet_dir import KubeletDir
from bulkhead.volumes.lifecycle import VolumeLifecycle
from bulkhead.volumes.store.index import Entry, Store
from bulkhead.volumes.store.keys import key_for

log = logging.getLogger(__name__)


RECONCILE_PERIOD = 60.0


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

    def step(self) -> float:
        self.reconcile()
        return RECONCILE_PERIOD

    def reconcile(self) -> None:
        """One pass. What fails is logged, and tried again in the next."""
        wanted_keys = functools.cache(self._wanted_keys)
        for entry in self._store.entries():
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
        if entry.volume and self._store.has_lost_record(entry):
            return functools.partial(self._store.rewrite, entry, entry.volume)
        return None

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
