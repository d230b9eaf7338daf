"""Flags, their environment variables, and the checks of their values."""

import argparse
import os
import re
import socket
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import msgspec

from bulkhead.adoption import AdoptSettings, parse_headroom
from bulkhead.capacity.limits import Limits
from bulkhead.cli.settings import HelmRelease, Settings
from bulkhead.errors import InvalidRequest
from bulkhead.model import BLOCK, DEFAULT_DRIVER_NAME, Amount, FsType, RuntimePaths
from bulkhead.quantity import round_up
from bulkhead.volumes.kubelet_dir import KubeletDir
from bulkhead.volumes.request.attributes import SMALLEST_SIZE, adopted_attributes, too_small
from bulkhead.volumes.request.values import parse_quantity, parse_share, refusal

_STANDALONE_DATA_DIR = Path("/var/lib/bulkhead")
_USUAL_KUBELET_DIR = Path("/var/lib/kubelet")


@dataclass(frozen=True, slots=True)
class Flag:
    name: str
    metavar: str
    parse: Callable[[str, str], object]  # given where the value came from, and the value
    help: str
    default: str = ""

    @property
    def attribute(self) -> str:
        return self.name.replace("-", "_")


def _path(key: str, value: str) -> Path:
    return Path(os.path.abspath(value))


def _amount(key: str, value: str) -> Amount:
    if not value.endswith("%"):
        return parse_quantity(key, value)
    if (share := parse_share(value)) is None:
        raise refusal(key, value, "is not a share from 0% to 100%; write one such as 50%, or a quantity such as 100Gi")
    return share


def _largest_size(key: str, value: str) -> int:
    if (size := parse_quantity(key, value)) < BLOCK:
        raise refusal(key, value, "would refuse every volume; write a quantity such as 100Gi, or leave it unset")
    return size


def _default_size(key: str, value: str) -> int:
    if (size := parse_quantity(key, value)) < SMALLEST_SIZE[FsType.EXT4]:
        raise refusal(key, value, too_small(FsType.EXT4))
    return round_up(size)


def _endpoint(key: str, value: str) -> Path:
    if not re.fullmatch(r"unix://[^%?#]+", value):
        raise refusal(key, value, "is not a unix socket; write one such as unix:///run/bulkhead/csi.sock")
    return _path(key, value.removeprefix("unix://"))


def _address(key: str, value: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?:\[([0-9A-Fa-f:.]+)\]|([^:]*)):([0-9]{1,5})", value)
    if not match or not 0 < int(match[3]) < 2**16:
        raise refusal(key, value, "is not HOST:PORT; write one such as 127.0.0.1:9809, or :9809 for every address")
    return match[1] or match[2], int(match[3])


def _matching(pattern: str, expected: str) -> Callable[[str, str], str]:
    def parse(key: str, value: str) -> str:
        if not re.fullmatch(pattern, value):
            raise refusal(key, value, f"is not allowed; write {expected}")
        return value

    return parse


def _adopt_settings(key: str, value: str) -> AdoptSettings:
    try:
        settings = msgspec.json.decode(value, type=AdoptSettings)
    except msgspec.DecodeError as error:
        raise refusal(key, value, f'is malformed ({error}); write such as {{"defaultSize": "10Gi"}}') from None
    _default_size(f"defaultSize in {key}", settings.default_size)
    if parse_headroom(settings.headroom) is None:
        raise refusal(f"headroom in {key}", settings.headroom, "is malformed; write such as 50%, 1Gi or 0")
    adopted_attributes(settings.attributes)
    return settings


def _helm_release(key: str, value: str) -> HelmRelease:
    if not (match := re.fullmatch(r"([a-z0-9-]+)/([a-z0-9.-]+)/([0-9]{1,9})", value)):
        raise refusal(key, value, "is not NAMESPACE/NAME/REVISION; write one such as kube-system/bulkhead/1")
    return HelmRelease(match[1], match[2], int(match[3]))


