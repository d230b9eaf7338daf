"""HTTP clients for the API server and kubelet, with the driver's credentials.

lightkube reads the kubeconfig. Its client is not used: that decodes whole lists, so that one odd pod fails them all,
and its watches neither time out nor report a gap.
"""

import base64
import logging
import socket
import ssl
import tempfile
from pathlib import Path

import httpx2 as httpx
from lightkube import KubeConfig, SingleConfig

from bulkhead import __version__
from bulkhead.errors import NotPossible
from bulkhead.kube.client.credentials import credentials

# A watch only reads, so it would not notice for a minute that the other end dropped the connection during an outage.
_KEEPALIVE = (
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    (socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 10),
    (socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 5),
    (socket.IPPROTO_TCP, socket.TCP_KEEPCNT, 3),
)


def load_config(kubeconfig: Path | None) -> SingleConfig:
    """The current context of `kubeconfig`, or the pod's service account."""
    try:
        config = (KubeConfig.from_file(kubeconfig) if kubeconfig else KubeConfig.from_service_account()).get()
    except Exception as error:  # lightkube passes on whatever a malformed file makes Python raise
        raise _unusable(kubeconfig, error) from error
    assert config is not None
    return config


def api_client(config: SingleConfig) -> httpx.Client:
    try:
        trust = _trust_in_the_clusters_ca(config) or _default_trust(verify=not config.cluster.insecure)
        return _client(config, config.cluster.server, trust)
    except Exception as error:
        raise _unusable(config.fname, error) from error


def kubelet_client(config: SingleConfig, ca_file: Path | None, *, insecure: bool) -> httpx.Client:
    """Trusts the cluster's CA unless told otherwise. A kubeconfig's own opt-out does not extend to kubelet."""
    if ca_file is None:
        trust = None if insecure else _trust_in_the_clusters_ca(config)
        return _client(config, "", trust or _default_trust(verify=not insecure))
    if insecure:
        raise NotPossible("--kubelet-ca-file and --kubelet-insecure-tls contradict each other; keep one")
    try:
        return _client(config, "", ssl.create_default_context(cafile=ca_file))
    except OSError as error:
        raise NotPossible(f"cannot use {ca_file} ({error}); give --kubelet-ca-file a PEM certificate") from error


def _client(config: SingleConfig, server: str, tls: ssl.SSLContext) -> httpx.Client:
    logging.getLogger(httpx.__name__).setLevel(logging.WARNING)  # it logs each request at INFO
    _trust_as_go_does(tls)
    if (user := config.user) and (user.client_cert or user.client_cert_data):
        with tempfile.NamedTemporaryFile() as chain:  # `ssl` takes a key only from a file
            chain.write(_pem(config, user.client_cert_data, user.client_cert) + b"\n")
            chain.write(_pem(config, user.client_key_data, user.client_key))
            chain.flush()
            tls.load_cert_chain(chain.name)
    limits = httpx.Limits(max_connections=32, max_keepalive_connections=4, keepalive_expiry=75)
    return httpx.Client(
        base_url=server,
        transport=httpx.HTTPTransport(verify=tls, limits=limits, socket_options=_KEEPALIVE),
        auth=credentials(config),
        headers={"User-Agent": f"bulkhead/{__version__}", "Accept": "application/json"},
        trust_env=False,  # a proxy meant for the internet cannot reach the node or the cluster's Service
    )


def _trust_in_the_clusters_ca(config: SingleConfig) -> ssl.SSLContext | None:
    cluster = config.cluster
    if cluster.certificate_auth:
        return ssl.create_default_context(cafile=config.abs_file(cluster.certificate_auth))
    if cluster.certificate_auth_data:
        return ssl.create_default_context(cadata=base64.b64decode(cluster.certificate_auth_data).decode())
    return None


def _default_trust(*, verify: bool) -> ssl.SSLContext:
    return httpx.create_ssl_context(verify=verify, trust_env=False)


def _pem(config: SingleConfig, data: str | None, file: str | None) -> bytes:
    """A kubeconfig gives each certificate or key in base64, or by its file. Empty if it does neither."""
    return base64.b64decode(data) if data else Path(config.abs_file(file)).read_bytes() if file else b""


def _trust_as_go_does(tls: ssl.SSLContext) -> None:
    """A cluster's certificates were only ever tried with Go's clients, so what those accept must pass here."""
    # Go ends a chain at any certificate that it was given, be that an intermediate authority or the server's own.
    tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    # On by default from Python 3.13.
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    # Go takes RSA keys from 1024 bits, and Python from 2048. The ciphers stay as they are.
    tls.set_ciphers(":".join([*(cipher["name"] for cipher in tls.get_ciphers()), "@SECLEVEL=1"]))


def _unusable(kubeconfig: Path | None, error: Exception) -> NotPossible:
    # Only the first line: a YAML error goes on to quote the file, which holds secrets.
    cause = f"{error} is missing" if isinstance(error, KeyError) else str(error).partition("\n")[0]
    if kubeconfig is None:
        return NotPossible(f"cannot use the service account ({cause}); mount its token in the pod, or set --kubeconfig")
    return NotPossible(f"cannot use the kubeconfig {kubeconfig} ({cause}); give --kubeconfig one that kubectl accepts")
