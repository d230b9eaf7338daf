import json
import subprocess

import pytest

from bulkhead.cluster.agent import ClusterAgent, ClusterOptions
from bulkhead.cluster.client.api import Api
from bulkhead.cluster.client.connection import api_client, load_config
from tests.unit.cluster.samples import NODE, Clock, Volumes
from tests.unit.cluster.server import Server


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    """The cluster's, whose CA fails strict checks; a self-signed one that names only the host; and other odd ones."""
    folder = tmp_path_factory.mktemp("tls")
    (folder / "empty.cnf").write_text("[req]\ndistinguished_name = name\n[name]\n")

    def make(name, extension, *more, key="ec -pkeyopt ec_paramgen_curve:P-256"):
        command = f"openssl req -x509 -config empty.cnf -newkey {key} -nodes -days 2"
        files = ["-keyout", f"{name}.key", "-out", f"{name}.crt", "-subj", f"/CN={name}", "-addext", extension]
        subprocess.run([*command.split(), *files, *more], cwd=folder, check=True, capture_output=True)
        return folder / f"{name}.crt"

    def issued(name, extension, by, **options):
        return make(name, extension, "-CA", f"{by}.crt", "-CAkey", f"{by}.key", **options)

    return {
        "ca": make("ca", "basicConstraints=CA:TRUE"),
        "cluster": issued("cluster", "subjectAltName=IP:127.0.0.1", by="ca"),
        "intermediate": issued("intermediate", "basicConstraints=CA:TRUE", by="ca"),
        "below-intermediate": issued("below-intermediate", "subjectAltName=IP:127.0.0.1", by="intermediate"),
        "short-key": issued("short-key", "subjectAltName=IP:127.0.0.1", by="ca", key="rsa:1024"),
        "self-signed": make("self-signed", f"subjectAltName=DNS:{NODE}"),
    }


@pytest.fixture
def server(certificates, request):
    server = Server(certificates[getattr(request, "param", "cluster")])
    yield server
    server.close()


@pytest.fixture
def self_signed_kubelet(server, certificates):
    kubelet = Server(certificates["self-signed"])
    server.node["daemonEndpoints"] = kubelet.node["daemonEndpoints"]
    yield kubelet
    kubelet.close()


@pytest.fixture
def kubeconfig(tmp_path, server, certificates):
    (tmp_path / "token").write_text(server.token + "\n")
    cluster = {"server": f"https://127.0.0.1:{server.server_port}", "certificate-authority": str(certificates["ca"])}
    config = {
        "current-context": "test",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"tokenFile": "token"}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
    }
    (tmp_path / "kubeconfig").write_text(json.dumps(config))
    return tmp_path / "kubeconfig"


@pytest.fixture
def api(kubeconfig):
    with api_client(load_config(kubeconfig)) as client:
        yield Api(client)


@pytest.fixture
def volumes():
    return Volumes()


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def make_agent(kubeconfig, volumes):
    agents = []

    def make(**changes):
        options = {
            "node_name": NODE,
            "driver_name": "bulkhead.csi",
            "kubeconfig": kubeconfig,
            "eviction": "enforce",
            "advertise_capacity": False,
            "kubelet_insecure_tls": False,
            "kubelet_ca_file": None,
        }
        agents.append(ClusterAgent(ClusterOptions(**options | changes), volumes))
        return agents[-1]

    yield make
    for agent in agents:
        agent.stop()
