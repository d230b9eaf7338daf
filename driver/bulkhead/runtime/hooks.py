"""What the driver answers to the runtime's calls, for as long as one connection lasts.

The runtime holds one lock for the whole node during a call, and drops a plugin that takes too long. It also refuses a
container if the plugin returns an error. So each hook returns at once for a pod whose layers are not to be bounded,
does its I/O on a thread that can be left behind, and always succeeds.
"""

import logging
import time
from collections.abc import Callable
from typing import TypeVar

from bulkhead.concurrency.timeouts import Timeouts
from bulkhead.errors import BulkheadError, NotPossible, Unavailable
from bulkhead.model import ContainerRef
from bulkhead.runtime import image_volumes
from bulkhead.runtime.containerd import Containerd
from bulkhead.runtime.generated import nri_pb2 as nri
from bulkhead.volumes.layers import TOO_SLOW, Layers
from bulkhead.volumes.runtime_link import RuntimeLink

log = logging.getLogger(__name__)

_T = TypeVar("_T")

DEADLINE = 1.0  # half of the runtime's default limit
_LAST_MOUNT = 0.8  # of the deadline; a mount that came after the answer would hide what the container writes
# While that many steps hang, the disk is taken to hang. The node is then not made to wait for each container in turn.
_MOST_HANGING, _SHORT_DEADLINE = 3, 0.05

_EVENTS = {
    "CreateContainer": nri.CREATE_CONTAINER,
    "StartContainer": nri.START_CONTAINER,
    "StopContainer": nri.STOP_CONTAINER,
    "RemoveContainer": nri.REMOVE_CONTAINER,
}
_WAS_AWAY = "the driver was not connected to the runtime when the container was made; restart it, or replace the pod"
_NOT_USED = "containerd does not see the driver's mount on its snapshot; run `bulkhead doctor` on the node"
_VOLUME_LEFT = (
    "a VOLUME of its image cannot be moved into the layer, since it shares its path with another mount, holds too much "
    f"for a pod with hostUsers: false, or is one of over {image_volumes.MOST_MOVED}; mount an emptyDir on that path"
)


