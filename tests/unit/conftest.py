"""A stand-in API server with real TLS, and the driver's parts on top of it."""

import json
import subprocess
from dataclasses import replace

import pytest

from bulkhead.backends.runner import Failures
from bulkhead.cli.kube_parts import KubeParts
from bulkhead.concurrency.loops import Loops
from bulkhead.kube.client.api import Api
from bulkhead.kube.client.connection import api_client, load_config
from bulkhead.kube.client.pod_cache import PodCache
from bulkhead.kube.events import ApiRecorder
from bulkhead.usage.peaks import PeaksFile
from bulkhead.usage.sampler import Sampler
from tests.support.api_server import Server
from tests.support.flags import parse
from tests.support.samples import DRIVER, NODE, Clock, Volumes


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
def sampler(volumes, clock, tmp_path):
    return Sampler(volumes, Failures(volumes), PeaksFile(tmp_path), clock)


@pytest.fixture
def pods(api):
    return PodCache(api, NODE, DRIVER)


@pytest.fixture
def events(api, pods, clock):
    return ApiRecorder(api, pods, DRIVER, NODE, clock)


@pytest.fixture
def make_kube(kubeconfig):
    """Makes the driver's parts that need the API."""
    settings = parse(f"--kubeconfig={kubeconfig}", f"--node-id={NODE}", "--eviction=enforce")
    return lambda **changes: KubeParts(replace(settings, **changes))


@pytest.fixture
def start_kube(make_kube, volumes, tmp_path):
    """The same, with their loops running."""
    with Loops() as loops:

        def start(**changes):
            kube = make_kube(**changes)
            failures = Failures(volumes)
            kube.start(loops, volumes, None, volumes, Sampler(volumes, failures, PeaksFile(tmp_path)), failures)
            return kube

        yield start