def _switch(key: str, value: str) -> bool:
    return _matching("true|false", "true or false")(key, value.lower()) == "true"


_driver_name = _matching(r"[a-z0-9]([a-z0-9.-]{0,61}[a-z0-9])?", "a lower-case domain name of at most 63 characters")

PLACES = (
    Flag(
        "data-dir", "DIR", _path, f"records and images (default: <kubelet dir>/bulkhead, else {_STANDALONE_DATA_DIR})"
    ),
    Flag("kubelet-dir", "DIR", _path, "kubelet's --root-dir; unset means standalone"),
    Flag("pods-cgroup", "DIR", _path, "the cgroup above all pods, for limits on I/O (default: kubelet's kubepods)"),
)
LIMITS = (
    Flag("disk-budget", "Q|N%", _amount, "most that all Disk volumes may be charged together", "50%"),
    Flag("memory-budget", "Q|N%", _amount, "most that all Memory claims may hold together", "25%"),
    Flag("min-free", "Q|N%", _amount, "refuse a volume that would leave less of the disk free", "16%"),
    Flag("adopt-min-free", "Q|N%", _amount, "the same for adopted emptyDirs (default: 5%, or --min-free if lower)"),
    Flag("max-volume-size", "Q", _largest_size, "largest single volume"),
    Flag("default-disk-size", "Q", _default_size, "for a Disk volume with no size"),
    Flag("allow-unreserved", "", _switch, 'accept volumes with reserve: "false"', "false"),
    Flag("set-aside", "Q|N%", _amount, "hold this much of the disk for volumes in advance", "0"),
    Flag("allow-growth", "", _switch, "grow live volumes", "false"),
)
SERVICE = (
    Flag("endpoint", "unix://PATH", _endpoint, "CSI socket (default: <kubelet dir>/plugins/<driver name>/csi.sock)"),
    Flag(
        "node-id",
        "NAME",
        _matching(r"[!-~]{1,256}", "the node's name"),
        "the node's name",
        socket.gethostname().lower(),
    ),
    Flag("driver-name", "NAME", _driver_name, "another name, for a second instance", DEFAULT_DRIVER_NAME),
    Flag("metrics-address", "HOST:PORT", _address, "serve /metrics, /volumes and /healthz"),
    Flag("kubeconfig", "FILE", _path, "API access; inside a pod the service account is used"),
    Flag("eviction", "MODE", _matching("enforce|warn|off", "enforce, warn or off"), "enforce, warn or off", "warn"),
    Flag("kubelet-ca-file", "FILE", _path, "who signed kubelet's certificate, if not the cluster's CA"),
    Flag("kubelet-insecure-tls", "", _switch, "do not verify kubelet's certificate", "false"),
    Flag(
        "kubelet-threshold", "Q|N%", _amount, "free space at which kubelet evicts, for the series (default: kubelet's)"
    ),
    Flag("watch-emptydirs", "", _switch, "report the usage of plain emptyDirs too", "false"),
    Flag("adopt-settings", "JSON", _adopt_settings, "the chart's value adopt, for the ceilings of emptyDirs", "{}"),
    Flag("bound-layers", "", _switch, "bound the writable layers of containers in whole-pod namespaces", "false"),
    Flag("nri-socket", "FILE", _path, "the runtime's socket for NRI plugins", "/var/run/nri/nri.sock"),
    Flag("containerd-socket", "FILE", _path, "containerd's own socket", "/run/containerd/containerd.sock"),
    Flag("containerd-root", "DIR", _path, "the `root` in containerd's configuration", "/var/lib/containerd"),
    Flag("advertise-capacity", "", _switch, "publish the extended resource <driver name>/disk", "false"),
    Flag("remove-startup-taint", "", _switch, "remove <driver name>/agent-not-ready from the node when ready", "false"),
    Flag("controller", "", _switch, "also serve the node-local Controller service", "false"),
    Flag(
        "log-level",
        "LEVEL",
        _matching("debug|info|warning|error", "debug, info, warning or error"),
        "debug, info, warning or error",
        "info",
    ),
)
_ONLY_FOR_SERVE = ("endpoint", "metrics-address", "kubelet-threshold", "adopt-settings", "log-level")
# Those of SERVICE that say how the driver reaches the cluster, and what it does there.
CLUSTER = tuple(flag for flag in SERVICE if flag.name not in _ONLY_FOR_SERVE)
UNINSTALL = (
    *(flag for flag in SERVICE if flag.name in ("driver-name", "kubeconfig")),
    Flag("helm-release", "NAMESPACE/NAME/REVISION", _helm_release, "after a refusal, undo its status `uninstalling`"),
)


