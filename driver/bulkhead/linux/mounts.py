"""Making and removing mounts.

A new mount starts detached: only its descriptor reaches it, and it vanishes if the process dies. It can be set up in
full before `attach` makes it appear in one step, so nobody ever sees a half-made one.
"""

import errno
import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

from bulkhead.linux import syscalls
from bulkhead.linux.files import closing, pinned_directory, write_setting

# Each flag's bit for fsmount(2) and for mount(2).
FLAGS = {
    "ro": (0x1, 0x1),
    "nosuid": (0x2, 0x2),
    "nodev": (0x4, 0x4),
    "noexec": (0x8, 0x8),
    "noatime": (0x10, 0x400),
    "nodiratime": (0x80, 0x800),
}
CLONE_NEWNS = 0x20000

_MS_REMOUNT, _MS_BIND, _MS_REC, _MS_PRIVATE, _MS_RELATIME = 0x20, 0x1000, 0x4000, 0x40000, 0x200000
_MS_SLAVE = 0x80000
_MNT_DETACH, _UMOUNT_NOFOLLOW = 0x2, 0x8
_CLOEXEC = 0x1
_FSCONFIG_SET_FLAG, _FSCONFIG_SET_STRING, _FSCONFIG_CMD_CREATE, _FSCONFIG_CMD_RECONFIGURE = 0, 1, 6, 7
_FSPICK_EMPTY_PATH = 0x8
_OPEN_TREE_CLONE, _AT_EMPTY_PATH = 0x1, 0x1000
_MOVE_MOUNT_EMPTY_PATHS = 0x4 | 0x40
_CLONE_NEWUSER = 0x10000000


@contextmanager
def detached(
    fs_type: str, options: Mapping[str, str | None], flags: Collection[str], *, if_known: Collection[str] = ()
) -> Iterator[int]:
    """A new mount. Options go to the kernel one by one, never as a joined string. None marks a bare option."""
    with closing(syscalls.call("fsopen", fs_type, _CLOEXEC)) as context:
        _set_options(context, options)
        for key in if_known:
            try:
                syscalls.call("fsconfig", context, _FSCONFIG_SET_FLAG, key, None, 0)
            except OSError as error:
                if error.errno != errno.EINVAL:
                    raise
        syscalls.call("fsconfig", context, _FSCONFIG_CMD_CREATE, None, None, 0)
        mount = syscalls.call("fsmount", context, _CLOEXEC, sum(FLAGS[flag][0] for flag in set(flags)))
    with closing(mount):
        yield mount


def reconfigure(root: int, options: Mapping[str, str | None]) -> None:
    """Change some options of a mounted file system, for all its mounts. The others stay."""
    with closing(syscalls.call("fspick", root, "", _CLOEXEC | _FSPICK_EMPTY_PATH)) as context:
        _set_options(context, options)
        syscalls.call("fsconfig", context, _FSCONFIG_CMD_RECONFIGURE, None, None, 0)


def is_supported(fs_type: str) -> bool:
    """Whether the kernel has a file system, or can load it."""
    try:
        os.close(syscalls.call("fsopen", fs_type, _CLOEXEC))
    except OSError as error:
        if error.errno != errno.ENODEV:
            raise
        return False
    return True


def clone(root: int) -> AbstractContextManager[int]:
    """A detached copy of a mount. It keeps the file system alive without making the original busy."""
    return closing(syscalls.call("open_tree", root, "", _OPEN_TREE_CLONE | _AT_EMPTY_PATH | os.O_CLOEXEC))


def attach(mount: int, path: Path) -> None:
    with pinned_directory(path) as target:
        syscalls.call("move_mount", mount, "", target, "", _MOVE_MOUNT_EMPTY_PATHS)


def set_flags(path: Path, flags: Collection[str]) -> None:
    """Give the mount at `path` exactly `flags`."""
    bits = sum(FLAGS[flag][1] for flag in set(flags))
    syscalls.call("mount", None, str(path), None, _MS_REMOUNT | _MS_BIND | _MS_RELATIME | bits, None)


def make_slave(path: Path) -> None:
    syscalls.call("mount", None, str(path), None, _MS_SLAVE, None)


@contextmanager
def clone_with_flags(source: int, flags: Collection[str], *, staging: Path) -> Iterator[int]:
    """A detached copy of a mount, with exactly `flags`.

    A remount does not propagate to other namespaces, so the flags are set on a copy that is attached at `staging`
    for a moment, and that is cloned. The copy is private, so what one user mounts below it stays its own.
    """
    with clone(source) as copy:
        attach(copy, staging)
    with ExitStack() as stack:
        try:
            syscalls.call("mount", None, str(staging), None, _MS_PRIVATE, None)
            set_flags(staging, flags)
            with pinned_directory(staging) as staged:
                copy = stack.enter_context(clone(staged))
        finally:
            detach(staging)
        yield copy


def bind(source: int, path: Path, flags: Collection[str], *, staging: Path) -> None:
    with clone_with_flags(source, flags, staging=staging) as copy:
        attach(copy, path)


def unmount(path: Path) -> None:
    syscalls.call("umount2", str(path), _UMOUNT_NOFOLLOW)


def detach(path: Path) -> None:
    """Unmount it even if it is in use."""
    syscalls.call("umount2", str(path), _MNT_DETACH | _UMOUNT_NOFOLLOW)


def detach_tree(path: Path) -> None:
    """Remove the mount at `path` and all mounts below it, without walking a path inside it."""
    # If the tree holds a recursive bind of a shared mount, unmounting it as it is would unmount the original's too.
    with pinned_directory(path) as root:
        syscalls.call("mount", None, f"/proc/self/fd/{root}", None, _MS_REC | _MS_PRIVATE, None)
    detach(path)


def replace_all_with_tmpfs() -> None:
    """Leave the caller's mount namespace nothing but an empty root."""
    syscalls.call("mount", None, "/", None, _MS_REC | _MS_PRIVATE, None)
    with detached("tmpfs", {}, ()) as root:
        attach(root, Path("/"))
        os.fchdir(root)
    syscalls.call("pivot_root", ".", ".")  # puts the old root on top of the new
    detach(Path("."))


def enter_private_namespace() -> bool:
    """Give this process mounts of its own. Returns False if that took a user namespace. Call it before any thread."""
    uid, gid = os.geteuid(), os.getegid()
    try:
        syscalls.call("unshare", CLONE_NEWNS)
        privileged = True
    except PermissionError:
        syscalls.call("unshare", _CLONE_NEWUSER | CLONE_NEWNS)
        write_setting("/proc/self/setgroups", "deny")
        write_setting("/proc/self/uid_map", f"0 {uid} 1")
        write_setting("/proc/self/gid_map", f"0 {gid} 1")
        privileged = False
    syscalls.call("mount", None, "/", None, _MS_REC | _MS_PRIVATE, None)
    return privileged


def _set_options(context: int, options: Mapping[str, str | None]) -> None:
    for key, value in options.items():
        syscalls.call("fsconfig", context, _FSCONFIG_SET_FLAG if value is None else _FSCONFIG_SET_STRING, key, value, 0)
