"""A cluster of two nodes: the lab's own, and an emulated one on which the pods run. Each module boots its `guest`."""

import pytest

from tests.cluster.harness import commands, images
from tests.cluster.harness.lab import lab_with_driver_image
from tests.cluster.harness.release import first_release


@pytest.fixture(scope="module", autouse=True)
def longer_waits():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(commands, "SLOWNESS", 4)
        yield


@pytest.fixture(scope="module")
def lab(scratch):
    with lab_with_driver_image(scratch, keep_archive=True) as lab:
        yield lab


@pytest.fixture(scope="module")
def cluster(lab, guest):
    with lab.cluster().connected() as cluster:
        cluster.node = guest.name
        yield cluster


@pytest.fixture(scope="module")
def release(cluster):
    with first_release(cluster, images.DRIVER_IMAGE) as release:
        yield release
