"""Asking the API server what it makes of an object, without storing it."""

from tests.cluster.harness.commands import eventually
from tests.support.adoption import gate_in, pod


def dry_run(namespace, manifest):
    """As the manager that its managedFields name, since the API server writes those itself."""
    as_manager = "".join(f"&fieldManager={each['manager']}" for each in manifest["metadata"].get("managedFields", []))
    return namespace.cluster.request("POST", f"{collection(namespace, manifest)}?dryRun=All{as_manager}", manifest)


def collection(namespace, manifest):
    root = "api" if manifest["apiVersion"] == "v1" else "apis"
    return f"/{root}/{manifest['apiVersion']}/namespaces/{namespace.name}/{manifest['kind'].lower()}s"


def admitted(namespace, manifest):
    """The object as it would be stored."""
    reply = dry_run(namespace, manifest)
    assert reply.status == 201, reply.text
    return reply.json()


def denial(reply):
    """The message of the policy that refused."""
    assert reply.status in (403, 422), reply.text[:1000]
    _, denied, message = reply.json()["message"].partition("denied request: ")
    assert denied, reply.text
    return message


def wait_until_adopting(namespace):
    """The API server takes up a new policy or label a moment after it is stored."""
    eventually(lambda: gate_in(admitted(namespace, pod())), "adoption", interval=0.1)
