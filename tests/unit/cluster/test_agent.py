"""The agent as the rest of the driver sees it, with its threads running."""

import logging
import ssl
import threading

import pytest

from bulkhead.cluster import agent as agent_module
from bulkhead.concurrency.periodic import repeat
from bulkhead.errors import BulkheadError, Unavailable
from bulkhead.model import GIB, MIB, FsType, MemoryCeiling
from tests.support.waiting import wait_until
from tests.unit.cluster.samples import NODE, pod, ref, volume
from tests.unit.cluster.server import STALL, status


def test_making_an_agent_calls_nobody(make_agent, server):
    agent = make_agent()
    assert agent.evictions() == {"evict_at": 0, "ephemeral_storage": 0}
    assert not agent.summary_available()
    assert not server.calls


def test_the_ceiling_comes_from_the_pod_or_the_node(make_agent, server):
    server.pods = [pod("limited", memory="200Mi"), pod("free")]
    agent = make_agent()
    assert agent.memory_ceiling(ref("limited")) == MemoryCeiling(200 * MIB, "the pod's memory limit")
    assert agent.memory_ceiling(ref("free")) == MemoryCeiling(16 * GIB, "the node's allocatable memory")


@pytest.mark.parametrize("fault", [STALL, status(403), status(404), (502, b"<html>"), (200, b"<html>")])
def test_a_pod_that_cannot_be_read_is_unavailable(make_agent, server, monkeypatch, fault):
    monkeypatch.setattr(agent_module, "READ_SECONDS", 0.2)
    server.faults = {"/pods/app": fault}
    with pytest.raises(Unavailable, match="cannot read pod team/app"):
        make_agent().memory_ceiling(ref())


def test_the_pods_limit_holds_when_the_node_cannot_be_read(make_agent, server):
    server.pods, server.faults = [pod("limited", memory="200Mi"), pod("free")], {NODE: status(403)}
    agent = make_agent()
    assert agent.memory_ceiling(ref("limited")).size == 200 * MIB
    with pytest.raises(Unavailable, match=f"cannot read node {NODE}"):
        agent.memory_ceiling(ref("free"))


def test_a_size_that_was_cut_down_is_reported_even_with_eviction_off(make_agent, server, volumes):
    server.pods = [pod()]
    volumes.hold(volume(evict_at=MIB), 100 * MIB)
    agent = make_agent(eviction="off")
    agent.start()
    ceiling = MemoryCeiling(100 * MIB, "the pod's memory limit")
    agent.published(volume(of=None, fs_type=FsType.TMPFS), GIB, ceiling)
    agent.published(volume("uncut", fs_type=FsType.TMPFS), None, None)
    agent.published(volume("shm", fs_type=FsType.TMPFS), GIB, ceiling)
    [event] = wait_until(server.events)
    assert event["message"] == 'Volume "shm" asked for 1Gi and was cut down to 100Mi, the pod\'s memory limit.'
    assert not volumes.reads
    assert not server.sent("/summary")


def test_stalled_calls_hold_up_neither_another_eviction_nor_the_offer(make_agent, server, volumes):
    server.pods, server.faults = [pod("stuck"), pod()], {"/stuck/eviction": STALL, "/summary": STALL}
    for name in ("stuck", "app"):
        volumes.hold(volume(of=name, evict_at=MIB), MIB)
    agent = make_agent(advertise_capacity=True, driver_name="fast.example")
    agent.start()
    wait_until(lambda: agent.evictions()["evict_at"] and "fast.example/disk" in server.node["capacity"])
    assert len(server.sent("/stuck/eviction")) <= 1
    assert server.node["capacity"]["fast.example/disk"] == str(10 * GIB - 200 * MIB)


def test_a_loop_outlives_a_bug_and_logs_it_once(caplog):
    caplog.set_level(logging.INFO)
    stopped, faults = threading.Event(), [KeyError("bug")] * 3

    def step():
        if faults:
            raise faults.pop()
        return 0.01

    repeat("count", step, stopped, longest_retry=0.01)
    wait_until(lambda: "Able to count again" in caplog.messages)
    stopped.set()
    assert caplog.messages.count("Cannot count: 'bug'") == 1


