"""Someone who pastes the manual's commands into a terminal, in a fresh clone."""

import os

from tests.cluster.harness.commands import run
from tests.cluster.harness.images import DRIVER_IMAGE
from tests.support.release import clone

REPOSITORY = "registry.example.com/bulkhead"


class Admin:
    def __init__(self, lab, home):
        self._lab = lab
        self._home = home
        self.checkout = clone(home / "bulkhead")

    def type(self, script, *, check=True):
        """All that it prints. It stops at the first command that fails.

        The lab has no registry and no way out, so `docker` does nothing, and `pipx` runs on this machine's network.
        """
        terminal = f"""
            exec 2>&1
            cd {self.checkout}
            export PIPX_HOME={self._home}/pipx PIPX_BIN_DIR={self._home}/bin PATH={self._home}/bin:$PATH
            docker() {{ :; }}
            pipx() {{ nsenter --target={os.getpid()} --net pipx "$@"; }}
        """
        printed = run(*self._lab.shell_argv(f"{terminal}\n{script}"), check=check, timeout=300).stdout
        print(f"$ {script.strip()}\n{printed}")
        return printed

    def push(self, tag, image=DRIVER_IMAGE):
        """Gives the node an image under the name that the manual pushes it to."""
        self._lab.run("ctr", "--namespace=k8s.io", "images", "tag", image, f"{REPOSITORY}:{tag}")
