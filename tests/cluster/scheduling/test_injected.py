"""A volume that a webhook or another policy adds to a pod is counted like one that its author wrote."""

import pytest

from bulkhead.model import MIB
from tests.cluster.harness.admission import admitted
from tests.cluster.harness.injectors import POLICIES, injected_by, patched, patching_webhook, volume_policies
from tests.cluster.harness.pods import BUSYBOX, inline, pod_manifest
from tests.cluster.scheduling.admission import SCHEDULING_VALUES, requests_of

CHART_VALUES = SCHEDULING_VALUES

VOLUME = {"name": "late", **inline(size="64Mi")}
CHARGE = 72 * MIB


@pytest.fixture(scope="module")
def webhook(lab, policed):
    with patching_webhook(lab, policed):
        yield


@pytest.mark.parametrize(
    ("volumes", "changes", "requests"),
    [
        ({}, {"/spec/volumes": [VOLUME]}, [CHARGE]),
        ({"a": {"emptyDir": {}}}, {"/spec/volumes/-": VOLUME}, [CHARGE]),
        ({"a": inline(size="64Mi")}, {"/spec/volumes/-": VOLUME}, [2 * CHARGE]),
        ({}, {"/spec/volumes": [VOLUME], "/spec/containers/0": {"name": "proxy", "image": BUSYBOX}}, [CHARGE, 0]),
    ],
    ids=["its first volume", "its first of the driver's", "a further one", "with a container"],
)
def test_a_webhooks_volume_is_requested(policed, webhook, volumes, changes, requests):
    assert requests_of(admitted(policed, patched(pod_manifest("pod", volumes), changes))) == requests


def test_another_policys_volume_is_requested_whichever_runs_first(policed):
    with volume_policies(policed, [VOLUME]):
        for policy in POLICIES:
            assert requests_of(admitted(policed, injected_by(policy, pod_manifest("pod")))) == [CHARGE]
