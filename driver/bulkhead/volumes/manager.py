"""The node's volumes as the rest of the driver sees them. Every change goes through here, under the volume's lock."""

import logging
from collections.abc import Callable, Mapping
from pathlib import Path

from bulkhead.backends.interface import Backends
from bulkhead.backends.own_mounts import OwnMounts
from bulkhead.concurrency.keyed_lock import KeyedLock
from bulkhead.errors import InvalidRequest, NotFound, OutOfRange
from bulkhead.model import Asked, ClaimRequest, Ending, Kind, Medium, PodAdvisor, PublishRequest, Volume
from bulkhead.volumes.budget import Budget, Limits
from bulkhead.volumes.claim_growth import ClaimGrowth
from bulkhead.volumes.claims import Claims
from bulkhead.volumes.health import DataDirHealth
from bulkhead.volumes.inline import InlineVolumes
from bulkhead.volumes.kubelet_dir import KubeletDir
from bulkhead.volumes.lifecycle import VolumeLifecycle
from bulkhead.volumes.notices import Notices
from bulkhead.volumes.recovery import Reconciler
from bulkhead.volumes.request.storage_class import size_in_range
from bulkhead.volumes.space.allowance import Allowances
from bulkhead.volumes.space.trimming import Trimmer
from bulkhead.volumes.stats import StatsReader
from bulkhead.volumes.store.index import Store
from bulkhead.volumes.store.keys import claim_id, is_claim_id, key_for
from bulkhead.volumes.targets import Targets

log = logging.getLogger(__name__)


class Manager:
    """Owns the data dir and the volumes' locks, and passes each call to the kind of volume that it is for."""

    def __init__(self, data_dir: Path, kubelet: KubeletDir | None, limits: Limits, backends: Backends) -> None:
        """Take over the data dir, and what an earlier process left mounted."""
        self._store = store = Store(data_dir, backends, own=True)
        self._health = DataDirHealth(store)
        self._locks = KeyedLock()
        self.notices = Notices()
        own_mounts, budget, targets = OwnMounts(), Budget(limits, store, kubelet), Targets(kubelet, data_dir)
        self.ledger = budget.ledger
        self.stats = StatsReader(store, budget, own_mounts)
        self.allowances = Allowances(store, budget.ledger, own_mounts, self.notices, self.stats.failures)
        self.trimmer = Trimmer(store, budget.ledger, own_mounts, self.stats.failures)
        lifecycle = VolumeLifecycle(store, budget, own_mounts, self.allowances, self.notices)
        self._inline = InlineVolumes(store, budget, lifecycle, own_mounts, targets)
        self._claims = Claims(store, budget, lifecycle, own_mounts, targets)
        self._growth = lifecycle.growth
        self._claim_growth = ClaimGrowth(self.grow, self.notices)
        self._flags = lifecycle.flags
        self.promised: Callable[[], int] = int  # what scheduled pods have requested of the disk, and do not hold yet
        self.reconciler = Reconciler(store, lifecycle, self._locks, own_mounts, kubelet)
        own_mounts.survey()
        if kubelet:
            store.note_kubelet_dir(kubelet.path)
        if store.failure:
            log.error("%s is unusable (%s): volumes can only be unpublished", data_dir, store.failure)
        elif limits.set_aside and (warning := budget.ledger.set_aside_warning()):
            log.warning("%s", warning)
        for entry in store.entries():
            if entry.damage and not entry.pending:
                log.warning(
                    "the record in %s %s; its data is kept for as long as it is wanted", entry.home.path, entry.damage
                )

    def consult(self, advisor: PodAdvisor) -> None:
        self._inline.advisor = advisor
        self._flags.kubelet_version = advisor.kubelet_version

    def publish(self, request: PublishRequest) -> None:
        if request.inline and is_claim_id(request.volume_id):
            raise InvalidRequest("that id belongs to a claim, which an inline request cannot reach; use another id")
        with self._locks.hold(key_for(request.volume_id)):
            (self._inline if request.inline else self._claims).publish(request)

    def unpublish(self, volume_id: str, target: Path) -> Ending | None:
        """Returns how the pod left the volume, unless there was nothing to unpublish."""
        key = key_for(volume_id)
        if entry := self._store.get(key):
            self._growth.unblock(entry)
        with self._locks.hold(key):
            entry = self._store.get(key)
            ending = self.stats.last_reading(entry.finished, target) if entry and entry.finished else None
            if entry and entry.kind is Kind.CLAIM:
                self._claims.unpublish(entry, target)
            else:
                self._inline.unpublish(key, target)
            self.stats.forget_if_gone(volume_id)
        if ending:
            self.notices.ended(ending)
        return ending

    def grow(self, volume_id: str, size: int, asked: Asked | None = None) -> Volume:
        key = key_for(volume_id)
        with self._locks.hold(key):
            if not ((entry := self._store.get(key)) and (volume := entry.finished)):
                raise NotFound("this node has no volume with that id")
            competes = volume.spec.medium is Medium.DISK and volume.spec.reserve and size > volume.spec.size
            return self._growth.grow(entry, size, self.promised() if competes else 0, asked)

    def grow_claim(self, volume_id: str, required: int, limit: int) -> Volume:
        """0 leaves that end of the range open."""
        volume = self.claim(volume_id)
        spec = volume.spec
        if 0 < limit < spec.size:
            raise OutOfRange(f"the volume has {spec.size} bytes, and never shrinks; raise limit_bytes")
        size = size_in_range(required if required < 0 else max(required, spec.size), limit, spec.fs_type)
        return self._claim_growth.grow(volume, size)

    def create_claim(self, request: ClaimRequest) -> Volume:
        with self._locks.hold(key_for(claim_id(request.name))):
            return self._claims.create(request)

    def delete_claim(self, volume_id: str) -> None:
        key = key_for(volume_id)
        with self._locks.hold(key):
            self._claims.delete(key)
            self.stats.forget_if_gone(volume_id)

    def claim(self, volume_id: str) -> Volume:
        return self._claims.find(key_for(volume_id))[1]

    def claim_room(self, parameters: Mapping[str, str], fs_type: str) -> tuple[int, int, int]:
        return self._claims.room(parameters, fs_type)

    def check_health(self, *, only_curable: bool = False) -> None:
        self._health.check(only_curable=only_curable)
