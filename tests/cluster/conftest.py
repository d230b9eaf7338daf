"""Real pods under a real kubelet, with the driver built from deploy/Dockerfile and installed from deploy/chart.

    make test-cluster

That starts the one-node cluster of harness/lab.sh, which needs root and what `.ci/install --all` installs;
`harness/lab.sh check-all` says what is missing. Its containerd 2, its runc and the image's layers are kept in
~/.cache/bulkhead-tests. With csi-provisioner on PATH, the tests of claims run too.

To use another cluster, such as kind, push or load the image and name both. The default context is never used.

    BULKHEAD_TEST_CONTEXT=kind-kind BULKHEAD_TEST_IMAGE=localhost/bulkhead:0.4.0 make test-cluster

BULKHEAD_TEST_VALUES names a file of chart values that the cluster needs (kubeletDir, kubeletInsecureTLS), and
BULKHEAD_TEST_BUSYBOX another copy of busybox. Bulkhead must not be installed there already. Tests that take the `lab`
fixture work on the node itself, and are skipped.

A module that needs other chart values sets `CHART_VALUES = {...}`. Each change restarts the driver.
"""

import os
import re
import signal
import tempfile
from pathlib import Path

import pytest
import yaml

from tests.cluster.harness.cluster import Cluster
from tests.cluster.harness.images import DRIVER_IMAGE
from tests.cluster.harness.lab import CONTEXT, lab_with_driver_image, need_lab
from tests.cluster.harness.pods import throwaway_namespace
from tests.cluster.harness.release import NAMESPACE, first_release
from tests.support.needs import need_programs


@pytest.fixture(scope="session")
def scratch():
    """Short enough for a socket's path."""
    # Torn down in order, as after Ctrl-C, the driver gets to remove its loop devices.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="bulkhead-") as directory:
        yield Path(directory)


@pytest.fixture(scope="session")
def lab(scratch):
    """The node itself, with the driver's image loaded."""
    need_lab()
    with lab_with_driver_image(scratch) as lab:
        yield lab


@pytest.fixture(scope="session")
def cluster(request, scratch):
    cluster = Cluster(CONTEXT, scratch) if CONTEXT else request.getfixturevalue("lab").cluster()
    need_programs("kubectl", "helm")
    with cluster.connected():
        yield cluster


@pytest.fixture(scope="session")
def release(cluster):
    """The session's one release, with whatever values it was last given. Most tests want `driver`."""
    image = os.environ.get("BULKHEAD_TEST_IMAGE", "") if CONTEXT else DRIVER_IMAGE
    if not re.fullmatch(r".+:[^/]+", image):
        pytest.fail(f"set BULKHEAD_TEST_IMAGE to the driver's REPOSITORY:TAG as {CONTEXT} can pull it", pytrace=False)
    values_file = os.environ.get("BULKHEAD_TEST_VALUES")
    with first_release(cluster, image, values_file and yaml.safe_load(Path(values_file).read_text())) as release:
        yield release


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
        logs = release.cluster.kubectl("logs", f"-n{NAMESPACE}", selector, "--all-containers", "--tail=-1", check=False)
        telling = [line for line in (logs.stdout + logs.stderr).splitlines() if not re.search(r"NodeGet\w+ OK", line)]
        report.sections.append(("The driver's log", "\n".join(telling[-30:])))
    return report


def pytest_collection_modifyitems(items):
    """The modules with a lab of their own go first, so that it never runs beside the session's."""
    items.sort(key=lambda item: item.path.parent.name != "own_lab")
