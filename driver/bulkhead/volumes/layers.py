"""Containers' writable layers: thin volumes that are mounted in the data dir, and bound onto a container's snapshot.

The runtime blocks every container on the node while it waits for a layer, and it has a deadline. So the layers are made
ahead as spares: one for each container when the pod's gate is published, and another for the next restart once the
container runs. A container with no spare, such as a debug container, has to wait for mkfs. Nothing here asks the API,
because the gate's record has the limits.
"""

import logging
import os
import threading
import time
import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from bulkhead.adoption import gate_name
from bulkhead.backends.volume import Backends, Volume
from bulkhead.concurrency import pool
from bulkhead.concurrency.keyed_lock import KeyedLock
from bulkhead.errors import BulkheadError, InProgress, NoRoom, Unavailable
from bulkhead.linux import mounts
from bulkhead.model import KIB, Adopted, ContainerRef, Kind, Layer, LayerCeiling, Medium, Publication, Record, Stage
from bulkhead.volumes import snapshot_dir
from bulkhead.volumes.kubelet_dir import inline_volume_id
from bulkhead.volumes.lifecycle import Lifecycle, leave_snapshot
from bulkhead.volumes.request.attributes import adopted_attributes
from bulkhead.volumes.runtime_link import RuntimeLink
from bulkhead.volumes.store.index import Store
from bulkhead.volumes.store.keys import key_for
from bulkhead.volumes.unbounded import UnboundedLayers

log = logging.getLogger(__name__)

TOO_SLOW = "the driver could not answer the runtime in time; check the node's load and the health of its disk"

_ROOM_TO_START = 256 * KIB  # runc makes mount points in the layer, and fails if it cannot
_MOST_SPARES = 16  # for one pod, whose manifest has room for thousands of containers


