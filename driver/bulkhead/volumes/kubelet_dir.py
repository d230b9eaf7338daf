"""What kubelet's directory says: where a target may be, and which pods are gone."""

import hashlib
import itertools
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from bulkhead.errors import NotPossible
from bulkhead.volumes.propagation import require_propagation

WRONG_DIRECTORY_HINT = "set --kubelet-dir (chart value kubeletDir) to kubelet's --root-dir"
INLINE_PLUGIN, EMPTY_DIR_PLUGIN = "kubernetes.io~csi", "kubernetes.io~empty-dir"


@dataclass(frozen=True, slots=True)
class KubeletDir:
    path: Path

    @property
    def pods(self) -> Path:
        return self.path / "pods"

    @property
    def registry(self) -> Path:
        return self.path / "plugins_registry"

    def verify(self) -> None:
        for directory in (self.pods, self.registry):
            if not directory.is_dir():
                raise NotPossible(
                    f"{directory} is missing, so kubelet does not use {self.path}; {WRONG_DIRECTORY_HINT}"
                )
        require_propagation(self.pods)

    def own_pod(self) -> Path | None:
        """The directory of the pod that this process runs in, or None if it runs in no pod of this kubelet."""
        for hosts in self.pods.glob("*/etc-hosts"):
            with suppress(FileNotFoundError):
                if hosts.samefile("/etc/hosts"):
                    return hosts.parent
        return None

    def is_on_the_disk_of(self, path: Path) -> bool:
        try:
            return self.path.stat().st_dev == path.stat().st_dev
        except OSError:  # `verify` and the health check report either
            return False

    def pod_is_gone(self, target: Path) -> bool:
        """False wherever there is doubt, such as for a target that was made under another kubelet directory."""
        pods = self.pods.parts
        if target.parts[:-1][: len(pods)] != pods:
            return False
        try:
            os.lstat(os.path.join(*target.parts[: len(pods) + 1]))
        except FileNotFoundError:
            return self.pods.is_dir()
        return False

    def inline_volume_ids(self) -> set[str] | None:
        """The id that each CSI volume and emptyDir of each pod would have, or None if the directory looks wrong."""
        if not self.pods.is_dir():
            return None
        ids = set()
        for uid, plugin in itertools.product(os.listdir(self.pods), (INLINE_PLUGIN, EMPTY_DIR_PLUGIN)):
            with suppress(FileNotFoundError, NotADirectoryError):
                ids |= {inline_volume_id(uid, name) for name in os.listdir(self.pods / uid / "volumes" / plugin)}
        return ids


def inline_volume_id(pod_uid: str, name: str) -> str:
    return "csi-" + hashlib.sha256(os.fsencode(pod_uid + name)).hexdigest()
