"""Inline volumes: made by a publish, mounted straight at the target, deleted by the unpublish."""

from dataclasses import replace
from pathlib import Path

from bulkhead.backends.volume import Backends, DamagedVolume, Volume
from bulkhead.capacity import charges
from bulkhead.capacity.accounts import physical_memory
from bulkhead.capacity.limits import Limits
from bulkhead.errors import Conflict, InvalidRequest, NotPossible, Unavailable
from bulkhead.events import EventRecorder, volume_events
from bulkhead.model import Kind, Medium, MemoryCeiling, PodRef, PublishRequest, Record
from bulkhead.quantity import format_bytes
from bulkhead.volumes.cluster import Cluster
from bulkhead.volumes.container_flags import ContainerFlags
from bulkhead.volumes.lifecycle import Lifecycle
from bulkhead.volumes.request.attributes import Attributes, parse_attributes, request_digest
from bulkhead.volumes.request.mount_flags import same_use
from bulkhead.volumes.request.size_limits import GIVE_A_SIZE, check_reservation, memory_size, size_asked
from bulkhead.volumes.store.index import Store
from bulkhead.volumes.store.keys import key_for
from bulkhead.volumes.targets import Targets


class InlineVolumes:
    """Owns what a publish and an unpublish mean for an inline volume. Callers hold the volume's lock."""

    def __init__(
        self,
        limits: Limits,
        store: Store,
        backends: Backends,
        lifecycle: Lifecycle,
        targets: Targets,
        flags: ContainerFlags,
        cluster: Cluster | None,
        events: EventRecorder,
    ) -> None:
        self._limits = limits
        self._store = store
        self._backends = backends
        self._lifecycle = lifecycle
        self._targets = targets
        self._flags = flags
        self._cluster = cluster
        self._events = events

    def publish(self, request: PublishRequest) -> None:
        key = key_for(request.volume_id)
        found = self._lifecycle.find_or_clear(key)
        if isinstance(found, Volume):
            self._publish_again(found, request)
            return
        if self._store.unrecorded(Kind.INLINE, key).is_mounted_at(request.publication.target):
            return  # its record is lost, but a mount appears only when it is ready, and a pod may be using it
        if isinstance(found, DamagedVolume):
            if found.has_data():
                raise Unavailable(
                    f"the volume in {found.directory.path} is kept but cannot be mounted, "
                    f"because its record {found.damage}; delete the pod to start afresh"
                )
            self._lifecycle.destroy(found)  # a Memory volume whose record a power loss tore
        attributes = parse_attributes(request.attributes, request.fs_type)
        check_reservation(attributes, allow_unreserved=self._limits.allow_unreserved)
        asked = size_asked(attributes, self._limits.default_disk_size, self._limits.max_volume_size)
        with self._lifecycle.throttled(attributes.fs_type.medium):
            self._targets.check(Path(request.publication.target))
            if attributes.fs_type.medium is Medium.MEMORY:
                self._create_in_memory(request, attributes, asked)
                return
            assert asked  # only Memory can do without a size
            if attributes.fs_type_is_open:
                attributes = replace(attributes, fs_type=self._backends.best_for_thin(asked))
            charge = charges.charge(attributes.fs_type, asked) if attributes.reserve else 0
            self._create(request, attributes, asked, charge)

    def unpublish(self, key: str, target: Path) -> None:
        found = self._store.get(key)
        if isinstance(found, Volume):
            if target == Path(found.mount_path):
                self._lifecycle.destroy_for_pod(found, target)
        elif self._targets.accepts(target):
            damaged = found or self._store.unrecorded(Kind.INLINE, key)
            if found or damaged.is_mounted_at(target):
                self._lifecycle.destroy_for_pod(damaged, target)

    def _publish_again(self, volume: Volume, request: PublishRequest) -> None:
        (first,), target = volume.record.publications, Path(request.publication.target)
        if target != Path(first.target):
            raise NotPossible(f"an inline volume has one target, and this one is at {first.target}; use another id")
        digest = request_digest(request.attributes, request.fs_type)
        if digest != volume.record.request_digest or not same_use(first, request.publication):
            raise Conflict("the volume exists with other attributes, fsType or read-only flag; unpublish it first")
        if not volume.is_mounted_at(target):
            self._targets.check_again(target)
            self._lifecycle.restore(volume)

    def _create(self, request: PublishRequest, attributes: Attributes, size: int, charge: int) -> Volume:
        spec, digest = attributes.spec(size), request_digest(request.attributes, request.fs_type)
        self._flags.check(spec, request.publication)
        return self._lifecycle.create(
            Record(request.volume_id, Kind.INLINE, spec, digest, charge, request.group, (request.publication,))
        )

    def _create_in_memory(self, request: PublishRequest, attributes: Attributes, asked: int | None) -> None:
        ceiling = self._memory_ceiling(request.publication.pod, has_size=asked is not None)
        size = memory_size(asked, ceiling.size, self._limits.max_volume_size)
        volume = self._create(request, attributes, size, charge=0)  # its pages count against its pod's limit
        if asked and size < asked:
            text = f"asked for {format_bytes(asked)} and was cut down to {format_bytes(size)}, {ceiling.reason}."
            self._events.record(*volume_events(volume.record, "VolumeSizeReduced", text))

    def _memory_ceiling(self, pod: PodRef | None, *, has_size: bool) -> MemoryCeiling:
        physical = MemoryCeiling(physical_memory(), "the node's memory")
        if self._cluster and pod:
            try:
                return min(self._cluster.memory_ceiling(pod), physical, key=lambda ceiling: ceiling.size)
            except Unavailable as error:
                if not has_size:
                    raise Unavailable(f"the volume has no size, and {error}; wait, or {GIVE_A_SIZE}") from error
        elif not has_size:
            raise InvalidRequest(f"a Memory volume needs a size where the driver cannot read the pod; {GIVE_A_SIZE}")
        return physical
