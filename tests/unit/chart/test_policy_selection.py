"""Which admission policies the chart installs, and in which version of the API."""

import pytest

from tests.support.chart import helm_template, render

GROUP = "admissionregistration.k8s.io"
SCHEDULING = {"scheduling": {"enabled": True}}
BY_HAND = {"scheduling": {"enabled": True, "addRequests": False}}
UNCHECKED = {"validation": {"enabled": False}}
ADOPTING = {"adopt": {"enabled": True}}
NOT_ADOPTING = {"adopt": {"enabled": False}}
CHECKS = {"attributes", "evict-at", "gate", "grow", "max-size", "namespace", "own-pods"}
ADOPTION = {"adopt", "drop-gate", "gate", "max-size", "namespace", "own-pods"}


def cluster(version, *mutating_versions):
    served = [f"--api-versions={GROUP}/{served}/MutatingAdmissionPolicy" for served in mutating_versions]
    return [f"--kube-version={version}", *served]


@pytest.mark.parametrize(
    ("values", "flags", "expected"),
    [
        ({}, cluster("1.29.9"), set()),
        ({}, cluster("1.30.0-eks-1"), CHECKS),
        ({"eviction": "off"}, cluster("1.30.0"), CHECKS),
        ({"eviction": "enforce"}, cluster("1.30.0"), CHECKS - {"evict-at"}),
        ({"claims": {"enabled": True}}, cluster("1.30.0"), CHECKS | {"max-claim-size"}),
        (UNCHECKED | NOT_ADOPTING, cluster("1.36.0"), {"gate", "own-pods"}),
        (UNCHECKED | {"growth": {"enabled": True}}, cluster("1.30.0"), {"gate", "grow", "own-pods"}),
        (SCHEDULING, cluster("1.36.0"), CHECKS | ADOPTION | {"add-request", "check-request", "own-node"}),
        (
            SCHEDULING | UNCHECKED | NOT_ADOPTING,
            cluster("1.36.0"),
            {"add-request", "check-request", "gate", "own-node", "own-pods"},
        ),
        (BY_HAND, cluster("1.30.0"), CHECKS | {"check-request", "own-node"}),
        (BY_HAND, cluster("1.29.9"), set()),
        (ADOPTING, cluster("1.34.0", "v1beta1"), CHECKS | ADOPTION),
        (ADOPTING | UNCHECKED, cluster("1.36.0"), ADOPTION),
    ],
)
def test_each_policy_that_the_values_and_the_cluster_allow_is_installed_and_bound(values, flags, expected):
    manifests = [manifest for manifest in render(values, *flags) if manifest["apiVersion"].startswith(GROUP)]
    policies = {each["metadata"]["name"] for each in manifests if each["kind"].endswith("Policy")}
    bound = {each["spec"]["policyName"] for each in manifests if each["kind"].endswith("Binding")}
    assert policies == bound == {f"bulkhead-{name}" for name in expected}


@pytest.mark.parametrize(
    ("flags", "version"),
    [
        (cluster("1.32.0", "v1alpha1"), "v1alpha1"),
        (cluster("1.34.0", "v1alpha1", "v1beta1"), "v1beta1"),
        (cluster("1.36.0", "v1beta1", "v1"), "v1"),
        (cluster("1.36.0-gke.1"), "v1"),
    ],
)
def test_the_newest_version_served_is_used(flags, version):
    manifests = render(SCHEDULING, *flags)
    for kind in ("MutatingAdmissionPolicy", "MutatingAdmissionPolicyBinding"):
        assert {each["apiVersion"] for each in manifests.of_kind(kind)} == {f"{GROUP}/{version}"}


def test_scheduling_without_the_mutating_api_fails_and_names_the_way_out():
    done = helm_template(SCHEDULING, *cluster("1.34.0"))
    assert done.returncode != 0
    assert "needs the MutatingAdmissionPolicy API, which this cluster (v1.34.0) does not serve" in done.stderr
    assert "scheduling.addRequests=false" in done.stderr
