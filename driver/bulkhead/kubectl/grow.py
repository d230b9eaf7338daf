"""`kubectl bulkhead grow`: writes the pod's annotation, and waits for the driver's event.

Admission decides who may ask and for how much, and the driver whether there is room. Neither is second-guessed here.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum

from bulkhead.adoption import growable_volumes
from bulkhead.errors import BulkheadError, InvalidRequest, NotPossible
from bulkhead.events import SIZE_ANNOTATION, VOLUME_ANNOTATION, GrowthReason
from bulkhead.kube.decoding import ApiFailure
from bulkhead.kubectl.client.api import Resource
from bulkhead.kubectl.client.pods import events_about, grow_entries, read_pod
from bulkhead.kubectl.installation import driver_pods, find_release, node_report
from bulkhead.kubectl.session import Session
from bulkhead.kubectl.terminal import exact_figure, note, print_json, say, some
from bulkhead.model import KIB, Medium
from bulkhead.quantity import format_bytes, quantity_bytes, round_up
from bulkhead.schema import Event, Pod
from bulkhead.volumes.request.values import SIZE, SIZE_IN_BYTES

_POLL = 0.3
_MOST_CONFLICTS = 5


class Result(StrEnum):
    GROWN = "grown"
    UNCHANGED = "unchanged"
    REFUSED = "refused"
    PENDING = "pending"
    UNANSWERED = "unanswered"


_BY_REASON: dict[str, Result] = {
    GrowthReason.GROWN: Result.GROWN,
    GrowthReason.REFUSED: Result.REFUSED,
    GrowthReason.PENDING: Result.PENDING,
}


@dataclass(frozen=True, slots=True)
class _Request:
    session: Session
    pod: Pod
    volume: str
    size: int

    def answers(self) -> dict[str, tuple[Result, str]]:
        """The driver's events about this volume and size, by their names and oldest first."""
        metadata = self.pod.metadata
        events = events_about(self.session.api, metadata.namespace, "Pod", metadata.name, metadata.uid)
        return {it.metadata.name: (_BY_REASON[it.reason], it.message) for it in events if self._is_answered_by(it)}

    def _is_answered_by(self, event: Event) -> bool:
        about = (event.metadata.annotations.get(self.session.key(key)) for key in (VOLUME_ANNOTATION, SIZE_ANNOTATION))
        return event.reason in _BY_REASON and tuple(about) == (self.volume, str(self.size))


def execute(session: Session, pod_name: str, volume: str, size: int, seconds: float) -> int:
    assert session.namespace
    pod = read_pod(session.api, session.namespace, pod_name)
    _check(session, pod, volume, size)
    result, message = _grow(_Request(session, pod, volume, round_up(size)), seconds)
    succeeded = result in (Result.GROWN, Result.UNCHANGED)
    if session.output == "json":
        names = {"namespace": session.namespace, "pod": pod_name, "volume": volume}
        print_json(names | {"sizeBytes": round_up(size), "result": result, "message": message})
    elif succeeded:
        say(message)
    else:
        note(message, "error: ")
    return int(not succeeded)


def _check(session: Session, pod: Pod, volume: str, size: int) -> None:
    name, own = pod.metadata.name, growable_volumes(pod, session.driver_name)
    if claim := pod.claims().get(volume):
        patch = f'{{"spec":{{"resources":{{"requests":{{"storage":"{exact_figure(size)}"}}}}}}}}'
        command = session.kubectl("-n", pod.metadata.namespace, "patch", "pvc", claim, "-p", patch)
        raise InvalidRequest(f'volume "{volume}" is a claim, which grows by its own request: `{command}`')
    if volume not in own:
        others = f"name one of {some(own)}" if own else "it has none"
        if any(each.name == volume and each.empty_dir for each in pod.spec.volumes):
            others = f"it is an emptyDir, and `{session.plugin('doctor', name, '-n', pod.metadata.namespace)}` says why"
        raise InvalidRequest(f'"{volume}" is not a volume of {session.driver_name} in pod {name}; {others}')
    if pod.finished or pod.metadata.deletion_timestamp:
        raise NotPossible(f"pod {name} has ended or is ending; raise the size in its manifest, for the next one")
    if size < 4 * KIB:
        raise InvalidRequest(f"the size {size} counts bytes; give it a unit, as in {size or 2}Gi")


