"""An emulated node of vm-node.sh."""

import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.cluster.harness.commands import run

SCRIPT = Path(__file__).with_name("vm-node.sh")
_RUNTIME_SCRIPT = SCRIPT.parents[2] / "cluster/harness/runtime.sh"
SLOW = 1800  # seconds; a step on an emulated processor can take minutes

# Two guests run at once. The tests are shared out by hand so that both cores finish together.
ONE_CORE, OTHER_CORE = pytest.mark.xdist_group("a"), pytest.mark.xdist_group("b")


class Guest:
    def __init__(self, directory, settings):
        self.directory = directory
        self.name = "vm1"
        self._script = ["env", f"VM={directory}", *(f"{key}={value}" for key, value in settings.items()), SCRIPT]

    def argv(self, *arguments):
        return [*map(str, (*self._script, *arguments))]

    def run(self, *argv, **options):
        return run(*self.argv("exec", *argv), **{"timeout": SLOW, **options})

    def sh(self, script, **options):
        return self.run("sh", "-ec", script, **options).stdout.strip()

    def reboot(self):
        run(*self.argv("reboot"), timeout=SLOW)

    def cut_power(self):
        run(*self.argv("cut"))

    def power_on(self):
        run(*self.argv("up"), timeout=SLOW)


def add_runtime(files):
    """Put the lab's containerd 2 and runc into the tree for a new guest's disk. Returns their directory."""
    runtime = Path(run(_RUNTIME_SCRIPT).stdout.strip())
    # At the same path, since runc looks for its libraries there.
    shutil.copytree(runtime.parent, f"{files}{runtime.parent}", symlinks=True)
    return runtime


def build(kernel):
    run(SCRIPT, "build", kernel, timeout=SLOW)


@contextmanager
def booted(directory, kernel, **settings):
    """`settings` are the script's variables. It removes the guest when its input closes, as when tests are killed."""
    build(kernel)
    guest = Guest(directory, settings)
    with subprocess.Popen(
        guest.argv("hold", kernel), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as script:
        try:
            assert "is ready" in script.stdout.readline(), "the guest did not start: see the captured stderr"
            yield guest
        finally:
            script.communicate()  # after Ctrl-C, Popen would not wait
    assert not os.path.exists(directory), f"the guest in {directory} was not removed"
