"""Release 0.1.0, installed from its commit, for the tests that compare this version with it."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.driver import clean_environment

REPOSITORY = Path(__file__).parents[2]
RELEASE_COMMIT = "0b47223"


@dataclass(frozen=True)
class Release:
    source: Path
    installed: Path

    @property
    def environment(self):
        """Puts the release ahead of the checkout. It shares the tests' dependencies, so it needs no index."""
        return clean_environment() | {"PYTHONPATH": str(self.installed)}

    def python(self, *arguments):
        return subprocess.check_output([sys.executable, *map(str, arguments)], env=self.environment, text=True)


def install_release(directory):
    """None in a clone that lacks its commit."""
    release = Release(directory / "source", directory / "installed")
    archive = ["sh", "-c", 'git archive --prefix=source/ --output="$0/source.tar" "$1"', directory, RELEASE_COMMIT]
    if subprocess.run(archive, cwd=REPOSITORY, capture_output=True).returncode:
        return None
    subprocess.run(["tar", "-xf", "source.tar"], cwd=directory, check=True)
    install = ["install", "--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--target", release.installed]
    subprocess.run([sys.executable, "-m", "pip", *install, release.source], check=True)
    assert release.python("-m", "bulkhead", "--version") == "bulkhead 0.1.0\n"
    return release


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    return install_release(tmp_path_factory.mktemp("release")) or pytest.skip(
        f"release 0.1.0 is commit {RELEASE_COMMIT}, which needs git and this project's whole history"
    )
