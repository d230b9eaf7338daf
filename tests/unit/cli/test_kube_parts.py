"""The parts that need the API, as the driver puts them together, with their loops running."""

import ssl

import pytest

from bulkhead.errors import BulkheadError, Unavailable
from bulkhead.events import volume_events
from bulkhead.kube import cluster
from bulkhead.model import GIB, MIB, MemoryCeiling
from tests.support.api_server import STALL, status
from tests.support.samples import NODE, pod, ref, volume
from tests.support.waiting import wait_until


def test_making_them_calls_nobody(make_kube, server):
    kube = make_kube()
    assert kube.evictor.counts() == {"evict_at": 0, "ephemeral_storage": 0}
    assert not kube.summary.available
    assert not server.calls


def test_the_ceiling_comes_from_the_pod_or_the_node(make_kube, server):
    server.pods = [pod("limited", memory="200Mi"), pod("free")]
    kube = make_kube()
    assert kube.cluster.memory_ceiling(ref("limited")) == MemoryCeiling(200 * MIB, "the pod's memory limit")
    assert kube.cluster.memory_ceiling(ref("free")) == MemoryCeiling(16 * GIB, "the node's allocatable memory")


@pytest.mark.parametrize("fault", [STALL, status(403), status(404), (502, b"<html>"), (200, b"<html>")])
def test_a_pod_that_cannot_be_read_is_unavailable(make_kube, server, monkeypatch, fault):
    monkeypatch.setattr(cluster, "READ_SECONDS", 0.2)
    server.faults = {"/pods/app": fault}
    with pytest.raises(Unavailable, match="cannot read pod team/app"):
        make_kube().cluster.memory_ceiling(ref())


def test_the_pods_limit_holds_when_the_node_cannot_be_read(make_kube, server):
    server.pods, server.faults = [pod("limited", memory="200Mi"), pod("free")], {NODE: status(403)}
    kube = make_kube()
    assert kube.cluster.memory_ceiling(ref("limited")).size == 200 * MIB
    with pytest.raises(Unavailable, match=f"cannot read node {NODE}"):
        kube.cluster.memory_ceiling(ref("free"))


def test_with_eviction_off_events_are_sent_but_no_usage_and_no_summary_is_read(start_kube, server, volumes):
    server.pods = [pod()]
    volumes.hold(volume(evict_at=MIB), 100 * MIB)
    kube = start_kube(eviction="off")
    kube.events.record(*volume_events(volume(of=None), "VolumeSizeReduced", "has no pod."))
    kube.events.record(*volume_events(volume("shm"), "VolumeSizeReduced", "was cut down."))
    [event] = wait_until(server.events)
    assert event["message"] == 'Volume "shm" was cut down.'
    assert not volumes.reads
    assert not server.sent("/summary")


def test_stalled_calls_hold_up_neither_another_eviction_nor_the_offer(start_kube, server, volumes):
    server.pods, server.faults = [pod("stuck"), pod()], {"/stuck/eviction": STALL, "/summary": STALL}
    for name in ("stuck", "app"):
        volumes.hold(volume(of=name, evict_at=MIB), MIB)
    kube = start_kube(advertise_capacity=True, driver_name="fast.example")
    wait_until(lambda: kube.evictor.counts()["evict_at"] and "fast.example/disk" in server.node["capacity"])
    assert len(server.sent("/stuck/eviction")) <= 1
    assert server.node["capacity"]["fast.example/disk"] == str(10 * GIB - 200 * MIB)


def test_a_kubelet_signed_by_the_cluster_is_trusted_even_where_python_is_strict(start_kube, monkeypatch):
    def strict_context(make=ssl.create_default_context, **options):
        context = make(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", strict_context)
    kube = start_kube()
    assert wait_until(lambda: kube.summary.available)


@pytest.mark.parametrize("api_is_unverified", [False, True])
def test_a_self_signed_kubelet_gets_no_token_and_the_log_names_the_fix(
    start_kube, self_signed_kubelet, kubeconfig, caplog, api_is_unverified
):
    if api_is_unverified:
        opt_out = '"insecure-skip-tls-verify": true, "unused"'
        kubeconfig.write_text(kubeconfig.read_text().replace('"certificate-authority"', opt_out))
    kube = start_kube()
    wait_until(lambda: "--kubelet-insecure-tls" in caplog.text)
    assert not kube.summary.available
    assert not self_signed_kubelet.calls


@pytest.mark.parametrize("by", ["opting out", "its certificate"])
def test_a_self_signed_kubelet_can_be_trusted(start_kube, self_signed_kubelet, certificates, by):
    trust = {"kubelet_insecure_tls": True} if by == "opting out" else {"kubelet_ca_file": certificates["self-signed"]}
    kube = start_kube(**trust)
    wait_until(lambda: kube.summary.available)
    assert self_signed_kubelet.sent("/stats/summary")


@pytest.mark.parametrize(
    ("server", "trusted"),
    [("below-intermediate", "intermediate"), ("below-intermediate", "below-intermediate"), ("short-key", "ca")],
    indirect=["server"],
)
@pytest.mark.parametrize("kubelet_has_own_file", [False, True])
def test_what_go_trusts_is_trusted(start_kube, server, kubeconfig, certificates, trusted, kubelet_has_own_file):
    kubeconfig.write_text(kubeconfig.read_text().replace("ca.crt", f"{trusted}.crt"))
    server.pods = [pod(memory="5Mi")]
    kube = start_kube(kubelet_ca_file=certificates[trusted] if kubelet_has_own_file else None)
    assert kube.cluster.memory_ceiling(ref()).size == 5 * MIB
    assert wait_until(lambda: kube.summary.available)


def test_trust_in_an_intermediate_does_not_extend_to_its_root(make_kube, kubeconfig):
    kubeconfig.write_text(kubeconfig.read_text().replace("ca.crt", "intermediate.crt"))
    with pytest.raises(Unavailable, match="CERTIFICATE_VERIFY_FAILED"):
        make_kube().cluster.memory_ceiling(ref())


def test_an_api_server_with_another_ca_is_refused(make_kube, kubeconfig):
    kubeconfig.write_text(kubeconfig.read_text().replace("ca.crt", "self-signed.crt"))
    with pytest.raises(Unavailable, match="CERTIFICATE_VERIFY_FAILED"):
        make_kube(kubelet_insecure_tls=True).cluster.memory_ceiling(ref())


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
def test_an_unusable_kubeconfig_is_refused_on_one_line(make_kube, kubeconfig, spoil):
    kubeconfig.write_text(spoil(kubeconfig.read_text()))
    with pytest.raises(BulkheadError, match=r"^cannot use the kubeconfig .*--kubeconfig.*$") as refusal:
        make_kube()
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize(("name", "insecure"), [("missing", False), ("token", False), ("token", True)])
def test_an_unusable_ca_file_is_refused(make_kube, tmp_path, name, insecure):
    with pytest.raises(BulkheadError, match="--kubelet-ca-file"):
        make_kube(kubelet_ca_file=tmp_path / name, kubelet_insecure_tls=insecure)
