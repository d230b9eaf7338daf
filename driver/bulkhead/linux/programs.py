"""Running mkfs and fsck: no shell, a fixed environment and a time limit."""

import contextlib
import os
import shutil
import signal
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from bulkhead.errors import NotPossible, Unavailable


@dataclass(frozen=True, slots=True)
class Outcome:
    status: int
    output: str

    def __str__(self) -> str:
        lines = [line.strip() for line in self.output.splitlines() if line.strip()]
        return f"exit status {self.status}: {'; '.join(lines[:3])[:300]}"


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
    process = subprocess.Popen(
        [*command, *(f"/proc/self/fd/{fd}" for fd in files)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        pass_fds=files,
        env={"LC_ALL": "C", "PATH": os.defpath, **env},
        start_new_session=True,
    )
    try:
        output, _ = process.communicate(timeout=timeout)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        # One that is stuck in the kernel cannot die yet. `subprocess` reaps it later.
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=1)
        name = os.path.basename(command[0])
        raise Unavailable(f"{name} did not finish in {timeout:g} s; check the health of the node's disk") from None
    return Outcome(process.returncode, output.decode(errors="replace"))
