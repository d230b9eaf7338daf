"""This checkout and its dependencies, laid out for a guest, and its tests run there."""

import fcntl
import hashlib
import os
import shlex
import shutil
import sys
from xml.etree import ElementTree

from tests.cluster.harness.commands import run
from tests.cluster.harness.images import CACHE, REPOSITORY
from tests.vm.harness.guest import SLOW

HOME = "/opt/bulkhead"
ENTER = f"cd {HOME}; export PYTHONPATH={HOME}/driver:/opt/python PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

_GUEST_PYTHON = "3.11"
_TEST_PACKAGES = ["hypothesis", "pytest", "pytest-timeout"]
_PYTEST = "python3 -m pytest -q -p no:anyio -p no:hypothesispytest"  # those plugins take seconds to load
# Compiling takes minutes on an emulated processor, so it is done on this one while the disk is made.
_PREPARE = (
    f"{ENTER}; python3 -m compileall -q driver /opt/python; {_PYTEST} --collect-only tests/node tests/vm/in_guest"
)


def settings(scratch):
    """Those that put the project on a new guest's disk."""
    tree = scratch / "files"
    shutil.copytree(_dependencies(), tree / "opt/python")
    for name in ("driver", "tests", "docs"):
        shutil.copytree(REPOSITORY / name, f"{tree}{HOME}/{name}", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(REPOSITORY / "pyproject.toml", f"{tree}{HOME}")
    return {"VM_FILES": tree, "VM_PREPARE": _PREPARE}


def pytest_in(guest, *arguments):
    """Run tests on the guest, and give the names of those that passed. None may fail or skip."""
    command = f"{_PYTEST} --tb=short --durations=20 --junitxml=/tmp/report.xml {shlex.join(arguments)}"
    done = guest.run("sh", "-c", f"{ENTER}; CI=true {command} {os.environ.get('BULKHEAD_GUEST_ARGS', '')}", check=False)
    print(done.stdout, done.stderr)
    assert done.returncode == 0, "the tests failed on the guest: see the captured stdout"
    cases = list(ElementTree.fromstring(guest.sh("cat /tmp/report.xml")).iter("testcase"))
    assert [case.get("name") for case in cases if case.find("skipped") is not None] == []
    return [case.get("name") for case in cases]


def _dependencies():
    pins = REPOSITORY / "deploy/requirements.txt"
    digest = hashlib.sha256(repr([pins.read_text(), _TEST_PACKAGES, _GUEST_PYTHON]).encode()).hexdigest()[:12]
    target = CACHE / "vm" / f"python-{digest}"
    target.parent.mkdir(parents=True, exist_ok=True)
    with (target.parent / "python.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not target.exists():
            options = [
                f"--target={target}.new",
                f"--python-version={_GUEST_PYTHON}",
                "--only-binary=:all:",
                "--upgrade",
            ]
            run(
                sys.executable,
                "-m",
                "pip",
                "install",
                "--no-compile",
                *options,
                "-r",
                pins,
                *_TEST_PACKAGES,
                timeout=SLOW,
            )
            os.rename(f"{target}.new", target)
    return target
