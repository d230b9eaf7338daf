"""The plugin behind a real kubectl."""

import json
import os
import shutil
import socket
import ssl
import subprocess
from contextlib import suppress

import psutil
import pytest

from bulkhead.kubectl.client import proxy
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


@pytest.mark.parametrize(
    ("flags", "works"),
    [
        ("", False),
        ("--insecure-skip-tls-verify", True),
        ("--insecure-skip-tls-verify=false", False),
        ("--certificate-authority={}/crt --request-timeout=0", True),
        ("--certificate-authority {}/crt --tls-server-name=other", False),
    ],
)
def test_kubectls_flags_for_tls_are_taken_as_it_takes_them(run, server, tmp_path, flags, works):
    config = json.loads((tmp_path / "clusters").read_text())
    del config["clusters"][0]["cluster"]["certificate-authority"]
    (tmp_path / "clusters").write_text(json.dumps(config))
    server.summaries["a"] = {"pods": []}
    done = run(*flags.format(tmp_path).split(), "audit")
    assert (done.status, "x509" in done.err) == (int(not works), not works), done.err


@pytest.mark.parametrize("flag", ["-v=6", "-v 6", "--v=6"])
def test_with_v_kubectls_log_is_shown(run, server, flag):
    assert "/clusters/7/api/v1/namespaces/from-context/pods" in run("audit", *flag.split()).err


@pytest.mark.parametrize(("variable", "in_context", "expected"), [("", "", "own"), ("set", "", "set"), ("", "x", "x")])
def test_in_a_pod_the_namespace_is_the_pods_unless_one_is_named(tmp_path, monkeypatch, variable, in_context, expected):
    need(shutil.which("kubectl"), "kubectl is not on PATH")
    (tmp_path / "token").touch()
    (tmp_path / "namespace").write_text("own")
    if in_context:
        (tmp_path / "config").write_text(json.dumps(kubeconfig("http://127.0.0.1:1", namespace=in_context)))
    monkeypatch.setattr(proxy, "_SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("POD_NAMESPACE", variable)
    assert proxy.context_namespace([]) == expected


def test_a_kubectl_that_is_a_script_leaves_no_proxy(run, server, tmp_path, monkeypatch):
    script, real = tmp_path / "kubectl", shutil.which("kubectl")
    script.write_text(f"""#!/bin/sh\nsh -c 'echo $$ >>{tmp_path}/pids; exec {real} "$@"' - "$@"\nexit $?\n""")
    script.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    assert run("audit").status == 0
    left = []
    for pid in map(int, (tmp_path / "pids").read_text().split()):
        with suppress(psutil.NoSuchProcess):
            if (process := psutil.Process(pid)).status() != psutil.STATUS_ZOMBIE:
                left.append(pid)
                process.kill()
    assert not left


def test_a_temporary_directory_too_long_for_a_socket_is_not_used(run, server, tmp_path, monkeypatch):
    (long := tmp_path / ("t" * 91)).mkdir()
    monkeypatch.setenv("TMPDIR", str(long))
    assert (run("audit").status, list(long.iterdir())) == (0, [])


def test_a_missing_kubectl_is_named(run, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "put it on PATH" in run("volumes").err
