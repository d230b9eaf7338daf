"""Removing the start-up taint, against a server that stages what the watch brings."""

from types import SimpleNamespace

import pytest

from bulkhead.cli.readiness import can_serve_pods
from bulkhead.errors import NotPossible
from bulkhead.kube.decoding import ApiFailure
from bulkhead.kube.startup_taint import StartupTaint
from bulkhead.rpc.generated.registration_pb2 import RegistrationStatus
from bulkhead.rpc.registration import Registration
from tests.support.api_server import status
from tests.support.samples import DRIVER, NODE

OWN = {"key": f"{DRIVER}/agent-not-ready", "effect": "NoSchedule"}
OTHER = {"key": "nvme.bulkhead.csi/agent-not-ready", "effect": "NoExecute", "timeAdded": "2026-01-01T00:00:00Z"}


def change(version, *taints, kind="MODIFIED"):
    return {"type": kind, "object": {"metadata": {"resourceVersion": version}, "spec": {"taints": taints}}}


@pytest.fixture
def watch(api, server):
    def run(*changes, answer=(200, {}), can_serve=lambda: True):
        server.faults = {f"/nodes/{NODE}": answer}
        for each in (*changes, None):
            server.changes.put(each)
        StartupTaint(api, NODE, DRIVER, can_serve).step()
        return [(call.body["metadata"]["resourceVersion"], call.body["spec"]["taints"]) for call in server.sent(NODE)]

    return run


def test_only_its_own_taint_goes_whenever_it_comes_and_whatever_its_effect(watch, server):
    both = OWN, OTHER, OWN | {"effect": "NoExecute"}
    assert watch(change("1", OTHER, kind="ADDED"), change("2", *both), change("3", OTHER)) == [("2", [OTHER])]
    query = server.sent("/nodes")[0].query
    assert (query["fieldSelector"], query["resourceVersion"]) == (f"metadata.name={NODE}", "0")


def test_after_a_conflict_it_starts_again_from_the_newer_node(watch):
    assert watch(change("1", OWN), change("2", OWN, OTHER), answer=status(409)) == [("1", []), ("2", [OTHER])]


@pytest.mark.parametrize("verdicts", [[False], [True, False]], ids=["from the start", "since the watch began"])
def test_it_stays_while_the_driver_cannot_serve(watch, verdicts):
    assert watch(change("1", OWN), can_serve=iter(verdicts).__next__) == []


def test_a_deleted_node_is_left_alone(watch):
    assert watch(change("1", OWN, kind="DELETED")) == []


def test_a_refusal_is_raised_for_the_loop_to_log_and_retry(watch):
    with pytest.raises(ApiFailure, match="may not patch"):
        watch(change("1", OWN), answer=status(403, "may not patch"))


def test_a_watch_that_fails_is_raised_too(watch):
    with pytest.raises(ApiFailure, match="too old"):
        watch({"type": "ERROR", "object": status(410, "too old")[1]})


def test_pods_can_be_served_after_kubelet_the_runtime_and_the_data_dir(tmp_path_factory):
    registry, asked = tmp_path_factory.mktemp("r"), []
    registration = Registration(registry, DRIVER, registry / "csi.sock", lambda *_: None)
    link = SimpleNamespace(wait=lambda: asked.append("runtime") or "it never answered")

    def after(*, registered, check=lambda **_: None):
        registration.NotifyRegistrationStatus(RegistrationStatus(plugin_registered=registered), None)
        return can_serve_pods(registration, link, SimpleNamespace(check=check))

    def failed_disk(**_):
        raise NotPossible("the disk has failed")

    try:
        assert not can_serve_pods(registration, link, None)
        assert not after(registered=False)
        assert (after(registered=True), asked) == (True, ["runtime"])
        with pytest.raises(NotPossible):
            after(registered=True, check=failed_disk)
    finally:
        registration.close()
