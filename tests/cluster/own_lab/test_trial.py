"""`make try`, which starts a lab itself."""

import os
import re
import signal
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from bulkhead.linux import loop
from bulkhead.linux.loop_pool import LoopPool
from tests.cluster.harness.commands import eventually
from tests.cluster.harness.images import CACHE, REPOSITORY
from tests.cluster.harness.lab import need_lab


def traces():
    """All that a lab and its driver put on the machine."""
    numbers = LoopPool("/var/lib/kubelet/bulkhead").numbers()
    devices = [it for it in loop.devices() if it.number in numbers or "bulkhead-try-" in (it.backing_path() or "")]
    cgroups = [path for path, _, _ in os.walk("/sys/fs/cgroup") if re.search(r"/lab-\d+$", path)]
    files = [file for start in ("bulkhead-try-", "buildah", "storage") for file in Path("/var/tmp").glob(f"{start}*")]
    return {*devices, *cgroups, *files}


def processes_with(marker):
    found = psutil.process_iter(["environ", "cmdline"])
    return [each.info["cmdline"] for each in found if marker in (each.info["environ"] or {})]


@contextmanager
def trial():
    """In a process group of its own, as in a terminal. Afterwards nothing of it may be left."""
    need_lab()
    before, marker = traces(), f"TRIAL_OF_{os.getpid()}"
    environment = {**os.environ, marker: "", "XDG_CACHE_HOME": str(CACHE.parent), "MAKEFLAGS": ""}
    argv = ["env", "--default-signal", "make", "--silent", "-C", REPOSITORY, "try"]
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(argv, env=environment, start_new_session=True, **output) as make:
        yield make
    assert processes_with(marker) == []
    eventually(lambda: traces() <= before, "nothing to be left", timeout=20)  # other tests' devices come and go


def test_the_same_runaways_stop_only_under_the_label():
    with trial() as make:
        printed = make.communicate()[0]
    assert make.returncode == 0, printed
    for pod in ("fills-emptydir", "fills-tmp"):
        plain, bounded = (re.search(rf"-n {name} logs {pod}.*\n(.*\n.*)", printed)[1] for name in ("plain", "bounded"))
        assert int(re.search(r"(\d+) MiB$", plain)[1]) > 128, printed
        assert "No space left on device" in bounded
        assert 60 <= int(re.search(r"stopped at (\d+) MiB", bounded)[1]) <= 64
    rows = re.findall(r"^(plain|bounded) +fills-", printed.partition("kubectl bulkhead top")[2], re.MULTILINE)
    assert rows == ["plain", "plain", "bounded", "bounded"], printed


@pytest.mark.release
@pytest.mark.parametrize(
    ("line", "delay", "stop"),
    [
        ("[1/5]", 1, signal.SIGINT),
        ("helm install", 0.5, signal.SIGINT),
        ("pod/fills-tmp created", 1, signal.SIGINT),
        ("bulkhead top", 2, signal.SIGINT),
        ("bulkhead top", 2, signal.SIGHUP),
    ],
)
def test_an_interrupt_leaves_nothing_however_often_it_is_repeated(line, delay, stop):
    with trial() as make:
        assert any(line in each for each in make.stdout)
        time.sleep(delay)
        while make.poll() is None:
            os.killpg(make.pid, stop)
            time.sleep(0.5)
        printed = make.stdout.read()
    assert "Removing the cluster" in printed
    assert "Traceback" not in printed
    assert "failed" not in printed


def test_it_names_all_the_programs_that_the_machine_lacks():
    environment = {"PATH": "/usr/bin:/bin"}
    argv = ["make", "--silent", "-C", REPOSITORY, "try", "PATH=/usr/bin:/bin"]
    done = subprocess.run(argv, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "")
    assert re.search(r"these programs: kubelet .* helm.*\n.*\.ci/install", done.stderr), done.stderr
