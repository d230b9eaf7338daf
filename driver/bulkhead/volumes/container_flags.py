"""Keeping a volume's mount flags in force inside its containers.

The runtime binds the volume into a container, and kubelet binds a `subPath` of it. Each may then remount its bind with
no flags. Locked flags survive that, but older programs give up when they meet them:

- runc 1.2 and later clears the flags of every mount, and keeps those that are locked.
- runc 1.1 clears them only for a read-only mount, and fails to start that container if they are locked.
- Kubelet before 1.33 clears them for a `subPath`, and fails to start that container if they are locked.

So `noexec`, which somebody has to ask for, is always locked. `nosuid` and `nodev` are the defaults, and are locked only
where that cannot stop a container.
"""

import logging
import os
import re
from contextlib import nullcontext, suppress
from pathlib import Path

from bulkhead.errors import BulkheadError, NotPossible
from bulkhead.linux import mount_table, mounts, programs
from bulkhead.linux.flag_lock import FlagLock
from bulkhead.model import Publication, Spec
from bulkhead.volumes.cluster import Cluster
from bulkhead.volumes.request.mount_flags import flags_for

log = logging.getLogger(__name__)

_OLDEST_RUNC, _OLDEST_KUBELET = (1, 2), (1, 33)
_VERSION_FILE = "kubelet-version"
_API_PATIENCE = 3.0
_SHARED_MEMORY = Path("/dev/shm")


class ContainerFlags:
    """Owns the decision to lock a mount's flags, and the note of kubelet's version that it needs after a reboot."""

    def __init__(self, data_dir: Path, cluster: Cluster | None) -> None:
        self._cluster = cluster
        self._lock = FlagLock()
        self._has_old_runc = _has_old_runc()
        self._version_file = data_dir / _VERSION_FILE
        self._version: tuple[int, int] | None = None
        self._has_waited = False
        self._logged: set[str] = set()
        with suppress(OSError):
            self._version = _version_in(self._version_file.read_text(errors="replace"))

    def check(self, spec: Spec, publication: Publication) -> None:
        """Refuse a new publication whose containers would lose a flag that was asked for."""
        if (flag := self._needs_lock(spec, publication)) and self._lock.failure:
            raise NotPossible(f"{flag} would not hold in the container, since {self._lock.failure}; or remove {flag}")

    def attach(self, mount: int, path: Path, spec: Spec, publication: Publication) -> None:
        """Attach a detached mount that has the publication's flags."""
        with self._lock.locked(mount) if self._locks(spec, publication) else nullcontext(mount) as final:
            mounts.attach(final, path)

    def bind(self, source: int, path: Path, spec: Spec, publication: Publication, *, staging: Path) -> None:
        """Attach a copy of a claim's mount, with the publication's flags."""
        flags = flags_for(spec, publication)
        if not self._locks(spec, publication):
            mounts.bind(source, path, flags, staging=staging)
            return
        # A reader's mount can be the last that leads to a Memory claim, so it must be able to serve a writer.
        to_lock = flags - {"ro"} | set(publication.flags)
        with mounts.clone_with_flags(source, to_lock, staging=staging) as copy, self._lock.locked(copy, flags) as final:
            mounts.attach(final, path)

    def obstacle(self) -> str | None:
        """Where containers lose the default flags on this node, why, and the fix."""
        if self._has_old_runc:
            return "read-only mounts lose nosuid and nodev; upgrade the node's runc to 1.2 or later"
        if self._lock.failure:
            return f"containers lose nosuid and nodev, and noexec is refused, since {self._lock.failure}"
        self._follow_kubelet_version()
        if self._version is None and self._cluster:
            return "containers lose nosuid and nodev until the driver has read kubelet's version from the API"
        if self._version and self._version < _OLDEST_KUBELET:
            return "containers lose nosuid and nodev; upgrade the node's kubelet to 1.33 or later"
        return None

    def _locks(self, spec: Spec, publication: Publication) -> bool:
        asked = self._needs_lock(spec, publication)
        if not asked and flags_for(spec, publication).isdisjoint({"nosuid", "nodev"}):
            return False  # a lock would still fix its access-time flags, and keep a privileged pod from remounting it
        obstacle = self._lock.failure if asked else self.obstacle()
        if obstacle and obstacle not in self._logged:
            self._logged.add(obstacle)
            log.info("Cannot lock the flags of volumes' mounts: %s", obstacle)
        return not obstacle

    def _needs_lock(self, spec: Spec, publication: Publication) -> str | None:
        if "noexec" in flags_for(spec, publication):
            return "noexec"
        # Kubelet tells the runtime of `readOnly`, but not of this mount option.
        return "ro" if "ro" in publication.flags and not self._has_old_runc else None

    def _follow_kubelet_version(self) -> None:
        if self._cluster is None:
            return
        version = self._cluster.kubelet_version(0 if self._version or self._has_waited else _API_PATIENCE)
        self._has_waited = True
        if version and version != self._version:
            self._version = version
            with suppress(OSError):  # a full disk must not keep a pod from starting
                self._version_file.write_text("{}.{}\n".format(*version))


def _has_old_runc() -> bool:
    """Kubernetes does not tell. But the runtime that starts the pods has also started the driver's own container."""
    with suppress(OSError, BulkheadError):
        # It mounts a pod's shared memory with nosuid, and binds that into each container as it does a volume.
        if mount_table.entry_under(_SHARED_MEMORY).source == "shm":
            return bool(os.statvfs(_SHARED_MEMORY).f_flag & os.ST_NOSUID)
        # This driver runs on the node itself.
        version = _version_in(programs.run([programs.locate("runc", "runc"), "--version"], timeout=10).output)
        return version is not None and version < _OLDEST_RUNC
    return False


def _version_in(text: str) -> tuple[int, int] | None:
    match = re.search(r"([0-9]{1,4})\.([0-9]{1,4})", text)
    return (int(match[1]), int(match[2])) if match else None