def _grow(request: _Request, seconds: float) -> tuple[Result, str]:
    subject, wanted = f'Volume "{request.volume}"', format_bytes(request.size)
    earlier = request.answers()  # first, so that a user who could not see the answer changes nothing
    last = next(reversed(earlier.values()), None)
    present = _present_size(request)
    if present is not None and request.size < present:
        return Result.REFUSED, f"{subject} has {format_bytes(present)}, and never shrinks; give the whole new size."
    if present == request.size or (present is None and _has_that_size(request, last)):
        return Result.UNCHANGED, f"{subject} already has {wanted}."
    _annotate(request)
    return _wait(request, lambda name: name not in earlier, seconds)


def _wait(request: _Request, is_new: Callable[[str], bool], seconds: float) -> tuple[Result, str]:
    deadline, pending = time.monotonic() + seconds, None
    while time.monotonic() < deadline:
        time.sleep(_POLL)
        answers = [answer for name, answer in request.answers().items() if is_new(name)]
        if final := next((answer for answer in answers if answer[0] is not Result.PENDING), None):
            return final
        if answers and answers[-1][1] != pending:
            note(pending := answers[-1][1], "waiting: ")
    # A pod gets only so many events a minute.
    if _present_size(request) == request.size:
        return Result.GROWN, f'Volume "{request.volume}" has grown to {format_bytes(request.size)}.'
    stays = "The request stays on the pod"
    if pending:
        return Result.PENDING, f"{pending} {stays}, so the volume grows when it can."
    metadata = request.pod.metadata
    doctor = request.session.plugin("doctor", metadata.name, "-n", metadata.namespace)
    causes = "the volume has that size already, or the pod or its node's driver is not running"
    return Result.UNANSWERED, f"No answer within {seconds:g} s: {causes}. {stays}. See `{doctor}`."


def _present_size(request: _Request) -> int | None:
    """None if the driver cannot be asked. Those who may grow a volume often lack the rights for that."""
    session, pod = request.session, request.pod
    with suppress(BulkheadError):
        if node := pod.spec.node_name:
            for driver in driver_pods(session, find_release(session), node).values():
                for volume in node_report(session, driver).volumes:
                    if (volume.pod_uid, volume.volume) == (pod.metadata.uid, request.volume):
                        return volume.size_bytes
    return None


def _has_that_size(request: _Request, last: tuple[Result, str] | None) -> bool:
    """As far as the pod and its events show."""
    if asked := _sizes_asked(request, request.pod).get(request.volume):
        return asked == request.size and last is not None and last[0] is Result.GROWN
    attributes = growable_volumes(request.pod, request.session.driver_name)[request.volume]
    written = quantity_bytes(attributes.get(SIZE, attributes.get(SIZE_IN_BYTES, "")).strip())
    may_be_cut_down = attributes.get("medium", "").strip().lower() == Medium.MEMORY.lower()
    return written is not None and round_up(written) == request.size and not may_be_cut_down


def _sizes_asked(request: _Request, pod: Pod) -> dict[str, int]:
    entries = grow_entries(pod, request.session.key("grow"))
    return {name: round_up(quantity_bytes(size) or 0) for name, size in entries.items()}


def _annotate(request: _Request) -> None:
    """Sets this volume's entry in one write, and keeps the others, also those that somebody writes meanwhile."""
    session, metadata = request.session, request.pod.metadata
    for tries_left in reversed(range(_MOST_CONFLICTS)):
        pod = read_pod(session.api, metadata.namespace, metadata.name)
        entries = grow_entries(pod, session.key("grow"))
        # The driver answers each request once, so one that is there already is made anew by another spelling.
        spellings = (exact_figure(request.size), f"{request.size // KIB}Ki", str(request.size))
        entries[request.volume] = next(each for each in spellings if each != entries.get(request.volume))
        text = ",".join(f"{name}={value}" for name, value in entries.items())
        expected = {"uid": metadata.uid, "resourceVersion": pod.metadata.resource_version}
        patch = {"metadata": expected | {"annotations": {session.key("grow"): text}}}
        try:
            return session.api.merge(Resource("pods", metadata.namespace, metadata.name), patch)
        except ApiFailure as error:
            if error.status != 409 or not tries_left:
                raise
    return None
