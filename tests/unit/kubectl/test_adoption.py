"""The plugin's verdicts, on the cases that the admission policy must meet."""

import msgspec
import pytest

from bulkhead.kube.schema import Metadata, Pod
from bulkhead.kubectl.adoption import Adoption, AdoptSettings, Why
from bulkhead.quantity import quantity_bytes
from tests.support.adoption import CASES, POD_LEVEL_LIMIT, as_adopted, empty_dir, pod
from tests.support.audit import audited, release_of
from tests.support.chart import render


@pytest.mark.parametrize("case", [*CASES, POD_LEVEL_LIMIT], ids=str)
def test_the_verdicts_are_those_of_the_policy_for_a_new_pod_and_for_a_copy_of_an_adopted_one(case):
    expected = {name: quantity_bytes(size) for name, size in case.expected.items()}
    assert audited(case.pod, case.namespace) == expected
    assert audited(as_adopted(case), case.namespace) == expected


def test_a_pod_with_a_thousand_volumes_is_left_alone():
    def reasons(count):
        many = msgspec.convert(pod({f"v{number}": empty_dir() for number in range(count)}), Pod)
        return {it.why_not for it in Adoption("d", AdoptSettings(), Metadata()).judge(many, names_its_node=False)}

    assert (reasons(999), reasons(1000)) == ({None}, {Why.TOO_LARGE})


def test_the_settings_assumed_without_a_release_are_the_charts_defaults():
    assert release_of(render({}).one("CSIDriver")).adopt == AdoptSettings()


def test_the_release_lists_every_policy_that_refuses_or_rewrites():
    on = {"enabled": True}
    manifests = render(dict.fromkeys(["unreserved", "adopt", "scheduling", "claims"], on), "--kube-version=1.36.0")
    bindings = [each["spec"] for each in manifests if each["kind"].endswith("PolicyBinding")]
    essential = {binding["policyName"] for binding in bindings if binding.get("validationActions") != ["Warn"]}
    assert set(release_of(manifests.one("CSIDriver")).policies) == essential
