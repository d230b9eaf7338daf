"""Claims: made by CreateVolume, mounted once in the data dir, and deleted by DeleteVolume."""

from collections.abc import Mapping
from pathlib import Path

from bulkhead.backends.own_mounts import places_of
from bulkhead.backends.volume import Backends, DamagedVolume, StoredVolume, Volume
from bulkhead.capacity import charges
from bulkhead.capacity.accounts import Capacity
from bulkhead.capacity.limits import Limits
from bulkhead.errors import Conflict, NoRoom, NotFound, NotPossible, Unavailable
from bulkhead.model import ClaimRequest, Kind, Medium, Publication, Record
from bulkhead.quantity import round_down
from bulkhead.volumes.lifecycle import Lifecycle
from bulkhead.volumes.request.attributes import SMALLEST_SIZE, Attributes, request_digest
from bulkhead.volumes.request.size_limits import check_largest
from bulkhead.volumes.request.storage_class import parse_class, size_in_range
from bulkhead.volumes.request.values import quote
from bulkhead.volumes.store.index import Store
from bulkhead.volumes.store.keys import claim_id, key_for


class Claims:
    """Owns what the Controller service's calls mean. Callers of `create` and `delete` hold the volume's lock."""

    def __init__(
        self, limits: Limits, store: Store, backends: Backends, capacity: Capacity, lifecycle: Lifecycle
    ) -> None:
        self._limits = limits
        self._store = store
        self._backends = backends
        self._capacity = capacity
        self._lifecycle = lifecycle

    def create(self, request: ClaimRequest) -> Record:
        attributes = parse_class(request.parameters, request.fs_type)
        volume_id, digest = claim_id(request.name), request_digest(request.parameters, attributes.fs_type)
        size = size_in_range(request.required, request.limit, attributes.fs_type)
        if found := self._lifecycle.find_or_clear(key_for(volume_id)):
            record = usable_claim(found).record
            has = record.spec.size
            if digest != record.request_digest or not request.required <= has <= (request.limit or has):
                raise Conflict(
                    f"{quote(request.name)} exists with {has} bytes and other parameters or another size; "
                    "delete it first, or use another name"
                )
            return record
        attributes.check_against(size)
        check_largest(size, self._limits.max_volume_size)
        if obstacle := self._obstacle(attributes):
            raise NoRoom(obstacle)  # the one code after which the claim is scheduled again
        record = Record(volume_id, Kind.CLAIM, attributes.spec(size), digest, charges.charge(attributes.fs_type, size))
        with self._lifecycle.throttled(record.spec.medium):
            return self._lifecycle.create(record).record

    def delete(self, key: str) -> None:
        claim = self._store.get(key)
        if claim is None or claim.kind is not Kind.CLAIM:
            return
        users = [each.target for each in live_publications(claim)]
        with claim.root_at(claim.directory.mountpoint) as root:
            if root is not None:
                # By name, since the data dir may be visible at several paths.
                users += [place for place in places_of(root) if Path(place).parent.name != key]
        if users:
            raise NotPossible(f"the volume is in use at {users[0]}; unpublish it first")
        self._lifecycle.destroy(claim)

    def room(self, parameters: Mapping[str, str], fs_type: str) -> tuple[int, int, int]:
        """For claims of one class: the bytes still on offer, the largest size and the smallest."""
        attributes = parse_class(parameters, fs_type)
        chosen = attributes.fs_type
        spare = self._capacity.disk().spare if chosen.medium is Medium.DISK else self._capacity.memory().left
        available = round_down(spare - charges.FIXED_OVERHEAD[chosen])
        if available < SMALLEST_SIZE[chosen] or self._obstacle(attributes):
            available = 0
        largest = min(available, round_down(self._limits.max_volume_size or available))
        return available, largest, SMALLEST_SIZE[chosen]

    def _obstacle(self, attributes: Attributes) -> str | None:
        try:
            self._backends.check_node(attributes.fs_type)
            if attributes.max_bandwidth or attributes.max_iops:
                self._backends.check_io_limits()
        except (NotPossible, OSError) as error:
            return str(error)
        return None


def usable_claim(found: StoredVolume | None) -> Volume:
    """Raises unless what the store has is a finished claim with a readable record."""
    if found and found.kind is Kind.CLAIM and not found.pending:
        if isinstance(found, Volume):
            return found
        assert isinstance(found, DamagedVolume)
        raise Unavailable(
            f"the volume in {found.directory.path} is kept but cannot be used, because its record {found.damage}; "
            "delete the pod and its claim to start afresh"
        )
    raise NotFound(
        "this node has no claim with that id; if it was lost, delete the pod and its claim. "
        "For an inline volume, set podInfoOnMount on the CSIDriver or give a size"
    )


def live_publications(claim: StoredVolume) -> list[Publication]:
    """Those on record whose mounts are there."""
    recorded = claim.record.publications if isinstance(claim, Volume) else ()
    return [each for each in recorded if claim.is_mounted_at(each.target)]
