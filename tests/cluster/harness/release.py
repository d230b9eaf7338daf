"""The shipped chart, installed with helm."""

import json
from contextlib import ExitStack, contextmanager

from prometheus_client.parser import text_string_to_metric_families

from bulkhead.model import DEFAULT_DRIVER_NAME
from tests.cluster.harness.commands import eventually
from tests.cluster.harness.pods import Pod
from tests.support.chart import DEPLOY

CHART = DEPLOY / "chart"
NAMESPACE = "bulkhead-test"


class Release:
    def __init__(self, cluster, name, base_values):
        self.cluster = cluster
        self.name = name
        self.namespace = NAMESPACE
        self.base_values = base_values
        self.chart = CHART
        self.values = None  # those laid over the base; None until installed

    @property
    def driver_name(self):
        return (self.values or {}).get("driverName", DEFAULT_DRIVER_NAME)

    def configure(self, values, *, wait=True):
        """Install or upgrade to the chart's defaults plus `values`. Does nothing if that is what runs."""
        if values == self.values:
            return
        self.values = None  # unknown, should helm fail half way
        arguments = [self.name, self.chart, f"--namespace={NAMESPACE}", "--values=-", "--reset-values"]
        self.cluster.helm("upgrade", "--install", *arguments, stdin=json.dumps(_merged(self.base_values, values)))
        self.values = values
        if wait:
            self.wait_ready()

    @contextmanager
    def reconfigured(self, values):
        """Lay `values` over the present ones for a while."""
        before = self.values
        try:
            self.configure(_merged(before, values))
            yield self
        finally:
            self.configure(before)

    @contextmanager
    def stopped(self):
        """Take the driver off every node for a while."""
        before = self.values
        try:
            # With a nodeSelector instead, adoption would leave new pods alone.
            self.configure(_merged(before, {"priorityClassName": "bulkhead-test-no-such-class"}), wait=False)
            self.pod().delete()  # the DaemonSet would keep it until a replacement is ready
            eventually(lambda: not self._pods() and not self.registered(), "the driver to stop")
            yield
        finally:
            self.configure(before)

    @contextmanager
    def another(self, name, values):
        """A second release, with the driver name <name>.csi, that may or may not come up."""
        other = Release(self.cluster, name, self.base_values)
        try:
            small = {"resources": {"requests": {"cpu": "20m"}}}  # so that several fit on a node with two cores
            other.configure({"driverName": f"{name}.csi", **small, **values}, wait=False)
            yield other
        finally:
            other.uninstall()

    def uninstall(self):
        """Without the chart's check, so that it also cleans up after a test that has failed."""
        self.cluster.helm("uninstall", self.name, f"--namespace={NAMESPACE}", "--ignore-not-found", "--no-hooks")
        self.values = None
        eventually(lambda: not self._pods(), f"the pods of {self.name} to go")

    def pod(self):
        """Return the driver's pod on the tests' node. During a rollout, that is the newer one."""
        live = eventually(
            lambda: [pod for pod in self._pods() if "deletionTimestamp" not in pod["metadata"]], "a driver pod"
        )
        newest = max(live, key=lambda pod: int(pod["metadata"]["labels"]["pod-template-generation"]))
        return Pod(self.cluster, NAMESPACE, newest["metadata"]["name"])

    def wait_ready(self):
        """Until a pod of the present template is ready, and kubelet has registered it."""

        def ready():
            daemons = self.cluster.read(f"/apis/apps/v1/namespaces/{NAMESPACE}/daemonsets/{self.name}").json()
            status, pods = daemons["status"], self._pods()
            containers = [container for pod in pods for container in pod["status"].get("containerStatuses", [])]
            assert status.get("observedGeneration") == daemons["metadata"]["generation"], status
            assert len(pods) == 1, [pod["metadata"]["name"] for pod in pods]
            assert "deletionTimestamp" not in pods[0]["metadata"]
            assert containers, pods[0]["status"]
            assert all(container["ready"] for container in containers), containers
            assert status.get("updatedNumberScheduled") == status["desiredNumberScheduled"], status
            return self.registered()

        eventually(ready, f"{self.name} to be ready")

    def registered(self):
        node = self.cluster.read(f"/apis/storage.k8s.io/v1/csinodes/{self.cluster.node}").json()
        return self.driver_name in [driver["name"] for driver in node["spec"].get("drivers") or []]

    def logs(self):
        return self.pod().logs("driver")

    def volumes(self):
        """What `bulkhead volumes -o json` prints on the tests' node."""
        return json.loads(self.pod().exec("bulkhead", "volumes", "-o", "json").stdout)

    def stored(self):
        """The directory of each volume in the data dir."""
        return self.pod().sh('find "$BULKHEAD_DATA_DIR" -mindepth 2 -maxdepth 2 -type d').splitlines()

    def wait_until_empty(self):
        """Until the volumes of earlier tests are gone."""

        def empty():
            stored = self.stored()
            assert not stored, stored
            return True

        eventually(empty, "the last volume to go", interval=0.5)

    def scrape(self):
        """Every sample on /metrics."""
        pod = self.pod()
        port = pod.get()["spec"]["containers"][0]["ports"][0]["containerPort"]
        text = self.cluster.read(f"{pod.path}:{port}/proxy/metrics").text
        return [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    def metric(self, name, **labels):
        """The sum of the samples that have those labels, or None if there is none."""
        values = [s.value for s in self.scrape() if s.name == name and labels.items() <= s.labels.items()]
        return sum(values) if values else None

    def _pods(self):
        labels = f"app.kubernetes.io/name=bulkhead,app.kubernetes.io/instance={self.name}"
        query = f"labelSelector={labels}&fieldSelector=spec.nodeName={self.cluster.node}"
        return self.cluster.read(f"/api/v1/namespaces/{NAMESPACE}/pods?{query}").json()["items"]


@contextmanager
def first_release(cluster, image, values=None):
    """The release `bulkhead` in a namespace of its own. Its first `configure` installs it."""
    repository, _, tag = image.rpartition(":")
    # A developer's disk is often fuller than the default floor allows.
    base = _merged({"minFree": "256Mi", "image": {"repository": repository, "tag": tag}}, values or {})
    release = Release(cluster, "bulkhead", base)
    # Made here and not by helm: it needs a label, and one that exists already is not ours to delete.
    cluster.kubectl("create", "namespace", NAMESPACE)
    with ExitStack() as undo:
        undo.callback(cluster.kubectl, "delete", "namespace", NAMESPACE, f"--wait={not cluster.is_lab}")
        cluster.kubectl("label", "namespace", NAMESPACE, "pod-security.kubernetes.io/enforce=privileged")
        undo.callback(release.uninstall)
        yield release
        if release.values is not None:
            release.wait_until_empty()  # only a running driver lets pods go and removes their loop devices


def _merged(base, overrides):
    nested = {
        key: _merged(base[key], value)
        for key, value in overrides.items()
        if isinstance(value, dict) and isinstance(base.get(key), dict)
    }
    return base | overrides | nested
