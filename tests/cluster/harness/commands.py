"""Running programs, and waiting for what they report."""

import shlex
import subprocess

from tests.support.waiting import wait_until

SLOWNESS = 1  # multiplies every time limit; the tests with an emulated node raise it


class CommandFailed(AssertionError):
    pass


def run(*argv, stdin="", check=True, timeout=180):
    """The finished process, with its output as text. A failure carries that output."""
    argv = [str(word) for word in argv]
    limit = timeout * SLOWNESS
    done = subprocess.run(argv, input=stdin, capture_output=True, text=True, errors="replace", timeout=limit)
    if check and done.returncode:
        raise CommandFailed(f"{shlex.join(argv)} exited with {done.returncode}\n{done.stdout[-4000:]}{done.stderr}")
    return done


def eventually(probe, what="the condition", *, timeout=120, interval=0.3):
    """`wait_until` at a cluster's pace."""
    return wait_until(probe, what, timeout=timeout * SLOWNESS, interval=interval)
