"""Locking a mount's flags, so that no remount of it or of a bind of it can clear them.

No system call does that. But the kernel locks the flags of every mount that it copies out of a mount namespace that
belongs to another user namespace, and a clone of such a copy keeps the lock wherever it is attached.
"""

import os
import subprocess
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from pathlib import Path

from bulkhead.errors import NotPossible
from bulkhead.linux import mounts, programs, syscalls
from bulkhead.linux.files import closing, pinned_directory

_CLONE_FS = 0x200
_PLACE = Path("/mount")


class FlagLock:
    """Owns an empty mount namespace of another user namespace, and the one thread that lives in it."""

    def __init__(self) -> None:
        self.failure: str | None = None  # why this node cannot lock flags
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="flag lock")
        self._namespace = -1
        try:
            self._namespace = _foreign_namespace()
            self._thread.submit(self._enter_and_empty).result()
        except (NotPossible, OSError) as error:
            self.failure = str(error)
            # The namespace may still have a copy of every mount, which would keep the volumes alive.
            self._thread.shutdown()
            if self._namespace >= 0:
                os.close(self._namespace)

    def locked(self, mount: int, new_flags: Collection[str] | None = None) -> AbstractContextManager[int]:
        """A detached, locked copy of a detached mount, which cannot be attached itself afterwards.

        `new_flags` are set after the lock, so those among them that the mount lacked can still be cleared.
        """
        return closing(self._thread.submit(self._locked_copy, mount, new_flags).result())

    def _enter_and_empty(self) -> None:
        syscalls.call("unshare", _CLONE_FS)  # so that only this thread moves
        syscalls.call("setns", self._namespace, mounts.CLONE_NEWNS)
        mounts.replace_all_with_tmpfs()
        _PLACE.mkdir()

    def _locked_copy(self, mount: int, new_flags: Collection[str] | None) -> int:
        mounts.attach(mount, _PLACE)
        try:
            syscalls.call("unshare", mounts.CLONE_NEWNS)
            if new_flags is not None:
                mounts.set_flags(_PLACE, new_flags)
            with pinned_directory(_PLACE) as copy, mounts.clone(copy) as clone:
                return os.dup(clone)
        finally:
            syscalls.call("setns", self._namespace, mounts.CLONE_NEWNS)
            mounts.detach(_PLACE)


def _foreign_namespace() -> int:
    """A process with threads cannot make a user namespace, so a child does. It ends when its input closes."""
    command = [programs.locate("unshare", "util-linux"), "--user", "--mount", "--propagation=unchanged"]
    pipe, environment = subprocess.PIPE, {"LC_ALL": "C", "PATH": os.defpath}
    with subprocess.Popen(
        [*command, "cat", "/proc/self/comm", "-"], stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, env=environment
    ) as child:
        assert child.stdout
        if (answer := child.stdout.readline().decode(errors="replace").strip()) != "cat":
            raise NotPossible(
                f"no user namespace can be made ({answer}); set the sysctl user.max_user_namespaces above 0 on the "
                "node, and restart the driver"
            )
        return os.open(f"/proc/{child.pid}/ns/mnt", os.O_RDONLY)
