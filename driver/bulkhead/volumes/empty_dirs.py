"""Where kubelet keeps a pod's emptyDirs. Adoption rests on this layout, which is no API.

pods/<uid>/volumes/kubernetes.io~csi/<name>/mount               the target of an inline volume
pods/<uid>/volumes/kubernetes.io~empty-dir/<name>               an emptyDir
pods/<uid>/plugins/kubernetes.io~empty-dir/<name>/ready         made once that is set up, and deleted before it is
"""

import os
import re
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from bulkhead.errors import InvalidRequest, Unavailable
from bulkhead.volumes.kubelet_dir import EMPTY_DIR_PLUGIN, INLINE_PLUGIN, KubeletDir, inline_volume_id

PATIENCE = 2.0  # kubelet sets up a pod's volumes side by side

# The chart gives the driver's own pod this emptyDir, and mounts it here.
PROBE_NAME, PROBE_PATH = "layout-probe", Path("/run/layout-probe")

_NAME = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")


@dataclass(frozen=True, slots=True)
class EmptyDir:
    pod: Path  # its pod's directory
    name: str

    @classmethod
    def beside(cls, target: Path, name: str) -> "EmptyDir":
        """The one in the same pod as an inline volume's target."""
        if not _NAME.fullmatch(name):
            raise InvalidRequest("an emptyDir of the pod has a name that Kubernetes does not allow; replace the pod")
        return cls(target.parents[3], name)

    @classmethod
    def at(cls, path: Path) -> "EmptyDir":
        return cls(path.parents[2], path.name)

    @property
    def path(self) -> Path:
        return self.pod / "volumes" / EMPTY_DIR_PLUGIN / self.name

    @property
    def volume_id(self) -> str:
        """Of the volume that covers it. A pod's volumes differ in name, so kubelet gives no other that id."""
        return inline_volume_id(self.pod.name, self.name)

    def is_set_up(self) -> bool:
        """False before kubelet has finished making it, and from when kubelet begins to delete it."""
        try:
            os.lstat(self.pod / "plugins" / EMPTY_DIR_PLUGIN / self.name / "ready")
        except FileNotFoundError:
            return False
        return True

    def wait_until_made(self) -> None:
        deadline = time.monotonic() + PATIENCE
        while not (self.is_set_up() and self.path.is_dir()):
            if time.monotonic() > deadline:
                raise Unavailable(f"kubelet has not set up {self.path}; if this lasts, run `bulkhead doctor` there")
            time.sleep(0.005)


def name_of(target: Path) -> str:
    """Kubelet names a volume only in its target. Empty for any other path."""
    return target.parent.name if len(target.parents) > 3 and target.parents[1].name == INLINE_PLUGIN else ""


def empty_dirs_beside(target: Path) -> list[EmptyDir]:
    pod = target.parents[3]
    with suppress(FileNotFoundError):
        return [EmptyDir(pod, name) for name in os.listdir(pod / "volumes" / EMPTY_DIR_PLUGIN)]
    return []


def can_check_layout() -> bool:
    return PROBE_PATH.is_dir()


def layout_fault(kubelet: KubeletDir) -> str | None:
    """Why no emptyDir could be adopted here, going by the one of the driver's own pod."""
    if not can_check_layout():
        return None
    for path in kubelet.pods.glob(f"*/volumes/{EMPTY_DIR_PLUGIN}/{PROBE_NAME}"):
        with suppress(FileNotFoundError):
            if path.samefile(PROBE_PATH) and EmptyDir.at(path).is_set_up():
                return None
    return (
        f"kubelet does not keep emptyDirs in {kubelet.pods} as adoption expects, so adopted pods cannot start; "
        "remove the adopt label from their namespaces, and report this with kubelet's version"
    )
