"""Each module here has a lab of its own, started with the variables of lab.sh that its `LAB_SETTINGS` gives."""

import tempfile
from pathlib import Path

import pytest

from tests.cluster.harness.admin import Admin
from tests.cluster.harness.images import DRIVER_IMAGE
from tests.cluster.harness.lab import lab_with_driver_image, need_lab
from tests.cluster.harness.release import first_release


@pytest.fixture(scope="module")
def lab(request, scratch):
    need_lab()
    with lab_with_driver_image(Path(tempfile.mkdtemp(dir=scratch)), **request.module.LAB_SETTINGS) as lab:
        yield lab


@pytest.fixture(scope="module")
def cluster(lab):
    with lab.cluster().connected() as cluster:
        yield cluster


@pytest.fixture(scope="module")
def admin(lab, scratch):
    """For tests that install the driver in kube-system themselves, by the manual's words."""
    yield Admin(lab, Path(tempfile.mkdtemp(dir=scratch)))
    lab.end_pods_and_driver()


@pytest.fixture(scope="module")
def release(cluster):
    with first_release(cluster, DRIVER_IMAGE) as release:
        yield release