def add_flags(parser: argparse.ArgumentParser, flags: Sequence[Flag]) -> None:
    parser.set_defaults(flags=flags)
    for flag in flags:
        if flag.parse is _switch:
            parser.add_argument(f"--{flag.name}", nargs="?", const="true", metavar="true|false", help=flag.help)
        else:
            text = f"{flag.help} (default: {flag.default})" if flag.default else flag.help
            parser.add_argument(f"--{flag.name}", metavar=flag.metavar, help=text.replace("%", "%%"))


def read_settings(arguments: argparse.Namespace, environment: Mapping[str, str]) -> Settings:
    return _settings_from(vars(arguments) | read_flags(arguments, environment))


def read_flags(arguments: argparse.Namespace, environment: Mapping[str, str]) -> dict[str, Any]:
    """The value of each flag of the command: from the command line, else the environment, else the default."""
    values = {}
    for flag in arguments.flags:
        variables = [f"BULKHEAD_{flag.attribute.upper()}", *(["CSI_ENDPOINT"] if flag.name == "endpoint" else [])]
        sources = [
            (f"--{flag.name}", getattr(arguments, flag.attribute) or ""),
            *((variable, environment.get(variable, "")) for variable in variables),
            (f"the default of --{flag.name}", flag.default),
        ]
        parsed = (flag.parse(source, text.strip()) for source, text in sources if text.strip())
        values[flag.attribute] = next(parsed, None)
    return values


def _settings_from(given: dict[str, Any]) -> Settings:
    """Fill in the defaults that follow from other flags, and check the flags against each other."""
    flags = (*PLACES, *LIMITS, *SERVICE, *UNINSTALL)
    defaults = {flag.attribute: flag.parse(flag.name, flag.default) if flag.default else None for flag in flags}
    values: dict[str, Any] = defaults | given
    limits = Limits(**{field.name: values[field.name] for field in fields(Limits)})
    if limits.max_volume_size and (limits.default_disk_size or 0) > limits.max_volume_size:
        raise InvalidRequest(
            "--default-disk-size, rounded up to 4Ki, is above --max-volume-size; lower the one or raise the other"
        )
    kubelet_dir = values["kubelet_dir"]
    if values["remove_startup_taint"] and not kubelet_dir:
        raise InvalidRequest("--remove-startup-taint waits for kubelet to register the driver; set --kubelet-dir")
    plugin_dir = (kubelet_dir or _USUAL_KUBELET_DIR) / "plugins" / values["driver_name"]
    runtime = RuntimePaths(values["nri_socket"], values["containerd_socket"], values["containerd_root"])
    values |= {
        "runtime": runtime if values["bound_layers"] else None,
        "kubelet": KubeletDir(kubelet_dir) if kubelet_dir else None,
        "data_dir": values["data_dir"] or (kubelet_dir / "bulkhead" if kubelet_dir else _STANDALONE_DATA_DIR),
        "endpoint": values["endpoint"] or plugin_dir / "csi.sock",
        "limits": limits,
        "output": values.get("output") or "table",
    }
    return Settings(**{field.name: values[field.name] for field in fields(Settings)})
