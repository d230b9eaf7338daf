"""Starts drivers by forking a process that has already imported one, which takes a tenth of the time.

Each is the real `bulkhead serve`, with the steps of `faults` wrapped and any constants that the test shortened.
"""

import gc
import importlib
import json
import os
import select
import signal
import subprocess
import sys
import traceback
from pathlib import Path

from tests.node import faults


class Launcher:
    def __init__(self):
        command = [sys.executable, "-m", __spec__.name]
        repository = Path(__file__).parents[2]
        self._process = subprocess.Popen(
            command, cwd=repository, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def spawn(self, arguments, environment, log, constants):
        return Child(self, self.ask(start=[arguments, environment, str(log), constants]))

    def ask(self, **question):
        print(json.dumps(question), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())

    def close(self):
        self._process.communicate()


class Child:
    """As much of `subprocess.Popen` as `Driver` uses."""

    def __init__(self, launcher, pid):
        self.pid = pid
        self._launcher = launcher
        self._handle = os.pidfd_open(pid)
        self._status = None

    def poll(self, timeout=0):
        if self._status is None and select.select([self._handle], [], [], timeout)[0]:
            self._status = self._launcher.ask(reap=self.pid)
            os.close(self._handle)
        return self._status

    def wait(self, timeout):
        assert self.poll(timeout) is not None, "the driver did not exit"
        return self._status

    def send_signal(self, number):
        if self._status is None:
            signal.pidfd_send_signal(self._handle, number)


def _become_driver(arguments, environment, log, constants):
    output = os.open(log, os.O_WRONLY | os.O_APPEND)
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.environ.update(environment)
    for name, value in constants.items():
        module, _, constant = name.rpartition(".")
        assert hasattr(importlib.import_module(module), constant)
        setattr(sys.modules[module], constant, value)
    faults.install(Path(log).parent)
    return importlib.import_module("bulkhead.cli.main").main(arguments)


def _serve():
    for name in [name for name in os.environ if name.startswith(("BULKHEAD_", "KUBERNETES_", "CSI_"))]:
        del os.environ[name]
    for module in ("bulkhead.cli.main", "bulkhead.cli.serve", "bulkhead.cli.kube_parts"):
        importlib.import_module(module)
    gc.freeze()  # or a driver's collections copy the pages that it shares with this process
    for line in sys.stdin:
        question = json.loads(line)
        if "reap" in question:
            answer = os.waitstatus_to_exitcode(os.waitpid(question["reap"], 0)[1])
        elif (answer := os.fork()) == 0:
            try:
                os._exit(_become_driver(*question["start"]))
            except BaseException:
                traceback.print_exc()
                os._exit(70)
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    _serve()
