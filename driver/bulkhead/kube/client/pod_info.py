"""What is kept of each pod: a small frozen value, whatever the size of the pod's manifest."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from bulkhead import pod_resources
from bulkhead.adoption import growable_volumes, is_whole_pod
from bulkhead.model import ContainerRef, Medium, PodRef
from bulkhead.schema import OwnerReference, Pod, PodVolume
from bulkhead.volumes.request.grow import LONGEST_ANNOTATION

MOST_LOCAL_VOLUMES = 64  # a manifest has room for tens of thousands

_SYSTEM_CRITICAL_PRIORITY = 2_000_000_000
_LONGEST_VALUE = 80
_FOLLOW_THE_SIZE = ("evictAt", "inodes")
_PLAIN_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9./_-]{0,252}")


@dataclass(frozen=True, slots=True)
class Owner:
    api_version: str
    kind: str
    name: str
    uid: str


@dataclass(frozen=True, slots=True)
class GrowAnnotation:
    text: str  # one character longer than allowed if it was cut short
    attributes: dict[str, dict[str, str]]  # of each volume that it names, those that follow the size
    empty_dirs: frozenset[str]  # among those volumes


@dataclass(frozen=True, slots=True, kw_only=True)
class PodInfo:
    ref: PodRef  # with the UID that kubelet uses, which for a static pod is not that of its mirror in the API
    owner: Owner | None
    critical: bool
    admitted: bool  # kubelet has accepted it
    pending: bool
    grace_ends: float | None  # when it is to be killed, if it is being deleted
    finished: bool
    memory_limit: pod_resources.MemoryLimit | None
    storage_limit: int | None
    disk_request: int  # of the driver's extended resource
    local_volumes: frozenset[str]  # those in kubelet's ephemeral-storage figure, up to a number
    has_more_local_volumes: bool
    empty_dirs: tuple[tuple[str, Medium], ...]  # by name, up to the same number
    grow: GrowAnnotation | None
    running: tuple[ContainerRef, ...] = ()  # only of a pod whose layers are to be bounded

    @property
    def has_ended(self) -> bool:
        """Or is about to."""
        return self.grace_ends is not None or self.finished


def pod_info(pod: Pod, driver_name: str) -> PodInfo:
    metadata, spec = pod.metadata, pod.spec
    storage_limit = pod_resources.storage_limit(spec)
    local = [each.name for each in spec.volumes if storage_limit is not None and _is_local(each)]
    return PodInfo(
        ref=ref_of(pod),
        owner=_owner(metadata.owner_references),
        # Forging this annotation gains nothing, since kubelet runs no pod that has it. `config.source` could be forged.
        critical=pod.mirror_of is not None or spec.priority >= _SYSTEM_CRITICAL_PRIORITY,
        admitted=pod.status.start_time is not None,
        pending=pod.status.phase == "Pending",
        grace_ends=metadata.deletion_timestamp.timestamp() if metadata.deletion_timestamp else None,
        finished=pod.finished,
        memory_limit=pod_resources.memory_limit(spec),
        storage_limit=storage_limit,
        disk_request=pod_resources.request(spec, pod_resources.disk_resource(driver_name)),
        local_volumes=frozenset(local[:MOST_LOCAL_VOLUMES]),
        has_more_local_volumes=len(local) > MOST_LOCAL_VOLUMES,
        empty_dirs=tuple(islice(_empty_dirs(spec.volumes), MOST_LOCAL_VOLUMES)),
        grow=_grow_annotation(pod, driver_name),
        running=_running(pod) if is_whole_pod(pod, driver_name) else (),
    )


def ref_of(pod: Pod) -> PodRef:
    metadata = pod.metadata
    return PodRef(metadata.namespace, metadata.name, pod.mirror_of[:64] if pod.mirror_of else metadata.uid)


def _running(pod: Pod) -> tuple[ContainerRef, ...]:
    status = pod.status
    statuses = status.init_container_statuses + status.container_statuses + status.ephemeral_container_statuses
    running = (each for each in statuses if each.state.running)
    return tuple(ContainerRef(pod.metadata.uid, each.name, each.container_id.rpartition("/")[2]) for each in running)


def _grow_annotation(pod: Pod, driver_name: str) -> GrowAnnotation | None:
    if not (text := pod.metadata.annotations.get(f"{driver_name}/grow", "")[: LONGEST_ANNOTATION + 1]):
        return None
    named = set(re.split(r"[\s,=]+", text))
    attributes = {
        name: {key: typed.get(key, "").strip()[:_LONGEST_VALUE] for key in _FOLLOW_THE_SIZE}
        for name, typed in growable_volumes(pod, driver_name).items()
        if name in named
    }
    return GrowAnnotation(text, attributes, frozenset(attributes.keys() - pod.inline_volumes(driver_name).keys()))


def _empty_dirs(volumes: tuple[PodVolume, ...]) -> Iterator[tuple[str, Medium]]:
    for volume in volumes:
        if volume.empty_dir is not None:
            yield volume.name, Medium.MEMORY if volume.empty_dir.medium else Medium.DISK


def _is_local(volume: PodVolume) -> bool:
    if volume.empty_dir is not None:
        return not volume.empty_dir.medium
    return volume.config_map is not None or volume.git_repo is not None


def _owner(references: tuple[OwnerReference, ...]) -> Owner | None:
    """The controller, or else the first owner. The pod's author wrote these, so they only ever address an event."""
    if not references:
        return None
    chosen = max(references, key=lambda reference: reference.controller)
    fields = (chosen.api_version, chosen.kind, chosen.name, chosen.uid)
    # A Node's events are looked up in every namespace.
    return Owner(*fields) if chosen.kind != "Node" and all(map(_PLAIN_NAME.fullmatch, fields)) else None
