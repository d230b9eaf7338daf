"""What users install works outside the checkout. These tests need a package index."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.needs import need

REPOSITORY = Path(__file__).parents[2]


def run(*command, cwd):
    result = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_bulkhead_runs_the_demo(tmp_path, source):
    need(shutil.which("git") and (REPOSITORY / ".git").exists(), "this installs the last commit of a git checkout")
    run(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    pip, requirement = tmp_path / "venv/bin/pip", f"git+file://{REPOSITORY}"
    if source == "wheel":
        run(pip, "wheel", "--no-deps", requirement, cwd=tmp_path)
        (requirement,) = tmp_path.glob("bulkhead_csi-*.whl")
    run(pip, "install", "--no-compile", requirement, cwd=tmp_path)
    assert "67108864 bytes, then: No space left on device" in run(tmp_path / "venv/bin/bulkhead", "demo", cwd=tmp_path)
    run(tmp_path / "venv/bin/python", "-c", "import bulkhead.cli.kube_parts", cwd=tmp_path)
    assert "audit" in run(tmp_path / "venv/bin/kubectl-bulkhead", "--help", cwd=tmp_path)
