"""Inline volumes: made by a publish, mounted straight at the target, deleted by the unpublish."""

from pathlib import Path

from bulkhead.backends.own_mounts import OwnMounts
from bulkhead.errors import Conflict, InvalidRequest, NotPossible, Unavailable
from bulkhead.model import Kind, Medium, MemoryCeiling, PodAdvisor, PodRef, PublishRequest, Volume
from bulkhead.volumes import charges
from bulkhead.volumes.budget import Budget, physical_memory
from bulkhead.volumes.lifecycle import VolumeLifecycle
from bulkhead.volumes.request.attributes import Attributes, parse_attributes, request_digest
from bulkhead.volumes.request.mount_flags import flags_for, same_use
from bulkhead.volumes.request.size_limits import GIVE_A_SIZE, check_reservation, memory_size, size_asked
from bulkhead.volumes.store.index import Entry, Store
from bulkhead.volumes.store.keys import key_for
from bulkhead.volumes.targets import Targets


class InlineVolumes:
    """Owns what a publish and an unpublish mean for an inline volume. Callers hold the volume's lock."""

    def __init__(
        self, store: Store, budget: Budget, lifecycle: VolumeLifecycle, own_mounts: OwnMounts, places: Targets
    ) -> None:
        self._store = store
        self._budget = budget
        self._lifecycle = lifecycle
        self._mounts = own_mounts
        self._targets = places
        self.advisor: PodAdvisor | None = None

    def publish(self, request: PublishRequest) -> None:
        key, target = key_for(request.volume_id), Path(request.publication.target)
        entry = self._lifecycle.current(key)
        if entry and entry.volume:
            self._repeat(entry, entry.volume, request)
            return
        if self._mounts.is_at(self._store.home(Kind.INLINE, key).label, target):
            return  # its record is lost, but a mount appears only when it is ready, and a pod may be using it
        if entry and entry.backend.recognises(entry.home):
            raise Unavailable(
                f"the volume in {entry.home.path} is kept but cannot be mounted, because its record {entry.damage}; "
                "delete the pod to start afresh"
            )
        if entry:
            self._lifecycle.destroy(entry)  # a Memory volume whose record a power loss tore
        attributes, limits = parse_attributes(request.attributes, request.fs_type), self._budget.limits
        check_reservation(attributes, allow_unreserved=limits.allow_unreserved)
        asked = size_asked(attributes, limits.default_disk_size, limits.max_volume_size)
        with self._lifecycle.turn(attributes.fs_type.medium):
            self._create(request, attributes, asked)

    def unpublish(self, key: str, target: Path) -> None:
        entry = self._store.get(key)
        if entry and entry.volume:
            if target == Path(entry.volume.publications[0].target):
                self._lifecycle.destroy_for_pod(entry, target)
        elif self._targets.accepts(target) and (
            entry or self._mounts.is_at(self._store.home(Kind.INLINE, key).label, target)
        ):
            self._lifecycle.destroy_for_pod(entry or self._store.unrecorded(Kind.INLINE, key), target)

    def _repeat(self, entry: Entry, volume: Volume, request: PublishRequest) -> None:
        (first,), target = volume.publications, Path(request.publication.target)
        if target != Path(first.target):
            raise NotPossible(f"an inline volume has one target, and this one is at {first.target}; use another id")
        digest = request_digest(request.attributes, request.fs_type)
        if digest != volume.request_digest or not same_use(first, request.publication):
            raise Conflict("the volume exists with other attributes, fsType or read-only flag; unpublish it first")
        if not self._mounts.is_at(entry.home.label, target):
            self._targets.check_again(target)
            self._lifecycle.restore(entry, volume, target, flags_for(volume.spec, first))

    def _create(self, request: PublishRequest, attributes: Attributes, asked: int | None) -> None:
        target = Path(request.publication.target)
        self._targets.check(target)
        if asked and attributes.fs_type.medium is Medium.DISK:
            size, charge, cut_to = asked, charges.charge(attributes.fs_type, asked, reserve=attributes.reserve), None
        else:
            ceiling = self._memory_ceiling(request.publication.pod, has_size=asked is not None)
            size = memory_size(asked, ceiling.size, self._budget.limits.max_volume_size)
            # No charge: its pages count against its pod's limit, and end with the pod.
            charge, cut_to = 0, ceiling if asked and size < asked else None
        digest = request_digest(request.attributes, request.fs_type)
        spec = attributes.spec(size)
        self._lifecycle.flags.check(spec, request.publication)
        volume = Volume(
            request.volume_id, Kind.INLINE, spec, digest, charge, request.group, publications=(request.publication,)
        )
        volume = self._lifecycle.create(volume, target, flags_for(spec, request.publication))
        if self.advisor:
            self.advisor.published(volume, asked, cut_to)

    def _memory_ceiling(self, pod: PodRef | None, *, has_size: bool) -> MemoryCeiling:
        physical = MemoryCeiling(physical_memory(), "the node's memory")
        if self.advisor and pod:
            try:
                return min(self.advisor.memory_ceiling(pod), physical, key=lambda ceiling: ceiling.size)
            except Unavailable as error:
                if not has_size:
                    raise Unavailable(f"the volume has no size, and {error}; wait, or {GIVE_A_SIZE}") from error
        elif not has_size:
            raise InvalidRequest(f"a Memory volume needs a size where the driver cannot read the pod; {GIVE_A_SIZE}")
        return physical
