"""For a user who may read one namespace, and not the installation."""

from bulkhead.adoption import MODES, WHOLE_POD
from bulkhead.kubectl.client.api import Resource
from bulkhead.kubectl.doctor.facts import Facts
from bulkhead.kubectl.doctor.finding import Finding, Findings, Level
from bulkhead.kubectl.doctor.pod_checks import trouble_of
from bulkhead.kubectl.team_view import read_team_view
from bulkhead.kubectl.terminal import counted, some
from bulkhead.schema import Named, Pod


def adoption(facts: Facts) -> Findings:
    name, key = facts.session.namespace or "", facts.session.key("adopt")
    mode = facts.api.get(Resource("namespaces", name=name), Named).metadata.labels.get(key)
    if mode in MODES:
        what = "emptyDirs and layers" if mode == WHOLE_POD else "emptyDirs"
        yield Finding(Level.OK, f"Namespace {name} asks for the {what} of new pods to be bounded ({key}={mode}).")
    else:
        text = f"Nothing is adopted in namespace {name}, as its label {key} is not one of {', '.join(MODES)}."
        yield Finding(Level.NOTE, text, facts.session.plugin("audit", "-n", name))


def pods(facts: Facts) -> Findings:
    session = facts.session
    users = [
        it for it in facts.api.each(Resource("pods", session.namespace), Pod) if it.inline_volumes(session.driver_name)
    ]
    if unwell := [pod.metadata.name for pod in users if trouble_of(pod)]:
        text = f"These pods use {session.driver_name}, and are not running as they should: {some(unwell)}."
        yield Finding(Level.WARN, text, session.plugin("doctor", min(unwell), "-n", session.namespace or ""))
    else:
        yield Finding(Level.OK, f"Of {counted(len(users), 'pod')} with a volume or a gate, none is stuck or failing.")


def events(facts: Facts) -> Findings:
    for event in read_team_view(facts.session).events:
        yield Finding(Level.NOTE, f"{event.at} {event.involved_object.name} {event.reason}: {event.message}")
