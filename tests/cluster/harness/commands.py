"""Running programs, and waiting for what they report."""

import shlex
import subprocess
import time


class CommandFailed(AssertionError):
    pass


def run(*argv, stdin="", check=True, timeout=180):
    """The finished process, with its output as text. A failure carries that output."""
    argv = [str(word) for word in argv]
    done = subprocess.run(argv, input=stdin, capture_output=True, text=True, errors="replace", timeout=timeout)
    if check and done.returncode:
        raise CommandFailed(f"{shlex.join(argv)} exited with {done.returncode}\n{done.stdout[-4000:]}{done.stderr}")
    return done


def eventually(probe, what, *, timeout=120, interval=0.3):
    """The first true result of `probe`. A failed assertion or command in it means "not yet"."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            if last := probe():
                return last
        except AssertionError as error:
            last = error
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout} s for {what}; last saw: {last}")
        time.sleep(interval)