class Layers:
    """Owns the stages of each layer. It takes the layers' locks."""

    def __init__(
        self,
        driver_name: str,
        store: Store,
        locks: KeyedLock,
        backends: Backends,
        lifecycle: Lifecycle,
        link: RuntimeLink,
        unbounded: UnboundedLayers,
    ) -> None:
        self._gate_name = gate_name(driver_name)
        self._store = store
        self._locks = locks
        self._backends = backends
        self._lifecycle = lifecycle
        self._link = link
        self._unbounded = unbounded
        self._spares_due = threading.Event()

    def ceiling(self, container: ContainerRef) -> LayerCeiling | None:
        """None unless its layer is to be bounded. This does no I/O."""
        gate = self._gate(container)
        return _ceiling_in(gate, container.name) if gate else None

    def prepare(self, gate: Record) -> None:
        """Wait for the runtime, and make the spares. Whatever fails, the pod's containers still run."""
        if not gate.layer_ceilings or (pod := gate.pod) is None:
            return
        fault = self._link.wait()
        # Kubelet repeats the publish when it restarts.
        made = {it.record.layer.container for it in layers_of(self._store, gate.id) if it.record.layer and _is_live(it)}
        wanted = [it for it in gate.layer_ceilings if it.container and not it.read_only and it.container not in made]
        if fault:
            for ceiling in wanted:
                self._unbounded.tell(pod, ceiling.container, fault)
            return
        try:
            pool.side_by_side(lambda ceiling: self._make_ahead(gate, ceiling.container), wanted[:_MOST_SPARES])
        except (BulkheadError, OSError) as error:
            log.warning("cannot make a layer ahead for pod %s/%s: %s", pod.namespace, pod.name, error)

    def replace_spares(self) -> float:
        """Wait until a container starts, and then make a new spare for each container that may restart."""
        self._spares_due.wait()
        self._spares_due.clear()
        if self._link.wait():  # the next connection makes the spares due again
            return 0
        failure = None
        for gate_id, container in _lacking_spares(self._store.all_finished()):
            gate = self._store.finished(key_for(gate_id))
            restarting = [each.container for each in gate.record.layer_ceilings if each.restarts] if gate else []
            if gate and container in restarting[:_MOST_SPARES]:
                try:
                    self._make_ahead(gate.record, container)
                except (BulkheadError, OSError) as error:
                    failure = error
        if failure:
            self._spares_due.set()
            raise failure
        return 0

    def attach(self, container: ContainerRef, snapshot: Path, is_in_time: Callable[[], bool]) -> None:
        """Mount a layer on the snapshot of a container that has not started. Later, that would hide what it writes."""
        if (gate := self._gate(container)) is None:
            raise Unavailable("its pod has ended")
        # During an upgrade, the runtime asks both drivers. The old one may also have exited half-way through this.
        if earlier := self._of(container.id):
            if earlier.is_mounted_at(snapshot):
                return
            self.remove(container.id)
        spares = (each for each in layers_of(self._store, gate.id) if _is_spare_for(each, container.name))
        volume = next(filter(_is_live, spares), None) or self._make_spare(gate, container.name, snapshot.stat().st_dev)
        with self._locks.hold(volume.key):
            spare = volume.record.layer
            assert spare
            counters = os.statvfs(volume.mount_path)
            if counters.f_bavail * counters.f_frsize < _ROOM_TO_START:
                raise NoRoom("the node's disk has too little room left for it; free some of that disk")
            snapshot_dir.imitate(snapshot, Path(volume.mount_path))
            _require(is_in_time())
            layer = replace(spare, stage=Stage.ATTACHED, container_id=container.id, attached_at=time.time())
            publication = Publication(str(snapshot), pod=layer.pod, name=layer.container)
            # The record comes first, so that a mount on containerd's directory is always on record.
            record = replace(volume.record, layer=layer, publications=(publication,))
            self._store.commit(volume.with_record(record))
        # Without the lock, so that if this stalls `check` can retire the layer. Recovery then undoes a late mount.
        try:
            with volume.root() as root:
                if root is None:
                    raise Unavailable("its layer was deleted meanwhile")
                with mounts.clone(root) as copy:
                    _require(is_in_time())
                    mounts.attach(copy, snapshot)
        except (BulkheadError, OSError):
            self.remove(container.id)
            raise

    def check(self, container: ContainerRef, cause: str, *, has_unbounded_volumes: bool = False) -> None:
        """See that a container which has started uses its layer. If it does not, report it with that cause."""
        gate = self._gate(container)
        if gate is None or gate.pod is None or (ceiling := _ceiling_in(gate, container.name)) is None:
            return
        volume = self._of(container.id)
        if volume and (volume.record.is_reported or snapshot_dir.has_had_an_overlay(Path(volume.mount_path))):
            self._advance(volume, Stage.RUNNING)
            self._spares_due.set()
        elif volume:
            self.remove(container.id)
            volume = None
        if has_unbounded_volumes or not (volume or ceiling.read_only):
            self._unbounded.add(gate.pod, container.name, container.id, cause)

    def exited(self, container_id: str) -> None:
        self._unbounded.discard(container_id)
        if (volume := self._of(container_id)) and volume.record.is_reported:
            self._advance(volume, Stage.EXITED)

    def remove(self, container_id: str) -> None:
        """Free the snapshot's directory. Recovery deletes the layer within seconds."""
        self._unbounded.discard(container_id)
        if volume := self._of(container_id):
            with suppress(InProgress), self._locks.hold(volume.key):  # whoever has the lock is deleting it
                if self._store.get(volume.key) is volume:
                    leave_snapshot(volume)
                    self._store.retire(volume)

    def synchronize(self, running: Mapping[ContainerRef, bool], cause: str) -> None:
        """Catch up with all the containers that run. The values say whether each has unbounded VOLUMEs."""
        ids = {each.id for each in running}
        self._unbounded.keep_only(ids)
        for volume in self._store.all_finished():
            if (layer := volume.record.layer) and layer.stage is Stage.RUNNING and layer.container_id not in ids:
                self._advance(volume, Stage.EXITED)
        self._spares_due.set()
        for container, has_unbounded_volumes in running.items():
            self.check(container, cause, has_unbounded_volumes=has_unbounded_volumes)

    def release_pod(self, gate_id: str) -> None:
        """Kubelet keeps the containers of a pod that has ended until the pod is deleted, but none can run again."""
        for key in [each.key for each in layers_of(self._store, gate_id)]:
            with suppress(InProgress), self._locks.hold(key):  # recovery deletes a layer that has no gate
                if volume := self._store.get(key):
                    self._lifecycle.destroy_for_pod(volume, volume.directory.mountpoint)
        if (gate := self._store.finished(key_for(gate_id))) and gate.record.pod:
            self._unbounded.forget_pod(gate.record.pod.uid)

    def _gate(self, container: ContainerRef) -> Record | None:
        gate = self._store.finished(key_for(inline_volume_id(container.pod_uid, self._gate_name)))
        return gate.record if gate else None

    def _of(self, container_id: str) -> Volume | None:
        volumes = self._store.all_finished()
        return next((it for it in volumes if it.record.layer and it.record.layer.container_id == container_id), None)

    def _make_ahead(self, gate: Record, container: str) -> None:
        """Make a spare that the runtime is not waiting for, so it takes its turn with the node's other new volumes."""
        with self._lifecycle.throttled(Medium.DISK):
            self._make_spare(gate, container, self._link.snapshots_device)

    def _make_spare(self, gate: Record, container: str, snapshots_device: int) -> Volume:
        ceiling = _ceiling_in(gate, container)
        assert ceiling
        assert gate.pod
        attributes = replace(adopted_attributes({}), fs_type=self._backends.best_for_thin(ceiling.size), mode=0o700)
        data_disk, kubelets_disk = (
            it.stat().st_dev for it in (self._store.root, Path(gate.publications[0].target).parent)
        )
        record = Record(
            f"layer-{uuid.uuid4().hex}",
            Kind.LAYER,
            replace(attributes.spec(ceiling.size), clones=ceiling.clones),
            request_digest="",
            charge=0,
            adopted=Adopted(gate.id, ceiling.evicted_above),
            layer=Layer(gate.pod, container, keeps_min_free=data_disk == kubelets_disk != snapshots_device),
        )
        with self._locks.hold(key_for(record.id)):
            return self._lifecycle.create(record)

    def _advance(self, volume: Volume, stage: Stage) -> None:
        if (layer := volume.record.layer) and layer.stage is not stage:
            with suppress(InProgress), self._locks.hold(volume.key):
                if self._store.get(volume.key) is volume:
                    record = replace(volume.record, layer=replace(layer, stage=stage))
                    self._store.commit_or_defer(volume.with_record(record))


