import pytest

from tests.cluster.harness.layers import wait_until_whole_pod
from tests.cluster.harness.pods import throwaway_namespace
from tests.support.adoption import ADOPT, DEFAULT_SIZE


@pytest.fixture(scope="module")
def team(lab, cluster, driver):
    """A whole-pod namespace whose default size is 32Mi."""
    with throwaway_namespace(cluster, labels={ADOPT: "whole-pod"}, annotations={DEFAULT_SIZE: "32Mi"}) as namespace:
        wait_until_whole_pod(namespace)
        yield namespace


@pytest.fixture(scope="session")
def image_with_volumes(lab):
    return lab.add_image("volumes")
