"""What managed clusters, hardened ones and umbrella charts need of the chart."""

import json
import shutil

import pytest

from tests.support.adoption import requiring
from tests.support.chart import DEPLOY, helm_template, render

DIGEST = "sha256:" + "0123456789abcdef" * 4
MACHINES = [("eks.amazonaws.com/compute-type", "NotIn", "fargate"), ("type", "NotIn", "virtual-kubelet")]
HARDENED = {
    "runAsUser": 0,
    "readOnlyRootFilesystem": True,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
}


def pod_spec(manifests):
    return manifests.one("DaemonSet")["spec"]["template"]["spec"]


def with_claims(**claims):
    return render({"claims": {"enabled": True, **claims}})


def test_openshift_admits_inline_volumes_in_restricted_namespaces():
    labels = render({}).one("CSIDriver")["metadata"]["labels"]
    assert labels["security.openshift.io/csi-ephemeral-volume-profile"] == "restricted"


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, HARDENED),
        ({"seLinuxOptions": {"type": "spc_t"}}, HARDENED | {"seLinuxOptions": {"type": "spc_t"}}),
        ({"readOnlyRootFilesystem": False}, HARDENED | {"readOnlyRootFilesystem": False}),
        ({"privileged": True}, {"privileged": True, "runAsUser": 0, "readOnlyRootFilesystem": True}),
    ],
)
def test_the_sidecars_security_context_is_laid_over_the_charts_own(given, expected):
    _, sidecar, _ = pod_spec(with_claims(provisioner={"securityContext": given}))["containers"]
    assert sidecar["securityContext"] == expected


@pytest.mark.parametrize(("claims", "tracked"), [({}, True), ({"capacityTracking": False}, False)])
def test_capacity_tracking_goes_off_with_its_flag_and_its_rights(claims, tracked):
    manifests = with_claims(**claims)
    assert manifests.one("CSIDriver")["spec"]["storageCapacity"] is tracked
    assert ("--enable-capacity" in pod_spec(manifests)["containers"][1]["args"]) is tracked
    assert ("csistoragecapacities" in json.dumps(manifests)) is tracked


def test_a_digest_pins_either_image():
    values = {"image": {"digest": DIGEST, "tag": "7"}}
    values["claims"] = {"enabled": True, "provisioner": {"image": {"repository": "p", "tag": "", "digest": DIGEST}}}
    images = [container["image"] for container in pod_spec(render(values))["containers"]]
    assert images == [f"localhost/bulkhead:7@{DIGEST}", f"p@{DIGEST}", f"localhost/bulkhead:7@{DIGEST}"]


@pytest.mark.parametrize("digest", [DIGEST.removeprefix("sha256:"), DIGEST[:-1], f"@{DIGEST}"])
def test_a_malformed_digest_is_refused_by_name(digest):
    done = helm_template({"image": {"digest": digest}})
    assert done.returncode != 0
    assert "digest" in done.stderr


PREFERRED = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": {}}]}


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, requiring(MACHINES)),
        (None, requiring(MACHINES)),
        (
            requiring([("pool", "In", "a")], [("gpu", "Exists")]),
            requiring([("pool", "In", "a"), *MACHINES], [("gpu", "Exists"), *MACHINES]),
        ),
        (
            {"nodeAffinity": PREFERRED, "podAntiAffinity": PREFERRED},
            {"nodeAffinity": PREFERRED | requiring(MACHINES)["nodeAffinity"], "podAntiAffinity": PREFERRED},
        ),
    ],
    ids=["default", "null", "required", "other kinds"],
)
def test_the_driver_keeps_off_fargate_and_virtual_nodes_whatever_the_affinity(given, expected):
    assert pod_spec(render({"affinity": given}))["affinity"] == expected


@pytest.mark.parametrize("enabled", [True, False])
def test_an_umbrella_chart_can_turn_it_on_and_off(tmp_path, enabled):
    shutil.copytree(DEPLOY / "chart", tmp_path / "charts/bulkhead")
    dependency = {"name": "bulkhead", "version": "*", "condition": "bulkhead.enabled"}
    umbrella = {"apiVersion": "v2", "name": "platform", "version": "1.0.0", "dependencies": [dependency]}
    (tmp_path / "Chart.yaml").write_text(json.dumps(umbrella))
    manifests = render({"bulkhead": {"enabled": enabled}, "global": {"team": "a"}}, chart=tmp_path)
    assert len(manifests.of_kind("DaemonSet")) == enabled
