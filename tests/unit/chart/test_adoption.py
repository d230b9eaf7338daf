"""The values of adoption and of unreserved volumes, and an upgrade from a release that had none of them."""

import argparse
import re
import shutil

import pytest

from bulkhead.adoption import AdoptSettings
from bulkhead.cli.options import LIMITS, PLACES, SERVICE, add_flags, read_settings
from bulkhead.errors import BulkheadError
from bulkhead.volumes.request.attributes import adopted_attributes
from bulkhead.volumes.request.size_limits import size_asked
from tests.support.adoption import requiring
from tests.support.audit import release_of
from tests.support.chart import DEPLOY, helm_template, render

NEWEST = "--kube-version=1.36.0"
SERVED = "--api-versions=admissionregistration.k8s.io/{}/MutatingAdmissionPolicy"


def adopting(adopt=None, **values):
    return {"adopt": {"enabled": True, **(adopt or {})}, **values}


def refusal(values, *flags):
    done = helm_template(values, *flags or [NEWEST])
    assert done.returncode != 0
    return done.stderr


@pytest.mark.parametrize(
    "flags",
    [["--kube-version=1.34.0"], ["--kube-version=1.29.0"], ["--kube-version=1.33.0", SERVED.format("v1alpha1")]],
    ids=["gate off", "old", "too old for variables"],
)
def test_without_the_api_the_chart_fails_and_names_the_way_out(flags):
    message = refusal(adopting(), *flags)
    assert "adopt.enabled needs Kubernetes 1.34 or later with the MutatingAdmissionPolicy API" in message
    assert (DEPLOY.parent / re.search(r"deploy/\S+\.yaml", message.partition("use ")[2])[0]).is_file()


@pytest.mark.parametrize(
    ("values", "flags", "adopts"),
    [
        ({}, [NEWEST], True),
        ({}, ["--kube-version=1.34.0", SERVED.format("v1beta1")], True),
        ({}, ["--kube-version=1.34.0"], False),
        ({}, ["--kube-version=1.33.0", SERVED.format("v1alpha1")], False),
        ({"adopt": {"enabled": False}}, [NEWEST], False),
        ({"maxVolumeSize": "1M"}, [NEWEST], False),
    ],
    ids=str,
)
def test_with_no_value_set_it_adopts_wherever_it_can(values, flags, adopts):
    manifests = render(values, *flags)
    assert ("bulkhead-adopt" in [each["metadata"]["name"] for each in manifests]) == adopts
    assert release_of(manifests.one("CSIDriver")).adopt.enabled == adopts


@pytest.mark.parametrize(("headroom", "text"), [(0, "0"), ("0%", "0%"), ("250%", "250%"), ("1.5Gi", "1.5Gi")])
def test_the_driver_and_the_plugin_get_the_same_settings_and_nobody_gets_unreserved_volumes(headroom, text):
    given = {"headroom": headroom, "defaultSize": "1G", "keepVolumes": [], "attributes": {"crashSafe": False}}
    manifests = render({"adopt": given | {"minFree": "7%"}}, NEWEST)
    variables = manifests.one("DaemonSet")["spec"]["template"]["spec"]["containers"][0]["env"]
    add_flags(parser := argparse.ArgumentParser(), (*PLACES, *LIMITS, *SERVICE))
    settings = read_settings(parser.parse_args([]), {each["name"]: each.get("value", "") for each in variables})
    assert settings.adopt_settings == AdoptSettings("1G", text, (), {"crashSafe": "false"})
    assert release_of(manifests.one("CSIDriver")).adopt.headroom == text
    assert (settings.limits.adopted_floor(1000), settings.limits.allow_unreserved) == (70, False)


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"adopt": {"enabled": "yes"}}, "enabled"),
        (adopting({"headroom": "50"}), "write a share such as 50%"),
        (adopting({"headroom": 50}), "headroom"),
        (adopting({"headroom": "half"}), "headroom"),
        (adopting({"minFree": "8Ei"}), "adopt.minFree 8Ei does not fit 64 bits"),
        (adopting({"defaultSize": "8Ei"}), "adopt.defaultSize 8Ei does not fit 64 bits"),
        (adopting({"defaultSize": "10"}), "write at least 1Mi"),
        (adopting({"defaultSize": ""}), "adopt.defaultSize"),
        (adopting({"defaultSize": "10GB"}), "defaultSize"),
        (adopting(maxVolumeSize="1M"), "maxVolumeSize 1M leaves no room"),
        (adopting({"keepVolumes": ["a,b"]}), "keepVolumes"),
        (adopting({"runtimeClasses": "runc"}), "runtimeClasses"),
        (adopting({"attributes": {"mode": 0o770}}), "mode"),
        ({"setAside": "20GB"}, "setAside"),
        ({"setAside": "8Ei"}, "setAside 8Ei does not fit 64 bits"),
    ],
)
def test_a_bad_value_is_refused_by_name(values, named):
    assert named in refusal(values)


