"""`bulkhead check-uninstall`, which the chart's pre-delete hook runs."""

import base64
import gzip
import json

import pytest

from bulkhead.cli import check_uninstall
from bulkhead.cli.main import main
from tests.support.api_server import status
from tests.support.chart import render
from tests.support.samples import DRIVER, pod

INLINE = {"name": "v", "csi": {"driver": DRIVER}}
CLAIM = {"name": "v", "persistentVolumeClaim": {"claimName": "data"}}
DELETED = {"deletionTimestamp": "2026-01-01T00:00:00Z", "deletionGracePeriodSeconds": 30}


def user(volume=INLINE, name="app", phase="Running", **metadata):
    return pod(name, spec={"volumes": [volume]}, status={"phase": phase}, metadata=metadata)


def claims(*names, driver=DRIVER, namespace="team"):
    specs = ({"csi": {"driver": driver}, "claimRef": {"namespace": namespace, "name": name}} for name in names)
    return {"/persistentvolumes": (200, {"items": [{"spec": {"hostPath": {}}}, *({"spec": it} for it in specs)]})}


def revision(number, state):
    record = json.dumps({"manifest": "kept", "info": {"status": state, "deleted": "now"}}).encode()
    name, data = f"sh.helm.release.v1.rel.v{number}", base64.b64encode(base64.b64encode(gzip.compress(record)))
    metadata = {"name": name, "resourceVersion": "9", "labels": {"status": state}}
    return {f"/secrets/{name}": (200, {"metadata": metadata, "data": {"release": data.decode()}})}


@pytest.fixture
def check(server, kubeconfig, capsys, monkeypatch):
    monkeypatch.setattr(check_uninstall, "PATIENCE", 0)

    def run(*pods, answers=None, flags=()):
        server.pods, server.faults = list(pods), claims() | (answers or {})
        return main(["check-uninstall", f"--kubeconfig={kubeconfig}", *flags]), capsys.readouterr().out

    return run


@pytest.mark.parametrize(
    ("found", "answers"),
    [
        (user(), None),
        (user({"name": "gate", "csi": {"driver": DRIVER, "volumeAttributes": {"adopt": "all"}}}), None),
        (user(CLAIM), claims("data")),
        (user({"name": "v", "ephemeral": {}}), claims("app-v")),
        (user(phase="Pending"), None),
        (user(phase="Failed", **DELETED), None),
    ],
    ids=["inline", "gate", "claim", "claim template", "pending", "deleted and not yet unmounted"],
)
def test_a_pod_that_needs_the_driver_is_named(check, found, answers):
    exit_status, text = check(found, pod("bystander"), answers=answers)
    assert (exit_status, "without it: team/app" in text, "bystander" in text) == (1, True, False)


@pytest.mark.parametrize(
    ("found", "answers"),
    [
        (user(phase="Succeeded"), None),
        (user(phase="Failed", **DELETED | {"deletionGracePeriodSeconds": 0}), None),
        (user({"name": "v", "csi": {"driver": f"nvme.{DRIVER}"}}), None),
        (user(CLAIM), claims("data", driver=f"nvme.{DRIVER}")),
        (user(CLAIM), claims("data", namespace="elsewhere")),
    ],
    ids=["finished", "kept by a finalizer", "another driver", "another driver's claim", "a namesake claim"],
)
def test_other_pods_do_not_stop_it(check, found, answers):
    exit_status, text = check(found, answers=answers)
    assert (exit_status, text.startswith(f"No pod has a volume of {DRIVER}.")) == (0, True)


def test_a_claim_with_no_pod_is_only_mentioned(check):
    exit_status, text = check(user(CLAIM, phase="Succeeded"), answers=claims("data"))
    assert (exit_status, text.endswith("stays on their nodes: team/data.\n")) == (0, True)


def test_a_long_list_is_cut_short(check):
    assert "team/p18, team/p19 and 5 more." in check(*(user(name=f"p{number:02}") for number in range(25)))[1]


def test_it_waits_for_a_pod_that_is_ending(check, server, monkeypatch):
    monkeypatch.setattr(check_uninstall, "PATIENCE", 60)
    monkeypatch.setattr(check_uninstall.time, "sleep", lambda _: server.pods.clear())
    assert check(user(**DELETED))[0] == 0
    assert len(server.sent("/pods")) == 2


def test_every_page_is_read(check, server, monkeypatch):
    pages = {None: {"metadata": {"continue": "2"}, "items": []}, "2": {"items": [user()]}}
    monkeypatch.setattr(server, "answer", lambda call: (200, pages[call.query.get("continue")]))
    assert "team/app" in check()[1]


def test_an_api_that_fails_is_no_proof_that_nobody_has_a_volume(check):
    exit_status, text = check(answers={"/pods": status(403, "forbidden")}, flags=["--helm-release=ns/rel/1"])
    assert exit_status == 1
    assert all(part in text for part in ("cannot tell", "forbidden", "helm uninstall rel -n ns --no-hooks"))


@pytest.mark.parametrize(("earlier", "restored"), [("superseded", "deployed"), ("deployed", "failed")])
def test_a_refusal_gives_the_latest_revision_its_status_back(check, server, earlier, restored):
    answers = revision(4, earlier) | revision(5, "uninstalling")
    assert "rollback" not in check(user(), answers=answers, flags=["--helm-release=ns/rel/2"])[1]
    (patch,) = (call for call in server.calls if call.method == "PATCH")
    record = json.loads(gzip.decompress(base64.b64decode(base64.b64decode(patch.body["data"]["release"]))))
    assert patch.path == "/api/v1/namespaces/ns/secrets/sh.helm.release.v1.rel.v5"
    assert patch.body["metadata"] == {"resourceVersion": "9", "labels": {"status": restored}}
    assert record == {"manifest": "kept", "info": {"status": restored, "description": "Uninstall refused"}}


def test_a_release_that_helm_has_not_marked_is_left_alone(check, server):
    assert check(user(), answers=revision(1, "deployed"), flags=["--helm-release=ns/rel/1"])[0] == 1
    assert {call.method for call in server.calls} == {"GET"}


@pytest.mark.parametrize(
    "answers",
    [{}, {".v1": status(403)}, {".v1": (200, {"metadata": {"labels": {"status": "uninstalling"}}})}],
    ids=["stored elsewhere", "forbidden", "another format"],
)
def test_where_the_status_cannot_be_restored_the_way_back_is_given(check, answers):
    assert "`helm rollback rel REVISION -n ns`" in check(user(), answers=answers, flags=["--helm-release=ns/rel/1"])[1]


def test_the_hook_may_read_exactly_the_secrets_that_its_command_asks_for(check, server):
    manifests = render({"uninstallCheck": {"enabled": True}}, release="rel")
    _, command, *flags = manifests.one("Job")["spec"]["template"]["spec"]["containers"][0]["command"]
    check(user(), flags=flags)
    asked = [call.path.rpartition("/")[2] for call in server.calls if "/storage/secrets/" in call.path]
    assert (command, asked) == ("check-uninstall", manifests.one("Role")["rules"][0]["resourceNames"])
