"""Every setting of every command, checked and typed."""

import os
from dataclasses import dataclass
from pathlib import Path

from bulkhead.adoption import AdoptSettings
from bulkhead.capacity.limits import Limits
from bulkhead.errors import InvalidRequest
from bulkhead.model import Amount, RuntimePaths
from bulkhead.volumes.kubelet_dir import KubeletDir

WITHOUT_API = "Memory volumes need a size, and there are no events or evictions"

_SERVICE_ACCOUNT_TOKEN = Path("/var/run/secrets/kubernetes.io/serviceaccount/token")


@dataclass(frozen=True, slots=True)
class HelmRelease:
    namespace: str
    name: str
    revision: int


@dataclass(frozen=True, slots=True)
class Settings:
    """`options.read_settings` makes it. A setting that a command has no flag for has its default."""

    data_dir: Path
    kubelet: KubeletDir | None  # None: standalone
    pods_cgroup: Path | None
    limits: Limits
    endpoint: Path
    node_id: str
    driver_name: str
    metrics_address: tuple[str, int] | None
    kubeconfig: Path | None
    eviction: str
    kubelet_ca_file: Path | None
    kubelet_insecure_tls: bool
    watch_emptydirs: bool
    adopt_settings: AdoptSettings
    runtime: RuntimePaths | None  # None: layers are not bounded
    advertise_capacity: bool
    remove_startup_taint: bool
    kubelet_threshold: Amount | None  # None: kubelet's defaults
    helm_release: HelmRelease | None
    controller: bool
    log_level: str
    output: str

    @property
    def reads_kubelets_summary(self) -> bool:
        return self.eviction != "off" or self.watch_emptydirs

    def is_on_kubelets_disk(self, path: Path) -> bool:
        return self.kubelet is not None and self.kubelet.is_on_the_disk_of(path)

    def has_api_access(self) -> bool:
        """Raises if there is none, and a setting needs it."""
        if self.kubeconfig or ("KUBERNETES_SERVICE_HOST" in os.environ and _SERVICE_ACCOUNT_TOKEN.exists()):
            return True
        if self.advertise_capacity or self.eviction == "enforce":
            raise InvalidRequest(
                "--advertise-capacity and --eviction enforce need the API; set --kubeconfig, or run in a pod"
            )
        if self.watch_emptydirs:
            raise InvalidRequest("--watch-emptydirs needs the API; set --kubeconfig, or run in a pod")
        if self.runtime:
            raise InvalidRequest("--bound-layers needs the API; set --kubeconfig, or run in a pod")
        if self.remove_startup_taint:
            raise InvalidRequest("--remove-startup-taint needs the API; set --kubeconfig, or run in a pod")
        return False
