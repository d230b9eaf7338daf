"""Inline volumes: made by a publish, mounted straight at the target, deleted by the unpublish."""

from pathlib import Path

from bulkhead.errors import Conflict, InvalidRequest, NotPossible, Unavailable
from bulkhead.media.own_mounts import OwnMounts
from bulkhead.model import BLOCK, Kind, Medium, MemoryCeiling, PodAdvisor, PodRef, PublishRequest, Volume
from bulkhead.volumes import charges
from bulkhead.volumes.attributes import SMALLEST_SIZE, Attributes, parse_attributes, request_digest, too_small
from bulkhead.volumes.budget import Budget, physical_memory
from bulkhead.volumes.lifecycle import Lifecycle
from bulkhead.volumes.mount_flags import flags_for, same_use
from bulkhead.volumes.quantity import format_bytes
from bulkhead.volumes.sizes import SIZE, SIZE_IN_BYTES, round_up
from bulkhead.volumes.store import Entry, Store, key_for
from bulkhead.volumes.targets import Targets

_GIVE_A_SIZE = f'set {SIZE_IN_BYTES} (bytes, such as "1073741824") or {SIZE} (such as 1Gi) under volumeAttributes'


class InlineVolumes:
    """Callers hold the volume's lock."""

    def __init__(
        self, store: Store, budget: Budget, lifecycle: Lifecycle, own_mounts: OwnMounts, places: Targets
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
        if entry and entry.home.image.exists():
            raise Unavailable(
                f"the volume in {entry.home.path} is kept but cannot be mounted, because its record {entry.damage}; "
                "delete the pod to start afresh"
            )
        if entry:
            self._lifecycle.destroy(entry)  # a Memory volume whose record a power loss tore
        self._create(request)

    def unpublish(self, key: str, target: Path) -> None:
        entry = self._store.get(key)
        if entry and entry.volume:
            if target == Path(entry.volume.publications[0].target):
                self._lifecycle.destroy(entry)
        elif self._targets.accepts(target):
            home = self._store.home(Kind.INLINE, key)
            if entry or self._mounts.is_at(home.label, target):
                self._lifecycle.destroy(entry or Entry(Kind.INLINE, home, None), target)

    def _repeat(self, entry: Entry, volume: Volume, request: PublishRequest) -> None:
        (first,), target = volume.publications, Path(request.publication.target)
        if target != Path(first.target):
            raise NotPossible(f"an inline volume has one target, and this one is at {first.target}; use another id")
        digest = request_digest(request.attributes, request.fs_type)
        if digest != volume.request_digest or not same_use(first, request.publication):
            raise Conflict("the volume exists with other attributes, fsType or read-only flag; unpublish it first")
        if not self._mounts.is_at(entry.home.label, target):
            self._targets.check(target, new=False)
            self._lifecycle.restore(entry, volume, target, flags_for(volume.spec, first))

    def _create(self, request: PublishRequest) -> None:
        attributes = parse_attributes(request.attributes, request.fs_type)
        target = Path(request.publication.target)
        on_disk = attributes.fs_type.medium is Medium.DISK
        asked = self._disk_size(attributes) if on_disk else attributes.size
        if asked is not None:
            attributes.check_against(asked)
            self._budget.check_size(asked)
        self._targets.check(target, new=True)
        size, cut_to = (asked, None) if on_disk and asked else self._memory_size(asked, request.publication.pod)
        volume = Volume(
            id=request.volume_id,
            kind=Kind.INLINE,
            spec=attributes.spec(size),
            request_digest=request_digest(request.attributes, request.fs_type),
            # An inline Memory volume's pages count against its pod's limit, and end with the pod.
            charge=charges.charge(attributes.fs_type, size) if on_disk else 0,
            group=request.group,
            publications=(request.publication,),
        )
        volume = self._lifecycle.create(volume, target, flags_for(volume.spec, request.publication))
        if self.advisor:
            self.advisor.published(volume, asked, cut_to)

    def _disk_size(self, attributes: Attributes) -> int:
        size = attributes.size or self._budget.limits.default_disk_size
        if size is None:
            raise InvalidRequest(f"a Disk volume needs a size; {_GIVE_A_SIZE}")
        if size < SMALLEST_SIZE[attributes.fs_type]:
            raise InvalidRequest(f"the node's default size of {format_bytes(size)} {too_small(attributes.fs_type)}")
        return round_up(size)

    def _memory_size(self, asked: int | None, pod: PodRef | None) -> tuple[int, MemoryCeiling | None]:
        """The size, and the ceiling if that cut down the size asked for."""
        ceiling = None
        if self.advisor and pod:
            try:
                ceiling = self.advisor.memory_ceiling(pod)
            except Unavailable as error:
                if asked is None:
                    raise Unavailable(f"the volume has no size, and {error}; wait, or {_GIVE_A_SIZE}") from error
        if ceiling is None:
            if asked is None:
                raise InvalidRequest(
                    f"a Memory volume needs a size where the driver cannot read the pod; {_GIVE_A_SIZE}"
                )
            ceiling = MemoryCeiling(physical_memory(), "the node's memory")
        most = max(BLOCK, round_up(ceiling.size))
        if asked is None:
            return min(most, (self._budget.limits.max_volume_size or most) // BLOCK * BLOCK), None
        return (most, ceiling) if asked > most else (asked, None)
