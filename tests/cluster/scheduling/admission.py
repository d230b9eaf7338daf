"""Releases with scheduling on, and the requests that their policies give a pod."""

from contextlib import contextmanager

from bulkhead.model import DEFAULT_DRIVER_NAME, MIB
from bulkhead.quantity import quantity_bytes
from tests.cluster.harness.admission import admitted, denial, dry_run
from tests.cluster.harness.commands import eventually
from tests.cluster.harness.pods import inline, pod_manifest
from tests.cluster.harness.release import Release

RESOURCE = f"{DEFAULT_DRIVER_NAME}/disk"
BUDGET = 256 * MIB
OPT_OUT_LABEL = "bulkhead-test/uncounted"
# One set for every module here and for those of adoption, since each change restarts the driver.
SCHEDULING_VALUES = {
    "diskBudget": str(BUDGET),
    "unreserved": {"enabled": True},
    "adopt": {"enabled": True},
    "growth": {"enabled": True},
    "scheduling": {
        "enabled": True,
        "namespaceSelector": {"matchExpressions": [{"key": OPT_OUT_LABEL, "operator": "DoesNotExist"}]},
    },
}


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
        if release.values.get("validation", {}).get("enabled", True):
            denial(dry_run(namespace, pod("1MB")))
        if not release.values["scheduling"]["enabled"]:
            return True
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
    """A second release whose driver gets no pod."""
    return second_release(namespace, first, name, values | {"priorityClassName": "bulkhead-test-no-such-class"})
