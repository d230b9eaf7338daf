"""The workflow, and what stops a release that would be wrong. tests/cluster/own_lab/test_publishing.py makes one."""

import shutil
import subprocess

import pytest

from bulkhead import __version__
from tests.support.needs import need_programs
from tests.support.release import REPOSITORY, clone


@pytest.fixture
def checkout(tmp_path):
    need_programs("git", "helm", "buildah", "skopeo")
    return clone(tmp_path / "bulkhead")


def refusal(checkout, *arguments):
    done = subprocess.run([checkout / "deploy/release", *arguments], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "")
    return done.stderr


def test_the_workflow_passes_actionlint():
    need_programs("actionlint", "shellcheck")
    subprocess.run(["actionlint", *(REPOSITORY / ".github/workflows").iterdir()], check=True)


def test_the_changelog_begins_with_this_version():
    headings = [line for line in (REPOSITORY / "CHANGELOG.md").read_text().splitlines() if line.startswith("## ")]
    assert headings[0] == f"## {__version__}"


@pytest.mark.parametrize("name", ["bulkhead", "owner/bulkhead", "example.com/Owner/bulkhead", "example.com/bulkhead:1"])
def test_a_repository_that_nodes_could_not_pull_from_is_refused(checkout, name):
    assert "with its registry and no tag" in refusal(checkout, "build", name)


def test_a_tree_without_its_history_is_refused(checkout):
    shutil.rmtree(checkout / ".git")
    assert "clone the repository" in refusal(checkout, "build")


def test_changes_that_a_release_would_lack_are_refused(checkout):
    (checkout / "README.md").write_text("changed")
    assert "commit or stash" in refusal(checkout, "build")


def test_nothing_is_published_without_the_right_tag_a_licence_and_a_build(checkout):
    def tag_after(script):
        commit = f"git -c user.name=test -c user.email=test@example.com commit --allow-empty -m next; git tag -f {tag}"
        subprocess.run(["sh", "-ec", f"{script}; {commit}"], cwd=checkout, check=True)

    tag = f"v{__version__}"
    assert f"tag it {tag}" in refusal(checkout, "publish", "v9.9.9")
    tag_after("git rm --ignore-unmatch 'LICENSE*'")
    assert "commit a file LICENSE" in refusal(checkout, "publish", tag)
    tag_after("echo text >LICENSE; git add LICENSE")
    assert "run make dist" in refusal(checkout, "publish", tag)
