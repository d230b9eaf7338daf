"""`bulkhead demo`: the real driver and real mounts, in a mount namespace that ends with the command."""

import errno
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from bulkhead.cli.settings import Settings
from bulkhead.cli.volumes import usage_bar
from bulkhead.errors import NotPossible, Unavailable
from bulkhead.linux import mounts
from bulkhead.linux.files import opened
from bulkhead.model import BLOCK, MIB, Medium
from bulkhead.quantity import format_bytes
from bulkhead.rpc.client import CallFailed, Client
from bulkhead.volumes.request.values import SIZE_IN_BYTES

_SIZE = 64 * MIB
_DISK_NEEDS = "Disk needs root, for a loop device, and mkfs.ext4: try `sudo make demo` or `sudo bulkhead demo`."


def execute(settings: Settings) -> int:
    try:
        privileged = mounts.enter_private_namespace()
    except OSError as error:
        raise NotPossible(f"the demo needs root or unprivileged user namespaces ({error}); run it with sudo") from None
    with ExitStack() as stack:
        # In memory, so that neither a full disk nor a long $TMPDIR is in the way of the socket.
        work = stack.enter_context(_in_memory())
        data_dir = stack.enter_context(_roomy_directory(work))
        client = stack.enter_context(_driver(work, data_dir))
        print(f"Started the driver in a private mount namespace, with its data in {data_dir}.")
        _show(client, Medium.MEMORY, work / "memory")
        if privileged:
            _show(client, Medium.DISK, work / "disk")
        else:
            print(f"\n{_DISK_NEEDS}")
    print("\nStopped the driver and cleaned up.")
    return 0


def _show(client: Client, medium: Medium, target: Path) -> None:
    print(f'\n{medium}: {SIZE_IN_BYTES}: "{_SIZE}"')
    try:
        client.publish(target.name, target, {SIZE_IN_BYTES: str(_SIZE), "medium": medium})
    except CallFailed as failure:
        raise Unavailable(f"the driver refused: {failure.details()}") from None
    try:
        _print_usage(client, "published", target)
        print(f"  {'wrote':<10}{_fill(target / 'runaway')} bytes, then: {os.strerror(errno.ENOSPC)}")
        _print_usage(client, "reported", target)
    finally:
        client.unpublish(target.name, target)


def _print_usage(client: Client, caption: str, target: Path) -> None:
    space, inodes = client.stats(target.name, target).usage
    figures = f"{format_bytes(space.used)} of {format_bytes(space.total)}, {inodes.used} of {inodes.total} inodes"
    print(f"  {caption:<10}{usage_bar(space.used, space.total)}  {figures}")


def _fill(path: Path) -> int:
    written = 0
    with opened(path, os.O_WRONLY | os.O_CREAT) as file:
        try:
            while written <= _SIZE:
                written += os.write(file, bytes(BLOCK))
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
            return written
    raise NotPossible(f"the volume took {written} bytes, which is more than its size; report this as a bug")


@contextmanager
def _in_memory() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(
        prefix="bulkhead-", dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    ) as name:
        with mounts.detached("tmpfs", {"size": str(4 * _SIZE), "mode": "700"}, ["nosuid", "nodev"]) as mount:
            mounts.attach(mount, Path(name))
        try:
            yield Path(name)
        finally:
            mounts.detach_tree(Path(name))


@contextmanager
def _roomy_directory(fallback: Path) -> Iterator[Path]:
    parent = os.environ.get("TMPDIR", "/var/tmp")
    if os.access(parent, os.W_OK) and shutil.disk_usage(parent).free > 4 * _SIZE:
        with tempfile.TemporaryDirectory(prefix="bulkhead-", dir=parent) as name:
            yield Path(name)
    else:
        yield fallback / "data"


@contextmanager
def _driver(work: Path, data_dir: Path) -> Iterator[Client]:
    socket = work / "csi.sock"
    flags = [f"--endpoint=unix://{socket}", f"--data-dir={data_dir}", "--disk-budget=100%", "--min-free=0"]
    # The demo must not pick up the settings, or the cluster, of a real installation.
    environment = {key: value for key, value in os.environ.items() if not key.startswith(("BULKHEAD_", "KUBERNETES_"))}
    command = [sys.executable, "-m", "bulkhead", "serve", *flags]
    # In a session of its own, so that Ctrl-C leaves it up for the unpublish.
    with subprocess.Popen(
        command, env=environment, stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        try:
            _wait_until_serving(process)
            with closing(Client(socket)) as client:
                yield client
        finally:
            process.terminate()
            process.communicate()


def _wait_until_serving(process: "subprocess.Popen[str]") -> None:
    said = ""
    for line in process.stderr or ():
        if " serves " in line:
            return
        said = line
    raise Unavailable(f"the driver did not start: {said.strip()}")
