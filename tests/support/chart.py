"""The chart, rendered without a cluster."""

import json
import shutil
import subprocess
from pathlib import Path

import yaml

from tests.support.needs import need

DEPLOY = Path(__file__).parents[2] / "deploy"


class Manifests(list):
    def of_kind(self, kind):
        return [manifest for manifest in self if manifest["kind"] == kind]

    def one(self, kind):
        (manifest,) = self.of_kind(kind)
        return manifest


def helm_template(values, *flags, release="bulkhead", chart=DEPLOY / "chart"):
    need(shutil.which("helm"), "helm is not on PATH")
    argv = ["helm", "template", release, chart, "--namespace=storage", "--values=-", *flags]
    return subprocess.run(argv, input=json.dumps(values), capture_output=True, text=True, timeout=60)


def render(values, *flags, **options):
    done = helm_template(values, *flags, **options)
    assert done.returncode == 0, done.stderr
    return Manifests(filter(None, yaml.safe_load_all(done.stdout)))
