"""Grows the volumes that a pod's annotation names, and says on the pod why one has not grown.

Admission has checked who wrote the annotation, and the namespace's largest size. The rest is checked here and below.
"""

import functools
import json
from collections import defaultdict
from collections.abc import Callable

from bulkhead.cluster.client.growth_request import LONGEST_ANNOTATION
from bulkhead.cluster.client.pod_cache import PodCache
from bulkhead.cluster.client.pod_info import PodInfo
from bulkhead.cluster.events import Events
from bulkhead.cluster.extended_resource.capacity import not_yet_held
from bulkhead.concurrency.periodic import Backoff
from bulkhead.concurrency.timeouts import Timeouts
from bulkhead.errors import BulkheadError, InProgress, InvalidRequest, NoRoom, NotFound, OutOfRange, Unavailable
from bulkhead.model import Asked, Kind, Medium, MemoryCeiling, PodRef, Volume, VolumeSource
from bulkhead.quantity import format_bytes
from bulkhead.volumes.growth import LONGEST_PAUSE
from bulkhead.volumes.request.attributes import asked_in
from bulkhead.volumes.request.grow import parse_grow
from bulkhead.volumes.request.values import round_up

Grow = Callable[[str, int, Asked | None], Volume]  # given a volume's id and its new size

PERIOD = 0.5
RETRY_STEPS = 4

_PATIENCE = 1.0  # after this, a slow growth goes on beside the others
_LONGEST_NAME = 63
_NOT_GROWN, _PENDING = "VolumeNotGrown", "VolumeGrowthPending"

# A volume's name and its size as typed, so that the same size in another spelling is a new request, with a new answer.
# For a malformed annotation, its whole text and nothing.
_Wish = tuple[PodRef, str, str]


class _NotYet(Unavailable):
    """The cluster, and not the volume, is what the growth waits for."""


class GrowthRequests:
    """Owns what each pod has been told. One thread calls `step`."""

    def __init__(
        self,
        volumes: VolumeSource,
        grow: Grow,
        pods: PodCache,
        events: Events,
        memory_ceiling: Callable[[PodRef], MemoryCeiling],
    ) -> None:
        self._volumes = volumes
        self._grow = grow
        self._pods = pods
        self._events = events
        self._memory_ceiling = memory_ceiling
        self._timeouts = Timeouts(_PATIENCE)
        self._changes_seen = -1
        self._steps_to_retry = 0  # 0 while nothing waits
        self._faults: Backoff[_Wish] = Backoff(RETRY_STEPS * PERIOD, LONGEST_PAUSE)
        self._told: dict[_Wish, str] = {}  # the reason of the last event

    def promised(self) -> int:
        """What scheduled pods have requested of the disk, and do not hold yet."""
        if (pods := self._pods.all()) is None:
            raise _NotYet("the driver cannot list this node's pods, whose requests come first")
        return not_yet_held(pods, self._volumes.volumes())

    def step(self) -> float:
        self._steps_to_retry -= self._steps_to_retry > 1
        changes = self._pods.changes
        if (changes != self._changes_seen or self._steps_to_retry == 1) and (pods := self._pods.all()) is not None:
            self._changes_seen = changes
            unmet = self._unmet([pod for pod in pods if pod.growth and not (pod.deleting or pod.finished)])
            self._steps_to_retry = RETRY_STEPS if unmet else 0
            self._faults.keep_only(unmet)
            due = {wish: call for wish, call in unmet.items() if self._faults.is_due(wish)}
            for error in self._timeouts.run_all({repr(wish[:2]): call for wish, call in due.items()}).values():
                if error:
                    raise error
        return PERIOD

    def _unmet(self, pods: list[PodInfo]) -> dict[_Wish, Callable[[], None]]:
        own: dict[PodRef | None, dict[str, Volume]] = defaultdict(dict)
        for volume in self._volumes.volumes() if pods else ():
            if volume.kind is Kind.INLINE:
                own[volume.publications[0].pod][volume.publications[0].name] = volume
        unmet: dict[_Wish, Callable[[], None]] = {}
        wishes = set()
        for pod in pods:
            assert pod.growth
            try:
                if len(pod.growth.text) > LONGEST_ANNOTATION:
                    raise InvalidRequest(f"it is too long; write at most {LONGEST_ANNOTATION} characters")
                sizes = parse_grow(pod.growth.text)
            except InvalidRequest as error:
                wishes.add(wish := (pod.ref, pod.growth.text, ""))
                self._tell(wish, _NOT_GROWN, f"The grow annotation is malformed: {error}.")
                continue
            for name, (typed, size) in sizes.items():
                wishes.add(wish := (pod.ref, name, typed))
                found = own[pod.ref].get(name)
                if self._told.get(wish) != _NOT_GROWN and (found is None or found.spec.size != size):
                    unmet[wish] = functools.partial(self._try, wish, size, pod, own[pod.ref])
        for wish in self._told.copy().keys() - wishes:
            del self._told[wish]
        return unmet

    def _try(self, wish: _Wish, size: int, pod: PodInfo, own: dict[str, Volume]) -> None:
        name = wish[1]
        assert pod.growth
        start = f"Volume {json.dumps(name[:_LONGEST_NAME])} cannot grow to {format_bytes(size)}"
        try:
            if name not in pod.growth.attributes:
                raise InvalidRequest("the pod has no inline volume of that name from this driver; check the name")
            if volume := own.get(name):  # otherwise kubelet has not asked for it yet
                self._check(pod, volume, size, list(own.values()))
                self._grow(volume.id, size, None if volume.spec.asked else asked_in(pod.growth.attributes[name]))
        except (InProgress, NotFound):
            pass
        except (NoRoom, Unavailable, OSError) as error:
            if not isinstance(error, NoRoom | _NotYet):  # those are found before the volume is touched
                self._faults.failed(wish)
            self._tell(wish, _PENDING, f"{start}: {error}. It is tried again.")
        except BulkheadError as error:
            self._tell(wish, _NOT_GROWN, f"{start}: {error}.")

    def _check(self, pod: PodInfo, volume: Volume, size: int, own: list[Volume]) -> None:
        if size < volume.spec.size:
            raise OutOfRange(f"it has {format_bytes(volume.spec.size)}, and never shrinks; ask for more than that")
        if volume.spec.medium is Medium.MEMORY:
            if size > round_up((ceiling := self._memory_ceiling(pod.ref)).size):
                raise NoRoom(f"{ceiling.reason} is {format_bytes(ceiling.size)}; raise that, or ask for less")
        # What it gains would otherwise pass for what its pod requested for another volume.
        elif volume.charge and pod.pending and not_yet_held([pod], own):
            raise _NotYet("its pod is starting, and does not yet hold all that it has requested")

    def _tell(self, wish: _Wish, reason: str, message: str) -> None:
        if self._told.get(wish) != reason:
            self._told[wish] = reason
            self._events.warn(wish[0], reason, message)
