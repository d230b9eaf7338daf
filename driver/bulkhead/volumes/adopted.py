"""Adopted emptyDirs: the publish of a pod's gate mounts a thin volume on each, and its unpublish deletes them.

The gate itself is an empty, read-only tmpfs. It is made last, so its record says that every emptyDir was covered, and
which they are. Kubelet starts no container before that publish has succeeded, and repeats it after a reboot. In a
whole-pod namespace the gate's record also has the ceiling of each container's layer.
"""

import functools
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from bulkhead.adoption import WHOLE_POD, Adoption, AdoptSettings, SizedBy, Verdict, gate_name, just_below
from bulkhead.backends.own_mounts import is_mountpoint
from bulkhead.backends.volume import Backends, DamagedVolume, Volume
from bulkhead.capacity.accounts import Capacity
from bulkhead.capacity.limits import Limits
from bulkhead.concurrency import pool
from bulkhead.concurrency.keyed_lock import KeyedLock
from bulkhead.errors import BulkheadError, InProgress, NoRoom, NotPossible, Unavailable
from bulkhead.events import Event, EventRecorder, volume_events
from bulkhead.linux.files import is_empty
from bulkhead.model import BLOCK, Adopted, FsType, Kind, LayerCeiling, Publication, PublishRequest, Record, Spec
from bulkhead.quantity import format_bytes
from bulkhead.volumes.cluster import Cluster
from bulkhead.volumes.container_flags import ContainerFlags
from bulkhead.volumes.empty_dirs import EmptyDir, empty_dirs_beside, name_of
from bulkhead.volumes.layers import Layers
from bulkhead.volumes.lifecycle import Lifecycle
from bulkhead.volumes.request.attributes import adopted_attributes
from bulkhead.volumes.resize import thaw_if_growing
from bulkhead.volumes.store.index import Store
from bulkhead.volumes.store.keys import key_for
from bulkhead.volumes.targets import Targets

# With no flag to lock, it starts on every runtime.
_GATE = Spec(FsType.TMPFS, BLOCK, inodes=1, mode=0o555, nosuid=False, nodev=False)


@dataclass(frozen=True, slots=True)
class _Plan:
    empty_dirs: Mapping[str, Verdict]  # those that are to be adopted
    layers: tuple[LayerCeiling, ...]


