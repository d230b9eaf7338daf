"""Runs the checks, and prints each finding as it comes."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

from bulkhead.errors import BulkheadError, NotFound
from bulkhead.kubectl.client.api import Forbidden
from bulkhead.kubectl.client.pods import pod_events, read_pod
from bulkhead.kubectl.doctor import feature_checks, installation_checks
from bulkhead.kubectl.doctor.facts import Facts
from bulkhead.kubectl.doctor.finding import Finding, Findings, Level
from bulkhead.kubectl.doctor.pod_checks import PodChecks, recorded
from bulkhead.kubectl.session import Session
from bulkhead.kubectl.terminal import Colour, print_json, say, say_command

_Checks = Mapping[str, Callable[[], Findings]]

_COLOURS = {Level.OK: Colour.GREEN, Level.WARN: Colour.YELLOW, Level.FAIL: Colour.RED}
_OF_THE_INSTALLATION = {
    "release": installation_checks.release,
    "nodes": installation_checks.nodes,
    "disks": installation_checks.disks,
    "volumes": installation_checks.volumes,
    "policies": installation_checks.policies,
    "offers": installation_checks.offers,
    "scheduling": feature_checks.scheduling,
    "unreserved": feature_checks.unreserved,
    "adoption": feature_checks.adoption,
    "growth": feature_checks.growth,
    "eviction": feature_checks.eviction,
    "claims": feature_checks.claims,
    "emptyDirs": feature_checks.empty_dirs,
    "uninstall": installation_checks.uninstall,
}


def execute(session: Session, pod_name: str | None) -> int:
    """Exits with 1 after a FAIL."""
    facts, found = Facts(session), []
    for check, finding in _run(_of_the_pod(facts, pod_name) if pod_name else _of_the_installation(facts)):
        found.append({"check": check, "level": finding.level, "message": finding.text, "command": finding.command})
        if session.output != "json":
            lead = f"{finding.level:<4}  {check:<10}  "
            say(finding.text, lead, _COLOURS.get(finding.level))
            if finding.command:
                say_command(finding.command, len(lead) + 2)
    if session.output == "json":
        print_json({"findings": found})
    return int(any(each["level"] is Level.FAIL for each in found))


def _of_the_installation(facts: Facts) -> _Checks:
    try:
        _ = facts.release
    except NotFound:
        return {
            "release": partial(installation_checks.release, facts),
            "pods": partial(installation_checks.left, facts),
        }
    return {name: partial(check, facts) for name, check in _OF_THE_INSTALLATION.items()}


def _of_the_pod(facts: Facts, name: str) -> _Checks:
    namespace = facts.session.namespace
    assert namespace
    try:
        pod = PodChecks(facts, read_pod(facts.api, namespace, name))
    except NotFound:
        # A job's pod is soon deleted, but its events last, for an hour on most clusters.
        if not (events := list(recorded(pod_events(facts.api, namespace, name)))):
            raise
        return {"pod": lambda: iter([Finding(Level.NOTE, "It is gone.")]), "events": lambda: iter(events)}
    return {
        "pod": pod.state,
        "driver": pod.driver,
        "volumes": pod.volumes,
        "unmount": pod.unmounting,
        "adoption": pod.adoption,
        "events": pod.events,
    }


def _run(checks: _Checks) -> Iterator[tuple[str, Finding]]:
    """What keeps several checks from finishing is said once."""
    obstacles: dict[str, str] = {}
    for name, check in checks.items():
        try:
            for finding in check():
                yield name, finding
        except BulkheadError as error:
            first = obstacles.setdefault(str(error), name)
            if first != name:
                yield name, Finding(Level.SKIP, f"Not checked in full; see {first}.")
            elif isinstance(error, Forbidden):
                yield name, Finding(Level.SKIP, f"Not checked in full, since {error}.")
            else:
                yield name, Finding(Level.FAIL, f"{str(error)[:1].upper()}{str(error)[1:]}.")
