import pytest

from tests.cluster.scheduling.admission import wait_for_policies


@pytest.fixture(scope="module")
def policed(module_namespace, driver):
    """A namespace in which the policies are in force."""
    wait_for_policies(module_namespace, driver)
    return module_namespace
