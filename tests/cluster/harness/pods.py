"""Throwaway namespaces and the pods in them."""

import os
import secrets
from contextlib import contextmanager

from bulkhead.model import DEFAULT_DRIVER_NAME
from tests.cluster.harness.commands import eventually

BUSYBOX = os.environ.get("BULKHEAD_TEST_BUSYBOX", "busybox:1.37")
IDLE = "trap exit TERM; sleep 86400 & wait"


def inline(attributes=None, *, driver=DEFAULT_DRIVER_NAME, fs_type=None, **more_attributes):
    """The source of an inline volume: `inline(size="64Mi", medium="Memory")`."""
    source = {"driver": driver, "volumeAttributes": {**(attributes or {}), **more_attributes}}
    return {"csi": source | ({"fsType": fs_type} if fs_type else {})}


def claim(storage_class, size):
    """A PersistentVolumeClaim named `data`."""
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}}
    named = {"storageClassName": storage_class} if storage_class else {}
    return {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}, "spec": spec | named}


def ephemeral(storage_class, size):
    """The source of a volume whose claim is made from a template."""
    return {"ephemeral": {"volumeClaimTemplate": {"spec": claim(storage_class, size)["spec"]}}}


def pod_manifest(name, volumes=None, *, script=IDLE, container=None, labels=None, **spec):
    """A pod whose container `main` has each volume of `{name: source}` at /<name>.

    `container` and `spec` replace fields of that container and of the pod's spec.
    """
    volumes = volumes or {}
    main = {
        "name": "main",
        "image": BUSYBOX,
        "command": ["sh", "-c", script],
        "volumeMounts": [{"name": volume, "mountPath": f"/{volume}"} for volume in volumes],
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "labels": labels or {}},
        "spec": {
            "containers": [main | (container or {})],
            "volumes": [{"name": volume, **source} for volume, source in volumes.items()],
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": False,
            **spec,
        },
    }


class Pod:
    def __init__(self, cluster, namespace, name):
        self.cluster = cluster
        self.namespace = namespace
        self.name = name
        self.path = f"/api/v1/namespaces/{namespace}/pods/{name}"

    def get(self):
        """The Pod object, or None once it is gone."""
        reply = self.cluster.request("GET", self.path)
        assert reply.status in (200, 404), reply
        return reply.json() if reply.status == 200 else None

    @property
    def uid(self):
        return self.get()["metadata"]["uid"]

    @property
    def phase(self):
        return (pod := self.get()) and pod["status"]["phase"]

    def container_status(self, name="main"):
        statuses = self.get()["status"].get("containerStatuses", [])
        return next((status for status in statuses if status["name"] == name), {})

    def wait_for_phase(self, phase):
        def reached():
            assert self.phase == phase, f"{self.phase}, after {[event['message'] for event in self.events()]}"
            return self

        return eventually(reached, f"pod {self.name} to be {phase}")

    def wait_running(self):
        return self.wait_for_phase("Running")

    def wait_unschedulable(self, because):
        """By its condition: the scheduler may fold a later event into an earlier one, and keep the first's text."""

        def refused():
            conditions = self.get()["status"].get("conditions", [])
            reasons = [each["message"] for each in conditions if each.get("reason") == "Unschedulable"]
            assert any(because in reason for reason in reasons), reasons
            return self

        return eventually(refused, f"pod {self.name} to be unschedulable with {because!r}")

    def wait_gone(self, timeout=120):
        eventually(lambda: self.get() is None, f"pod {self.name} to go", timeout=timeout)

    def delete(self, *, wait=True):
        reply = self.cluster.request("DELETE", self.path)
        assert reply.status in (200, 202, 404), reply
        if wait:
            self.wait_gone()

    def exec(self, *argv, container=None, **options):
        """The finished process. Pass `check=False` where it may fail."""
        chosen = [f"--container={container}"] if container else []
        return self.cluster.kubectl("exec", f"--namespace={self.namespace}", self.name, *chosen, "--", *argv, **options)

    def sh(self, script, container=None):
        """The output of a script that must succeed."""
        return self.exec("sh", "-ec", script, container=container).stdout.strip()

    def fill(self, directory):
        """Write to `directory` until ENOSPC, and give the bytes that it took."""
        done = self.exec("dd", "if=/dev/zero", f"of={directory}/fill", "bs=64k", "count=65536", check=False)
        assert "No space left on device" in done.stderr
        return int(self.sh(f"stat -c %s {directory}/fill"))

    def mount(self, directory):
        """(device, file system type) of what is mounted there."""
        return tuple(self.sh(f"grep ' {directory} ' /proc/mounts").split()[0:3:2])

    def logs(self, container=None):
        return self.cluster.read(f"{self.path}/log" + (f"?container={container}" if container else "")).text

    def events(self, reason=None):
        return _events(self.cluster, self.namespace, self.name, reason)

    def wait_for_event(self, reason=None, containing="", timeout=120):
        """The first event of that reason whose message has that text."""

        def found():
            events = self.events(reason)
            matching = [event for event in events if containing in event["message"]]
            assert matching, [event["message"] for event in events]
            return matching[0]

        return eventually(found, f"an event {reason} with {containing!r} on {self.name}", timeout=timeout)


