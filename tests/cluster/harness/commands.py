"""Running programs, and waiting for what they report."""

import functools
import shlex
import subprocess

from tests.support.waiting import wait_until


class CommandFailed(AssertionError):
    pass


def run(*argv, stdin="", check=True, timeout=180):
    """The finished process, with its output as text. A failure carries that output."""
    argv = [str(word) for word in argv]
    done = subprocess.run(argv, input=stdin, capture_output=True, text=True, errors="replace", timeout=timeout)
    if check and done.returncode:
        raise CommandFailed(f"{shlex.join(argv)} exited with {done.returncode}\n{done.stdout[-4000:]}{done.stderr}")
    return done


eventually = functools.partial(wait_until, timeout=120, interval=0.3)  # at a cluster's pace
