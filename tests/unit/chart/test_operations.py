"""The start-up taint, the check before an uninstall, and the NetworkPolicy."""

import shutil

import pytest
import yaml

from tests.support.chart import DEPLOY, helm_template, render

ON = {"enabled": True}
NEW_VALUES = ("startupTaint", "uninstallCheck", "networkPolicy")


def pod_spec(manifests, kind="DaemonSet"):
    return manifests.one(kind)["spec"]["template"]["spec"]


def peers(values):
    (rule,) = render({"networkPolicy": ON | values}).one("NetworkPolicy")["spec"]["ingress"]
    return rule["from"]


def test_the_driver_tolerates_its_own_taint_whatever_the_values_say():
    spec = pod_spec(render({"startupTaint": ON, "tolerations": [], "driverName": "fast.csi"}))
    assert spec["tolerations"] == [{"key": "fast.csi/agent-not-ready", "operator": "Exists"}]
    assert {"name": "BULKHEAD_REMOVE_STARTUP_TAINT", "value": "true"} in spec["containers"][0]["env"]


def test_the_right_to_patch_nodes_never_comes_without_its_policy():
    manifests = render({"startupTaint": ON, "validation": {"enabled": False}}, "--kube-version=1.30.0")
    bound = [each["spec"]["policyName"] for each in manifests.of_kind("ValidatingAdmissionPolicyBinding")]
    assert "bulkhead-startup-taint" in bound
    assert "bulkhead-startup-taint" in manifests.one("CSIDriver")["metadata"]["annotations"]["bulkhead.csi/release"]
    assert "needs Kubernetes 1.30" in helm_template({"startupTaint": ON}, "--kube-version=1.29.0").stderr


def test_rendered_manifests_have_no_hook_unless_it_is_asked_for():
    def hooks(values):
        return {each["kind"] for each in render(values) if "helm.sh/hook" in each["metadata"].get("annotations", {})}

    assert hooks({}) == set()
    assert hooks({"uninstallCheck": ON}) == {
        *("Job", "ServiceAccount", "Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding")
    }


def test_the_check_runs_where_the_driver_cannot_and_is_neither_a_driver_nor_adopted():
    values = {"uninstallCheck": ON, "priorityClassName": "gone", "nodeSelector": {"pool": "gone"}}
    manifests = render(values, release="a" * 53)
    job, spec = manifests.one("Job"), pod_spec(manifests, "Job")
    labels = job["spec"]["template"]["metadata"]["labels"]
    assert (spec["nodeSelector"], spec.get("priorityClassName")) == ({"kubernetes.io/os": "linux"}, None)
    assert spec["serviceAccountName"] != pod_spec(manifests)["serviceAccountName"]
    assert not manifests.one("DaemonSet")["spec"]["selector"]["matchLabels"].items() <= labels.items()
    assert labels["bulkhead.csi/adopt"] == "none"
    assert len(job["metadata"]["name"]) <= 63


def test_the_network_policy_is_off_by_default_and_on_in_production():
    assert not render({}).of_kind("NetworkPolicy")
    production = yaml.safe_load((DEPLOY / "examples/production-values.yaml").read_text())
    manifests = render(production | {"metrics": {"port": 9000}}, "--kube-version=1.36.0")
    spec = manifests.one("NetworkPolicy")["spec"]
    assert spec["podSelector"] == manifests.one("DaemonSet")["spec"]["selector"]
    assert (spec["policyTypes"], spec["ingress"][0]["ports"]) == (["Ingress"], [{"protocol": "TCP", "port": 9000}])


def test_no_pod_author_can_let_a_pod_in_by_its_labels():
    assert [peer["namespaceSelector"]["matchLabels"]["kubernetes.io/metadata.name"] for peer in peers({})] == [
        *("monitoring", "kube-system", "kube-system")
    ]


def test_each_list_of_peers_replaces_only_its_own_default():
    block = {"ipBlock": {"cidr": "10.0.0.0/28"}}
    scraper, *api_server = peers({})
    assert (peers({"scrapers": [block]}), peers({"apiServer": [block]})) == ([block, *api_server], [scraper, block])


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"networkPolicy": {"scrapers": [{}]}}, "scrapers"),
        ({"networkPolicy": {"apiServer": ["10.0.0.1"]}}, "apiServer"),
        ({"uninstallCheck": {"enabled": "yes"}}, "uninstallCheck"),
        ({"metrics": {"kubeletThreshold": "200%"}}, "kubeletThreshold"),
    ],
)
def test_a_bad_value_is_refused_by_name(values, named):
    done = helm_template(values)
    assert (done.returncode, named in done.stderr) == (1, True)


@pytest.mark.parametrize("values", [{}, dict.fromkeys(NEW_VALUES, ON)], ids=["old values", "turned on"])
def test_an_upgrade_that_brings_none_of_the_new_defaults_renders_the_same(tmp_path, values):
    chart = shutil.copytree(DEPLOY / "chart", tmp_path / "chart")
    defaults = yaml.safe_load((chart / "values.yaml").read_text())
    del defaults["metrics"]["kubeletThreshold"]
    (chart / "values.yaml").write_text(yaml.safe_dump({key: defaults[key] for key in defaults.keys() - NEW_VALUES}))
    assert render(values, chart=chart) == render(values)


@pytest.mark.parametrize(
    ("feature", "version"), [("adopt", "1.34.0"), ("scheduling", "1.34.0"), ("scheduling", "1.32.0")]
)
def test_the_flag_that_the_error_of_helm_template_gives_works(feature, version):
    error = helm_template({feature: ON}, f"--kube-version={version}").stderr
    flag = error[error.index("--api-versions") :].split()[:2]
    assert render({feature: ON}, f"--kube-version={version}", *flag).of_kind("MutatingAdmissionPolicy")
