import json
import shutil
import subprocess

import pytest
import yaml

import bulkhead
from tests.support.chart import DEPLOY, Manifests, helm_template, render
from tests.support.needs import need

PEM = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"
SCHEDULING = {"scheduling": {"enabled": True, "addRequests": False}}
WITH_POLICIES = "--api-versions=admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy"
ALWAYS_GRANTED = {"delete pods", "list events", "get pods", "list pods", "watch pods", "get nodes", "create events"}


def pod_spec(manifests):
    return manifests.one("DaemonSet")["spec"]["template"]["spec"]


def settings(manifests):
    variables = pod_spec(manifests)["containers"][0]["env"]
    return {variable["name"].removeprefix("BULKHEAD_"): variable.get("value") for variable in variables}


def host_mounts(manifests):
    """(path on the node, path in the driver, propagation)"""
    spec = pod_spec(manifests)
    paths = {volume["name"]: volume["hostPath"]["path"] for volume in spec["volumes"] if "hostPath" in volume}
    mounts = [mount for mount in spec["containers"][0]["volumeMounts"] if mount["name"] in paths]
    return [(paths[mount["name"]], mount["mountPath"], mount["mountPropagation"]) for mount in mounts]


def granted(manifests):
    rules = [rule for role in manifests.of_kind("ClusterRole") + manifests.of_kind("Role") for rule in role["rules"]]
    return {f"{verb} {resource}" for rule in rules for verb in rule["verbs"] for resource in rule["resources"]}


@pytest.fixture(scope="module")
def defaults():
    return render({})


@pytest.mark.parametrize("name", ["install.yaml", "examples/kyverno-adopt.yaml"])
def test_a_rendered_file_is_current(tmp_path, name):
    need(shutil.which("helm"), "helm is not on PATH")
    subprocess.run([DEPLOY / "render", tmp_path], check=True)
    assert (DEPLOY / name).read_text() == (tmp_path / name).read_text(), "run deploy/render"


def test_the_chart_has_the_drivers_version():
    chart = yaml.safe_load((DEPLOY / "chart/Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == bulkhead.__version__


def test_kustomize_can_replace_the_image(tmp_path):
    need(shutil.which("kubectl"), "kubectl is not on PATH")
    shutil.copytree(DEPLOY, tmp_path / "deploy")
    overlay = {"resources": ["deploy"], "images": [{"name": "localhost/bulkhead", "newName": "example.com/bulkhead"}]}
    (tmp_path / "kustomization.yaml").write_text(json.dumps(overlay))
    built = Manifests(yaml.safe_load_all(subprocess.check_output(["kubectl", "kustomize", tmp_path])))
    assert pod_spec(built)["containers"][0]["image"] == f"example.com/bulkhead:{bulkhead.__version__}"


def test_the_csidriver_has_both_modes_and_trustworthy_pod_info(defaults):
    spec = defaults.one("CSIDriver")["spec"]
    assert spec["volumeLifecycleModes"] == ["Ephemeral", "Persistent"]
    assert (spec["podInfoOnMount"], spec["attachRequired"], spec["storageCapacity"]) == (True, False, False)


def test_the_driver_outlasts_the_pods_it_serves(defaults):
    spec = pod_spec(defaults)
    annotations = defaults.one("DaemonSet")["spec"]["template"]["metadata"]["annotations"]
    assert [container["name"] for container in spec["containers"]] == ["driver", "disk-reserve"]
    assert spec["priorityClassName"] == "system-node-critical"
    assert spec["tolerations"] == [{"operator": "Exists"}]
    assert annotations["cluster-autoscaler.kubernetes.io/enable-ds-eviction"] == "false"


@pytest.mark.parametrize(
    ("values", "further"),
    [
        ({"eviction": "off"}, set()),
        ({"eviction": False}, set()),
        ({}, {"get nodes/stats"}),
        ({"eviction": "enforce"}, {"get nodes/stats", "create pods/eviction"}),
        ({"eviction": "off", **SCHEDULING}, {"patch nodes/status"}),
    ],
)
def test_rights_follow_the_features(values, further):
    assert granted(render(values, WITH_POLICIES)) == ALWAYS_GRANTED | further


def test_the_driver_may_delete_pods_only_where_a_policy_can_confine_that():
    assert granted(render({"eviction": "off"}, "--kube-version=1.29.9")) == ALWAYS_GRANTED - {"delete pods"}


def test_the_new_driver_starts_before_the_old_one_stops_on_as_many_nodes_as_before():
    strategy = render({"maxUnavailable": 3}).one("DaemonSet")["spec"]["updateStrategy"]
    assert strategy["rollingUpdate"] == {"maxSurge": 3, "maxUnavailable": 0}


def test_limits_left_empty_are_left_to_the_driver(defaults):
    assert settings(defaults).keys() == {
        *("NODE_ID", "DRIVER_NAME", "KUBELET_DIR", "DATA_DIR", "EVICTION", "METRICS_ADDRESS", "LOG_LEVEL"),
        "ADOPT_SETTINGS",
    }


def test_each_value_reaches_the_driver_as_typed():
    limits = {"diskBudget": "12.5%", "memoryBudget": "0", "minFree": "10Gi", "maxVolumeSize": "8589934592"}
    values = limits | {"defaultDiskSize": "1.5Gi", "eviction": False, "kubeletInsecureTLS": True, **SCHEDULING}
    values |= {"setAside": "20%", "unreserved": {"enabled": True}}
    expected = {
        "SET_ASIDE": "20%",
        "ALLOW_UNRESERVED": "true",
        "DISK_BUDGET": "12.5%",
        "MEMORY_BUDGET": "0",
        "MIN_FREE": "10Gi",
        "MAX_VOLUME_SIZE": "8589934592",
        "DEFAULT_DISK_SIZE": "1.5Gi",
        "EVICTION": "off",
        "KUBELET_INSECURE_TLS": "true",
        "ADVERTISE_CAPACITY": "true",
    }
    assert expected.items() <= settings(render(values, WITH_POLICIES)).items()


@pytest.mark.parametrize(
    ("values", "paths"),
    [
        ({}, ["/var/lib/kubelet"]),
        ({"kubeletDir": "/var/lib/k0s/kubelet/"}, ["/var/lib/k0s/kubelet"]),
        ({"dataDir": "/var/lib/kubelet/scratch"}, ["/var/lib/kubelet"]),
        ({"dataDir": "/var/lib/kubelet-scratch"}, ["/var/lib/kubelet", "/var/lib/kubelet-scratch"]),
    ],
)
def test_only_the_two_directories_are_mounted_at_their_own_paths_and_never_nested(values, paths):
    assert host_mounts(render(values)) == [(path, path, "Bidirectional") for path in paths]


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"diskbudget": "10Gi"}, "diskbudget"),
        ({"diskBudget": "10GB"}, "diskBudget"),
        ({"minFree": "150%"}, "minFree"),
        ({"maxVolumeSize": 8589934592}, "maxVolumeSize"),
        ({"defaultDiskSize": "10%"}, "defaultDiskSize"),
        ({"kubeletDir": "var/lib/kubelet"}, "kubeletDir"),
        ({"dataDir": "/"}, "dataDir"),
        ({"dataDir": "/mnt/../etc"}, "dataDir"),
        ({"dataDir": "/var/lib"}, "dataDir /var/lib holds kubeletDir"),
        ({"dataDir": "/var/lib/kubelet"}, "holds kubeletDir"),
        ({"driverName": "Bulkhead/csi"}, "driverName"),
        ({"eviction": True}, "eviction"),
        ({"kubeletCA": "/etc/kubelet/ca.crt"}, "kubeletCA"),
        ({"kubeletCA": PEM, "kubeletInsecureTLS": True}, "set only one"),
        ({"claims": {"storageClasses": {"disk": {"parameters": {"noexec": True}}}}}, "noexec"),
    ],
)
def test_a_bad_value_is_refused_by_name(values, named):
    done = helm_template(values)
    assert done.returncode != 0
    assert named in done.stderr


