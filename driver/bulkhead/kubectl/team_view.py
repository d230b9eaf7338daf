"""What a namespace's own pods, claims and events say of its scratch space. The role `view` may read all three.

The commands fall back on this where they may not ask the nodes. It has each ceiling, and no usage but an event's.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from msgspec import field

from bulkhead.adoption import WHOLE_POD, Adoption, gate_name, gate_of
from bulkhead.errors import BulkheadError
from bulkhead.events import GrowthReason
from bulkhead.kubectl.client.api import Forbidden, Resource
from bulkhead.kubectl.client.pods import events_about, grow_entries
from bulkhead.kubectl.gate_policy import PolicySettings
from bulkhead.kubectl.installation import find_release
from bulkhead.kubectl.session import Session
from bulkhead.kubectl.terminal import Column, figure, note, print_table, say
from bulkhead.model import Kind
from bulkhead.quantity import quantity_bytes, round_up
from bulkhead.schema import Event, Named, Object, Pod
from bulkhead.volumes.request.values import SIZE, SIZE_IN_BYTES

ADOPTED, LAYER = "adopted", "layer"
DRIVER_RIGHTS = "get csidrivers, and in the driver's namespace list pods and get pods/proxy"

_OWN_REASONS = ("Volume", "Layer", "NodeDiskLow", "Evicti")
_PROVISIONER = "volume.kubernetes.io/storage-provisioner"
_MOST_EVENTS = 10
_COLUMNS = (
    Column("NAMESPACE", name=True),
    Column("POD", name=True),
    Column("NAME", name=True),
    Column("KIND"),
    Column("CEILING", figures=True),
    Column("LAST EVENT"),
)


@dataclass(frozen=True, slots=True)
class Ceiling:
    namespace: str
    pod: str
    pod_uid: str
    node: str
    name: str  # of the volume, or of the container whose layer it is
    kind: str  # inline, claim, adopted or layer
    size: int | None  # None if only the node knows it
    event: Event | None  # the driver's latest about it


@dataclass(frozen=True, slots=True)
class TeamView:
    ceilings: list[Ceiling]
    events: list[Event]  # the driver's latest, oldest first


class _ClaimStatus(Object):
    capacity: dict[str, str] = field(default_factory=dict)


class _Claim(Named):
    status: _ClaimStatus = field(default_factory=_ClaimStatus)


def read_team_view(session: Session, node: str = "") -> TeamView:
    settings, claims, by_pod = known_settings(session), claim_sizes(session), defaultdict(list)
    with suppress(Forbidden):
        for event in events_about(session.api, session.namespace, "Pod"):
            by_pod[event.involved_object.uid].append(event)
    ceilings: list[Ceiling] = []
    events: list[Event] = []
    for pod in session.api.each(Resource("pods", session.namespace), Pod, labels=session.selector):
        if node in ("", pod.spec.node_name):
            events += by_pod[pod.metadata.uid]
            if not pod.finished:
                ceilings += ceilings_of(session, pod, settings, by_pod[pod.metadata.uid], claims)
    return TeamView(ceilings, latest_events(events))


def known_settings(session: Session) -> PolicySettings:
    """The release's, or else the chart's defaults."""
    with suppress(BulkheadError):
        return find_release(session).adopt
    return PolicySettings()


def latest_events(events: Sequence[Event]) -> list[Event]:
    """The driver's latest of each reason about each volume or layer, of events that come oldest first."""
    own = (event for event in events if event.reason.startswith(_OWN_REASONS))
    latest = {(event.involved_object.name, event.reason, _subject(event)): event for event in own}
    return sorted(latest.values(), key=lambda event: event.at)[-_MOST_EVENTS:]


def ceilings_of(
    session: Session,
    pod: Pod,
    settings: PolicySettings,
    events: Sequence[Event],
    claims: Mapping[tuple[str, str], int | None],
) -> Iterator[Ceiling]:
    metadata, own = pod.metadata, [event for event in events if event.reason.startswith(("Volume", "Layer"))]
    last = {(event.reason.startswith("Layer"), _subject(event)): event for event in own}
    answers = {_subject(event): event.reason for event in own if event.reason in tuple(GrowthReason)}
    asked = grow_entries(pod, session.key("grow"))
    for name, kind, size in _declared(session.driver_name, pod, settings, claims):
        event = last.get((kind == LAYER, name))
        if kind != LAYER and name in asked and answers.get(name, GrowthReason.GROWN) == GrowthReason.GROWN:
            size = _bytes(asked[name]) or size
        if event and event.reason == "LayerNotBounded":
            size = None
        yield Ceiling(metadata.namespace, metadata.name, metadata.uid, pod.spec.node_name, name, kind, size, event)


def print_team_view(session: Session, view: TeamView) -> None:
    if view.ceilings:
        first = 1 if session.namespace else 0
        rows = (
            (it.namespace, it.pod, it.name, it.kind, figure(it.size), it.event.reason if it.event else "-")[first:]
            for it in view.ceilings
        )
        print_table(_COLUMNS[first:], rows, wide=session.output == "wide")
    else:
        note(f"No volumes found {session.scope}.")
    if view.events:
        say()
        say("The driver's latest events:")
    for event in view.events:
        say(f"{event.at} {event.involved_object.name} {event.reason}: {event.message}", "  ")


def missing_usage(refusal: Forbidden, rights: str = "") -> str:
    """`rights` are all that it takes, where one is not enough."""
    in_all = f" In all it takes: {rights}." if rights else ""
    return (
        f"usage is not shown, since you lack the right to {refusal.right}.{in_all} "
        "The ceilings are worked out from the pods, and the chart's values or a small disk can make them differ."
    )


def event_fields(event: Event | None) -> dict[str, str] | None:
    return {"time": event.at, "reason": event.reason, "message": event.message} if event else None


def _declared(
    driver: str, pod: Pod, settings: PolicySettings, claims: Mapping[tuple[str, str], int | None]
) -> Iterator[tuple[str, str, int | None]]:
    for name, attributes in pod.inline_volumes(driver).items():
        if name != gate_name(driver):
            yield name, Kind.INLINE, _bytes(attributes.get(SIZE, attributes.get(SIZE_IN_BYTES, "")))
    for name, claim in pod.claims().items():
        if (pod.metadata.namespace, claim) in claims:
            yield name, Kind.CLAIM, claims[pod.metadata.namespace, claim]
    if (gate := gate_of(pod, driver)) is not None:
        rules = Adoption(driver, settings, gate, settings.largest_size)
        yield from ((it.volume, ADOPTED, it.size) for it in rules.judge(pod) if it.size)
        if rules.mode == WHOLE_POD:
            yield from ((it.volume, LAYER, it.size) for it in rules.judge_layers(pod) if it.size and it.volume)


def claim_sizes(session: Session) -> dict[tuple[str, str], int | None]:
    """The size of each that the driver serves, by namespace and name."""
    with suppress(Forbidden):
        return {
            (claim.metadata.namespace, claim.metadata.name): _bytes(claim.status.capacity.get("storage", ""))
            for claim in session.api.each(Resource("persistentvolumeclaims", session.namespace), _Claim)
            if claim.metadata.annotations.get(_PROVISIONER) == session.driver_name
        }
    return {}


def _subject(event: Event) -> str:
    """The driver's messages quote the volume's or the container's name first."""
    return "".join(event.message.split('"')[1:2])


def _bytes(text: str) -> int | None:
    size = quantity_bytes(text.strip())
    return round_up(size) if size else None
