"""The directories at which volumes are published."""

import contextlib
import errno
import os
from collections.abc import Iterator
from pathlib import Path

from bulkhead.backends.own_mounts import is_mountpoint
from bulkhead.errors import InvalidRequest, NotPossible, Unavailable
from bulkhead.linux import mount_table
from bulkhead.linux.files import is_empty, opened, remove_tree
from bulkhead.volumes.kubelet_dir import WRONG_DIRECTORY_HINT, KubeletDir
from bulkhead.volumes.propagation import require_propagation


class Targets:
    """Owns the rules for where a volume may be published."""

    def __init__(self, kubelet: KubeletDir | None, data_dir: Path) -> None:
        self._kubelet = kubelet
        self._data_dir = data_dir

    def check_again(self, target: Path) -> None:
        """For a target that is on record. Never a final code: after one, kubelet may forget to unpublish."""
        try:
            self.check(target, must_be_empty=False)
        except (InvalidRequest, NotPossible) as error:
            raise Unavailable(str(error)) from error

    def check(self, target: Path, *, must_be_empty: bool = True) -> None:
        """Refuse a target at which a mount would not bound the pod, or would hide something."""
        if not self.accepts(target):
            raise self._outside(target)
        try:
            with opened(target.parent, os.O_PATH | os.O_DIRECTORY) as parent:
                resolved = Path(os.readlink(f"/proc/self/fd/{parent}"), target.name)
        except (FileNotFoundError, NotADirectoryError):
            # Kubelet makes it. Making it here would mount the volume where no pod looks.
            raise NotPossible(f"the driver cannot see the directory {target.parent}; {WRONG_DIRECTORY_HINT}") from None
        if resolved != target and not self._accepts(resolved, resolve=True):
            raise self._outside(target)
        if self._kubelet:
            require_propagation(target.parent)
        if os.path.lexists(target):
            if is_mountpoint(target):
                raise NotPossible(f"something else is mounted at {target}; unmount it, or use another target")
            if target.is_symlink() or not target.is_dir() or (must_be_empty and not is_empty(target)):
                raise NotPossible(f"{target} exists and is not an empty directory; remove it, or use another target")

    def accepts(self, target: Path) -> bool:
        return self._accepts(target, resolve=False)

    def _accepts(self, target: Path, *, resolve: bool) -> bool:
        def below(directory: Path) -> bool:
            return str(target).startswith(os.path.join(directory.resolve() if resolve else directory, ""))

        return (
            not below(self._data_dir) and target != self._data_dir and (not self._kubelet or below(self._kubelet.path))
        )

    def _outside(self, target: Path) -> InvalidRequest:
        if self._kubelet and self._data_dir not in (target, *target.parents):
            return InvalidRequest(f"target_path {target} is not below {self._kubelet.path}; {WRONG_DIRECTORY_HINT}")
        return InvalidRequest(f"target_path {target} is in the driver's data dir; use a path outside {self._data_dir}")


@contextlib.contextmanager
def made(target: Path) -> Iterator[None]:
    """Make the directory if it is missing, and in that case remove it again if the block fails."""
    try:
        os.mkdir(target, 0o750)
    except FileExistsError:
        yield
        return
    try:
        yield
    except BaseException:
        with contextlib.suppress(OSError):
            os.rmdir(target)
        raise


def remove(target: Path, *, with_contents: bool) -> None:
    """Remove a target that no longer has our mount. Somebody else's mount, file or symlink there is left alone.

    A target is empty when it is first published. So what is in it later, the pod wrote while the mount was missing,
    and kubelet would hold the pod for as long as that is there.
    """
    try:
        os.rmdir(target)
    except OSError as error:
        if error.errno == errno.ENOTEMPTY:
            inside = os.path.join(target.resolve(), "")
            if with_contents and not any(entry.path.startswith(inside) for entry in mount_table.entries()):
                remove_tree(target)
        elif error.errno not in (errno.ENOENT, errno.ENOTDIR) and not is_mountpoint(target):
            raise