class Namespace:
    def __init__(self, cluster, name):
        self.cluster = cluster
        self.name = name

    def create_pod(self, name, volumes=None, **fields):
        """Takes what `pod_manifest` takes, and does not wait: start several, then call `wait_running` on each."""
        return self.submit(pod_manifest(name, volumes, **fields))

    def submit(self, manifest):
        """Create a pod. Unless its spec says where it goes, it is scheduled to the tests' node."""
        spec = manifest["spec"]
        if not spec.keys() & {"affinity", "nodeName", "nodeSelector"}:
            term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [self.cluster.node]}]}
            required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
            manifest = manifest | {"spec": spec | {"affinity": {"nodeAffinity": required}}}
        reply = self.cluster.request("POST", f"/api/v1/namespaces/{self.name}/pods", manifest)
        assert reply.status == 201, reply.text
        return self.pod(reply.json()["metadata"]["name"])

    def pod(self, name):
        return Pod(self.cluster, self.name, name)

    def pods(self, selector=""):
        found = self.cluster.read(f"/api/v1/namespaces/{self.name}/pods?labelSelector={selector}").json()["items"]
        return [self.pod(pod["metadata"]["name"]) for pod in found]

    def apply(self, *objects, check=True):
        return self.cluster.apply(*objects, namespace=self.name, check=check)

    def get(self, kind, name=None):
        return self.cluster.get(kind, name, namespace=self.name)

    def events(self, about=None, reason=None):
        return _events(self.cluster, self.name, about, reason)

    def label(self, labels):
        patch, path = {"metadata": {"labels": labels}}, f"/api/v1/namespaces/{self.name}"
        reply = self.cluster.request("PATCH", path, patch, content_type="application/merge-patch+json")
        assert reply.status == 200, reply.text


@contextmanager
def throwaway_namespace(cluster, **metadata):
    """Takes its `labels` and `annotations`. Its deletion is begun at the end, but not waited for."""
    name = f"bulkhead-test-{secrets.token_hex(4)}"
    path = f"/api/v1/namespaces/{name}"
    reply = cluster.request("POST", "/api/v1/namespaces", {"metadata": {"name": name, **metadata}})
    assert reply.status == 201, reply.text
    try:
        eventually(lambda: cluster.read(f"{path}/serviceaccounts/default"), "a service account", interval=0.05)
        yield Namespace(cluster, name)
    finally:
        cluster.request("DELETE", path)
        cluster.request("DELETE", f"{path}/pods")  # seconds sooner than the namespace's controller would


def _events(cluster, namespace, about, reason):
    fields = {"involvedObject.name": about, "reason": reason}
    selector = ",".join(f"{field}={value}" for field, value in fields.items() if value)
    return cluster.read(f"/api/v1/namespaces/{namespace}/events?fieldSelector={selector}").json()["items"]
