"""Asking the API server what it makes of an object, without storing it."""

from contextlib import contextmanager

from bulkhead.model import DEFAULT_DRIVER_NAME, MIB
from bulkhead.quantity import quantity_bytes
from tests.cluster.harness.commands import eventually
from tests.cluster.harness.pods import inline, pod_manifest
from tests.cluster.harness.release import Release

RESOURCE = f"{DEFAULT_DRIVER_NAME}/disk"
BUDGET = 256 * MIB
OPT_OUT_LABEL = "bulkhead-test/uncounted"
# One set for every module here, since each change restarts the driver.
SCHEDULING_VALUES = {
    "diskBudget": str(BUDGET),
    "scheduling": {
        "enabled": True,
        "namespaceSelector": {"matchExpressions": [{"key": OPT_OUT_LABEL, "operator": "DoesNotExist"}]},
    },
}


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


def requests_of(pod, resource=RESOURCE):
    """Bytes for each container."""
    containers = pod["spec"]["containers"]
    return [quantity_bytes(each["resources"].get("requests", {}).get(resource, "0")) for each in containers]


def wait_for_policies(namespace, release):
    """The API server takes up each new policy a moment after it is stored."""

    def pod(size, **container):
        return pod_manifest("probe", {"v": inline(size=size, driver=release.driver_name)}, container=container)

    def in_force():
        resource = f"{release.driver_name}/disk"
        denial(dry_run(namespace, pod("1MB")))
        denial(dry_run(namespace, pod("1Mi", resources={"limits": {resource: str(2**64)}})))
        if release.values["scheduling"].get("addRequests", True):
            admitted(namespace, pod("1Mi"))
        return True

    eventually(in_force, f"the policies of {release.name}", interval=0.1)


@contextmanager
def second_release(namespace, first, name, values):
    """The chart again, as the driver `<name>.csi`."""
    release = Release(first.cluster, f"bulkhead-{name}", first.base_values)
    try:
        release.configure({"driverName": f"{name}.csi", "scheduling": {"enabled": True}} | values, wait=False)
        wait_for_policies(namespace, release)
        yield release
    finally:
        release.uninstall()


def policies_only(namespace, first, name, values):
    """A second release whose driver runs on no node."""
    return second_release(namespace, first, name, values | {"nodeSelector": {"bulkhead-test/no-node": "has-this"}})
