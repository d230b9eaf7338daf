"""Keeps a run from leaving anything on the machine, however it ends."""

import os
import shutil
import signal
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from bulkhead.linux import mounts, syscalls

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
PR_SET_PDEATHSIG = 1
MS_BIND = 0x1000


def leave_the_terminal():
    """Go on in a session of our own, while the first process waits and passes on any request to stop.

    Ctrl-C would otherwise also end the drivers and the cluster's tools, which cleaning up needs. Call it before any
    thread starts.
    """
    if worker := os.fork():

        def pass_on(*_):
            with suppress(ProcessLookupError):
                os.kill(worker, signal.SIGINT)

        for number in STOP_SIGNALS:
            signal.signal(number, pass_on)
        sys.exit(os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1]))
    os.setsid()
    signal.signal(signal.SIGINT, _interrupt_once)
    syscalls.call("prctl", PR_SET_PDEATHSIG, int(signal.SIGINT))


def _interrupt_once(*_):
    signal.signal(signal.SIGINT, lambda *_: None)
    with suppress(OSError):  # the terminal may be gone
        os.write(sys.stderr.fileno(), b"\nInterrupted: cleaning up, which takes up to a minute.\n")
    raise KeyboardInterrupt


@contextmanager
def private_scratch(parent):
    """A new directory whose mounts nobody else sees, and which goes with all that is in it."""
    mounts.enter_private_namespace()
    with ExitStack() as undo:
        scratch = Path(tempfile.mkdtemp(prefix="bulkhead-bench-", dir=parent)).resolve()
        undo.callback(shutil.rmtree, scratch)
        syscalls.call("mount", str(scratch), str(scratch), None, MS_BIND, None)
        undo.callback(mounts.detach_tree, scratch)
        yield scratch
