"""Whether a command can reach the Kubernetes API, and with which options."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from bulkhead.cli.settings import Settings
from bulkhead.errors import InvalidRequest

if TYPE_CHECKING:
    from bulkhead.cluster.agent import ClusterOptions

WITHOUT_API = "Memory volumes need a size, and there are no events or evictions"

_SERVICE_ACCOUNT_TOKEN = Path("/var/run/secrets/kubernetes.io/serviceaccount/token")


def cluster_options(settings: Settings) -> "ClusterOptions | None":
    """None without API access. Raises if a setting needs it."""
    in_pod = "KUBERNETES_SERVICE_HOST" in os.environ and _SERVICE_ACCOUNT_TOKEN.exists()
    if not (settings.kubeconfig or in_pod):
        if settings.advertise_capacity or settings.eviction == "enforce":
            raise InvalidRequest(
                "--advertise-capacity and --eviction enforce need the API; set --kubeconfig, or run in a pod"
            )
        if settings.watch_emptydirs:
            raise InvalidRequest("--watch-emptydirs needs the API; set --kubeconfig, or run in a pod")
        return None
    from bulkhead.cluster.agent import ClusterOptions  # costs time and memory, so only when needed

    return ClusterOptions(
        node_name=settings.node_id,
        driver_name=settings.driver_name,
        kubeconfig=settings.kubeconfig,
        eviction=settings.eviction,
        advertise_capacity=settings.advertise_capacity,
        kubelet_insecure_tls=settings.kubelet_insecure_tls,
        kubelet_ca_file=settings.kubelet_ca_file,
        watch_emptydirs=settings.watch_emptydirs,
        allow_growth=settings.limits.allow_growth,
    )
