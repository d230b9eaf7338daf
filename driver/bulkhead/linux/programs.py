"""Running mkfs and fsck: no shell, a fixed environment and a time limit."""

import contextlib
import functools
import os
import select
import shutil
import signal
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from bulkhead.errors import NotPossible, Unavailable
from bulkhead.linux.files import closing

_MOST_OUTPUT = 64 * 1024


@dataclass(frozen=True, slots=True)
class Outcome:
    status: int
    output: str

    def __str__(self) -> str:
        lines = [line.strip() for line in self.output.splitlines() if line.strip()]
        return f"exit status {self.status}: {'; '.join(lines[:3])[:300]}"


@functools.cache
def locate(program: str, package: str) -> str:
    path = shutil.which(program, path=os.environ.get("PATH", os.defpath) + ":/usr/sbin:/sbin")
    if path is None:
        raise NotPossible(f"{program} is not installed where the driver runs; install {package}")
    return path


def run(command: Sequence[str], *, timeout: float, on_file: int | None = None, env: Mapping[str, str] = {}) -> Outcome:
    """Run `command`, with `on_file` as its last argument.

    The file goes by descriptor, so that a program that outlives the driver cannot reach a successor of the same name.
    """
    files = [] if on_file is None else [on_file]
    with closing(os.memfd_create("output")) as output:
        process = subprocess.Popen(
            [*command, *(f"/proc/self/fd/{fd}" for fd in files)],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            pass_fds=files,
            env={"LC_ALL": "C", "PATH": os.defpath, **env},
            start_new_session=True,
        )
        try:
            if _ends_within(process.pid, timeout):
                return Outcome(process.wait(), os.pread(output, _MOST_OUTPUT, 0).decode(errors="replace"))
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
                # One that is stuck in the kernel cannot die yet. `subprocess` reaps it later.
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(1)
    name = os.path.basename(command[0])
    raise Unavailable(f"{name} did not finish in {timeout:g} s; check the health of the node's disk")


def _ends_within(pid: int, timeout: float) -> bool:
    """`Popen.wait` polls when it has a timeout, and so notices late."""
    with closing(os.pidfd_open(pid)) as handle:
        poller = select.poll()
        poller.register(handle, select.POLLIN)
        return bool(poller.poll(timeout * 1000))
