"""One pod, as the user names it, and its events."""

from bulkhead.errors import NotFound
from bulkhead.kubectl.client.api import Api, Resource
from bulkhead.schema import Event, Pod


def read_pod(api: Api, namespace: str, name: str) -> Pod:
    if (pod := api.find(Resource("pods", namespace, name), Pod)) is None:
        raise NotFound(f"namespace {namespace} has no pod {name}; check the name, or give its namespace with -n")
    return pod


def pod_events(api: Api, namespace: str, name: str, uid: str = "") -> list[Event]:
    """Oldest first. With no `uid`, those of every pod that has had the name."""
    fields = f"involvedObject.kind=Pod,involvedObject.name={name}" + (f",involvedObject.uid={uid}" if uid else "")
    events = api.each(Resource("events", namespace), Event, fields=fields)
    # Times are in whole seconds. Within one, the longer and then the greater version is the later.
    return sorted(events, key=lambda it: (it.at, len(it.metadata.resource_version), it.metadata.resource_version))