class AdoptedVolumes:
    """Owns what a publish and an unpublish mean for a gate. Callers hold the gate's lock."""

    def __init__(
        self,
        driver_name: str,
        settings: AdoptSettings,
        limits: Limits,
        store: Store,
        locks: KeyedLock,
        backends: Backends,
        capacity: Capacity,
        lifecycle: Lifecycle,
        layers: Layers,
        targets: Targets,
        flags: ContainerFlags,
        cluster: Cluster | None,
        events: EventRecorder,
    ) -> None:
        self._driver_name = driver_name
        self._settings = settings
        self._limits = limits
        self._store = store
        self._locks = locks
        self._backends = backends
        self._capacity = capacity
        self._lifecycle = lifecycle
        self._layers = layers
        self._targets = targets
        self._flags = flags
        self._cluster = cluster
        self._events = events
        self._attributes = adopted_attributes(settings.attributes)

    def is_gate(self, target: Path) -> bool:
        return name_of(target) == gate_name(self._driver_name)

    def publish(self, request: PublishRequest) -> None:
        """It never fails with a final code. After one, kubelet would not unpublish what is covered already."""
        try:
            self._publish(request)
        except (InProgress, NoRoom, Unavailable):
            raise
        except (BulkheadError, OSError) as error:
            raise Unavailable(str(error)) from error

    def release(self, gate_id: str, target: Path) -> None:
        """Delete the volumes that the gate at `target` has mounted, or has begun to, and its pod's layers."""
        if not self._targets.accepts(target):
            return
        gate = self._store.finished(key_for(gate_id))
        recorded = (EmptyDir.beside(target, name) for name in (gate and gate.record.covers) or ())
        pool.side_by_side(self._uncover, {*recorded, *empty_dirs_beside(target)})
        self._layers.release_pod(gate_id)

    def _uncover(self, empty_dir: EmptyDir) -> None:
        key = key_for(empty_dir.volume_id)
        if growing := self._store.finished(key):
            thaw_if_growing(growing)
        with self._locks.hold(key):
            found = self._store.get(key)
            volume = found or self._store.unrecorded(Kind.INLINE, key)
            if found or volume.is_mounted_at(empty_dir.path):
                self._lifecycle.destroy_for_pod(volume, empty_dir.path)

    def _publish(self, request: PublishRequest) -> None:
        key, target = key_for(request.volume_id), Path(request.publication.target)
        found = self._lifecycle.find_or_clear(key)
        gate = found if isinstance(found, Volume) else None
        is_mounted = (gate or self._store.unrecorded(Kind.INLINE, key)).is_mounted_at(target)
        if is_mounted and gate is None:
            return  # its record is lost, but it was mounted only once all was covered, and the node has not restarted
        if not is_mounted:
            self._targets.check(target)
        plan = functools.cache(lambda: self._plan(request))
        if gate is None or (names := gate.record.covers) is None:
            # What an earlier try has covered stays so, even if the pod or the chart now says to keep it.
            begun = [each.name for each in empty_dirs_beside(target) if self._has_a_volume(each)]
            names = tuple(dict.fromkeys([*plan().empty_dirs, *begun]))
        pool.side_by_side(lambda name: self._cover(request, EmptyDir.beside(target, name), plan), names)
        if gate is None:
            if found:  # its record is torn
                self._lifecycle.destroy(found)
            publication = replace(request.publication, read_only=True, flags=())
            record = Record(request.volume_id, Kind.INLINE, _GATE, "", 0, publications=(publication,), covers=names)
            gate = self._lifecycle.create(replace(record, layer_ceilings=plan().layers))
        elif not is_mounted:
            self._lifecycle.restore(gate)
        self._layers.prepare(gate.record)

    def _has_a_volume(self, empty_dir: EmptyDir) -> bool:
        found = self._store.get(key_for(empty_dir.volume_id))
        return found is not None and not found.pending

    def _plan(self, request: PublishRequest) -> _Plan:
        if self._cluster is None or (ref := request.publication.pod) is None:
            raise Unavailable(
                "adoption needs the pod from the API; give the driver --kubeconfig or run it in a pod, "
                "and set podInfoOnMount in its CSIDriver"
            )
        pod = self._cluster.stored_pod(ref)
        largest = min(filter(None, (self._limits.max_volume_size, self._capacity.room().total)), default=None)
        adoption = Adoption(self._driver_name, self._settings, request.attributes, largest)
        if slip := adoption.slip_in(pod):
            self._events.record(Event(ref, "VolumeHeadroomIgnored", slip))
        layers = adoption.judge_layers(pod) if adoption.mode == WHOLE_POD else []
        containers = (*pod.spec.init_containers, *pod.spec.containers)
        restarting = {it.name for it in containers if (it.restart_policy or pod.spec.restart_policy) != "Never"}
        return _Plan(
            {verdict.volume: verdict for verdict in adoption.judge(pod) if not verdict.why_not},
            tuple(
                LayerCeiling(it.volume, it.size, it.evicted_above, it.clones, it.read_only, it.volume in restarting)
                for it in layers
                if it.size
            ),
        )

    def _cover(self, request: PublishRequest, empty_dir: EmptyDir, plan: Callable[[], _Plan]) -> None:
        """`plan` asks the API."""
        key = key_for(empty_dir.volume_id)
        try:
            with self._locks.hold(key):
                found = self._lifecycle.find_or_clear(key)
                if (found or self._store.unrecorded(Kind.INLINE, key)).is_mounted_at(empty_dir.path):
                    return
                if isinstance(found, DamagedVolume):
                    raise Unavailable(
                        f"its data in {found.directory.path} is kept, but its record {found.damage}; "
                        "delete the pod to start afresh"
                    )
                self._check(empty_dir)
                if isinstance(found, Volume):
                    self._lifecycle.restore(found)
                elif verdict := plan().empty_dirs.get(empty_dir.name):
                    self._create(request, empty_dir, verdict)
                else:
                    raise Unavailable("its volume is gone from the data dir; delete the pod to start afresh")
        except (BulkheadError, OSError) as error:
            kind = type(error) if isinstance(error, InProgress | NoRoom) else Unavailable
            raise kind(f'cannot bound the emptyDir "{empty_dir.name}": {error}') from error

    def _check(self, empty_dir: EmptyDir) -> None:
        empty_dir.wait_until_made()
        if not is_mountpoint(empty_dir.path) and not is_empty(empty_dir.path):
            raise NotPossible(
                f"a mount would hide the files that are in {empty_dir.path}; move them away, or replace the pod. "
                f"If a program on the node puts them there, name the volume in {self._driver_name}/keep-emptydir"
            )
        self._targets.check(empty_dir.path)

    def _create(self, request: PublishRequest, empty_dir: EmptyDir, verdict: Verdict) -> None:
        assert verdict.size
        # Kubelet has given the directory its mode and the pod's fsGroup. Only the chart's attributes come before those.
        below, given, attributes = os.stat(empty_dir.path), self._settings.attributes, self._attributes
        attributes = replace(
            attributes,
            fs_type=self._backends.best_for_thin(verdict.size) if attributes.fs_type_is_open else attributes.fs_type,
            mode=attributes.mode if "mode" in given else below.st_mode & 0o7777,
            owner=attributes.owner if "owner" in given else (below.st_uid, below.st_gid),
        )
        record = Record(
            empty_dir.volume_id,
            Kind.INLINE,
            replace(attributes.spec(verdict.size), clones=verdict.clones),
            request_digest="",
            charge=0,
            group=request.group if given.keys() & {"mode", "owner"} else None,
            publications=(Publication(str(empty_dir.path), pod=request.publication.pod, name=empty_dir.name),),
            adopted=Adopted(request.volume_id, verdict.evicted_above),
        )
        self._flags.check(record.spec, record.publications[0])
        with self._lifecycle.throttled(record.spec.medium):
            self._lifecycle.create(record)
        if verdict.sized_by is SizedBy.LARGEST and verdict.size < just_below(limit := verdict.size_limit or 0):
            text = (
                f"has a sizeLimit of {format_bytes(limit)} and was cut down to {format_bytes(verdict.size)}, "
                "the least of its namespace's max-size, the node's largest volume size and the node's disk."
            )
            self._events.record(*volume_events(record, "VolumeSizeReduced", text))
