"""Each way in which a kubeconfig can give its authority and its credentials."""

import base64
import json
from contextlib import closing

import pytest

from bulkhead.errors import NotPossible
from bulkhead.kube.client.api import Api
from bulkhead.kube.client.connection import api_client, load_config
from bulkhead.kube.client.node_cache import NodeCache
from bulkhead.kube.decoding import ApiFailure
from tests.support.api_server import Server
from tests.support.samples import DRIVER, NODE
from tests.support.stand_in import kubeconfig


@pytest.fixture
def connect(tmp_path, certificates):
    def connect(server, user, **cluster):
        cluster = cluster or {"certificate-authority": str(certificates["ca"])}
        config = kubeconfig(f"https://127.0.0.1:{server.server_port}", user, **cluster)
        (tmp_path / "config").write_text(json.dumps(config))
        return NodeCache(Api(api_client(load_config(tmp_path / "config"))), NODE, DRIVER)

    return connect


def inline(file):
    return base64.b64encode(file.read_bytes()).decode()


def plugin(script):
    return {"exec": {"apiVersion": "client.authentication.k8s.io/v1beta1", "command": "sh", "args": ["-c", script]}}


@pytest.mark.parametrize("form", ["files", "data"])
def test_a_client_certificate_and_the_authority_can_be_files_or_data(connect, certificates, form):
    suffix, value = ("-data", inline) if form == "data" else ("", str)
    certificate, authority = certificates["cluster"], {f"certificate-authority{suffix}": value(certificates["ca"])}
    key = certificate.with_suffix(".key")
    user = {f"client-certificate{suffix}": value(certificate), f"client-key{suffix}": value(key)}
    with closing(Server(certificate, client_ca=certificates["ca"])) as server:
        assert connect(server, user | {"token": server.token}, **authority).refresh().host_name == NODE
        with pytest.raises(ApiFailure):
            connect(server, {"token": server.token}, **authority).refresh()


def test_a_credential_plugin_is_run_once_and_again_when_its_token_is_refused(connect, server, tmp_path):
    user = plugin("""echo >>$DIR/runs; printf '{"status": {"token": "%s"}}' "$(cat $DIR/token)" """)
    user["exec"]["env"] = [{"name": "DIR", "value": str(tmp_path)}]
    node = connect(server, user)
    for runs, server.token in enumerate(["first", "second"], start=1):
        (tmp_path / "token").write_text(server.token)
        for _ in range(3):
            node.refresh()
        assert (tmp_path / "runs").read_text() == "\n" * runs


@pytest.mark.parametrize("script", ["exit 1 # secret", "echo secret", "echo {}"])
def test_a_credential_plugin_that_fails_is_named_without_its_secrets(connect, server, script):
    with pytest.raises(ApiFailure, match="credential plugin sh gave no token") as failure:
        connect(server, plugin(script)).refresh()
    assert "secret" not in str(failure.value)


def test_an_auth_provider_is_refused_at_once(connect, server):
    with pytest.raises(NotPossible, match="auth-provider is not supported"):
        connect(server, {"auth-provider": {"name": "oidc"}})
