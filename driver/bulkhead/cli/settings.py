"""Every setting of every command, checked and typed."""

from dataclasses import dataclass
from pathlib import Path

from bulkhead.volumes.budget import Limits
from bulkhead.volumes.kubelet_dir import KubeletDir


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
    advertise_capacity: bool
    controller: bool
    log_level: str
    output: str
