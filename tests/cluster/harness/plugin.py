"""`kubectl bulkhead` as a user has it: from a wheel, in an environment of its own, run through kubectl."""

import json
import os
import shutil
import sys

from tests.cluster.harness.commands import run
from tests.cluster.harness.images import REPOSITORY


def install_wheel(directory):
    """Of the working tree. Returns the directory that has the plugin."""
    source = directory / "source"
    shutil.copytree(REPOSITORY / "driver/bulkhead", source / "driver/bulkhead")
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(REPOSITORY / name, source)
    pip = [sys.executable, "-m", "pip"]
    run(*pip, "wheel", "--no-deps", "--no-build-isolation", f"--wheel-dir={directory}", source)
    shutil.rmtree(source)
    run(sys.executable, "-m", "venv", "--without-pip", directory / "venv")
    run(*pip, f"--python={directory}/venv/bin/python", "install", "--no-compile", *directory.glob("*.whl"))
    return directory / "venv/bin"


class Plugin:
    def __init__(self, cluster, programs):
        self._cluster = cluster
        self._environment = ["env", "--chdir=/", "--unset=PYTHONPATH", f"PATH={programs}:{os.environ['PATH']}"]

    def run(self, *args, check=True):
        # kubectl takes no flag before a plugin's name.
        *prefix, kubectl, context = self._cluster.kubectl_argv()
        return run(*self._environment, *prefix, kubectl, "bulkhead", context, *args, check=check)

    def json(self, *args):
        done = self.run(*args, "-o", "json", check=False)
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    def findings(self, *args):
        """Each line of `doctor`, unwrapped."""
        found = self.json("doctor", *args)["findings"]
        return [f"{each['level']} {each['check']} {each['message']}" for each in found]

    def shell(self, command):
        """Run a command that the plugin has printed."""
        *prefix, _, _ = self._cluster.kubectl_argv()
        return run(*self._environment, *prefix, "sh", "-ec", command)
