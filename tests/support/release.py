"""The releases, installed from their commits, for the tests that compare this version with them."""

import functools
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.driver import clean_environment

REPOSITORY = Path(__file__).parents[2]
COMMITS = {"0.1.0": "0b47223", "0.2.0": "2dfbd87", "0.3.0": "bb4434c"}


@dataclass(frozen=True)
class Release:
    version: str
    source: Path
    installed: Path

    @property
    def environment(self):
        """Puts the release ahead of the checkout. It shares the tests' dependencies, so it needs no index."""
        return clean_environment() | {"PYTHONPATH": str(self.installed)}

    def python(self, *arguments):
        return subprocess.check_output([sys.executable, *map(str, arguments)], env=self.environment, text=True)


def versions_since(version):
    """That release and the later ones."""
    versions = list(COMMITS)
    return versions[versions.index(version) :]


def since(version):
    """A mark that narrows the fixture `released` to that release and the later ones."""
    return pytest.mark.parametrize("released", versions_since(version), indirect=True)


def clone(directory):
    """Of the last commit."""
    subprocess.run(["git", "clone", "--quiet", REPOSITORY, directory], check=True)
    return directory


def install_release(directory, version):
    """None in a clone that lacks its commit."""
    release = Release(version, directory / "source", directory / "installed")
    archive = ["sh", "-c", 'git archive --prefix=source/ --output="$0/source.tar" "$1"', directory, COMMITS[version]]
    if subprocess.run(archive, cwd=REPOSITORY, capture_output=True).returncode:
        return None
    subprocess.run(["tar", "-xf", "source.tar"], cwd=directory, check=True)
    install = ["install", "--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--target", release.installed]
    subprocess.run([sys.executable, "-m", "pip", *install, release.source], check=True)
    assert release.python("-m", "bulkhead", "--version") == f"bulkhead {version}\n"
    return release


@pytest.fixture(scope="session")
def releases(tmp_path_factory):
    """Gives the release of a version."""

    @functools.cache
    def installed(version):
        return install_release(tmp_path_factory.mktemp("release"), version) or pytest.skip(
            f"release {version} is commit {COMMITS[version]}, which needs git and this project's whole history"
        )

    return installed


@pytest.fixture(params=COMMITS)
def released(request, releases):
    """Each release in turn."""
    return releases(request.param)
