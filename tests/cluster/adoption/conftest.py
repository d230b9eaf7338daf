from contextlib import ExitStack

import pytest

from tests.cluster.harness.admission import wait_until_adopting
from tests.cluster.harness.injectors import patching_webhook
from tests.cluster.harness.pods import throwaway_namespace
from tests.cluster.scheduling.admission import wait_for_policies
from tests.support.adoption import ADOPT


@pytest.fixture(scope="module")
def namespace_with(cluster, driver):
    """Gives a namespace with those `labels` and `annotations`. The tests that ask for the same ones share it."""
    made = {}
    with ExitStack() as stack:

        def get(**metadata):
            if repr(metadata) not in made:
                made[repr(metadata)] = stack.enter_context(throwaway_namespace(cluster, **metadata))
            return made[repr(metadata)]

        yield get


@pytest.fixture(scope="module")
def adopting(driver, namespace_with):
    """A namespace with the label, in which the policies are in force."""
    namespace = namespace_with(labels={ADOPT: "all"})
    wait_for_policies(namespace, driver)
    wait_until_adopting(namespace)
    return namespace


@pytest.fixture(scope="module")
def webhook(lab, adopting):
    with patching_webhook(lab, adopting):
        yield
