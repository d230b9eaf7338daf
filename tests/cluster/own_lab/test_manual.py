"""The manual's commands, pasted in the order of its pages. Each test goes on from the one before."""

import re

import pytest

from bulkhead import __version__
from tests.cluster.harness.commands import eventually
from tests.cluster.harness.manual import snippet, snippets
from tests.cluster.harness.pods import Namespace, inline, pod_manifest
from tests.support.adoption import empty_dir
from tests.support.needs import need_programs

pytestmark = pytest.mark.release

LAB_SETTINGS = {"LAB_DISK": "32G"}
ROLLOUT = "kubectl -n kube-system rollout status daemonset/bulkhead"


def workload(kind, name, volumes):
    template = pod_manifest(name, volumes, labels={"app": name})
    spec = {
        "selector": {"matchLabels": {"app": name}},
        "template": {"metadata": {"labels": {"app": name}}, "spec": template["spec"]},
    }
    return {"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


@pytest.fixture(scope="module")
def ci(cluster):
    """The namespace that the manual takes as the reader's own."""
    cluster.kubectl("create", "namespace", "ci")
    namespace = Namespace(cluster, "ci")
    namespace.apply(
        workload("Deployment", "web", {"cache": empty_dir()}),
        workload("StatefulSet", "db", {"scratch": inline(size="1Gi", fs_type="xfs")}),
    )
    cluster.kubectl("-n", "ci", "rollout", "status", "deployment,statefulset")
    return namespace


def test_getting_started(admin):
    need_programs("pipx")
    admin.push(__version__)
    own_cluster = [
        each for each in snippets("getting-started.md", "sh") if not re.search(r"make try|kind create", each)
    ]
    install, plugin, volume, runaway = map(admin.type, own_cluster)
    assert "successfully rolled out" in install
    assert "TO LINE" in plugin
    assert re.search(r" 6[45]\d{3} +\d+% /tmp", volume)
    assert "No space left on device" in runaway
    assert 120 <= int(re.search(r"(\d+)\+\d records out", runaway)[1]) <= 128


def test_volumes(admin, ci):
    printed = [admin.type(each) for each in snippets("volumes.md", "sh")]
    assert "2Gi" in printed[0]
    assert int(ci.pod("db-0").sh("df -m /scratch | awk 'END {print $4}'")) > 2000


def test_bounding_a_namespace(admin, ci):
    audit, *steps = (each for each in snippets("namespaces.md", "sh") if "kyverno" not in each)
    assert re.search(r"web .* cache ", admin.type(audit))
    assert re.search(r"web-\S+ +cache +20Gi", "".join(map(admin.type, steps)))
    ci.create_pod("whole").wait_running()
    eventually(lambda: "layer:main" in admin.type("kubectl bulkhead volumes -n ci"), "a bounded layer")


def test_capacity(admin):
    scheduling, offers, events = snippets("capacity.md", "sh")
    admin.type(scheduling)
    eventually(lambda: re.search(r"lab-node +\d", admin.type(offers)), "an offer")
    assert "No resources found" in admin.type(events)


def test_production(admin, cluster):
    admin.type(snippet("production.md", "production-values.yaml"))
    admin.type(snippet("production.md", "bounded-namespace.yaml"))
    eventually(lambda: cluster.get("serviceaccount", "default", namespace="bounded"), "its account")
    pod = Namespace(cluster, "bounded").create_pod("app", {"tmp": empty_dir("16Mi")}).wait_running()
    assert pod.mount("/tmp")[0].startswith("/dev/loop")


def test_troubleshooting_and_reference(admin):
    doctor = snippet("troubleshooting.md", "doctor POD").replace("POD", "db-0").replace("NAMESPACE", "ci")
    assert "FAIL" not in admin.type(doctor)
    assert "db-0" in admin.type(snippet("reference.md", "nodeName=NODE").replace("=NODE", "=lab-node"))


def test_uninstall(admin, cluster):
    admin.type("kubectl label namespaces -l bulkhead.csi/adopt bulkhead.csi/adopt-")
    admin.type("kubectl delete namespace ci bounded")
    admin.type("helm uninstall bulkhead -n kube-system")
    eventually(lambda: not cluster.get("pods", namespace="kube-system"), "the driver to go")
    admin.type(snippet("production.md", "--subresource=status"))
    assert "bulkhead.csi/disk" not in cluster.get("node", cluster.node)["status"]["capacity"]


def test_an_install_without_helm(admin):
    admin.type(snippet("production.md", "install.yaml") + ROLLOUT)
    assert "/tmp" in admin.type(snippet("getting-started.md", "restricted-tmp.yaml"))
