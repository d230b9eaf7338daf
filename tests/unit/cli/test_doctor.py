"""The lines of `bulkhead doctor` about the cluster."""

import os
import re

import pytest

from bulkhead.cli import doctor as doctor_module
from bulkhead.cli.main import main
from bulkhead.model import GIB
from tests.support.api_server import right_in, status
from tests.support.chart import render
from tests.support.driver import clean_environment
from tests.support.samples import NODE
from tests.unit.kubectl.summaries import pod_stats, summary

SUMMARY = "kubelet's summary"


@pytest.fixture
def doctor(monkeypatch, capsys, kubeconfig, tmp_path):
    monkeypatch.setattr(doctor_module, "node_checks", lambda settings: {})
    for name in os.environ.keys() - clean_environment().keys():
        monkeypatch.delenv(name)

    monkeypatch.setenv("BULKHEAD_KUBELET_DIR", str(tmp_path))

    def run(*flags, api=True):
        exit_status = main(["doctor", f"--node-id={NODE}", *([f"--kubeconfig={kubeconfig}"] if api else []), *flags])
        rows = [re.split(r" {2,}", line, maxsplit=2) for line in capsys.readouterr().out.splitlines()]
        return exit_status, {name: f"{verdict}: {finding}" for verdict, name, finding in rows}

    return run


def verdicts(lines):
    return [line.partition(":")[0] for line in lines.values()]


@pytest.mark.parametrize("server", ["below-intermediate"], indirect=True)
def test_a_good_cluster_passes_and_is_not_changed(doctor, server, kubeconfig):
    kubeconfig.write_text(kubeconfig.read_text().replace("ca.crt", "intermediate.crt"))
    exit_status, lines = doctor("--eviction=enforce", "--advertise-capacity", "--controller")
    assert (exit_status, list(lines), verdicts(lines)) == (0, ["API", "rights", SUMMARY, "holders"], ["ok"] * 4)
    assert server.sent("/stats/summary")
    assert [call for call in server.calls if call.method != "GET"] == server.sent("/selfsubjectaccessreviews")


def test_without_api_access_it_says_what_it_did_not_check(doctor):
    exit_status, lines = doctor(api=False)
    assert (exit_status, list(lines)) == (0, ["API", "holders"])
    assert re.fullmatch(r"warn: not checked.*rights.*summary.*no API access.*--kubeconfig.*", lines["API"])


@pytest.mark.parametrize("flag", ["--eviction=enforce", "--advertise-capacity", "--remove-startup-taint"])
def test_without_api_access_a_feature_that_needs_it_fails(doctor, flag):
    exit_status, lines = doctor(flag, api=False)
    assert exit_status == 1
    assert re.match(r"FAIL: .*needs? the API", lines["API"])


@pytest.mark.parametrize(
    ("old", "new", "advice"),
    [
        ("ca.crt", "self-signed.crt", "the authority that signed"),
        ('"tokenFile"', '"token"', "renew the driver's token"),
        ('"clusters"', '"other"', "--kubeconfig"),
        ("https:", "http:", "NetworkPolicy"),
    ],
)
def test_an_api_that_cannot_be_used_fails_with_the_fix(doctor, kubeconfig, old, new, advice):
    kubeconfig.write_text(kubeconfig.read_text().replace(old, new))
    exit_status, lines = doctor()
    assert (exit_status, verdicts(lines)) == (1, ["FAIL", "warn", "warn", "ok"])
    assert advice in lines["API"]
    assert all("not checked" in lines[name] for name in ("rights", SUMMARY))


def test_a_wrong_node_name_fails_and_the_rights_are_still_checked(doctor):
    exit_status, lines = doctor("--node-id=another")
    assert (exit_status, verdicts(lines)) == (1, ["FAIL", "ok", "warn", "ok"])
    assert "--node-id" in lines["API"]


@pytest.mark.parametrize(
    ("right", "needed_with", "verdict"),
    [
        ("get nodes/stats", "--eviction=warn", "FAIL"),
        ("create pods/eviction", "--eviction=enforce", "FAIL"),
        ("patch nodes/status", "--advertise-capacity", "FAIL"),
        ("patch nodes", "--remove-startup-taint", "FAIL"),
        ("create persistentvolumes", "--controller", "warn"),
    ],
)
def test_a_missing_right_is_named_only_if_a_feature_needs_it(doctor, server, right, needed_with, verdict):
    server.denied = {right}
    assert verdicts(doctor("--eviction=off")[1]) == ["ok"] * 3
    assert re.match(f"{verdict}: .* may not {right};", doctor("--eviction=off", needed_with)[1]["rights"])


def test_a_driver_that_may_not_delete_pods_gets_a_warning(doctor, server):
    server.denied = {"delete pods"}
    assert doctor()[1]["rights"].startswith("warn: the driver may not delete pods")


def test_rights_that_cannot_be_reviewed_are_not_called_good(doctor, server):
    server.faults = {"/selfsubjectaccessreviews": status(403)}
    assert doctor()[1]["rights"].startswith("warn: not checked")


@pytest.mark.parametrize(
    ("values", "flags"),
    [
        ({"eviction": "off"}, ["--eviction=off"]),
        (
            {"eviction": "enforce", "scheduling": {"enabled": True}, "claims": {"enabled": True}},
            ["--eviction=enforce", "--advertise-capacity", "--controller"],
        ),
        ({"startupTaint": {"enabled": True}}, ["--remove-startup-taint"]),
    ],
    ids=["least", "most", "the start-up taint"],
)
def test_the_rights_checked_are_those_that_the_chart_grants(doctor, server, values, flags):
    rules = render(values, "--api-versions=admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy").one(
        "ClusterRole"
    )["rules"]
    granted = {f"{verb} {resource}" for rule in rules for verb in rule["verbs"] for resource in rule["resources"]}
    doctor(*flags)
    assert set(map(right_in, server.sent("/selfsubjectaccessreviews"))) == granted


def test_a_kubelet_that_is_not_trusted_is_a_warning_with_the_fix(doctor, self_signed_kubelet):
    exit_status, lines = doctor()
    assert (exit_status, verdicts(lines)) == (0, ["ok", "ok", "warn", "ok"])
    assert "--kubelet-insecure-tls" in lines[SUMMARY]
    assert verdicts(doctor("--kubelet-insecure-tls")[1]) == ["ok"] * 4


def test_the_largest_pods_of_every_namespace_are_named_from_one_reading(doctor, server):
    pods = pod_stats("victim", logs=GIB), pod_stats("run\x1baway", dirs={"tmp": 9 * GIB}, namespace="ci")
    server.summary = summary(*pods, used=10 * GIB)
    assert doctor()[1]["holders"] == (
        'ok: The largest holders of the disk are pod ci/run\\x1baway (9Gi, mostly in emptyDir "tmp") '
        'and pod team/victim (1Gi, mostly in the logs of container "main").'
    )
    assert len(server.sent("/summary")) == 1
