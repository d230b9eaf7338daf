"""Asking the API server what it makes of an object, without storing it."""


def dry_run(namespace, manifest):
    return namespace.cluster.request("POST", f"{collection(namespace, manifest)}?dryRun=All", manifest)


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