class Hooks:
    def __init__(
        self,
        layers: Layers,
        link: RuntimeLink,
        containerd: Containerd,
        timeouts: Callable[[float], Timeouts],
        is_connected: Callable[[], bool],
        observe: Callable[[str, str, float], None],
    ) -> None:
        self._layers = layers
        self._link = link
        self._containerd = containerd
        self._timeouts = timeouts
        self._is_connected = is_connected
        self._observe = observe
        self._deadline = DEADLINE
        self.awaits_listing = False
        self._listing = nri.Listing()  # the parts that have come so far
        self._causes: dict[str, str] = {}  # by container id, from its creation to its start: why it may be unbounded

    def answer(self, method: str, payload: bytes) -> bytes | None:
        if method == "Configure":
            return self._configure(nri.Configuration.FromString(payload)).SerializeToString()
        if method == "Synchronize":
            return self._synchronize(nri.Listing.FromString(payload)).SerializeToString()
        if method == "StateChange":
            change = nri.StateChange.FromString(payload)
            return self._event(change.event, change.pod, change.container)
        if method in _EVENTS:
            request = nri.ContainerEvent.FromString(payload)
            return self._event(_EVENTS[method], request.pod, request.container)
        return b"" if method == "Shutdown" else None

    def _configure(self, runtime: nri.Configuration) -> nri.Subscription:
        if runtime.runtime_name == "cri-o":
            raise NotPossible("the runtime is CRI-O, which mounts a container's root before the driver hears of it")
        self._containerd.verify()
        self.awaits_listing = True
        self._deadline = min(DEADLINE, runtime.request_timeout_ms / 2000 or DEADLINE)
        return nri.Subscription(events=sum(1 << (event - 1) for event in _EVENTS.values()))

    def _synchronize(self, part: nri.Listing) -> nri.ListingReply:
        part.DiscardUnknownFields()  # such as every container's environment
        self._listing.MergeFrom(part)
        if not part.more:
            listing, self._listing, self.awaits_listing = self._listing, nri.Listing(), False
            uids = {pod.id: pod.uid for pod in listing.pods}
            running = {
                ContainerRef(uids.get(it.pod_id, ""), it.name, it.id): bool(image_volumes.left_to_containerd(it))
                for it in listing.containers
                if it.state != nri.Container.CREATED
            }
            self._in_time("listing", lambda: self._layers.synchronize(running, _WAS_AWAY))
            self._link.connected(self._containerd.snapshots_device())
            log.info("Connected to the runtime, to bound writable layers")
        return nri.ListingReply(more=part.more)

    def _event(self, event: int, pod: nri.Pod, container: nri.Container) -> bytes:
        began, ref, reply = time.monotonic(), ContainerRef(pod.uid, container.name, container.id), b""
        if event not in _EVENTS.values():
            return reply
        if self._layers.ceiling(ref) is None:
            self._causes.pop(ref.id, None)
            return reply
        name = next(name for name, each in _EVENTS.items() if each == event)
        try:
            if event == nri.CREATE_CONTAINER:
                reply = self._create(ref, container, began).SerializeToString()
            elif event == nri.START_CONTAINER:
                self._start(ref, container)
            else:
                self._causes.pop(ref.id, None)
                step = self._layers.exited if event == nri.STOP_CONTAINER else self._layers.remove
                self._in_time(f"end {ref.pod_uid}/{ref.name}", lambda: step(ref.id))
        except Exception as error:
            is_bug = not isinstance(error, BulkheadError | OSError)
            log.warning("%s of container %s: %s", name, ref.id, error, exc_info=is_bug)
            if event == nri.CREATE_CONTAINER:
                self._causes[ref.id] = str(error)
            self._observe(name, "UNAVAILABLE", time.monotonic() - began)
        else:
            self._observe(name, "OK", seconds := time.monotonic() - began)
            level = logging.INFO if event == nri.CREATE_CONTAINER else logging.DEBUG
            log.log(level, "%s OK %.1fms container=%s", name, seconds * 1000, ref.id)
        return reply

    def _create(self, ref: ContainerRef, container: nri.Container, began: float) -> nri.CreationReply:
        ceiling, volumes = self._layers.ceiling(ref), image_volumes.left_to_containerd(container)
        if ceiling is None or (ceiling.read_only and not volumes):
            return nri.CreationReply()
        if self._disk_hangs():
            raise Unavailable(TOO_SLOW)

        def is_in_time() -> bool:
            return time.monotonic() - began < self._deadline * _LAST_MOUNT and self._is_connected()

        def bound() -> list[nri.Mount]:
            snapshot = self._containerd.snapshot_of(ref.id, self._deadline)
            self._layers.attach(ref, snapshot, is_in_time)
            return image_volumes.move(container, self._containerd.volumes_of(ref.id), snapshot)

        moved = self._in_time(f"create {ref.pod_uid}/{ref.name}", bound)
        self._causes[ref.id] = _NOT_USED if len(moved) == len(volumes) else _VOLUME_LEFT
        return nri.CreationReply(adjustment=nri.Adjustment(mounts=moved) if moved else None)

    def _start(self, ref: ContainerRef, container: nri.Container) -> None:
        cause, left = self._causes.pop(ref.id, _WAS_AWAY), bool(image_volumes.left_to_containerd(container))
        self._in_time(f"start {ref.id}", lambda: self._layers.check(ref, cause, has_unbounded_volumes=left))

    def _disk_hangs(self) -> bool:
        return self._timeouts(self._deadline).hanging() >= _MOST_HANGING

    def _in_time(self, key: str, step: Callable[[], _T]) -> _T:
        """While a step hangs, the next with the same key fails at once."""
        results = self._timeouts(_SHORT_DEADLINE if self._disk_hangs() else self._deadline).run_all({key: step})
        if key not in results:
            raise Unavailable(TOO_SLOW)
        if isinstance(result := results[key], Exception):
            raise result
        return result
