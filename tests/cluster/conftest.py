"""Real pods under a real kubelet, with the driver built from deploy/Dockerfile and installed from deploy/chart.

    make test-cluster

That starts the one-node cluster of harness/lab.sh, which needs root, cgroup v1 and the packages that .ci/run installs;
`harness/lab.sh check` says what is missing. The image's layers are kept in ~/.cache/bulkhead-tests. With
csi-provisioner on PATH, the tests of claims run too.

To use another cluster, such as kind, push or load the image and name both. The default context is never used.

    BULKHEAD_TEST_CONTEXT=kind-kind BULKHEAD_TEST_IMAGE=localhost/bulkhead:0.1.0 make test-cluster

BULKHEAD_TEST_VALUES names a file of chart values that the cluster needs (kubeletDir, kubeletInsecureTLS), and
BULKHEAD_TEST_BUSYBOX another copy of busybox. Bulkhead must not be installed there already. Tests that take the `lab`
fixture work on the node itself, and are skipped.

A module that needs other chart values sets `CHART_VALUES = {...}`. Each change restarts the driver.
"""

import os
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

from tests.cluster.harness import images
from tests.cluster.harness.cluster import Cluster
from tests.cluster.harness.commands import eventually, run
from tests.cluster.harness.lab import SCRIPT, started
from tests.cluster.harness.pods import throwaway_namespace
from tests.cluster.harness.release import NAMESPACE, Release
from tests.support.needs import need

CONTEXT = os.environ.get("BULKHEAD_TEST_CONTEXT")


@pytest.fixture(scope="session")
def scratch():
    """Short enough for a socket's path."""
    with tempfile.TemporaryDirectory(prefix="bulkhead-") as directory:
        yield Path(directory)


@pytest.fixture(scope="session")
def lab(scratch):
    """The node itself, with the driver's image loaded."""
    if CONTEXT:
        pytest.skip(f"needs the lab's own node, and the tests run against {CONTEXT}")
    check = run(SCRIPT, "check", check=False)
    need(check.returncode == 0, f"{check.stderr.strip()}; or name another cluster in BULKHEAD_TEST_CONTEXT")
    _need_programs("helm", "buildah", "debootstrap")
    archive = scratch / "driver.tar"
    with ThreadPoolExecutor(1) as pool:
        build = pool.submit(images.build_driver, archive)
        with started(scratch / "lab") as lab:
            build.result()
            lab.load_image(archive)
            archive.unlink()
            yield lab


@pytest.fixture(scope="session")
def cluster(request, scratch):
    if CONTEXT:
        _need_programs("kubectl", "helm")
        cluster = Cluster(CONTEXT, scratch)
    else:
        lab = request.getfixturevalue("lab")
        settings = [f"KUBECONFIG={lab.kubeconfig}", f"KUBECACHEDIR={scratch}/kube-cache"]
        cluster = Cluster("lab", scratch, prefix=[*lab.network, "env", *settings])
    with cluster.connected():
        cluster.kubectl("get", "--raw=/readyz", "--request-timeout=10s")
        eventually(lambda: cluster.node, "a node without taints")
        yield cluster


@pytest.fixture(scope="session")
def release(cluster):
    """The session's one release, with whatever values it was last given. Most tests want `driver`."""
    release = Release(cluster, "bulkhead", _base_values())
    # Made here and not by helm: it needs a label, and one that exists already is not ours to delete.
    cluster.kubectl("create", "namespace", NAMESPACE)
    with ExitStack() as undo:
        undo.callback(cluster.kubectl, "delete", "namespace", NAMESPACE, f"--wait={bool(CONTEXT)}")
        cluster.kubectl("label", "namespace", NAMESPACE, "pod-security.kubernetes.io/enforce=privileged")
        undo.callback(release.uninstall)
        yield release
        if release.values is not None:
            release.wait_until_empty()


@pytest.fixture(scope="module")
def driver(request, release):
    """The release, running with the module's CHART_VALUES."""
    release.configure(getattr(request.module, "CHART_VALUES", {}))
    return release


@pytest.fixture
def namespace(cluster, driver):
    with throwaway_namespace(cluster) as namespace:
        yield namespace


@pytest.fixture(scope="module")
def module_namespace(cluster, driver):
    """For pods that a module's tests share."""
    with throwaway_namespace(cluster) as namespace:
        yield namespace


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    release = getattr(item, "funcargs", {}).get("release")
    if report.failed and release and call.when != "teardown":
        selector = f"--selector=app.kubernetes.io/instance={release.name}"
        logs = release.cluster.kubectl("logs", f"-n{NAMESPACE}", selector, "--all-containers", "--tail=40", check=False)
        report.sections.append(("The driver's log", logs.stdout + logs.stderr))
    return report


def _need_programs(*names):
    missing = [name for name in names if not shutil.which(name)]
    need(not missing, f"the cluster tests need {', '.join(missing)} on PATH")


def _base_values():
    image = os.environ.get("BULKHEAD_TEST_IMAGE", "") if CONTEXT else images.DRIVER_IMAGE
    repository, _, tag = image.rpartition(":")
    if not repository or "/" in tag:
        pytest.fail(f"set BULKHEAD_TEST_IMAGE to the driver's REPOSITORY:TAG as {CONTEXT} can pull it", pytrace=False)
    given = os.environ.get("BULKHEAD_TEST_VALUES")
    # A developer's disk is often fuller than the default floor allows.
    values = {"minFree": "256Mi"} | (yaml.safe_load(Path(given).read_text()) if given else {})
    return values | {"image": values.get("image", {}) | {"repository": repository, "tag": tag}}
