"""The plugin behind a real kubectl."""

import json
import shutil
import socket
import ssl
import subprocess

import psutil
import pytest

from tests.support.needs import need
from tests.support.stand_in import StandIn, kubeconfig
from tests.unit.kubectl.samples import pod

CREDENTIAL = {"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": "fresh"}}


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Under a path, as behind Rancher. Its user is in a second file, and logs in with a credential plugin."""
    need(shutil.which("kubectl"), "kubectl is not on PATH")
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out crt -subj /CN=it"
    subprocess.run(
        [*command.split(), "-addext=subjectAltName=IP:127.0.0.1"], cwd=tmp_path, check=True, capture_output=True
    )
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "crt", tmp_path / "key")
    with StandIn(tls=tls) as server:
        server.token, server.prefix = "fresh", "/clusters/7"
        server.add(pod(namespace="from-context"))
        script = f"printf 'Touch your key: ' >&2; echo '{json.dumps(CREDENTIAL)}'"
        plugin = {"apiVersion": CREDENTIAL["apiVersion"], "command": "sh", "args": ["-c", script]}
        url = f"https://127.0.0.1:{server.server_address[1]}{server.prefix}"
        user = {"exec": plugin | {"interactiveMode": "Never"}}
        config = kubeconfig(url, user, "from-context", **{"certificate-authority": "crt"})
        (tmp_path / "users").write_text(json.dumps({"users": config.pop("users")}))
        (tmp_path / "clusters").write_text(json.dumps(config))
        monkeypatch.setenv("KUBECONFIG", f"{tmp_path}/clusters:{tmp_path}/users")
        monkeypatch.setenv("HOME", str(tmp_path))
        yield server
    assert not [child for child in psutil.Process().children() if child.name() == "kubectl"]


def test_it_has_kubectls_login_and_namespace_and_passes_on_a_prompt(run, server):
    done = run("audit", "-o", "json")
    assert [each["namespace"] for each in done.json()["emptyDirs"]] == ["from-context"]
    assert done.err == "Touch your key: "


@pytest.mark.parametrize(
    ("flag", "phrase"),
    [
        ("--token=stale", "does not accept your login"),
        ("--context=typo", 'context "typo" does not exist'),
        ("--kubeconfig=/no/such/file", "/no/such/file"),
    ],
)
def test_a_login_that_fails_is_explained(run, server, flag, phrase):
    done = run("volumes", flag)
    assert done.status == 1
    assert phrase in done.err


def test_a_cluster_that_is_down_gets_one_line(run, server, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        (tmp_path / "down").write_text(json.dumps(kubeconfig(f"http://127.0.0.1:{closed.getsockname()[1]}")))
        done = run("doctor", f"--kubeconfig={tmp_path / 'down'}")
    assert (done.status, done.err.count("\n")) == (1, 1)
    assert "cannot reach the cluster" in done.err
    assert "connection refused" in done.err


def test_a_missing_kubectl_is_named(run, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "put it on PATH" in run("volumes").err