def test_claims_add_a_sidecar_and_a_late_binding_class_for_each_medium():
    manifests = render({"claims": {"enabled": True}})
    classes = {
        found["metadata"]["name"]: (found["parameters"]["medium"], found["volumeBindingMode"])
        for found in manifests.of_kind("StorageClass")
    }
    assert classes == {
        "bulkhead-disk": ("Disk", "WaitForFirstConsumer"),
        "bulkhead-memory": ("Memory", "WaitForFirstConsumer"),
    }
    assert [container["name"] for container in pod_spec(manifests)["containers"]] == [
        "driver",
        "provisioner",
        "disk-reserve",
    ]
    assert manifests.one("CSIDriver")["spec"]["storageCapacity"] is True


def test_a_class_can_be_dropped_and_another_added():
    classes = {"memory": None, "xfs": {"parameters": {"csi.storage.k8s.io/fstype": "xfs"}}}
    found = render({"claims": {"enabled": True, "storageClasses": classes}}).of_kind("StorageClass")
    assert [each["metadata"]["name"] for each in found] == ["bulkhead-disk", "bulkhead-xfs"]


def test_two_releases_share_no_object():
    def names(release, driver_name):
        monitoring = {part: {"enabled": True} for part in ("podMonitor", "alerts", "dashboard")}
        values = {"driverName": driver_name, "claims": {"enabled": True}, "metrics": monitoring, **SCHEDULING}
        return {(each["kind"], each["metadata"]["name"]) for each in render(values, WITH_POLICIES, release=release)}

    assert names("bulkhead", "bulkhead.csi").isdisjoint(names("nvme", "nvme.bulkhead.csi"))


def test_the_dashboard_reaches_its_configmap_unchanged():
    config_map = render({"metrics": {"dashboard": {"enabled": True}}}).one("ConfigMap")
    assert config_map["metadata"]["labels"]["grafana_dashboard"] == "1"
    assert config_map["data"]["bulkhead.json"] == (DEPLOY / "chart/files/dashboard.json").read_text()