def layers_of(store: Store, gate_id: str) -> list[Volume]:
    layers = (each for each in store.all() if isinstance(each, Volume) and each.record.layer)
    return [each for each in layers if each.record.adopted and each.record.adopted.gate == gate_id]


def _lacking_spares(volumes: list[Volume]) -> set[tuple[str, str]]:
    """Return the gate and the name of each container that has run on a layer and has no spare."""
    has_run, has_spare = set(), set()
    for record in (each.record for each in volumes):
        if record.layer and record.adopted:
            if record.is_spare_layer:
                has_spare.add((record.adopted.gate, record.layer.container))
            elif record.is_reported:
                has_run.add((record.adopted.gate, record.layer.container))
    return has_run - has_spare


def _ceiling_in(gate: Record, container: str) -> LayerCeiling | None:
    return next((each for each in gate.layer_ceilings if each.container in (container, "")), None)


def _is_spare_for(volume: Volume, container: str) -> bool:
    return (layer := volume.record.layer) is not None and (layer.container, layer.stage) == (container, Stage.SPARE)


def _is_live(volume: Volume) -> bool:
    """False for one from before a reboot."""
    return not volume.pending and volume.is_mounted_at(volume.mount_path)


def _require(is_in_time: bool) -> None:
    if not is_in_time:
        raise Unavailable(TOO_SLOW)
