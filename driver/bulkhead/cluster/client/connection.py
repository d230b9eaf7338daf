"""HTTP clients for the API server and kubelet, with the driver's credentials.

lightkube reads the kubeconfig and sets up TLS and authentication. Its typed calls are not used: they decode whole
pods, so that one odd pod fails a list, and their watches neither time out nor report a gap.
"""

import logging
import socket
import ssl
from collections.abc import Callable
from pathlib import Path

import httpx2 as httpx
import msgspec
from lightkube import KubeConfig, SingleConfig
from lightkube.config.client_adapter import user_auth, verify_cluster
from lightkube.config.models import Cluster, User

from bulkhead import __version__
from bulkhead.errors import NotPossible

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
        return _client(config, config.cluster)
    except Exception as error:
        raise _unusable(config.fname, error) from error


def kubelet_client(config: SingleConfig, ca_file: Path | None, *, insecure: bool) -> httpx.Client:
    """Trusts the cluster's CA unless told otherwise. A kubeconfig's own opt-out does not extend to kubelet."""
    if ca_file is None:
        trust = Cluster(insecure=True) if insecure else msgspec.structs.replace(config.cluster, insecure=False)
        return _client(config, msgspec.structs.replace(trust, server=""))
    if insecure:
        raise NotPossible("--kubelet-ca-file and --kubelet-insecure-tls contradict each other; keep one")
    try:
        return _client(config, Cluster(server="", certificate_auth=str(ca_file.absolute())))
    except OSError as error:
        raise NotPossible(f"cannot use {ca_file} ({error}); give --kubelet-ca-file a PEM certificate") from error


def _client(config: SingleConfig, cluster: Cluster) -> httpx.Client:
    logging.getLogger(httpx.__name__).setLevel(logging.WARNING)  # it logs each request at INFO
    user = config.user or User()
    tls = verify_cluster(cluster, user, config.abs_file, trust_env=False)
    _trust_as_go_does(tls)
    limits = httpx.Limits(max_connections=32, max_keepalive_connections=4, keepalive_expiry=75)
    return httpx.Client(
        base_url=cluster.server,
        transport=httpx.HTTPTransport(verify=tls, limits=limits, socket_options=_KEEPALIVE),
        auth=_token_from(Path(config.abs_file(user.token_file))) if user.token_file else user_auth(user),
        headers={"User-Agent": f"bulkhead/{__version__}", "Accept": "application/json"},
        trust_env=False,  # a proxy meant for the internet cannot reach the node or the cluster's Service
    )


def _trust_as_go_does(tls: ssl.SSLContext) -> None:
    """A cluster's certificates were only ever tried with Go's clients, so what those accept must pass here."""
    # Go ends a chain at any certificate that it was given, be that an intermediate authority or the server's own.
    tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    # On by default from Python 3.13.
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    # Go takes RSA keys from 1024 bits, and Python from 2048. The ciphers stay as they are.
    tls.set_ciphers(":".join([*(cipher["name"] for cipher in tls.get_ciphers()), "@SECLEVEL=1"]))


def _token_from(file: Path) -> Callable[[httpx.Request], httpx.Request]:
    """Reads the token for each request, because kubelet rotates it."""

    def authorize(request: httpx.Request) -> httpx.Request:
        request.headers["Authorization"] = f"Bearer {file.read_text().strip()}"
        return request

    file.read_text()  # a missing file is reported at start
    return authorize


def _unusable(kubeconfig: Path | None, error: Exception) -> NotPossible:
    # Only the first line: a YAML error goes on to quote the file, which holds secrets.
    cause = f"{error} is missing" if isinstance(error, KeyError) else str(error).partition("\n")[0]
    if kubeconfig is None:
        return NotPossible(f"cannot use the service account ({cause}); mount its token in the pod, or set --kubeconfig")
    return NotPossible(f"cannot use the kubeconfig {kubeconfig} ({cause}); give --kubeconfig one that kubectl accepts")
