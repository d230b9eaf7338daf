"""Runs the checks, and prints each finding as it comes."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

from bulkhead.errors import BulkheadError, NotFound
from bulkhead.kubectl.client.api import Forbidden
from bulkhead.kubectl.client.pods import events_about, read_pod
from bulkhead.kubectl.client.workloads import Target, pods_of
from bulkhead.kubectl.doctor import feature_checks, installation_checks, team_checks
from bulkhead.kubectl.doctor.facts import Facts
from bulkhead.kubectl.doctor.finding import Finding, Findings, Level
from bulkhead.kubectl.doctor.pod_checks import PodChecks, event_findings, trouble_of
from bulkhead.kubectl.doctor.space_checks import SpaceChecks
from bulkhead.kubectl.session import Session
from bulkhead.kubectl.team_view import latest_events
from bulkhead.kubectl.terminal import Colour, print_json, say, say_command

_Checks = Mapping[str, Callable[[], Findings]]
_Found = Iterator[tuple[str, Finding]]

_COLOURS = {Level.OK: Colour.GREEN, Level.WARN: Colour.YELLOW, Level.FAIL: Colour.RED}
_OF_THE_INSTALLATION = {
    "release": installation_checks.release,
    "nodes": installation_checks.nodes,
    "disks": installation_checks.disks,
    "holders": installation_checks.holders,
    "volumes": installation_checks.volumes,
    "policies": installation_checks.policies,
    "offers": installation_checks.offers,
    "scheduling": feature_checks.scheduling,
    "unreserved": feature_checks.unreserved,
    "adoption": feature_checks.adoption,
    "layers": feature_checks.layers,
    "growth": feature_checks.growth,
    "eviction": feature_checks.eviction,
    "claims": feature_checks.claims,
    "emptyDirs": feature_checks.empty_dirs,
    "uninstall": installation_checks.uninstall,
}
_WITH_NO_RELEASE = {
    "release": installation_checks.release,
    "holders": installation_checks.holders_under_pressure,
    "pods": installation_checks.left,
}
_OF_A_TEAM = {"adoption": team_checks.adoption, "pods": team_checks.pods, "events": team_checks.events}


def execute(session: Session, target: Target | None) -> int:
    """Exits with 1 after a FAIL."""
    facts, found = Facts(session), []
    for check, finding in _of_the_target(facts, target) if target else _of_the_installation(facts):
        found.append({"check": check, "level": finding.level, "message": finding.text, "command": finding.command})
        if session.output != "json":
            lead = f"{finding.level:<4}  {check:<10}  "
            say(finding.text, lead, _COLOURS.get(finding.level))
            if finding.command:
                say_command(finding.command, len(lead) + 2)
    if session.output == "json":
        print_json({"findings": found})
    return int(any(each["level"] is Level.FAIL for each in found))


def _of_the_installation(facts: Facts) -> _Found:
    try:
        _ = facts.release
    except NotFound:
        return _run({name: partial(check, facts) for name, check in _WITH_NO_RELEASE.items()})
    except Forbidden as refusal:
        if facts.session.namespace:
            checks = {name: partial(check, facts) for name, check in _OF_A_TEAM.items()}
            return _run_with_rights_last(checks, {"the installation": refusal})
    return _run({name: partial(check, facts) for name, check in _OF_THE_INSTALLATION.items()})


def _of_the_target(facts: Facts, target: Target) -> _Found:
    namespace = facts.session.namespace
    assert namespace
    try:
        pods = (
            [read_pod(facts.api, namespace, target.name)]
            if target.kind == "Pod"
            else pods_of(facts.api, namespace, target)
        )
        absence = "It has no pod now."
    except NotFound:
        # A job's pod is soon deleted, but its events last, for an hour on most clusters.
        if not latest_events(events_about(facts.api, namespace, target.kind, target.name)):
            raise
        pods, absence = [], "It is gone."
    if not pods:
        yield "pod", Finding(Level.NOTE, absence)
        yield from _run(
            {"events": lambda: event_findings(events_about(facts.api, namespace, target.kind, target.name))}
        )
        return
    pod = PodChecks(facts, max(pods, key=lambda it: (trouble_of(it), it.status.start_time or "")))
    if target.kind != "Pod":
        which = "its only pod" if len(pods) == 1 else f"the newest of its {len(pods)} pods"
        which += " to be in trouble" * (len(pods) > 1 and trouble_of(pod.pod))
        yield "pod", Finding(Level.NOTE, f"This is about {pod.pod.metadata.name}, {which}.")
    space = SpaceChecks(pod)
    checks = {
        "pod": pod.state,
        "driver": pod.driver,
        "volumes": space.volumes,
        "layers": space.layers,
        "disk": space.disk,
        "unmount": pod.unmounting,
        "adoption": pod.adoption,
        "events": pod.events,
    }
    yield from _run_with_rights_last(checks, {})


def _run_with_rights_last(checks: _Checks, refused: dict[str, Forbidden]) -> _Found:
    """For the checks that teams run, who lack most rights. One line says what those would add."""
    yield from _run(checks, refused)
    if refused:
        rights = " and to ".join(dict.fromkeys(refusal.right for refusal in refused.values()))
        text = f"Not checked in full: {', '.join(refused)}. For that you lack the right to {rights}."
        if "csidrivers" in rights:
            text += " The driver's figures also take list pods and get pods/proxy in its namespace."
        yield "rights", Finding(Level.SKIP, text)


def _run(checks: _Checks, refused: dict[str, Forbidden] | None = None) -> _Found:
    """What keeps several checks from finishing is said once. Refusals go into `refused`, if that is given."""
    obstacles: dict[str, str] = {}
    for name, check in checks.items():
        try:
            for finding in check():
                yield name, finding
        except BulkheadError as error:
            first = obstacles.setdefault(str(error), name)
            if refused is not None and isinstance(error, Forbidden):
                refused[name] = error
            elif first != name:
                yield name, Finding(Level.SKIP, f"Not checked in full; see {first}.")
            elif isinstance(error, Forbidden):
                yield name, Finding(Level.SKIP, f"Not checked in full, since {error}.")
            else:
                yield name, Finding(Level.FAIL, f"{str(error)[:1].upper()}{str(error)[1:]}.")