def test_a_kubelet_signed_by_the_cluster_is_trusted_even_where_python_is_strict(make_agent, monkeypatch):
    def strict_context(make=ssl.create_default_context, **options):
        context = make(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", strict_context)
    agent = make_agent()
    agent.start()
    assert wait_until(agent.summary_available)


@pytest.mark.parametrize("api_is_unverified", [False, True])
def test_a_self_signed_kubelet_gets_no_token_and_the_log_names_the_fix(
    make_agent, self_signed_kubelet, kubeconfig, caplog, api_is_unverified
):
    if api_is_unverified:
        opt_out = '"insecure-skip-tls-verify": true, "unused"'
        kubeconfig.write_text(kubeconfig.read_text().replace('"certificate-authority"', opt_out))
    agent = make_agent()
    agent.start()
    wait_until(lambda: "--kubelet-insecure-tls" in caplog.text)
    assert not agent.summary_available()
    assert not self_signed_kubelet.calls


@pytest.mark.parametrize("by", ["opting out", "its certificate"])
def test_a_self_signed_kubelet_can_be_trusted(make_agent, self_signed_kubelet, certificates, by):
    trust = {"kubelet_insecure_tls": True} if by == "opting out" else {"kubelet_ca_file": certificates["self-signed"]}
    agent = make_agent(**trust)
    agent.start()
    wait_until(agent.summary_available)
    assert self_signed_kubelet.sent("/stats/summary")


@pytest.mark.parametrize(
    ("server", "trusted"),
    [("below-intermediate", "intermediate"), ("below-intermediate", "below-intermediate"), ("short-key", "ca")],
    indirect=["server"],
)
@pytest.mark.parametrize("kubelet_has_own_file", [False, True])
def test_what_go_trusts_is_trusted(make_agent, server, kubeconfig, certificates, trusted, kubelet_has_own_file):
    kubeconfig.write_text(kubeconfig.read_text().replace("ca.crt", f"{trusted}.crt"))
    server.pods = [pod(memory="5Mi")]
    agent = make_agent(kubelet_ca_file=certificates[trusted] if kubelet_has_own_file else None)
    assert agent.memory_ceiling(ref()).size == 5 * MIB
    agent.start()
    assert wait_until(agent.summary_available)


def test_trust_in_an_intermediate_does_not_extend_to_its_root(make_agent, kubeconfig):
    kubeconfig.write_text(kubeconfig.read_text().replace("ca.crt", "intermediate.crt"))
    with pytest.raises(Unavailable, match="CERTIFICATE_VERIFY_FAILED"):
        make_agent().memory_ceiling(ref())


def test_an_api_server_with_another_ca_is_refused(make_agent, kubeconfig):
    kubeconfig.write_text(kubeconfig.read_text().replace("ca.crt", "self-signed.crt"))
    with pytest.raises(Unavailable, match="CERTIFICATE_VERIFY_FAILED"):
        make_agent(kubelet_insecure_tls=True).memory_ceiling(ref())


@pytest.mark.parametrize(
    "spoil",
    [
        lambda text: "",
        lambda text: "token: [secret\n:",
        lambda text: text.replace('"clusters"', '"other"'),
        lambda text: text.replace('"current-context"', '"other"'),
        lambda text: text.replace("ca.crt", "missing.crt"),
        lambda text: text.replace('"token"', '"missing"'),
    ],
    ids=["empty", "not yaml", "no clusters", "no context", "no ca", "no token"],
)
def test_an_unusable_kubeconfig_is_refused_on_one_line(make_agent, kubeconfig, spoil):
    kubeconfig.write_text(spoil(kubeconfig.read_text()))
    with pytest.raises(BulkheadError, match=r"^cannot use the kubeconfig .*--kubeconfig.*$") as refusal:
        make_agent()
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize(("name", "insecure"), [("missing", False), ("token", False), ("token", True)])
def test_an_unusable_ca_file_is_refused(make_agent, tmp_path, name, insecure):
    with pytest.raises(BulkheadError, match="--kubelet-ca-file"):
        make_agent(kubelet_ca_file=tmp_path / name, kubelet_insecure_tls=insecure)
