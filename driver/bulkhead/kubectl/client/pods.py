"""One pod, as the user names it, and its events."""

from bulkhead.errors import NotFound
from bulkhead.kubectl.client.api import Api, Resource
from bulkhead.schema import Event, Pod


def read_pod(api: Api, namespace: str, name: str) -> Pod:
    if (pod := api.find(Resource("pods", namespace, name), Pod)) is None:
        raise NotFound(f"namespace {namespace} has no pod {name}; check the name, or give its namespace with -n")
    return pod


def grow_entries(pod: Pod, key: str) -> dict[str, str]:
    """The size that its annotation asks for each volume, as typed."""
    parts = (entry.partition("=") for entry in pod.metadata.annotations.get(key, "").split(","))
    return {name.strip(): size.strip() for name, _, size in parts if name.strip() and size.strip()}


def events_about(api: Api, namespace: str | None, kind: str, name: str = "", uid: str = "") -> list[Event]:
    """Oldest first. With no `uid`, those of every object that has had the name."""
    given = {"kind": kind, "name": name, "uid": uid}
    fields = ",".join(f"involvedObject.{field}={value}" for field, value in given.items() if value)
    events = api.each(Resource("events", namespace), Event, fields=fields)
    # Times are in whole seconds. Within one, the longer and then the greater version is the later.
    return sorted(events, key=lambda it: (it.at, len(it.metadata.resource_version), it.metadata.resource_version))
