"""The plugin's verdicts, on the cases that the admission policy must meet."""

import msgspec
import pytest

from bulkhead.adoption import Why
from bulkhead.kubectl.gate_policy import NamespacePolicy, PolicySettings
from bulkhead.schema import Metadata, Pod
from tests.support.adoption import CASES, DEFAULT_SIZE, POD_LEVEL_LIMIT, as_adopted, empty_dir, namespace, pod
from tests.support.audit import audited, release_of
from tests.support.chart import render


@pytest.mark.parametrize("case", [*CASES, POD_LEVEL_LIMIT], ids=str)
def test_the_verdicts_are_the_same_before_and_after_admission(case):
    assert audited(case.pod, case.namespace) == audited(as_adopted(case), case.namespace) == case.ceilings


def test_an_adopted_pod_keeps_the_settings_from_when_it_was_made():
    later = namespace("sized", {DEFAULT_SIZE: "1Gi"})
    assert audited(as_adopted(CASES[0]), later) == CASES[0].ceilings


def test_a_pod_with_a_thousand_volumes_is_left_alone():
    def reasons(count):
        many = msgspec.convert(pod({f"v{number}": empty_dir() for number in range(count)}), Pod)
        return {
            it.why_not for it in NamespacePolicy("d", PolicySettings(), Metadata()).judge(many, names_its_node=False)
        }

    assert (reasons(999), reasons(1000)) == ({None}, {Why.TOO_LARGE})


def test_the_settings_assumed_without_a_release_are_the_charts_defaults():
    assert release_of(render({}, "--kube-version=1.30.0").one("CSIDriver")).adopt == PolicySettings()


def test_the_release_lists_every_policy_that_refuses_or_rewrites():
    on = {"enabled": True}
    manifests = render(dict.fromkeys(["unreserved", "adopt", "scheduling", "claims"], on), "--kube-version=1.36.0")
    bindings = [each["spec"] for each in manifests if each["kind"].endswith("PolicyBinding")]
    essential = {binding["policyName"] for binding in bindings if binding.get("validationActions") != ["Warn"]}
    assert set(release_of(manifests.one("CSIDriver")).policies) == essential
