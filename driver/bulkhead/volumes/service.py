"""Every change to the node's volumes goes through here, under the volume's lock."""

from collections.abc import Mapping
from pathlib import Path

from bulkhead.concurrency.keyed_lock import KeyedLock
from bulkhead.errors import InvalidRequest, NotFound, OutOfRange
from bulkhead.model import ClaimRequest, Kind, PublishRequest, Record, ScalingRules
from bulkhead.volumes.adopted import AdoptedVolumes
from bulkhead.volumes.claim_mounts import ClaimMounts
from bulkhead.volumes.claim_resize import ResizeRefusals
from bulkhead.volumes.claims import Claims, usable_claim
from bulkhead.volumes.inline import InlineVolumes
from bulkhead.volumes.request.attributes import check_bulk
from bulkhead.volumes.request.storage_class import size_in_range
from bulkhead.volumes.resize import Resizer, thaw_if_growing
from bulkhead.volumes.store.index import Store
from bulkhead.volumes.store.keys import claim_id, is_claim_id, key_for


class VolumeService:
    """Takes the lock, and passes each call to the kind of volume that it is for."""

    def __init__(
        self,
        store: Store,
        locks: KeyedLock,
        inline: InlineVolumes,
        adopted: AdoptedVolumes,
        claims: Claims,
        claim_mounts: ClaimMounts,
        resizer: Resizer,
        resize_refusals: ResizeRefusals,
    ) -> None:
        self._store = store
        self._locks = locks
        self._inline = inline
        self._adopted = adopted
        self._claims = claims
        self._claim_mounts = claim_mounts
        self._resizer = resizer
        self._resize_refusals = resize_refusals

    def publish(self, request: PublishRequest) -> None:
        if request.inline and is_claim_id(request.volume_id):
            raise InvalidRequest("that id belongs to a claim, which an inline request cannot reach; use another id")
        is_gate = request.inline and self._adopted.is_gate(Path(request.publication.target))
        if not is_gate:  # whose attributes are a namespace's annotations, of any length
            check_bulk(request.attributes)
        with self._locks.hold(key_for(request.volume_id)):
            (self._adopted if is_gate else self._inline if request.inline else self._claim_mounts).publish(request)

    def unpublish(self, volume_id: str, target: Path) -> None:
        key = key_for(volume_id)
        if volume := self._store.finished(key):
            thaw_if_growing(volume)
        with self._locks.hold(key):
            found = self._store.get(key)
            if found and found.kind is Kind.CLAIM:
                self._claim_mounts.unpublish(found, target)
            else:
                if self._adopted.is_gate(target):
                    self._adopted.release(volume_id, target)
                self._inline.unpublish(key, target)

    def grow(self, volume_id: str, size: int, asked: ScalingRules | None = None) -> Record:
        key = key_for(volume_id)
        with self._locks.hold(key):
            if (volume := self._store.finished(key)) is None:
                raise NotFound("this node has no volume with that id")
            return self._resizer.grow(volume, size, asked).record

    def grow_claim(self, volume_id: str, required: int, limit: int) -> Record:
        """0 leaves that end of the range open."""
        claim = self.claim(volume_id)
        spec = claim.spec
        if 0 < limit < spec.size:
            raise OutOfRange(f"the volume has {spec.size} bytes, and never shrinks; raise limit_bytes")
        size = size_in_range(required if required < 0 else max(required, spec.size), limit, spec.fs_type)
        with self._resize_refusals.answering(claim, size):
            return self.grow(volume_id, size)

    def create_claim(self, request: ClaimRequest) -> Record:
        with self._locks.hold(key_for(claim_id(request.name))):
            return self._claims.create(request)

    def delete_claim(self, volume_id: str) -> None:
        key = key_for(volume_id)
        with self._locks.hold(key):
            self._claims.delete(key)

    def claim(self, volume_id: str) -> Record:
        return usable_claim(self._store.get(key_for(volume_id))).record

    def claims(self) -> list[Record]:
        return [record for record in self._store.records() if record.kind is Kind.CLAIM]

    def claim_room(self, parameters: Mapping[str, str], fs_type: str) -> tuple[int, int, int]:
        return self._claims.room(parameters, fs_type)