@pytest.mark.parametrize(
    "attribute",
    [
        *["crashSafe=false", "noexec= true", "mode=1777", "owner=4294967294:0", "evictAt=99.5%"],
        *["crashSafe=no", "mode=0778", "owner=nobody", "owner=0:4294967295", "evictAt=0%", "evictAt=2Mi"],
        *["inodes=2000", "medium=Memory", "sizeLimit=1Gi"],
    ],
)
def test_an_attribute_is_accepted_only_if_the_driver_takes_it_for_the_smallest_volume(attribute):
    key, value = attribute.split("=")
    try:
        sound = bool(size_asked(adopted_attributes({"size": "1Mi", key: value}), None, None))
    except BulkheadError:
        sound = False
    done = helm_template(adopting({"attributes": {key: value}}), NEWEST)
    assert (done.returncode == 0) == sound, done.stderr
    assert sound or f"adopt.attributes.{key}" in done.stderr


@pytest.mark.parametrize(
    ("values", "narrowed"),
    [
        ({}, False),
        ({"nodeSelector": None}, False),
        ({"affinity": requiring([("eks.amazonaws.com/compute-type", "NotIn", "fargate")])}, False),
        ({"nodeSelector": {"pool": "ci"}}, True),
        ({"affinity": requiring([("gpu", "DoesNotExist")])}, True),
        ({"tolerations": []}, True),
        ({"tolerations": [{"operator": "Exists", "effect": "NoSchedule"}]}, True),
    ],
    ids=str,
)
def test_a_pods_nodes_are_examined_only_where_the_driver_is_kept_off_some(values, narrowed):
    done = helm_template(adopting(**values), NEWEST)
    assert done.returncode == 0, done.stderr
    assert ("staysWithDriver" in done.stdout) == narrowed


@pytest.fixture
def reusing(released, tmp_path_factory):
    """The chart as `helm upgrade --reuse-values` renders it: with the old release's defaults in place of its own."""
    chart = shutil.copytree(DEPLOY / "chart", tmp_path_factory.mktemp("reusing") / "chart")
    shutil.copy(released.source / "deploy/chart/values.yaml", chart)
    return chart


@pytest.mark.parametrize(
    "values",
    [
        {},
        {"claims": {"enabled": True}, "scheduling": {"enabled": True}},
        adopting(setAside="10%"),
        adopting(**{name: {"enabled": True} for name in ("layers", "startupTaint", "uninstallCheck", "networkPolicy")}),
    ],
    ids=["defaults", "features of 0.1.0", "features of 0.2.0", "features of 0.3.0"],
)
def test_a_key_that_the_old_release_lacks_has_its_default(released, reusing, values):
    if released.version == "0.2.0":  # it has that key, with another default
        values = {"adopt": {"enabled": False}} | values
    values = {"resources": {"requests": {"cpu": "250m"}}} | values  # every release has this key, with a lower default
    assert render(values, NEWEST, chart=reusing) == render(values, NEWEST)
