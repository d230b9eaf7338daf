"""A process with a small memory limit that writes heavily survives in a volume, as it does in a plain directory."""

import subprocess
from pathlib import Path

import pytest

from tests.node.kubelet import MIB, AdoptedPod, inline
from tests.node.runtime import Container, constants, served, whole_pod
from tests.node.workload import run

POD = Path("/sys/fs/cgroup/kubepods/pod")
LIMIT = 48 * MIB
# Each writes several times the memory limit.
WORKLOADS = {
    "one large file": "dd if=/dev/zero of=file bs=1M count=300 conv=fsync",
    "four writers": "for n in 1 2 3 4; do dd if=/dev/zero of=$n bs=64k count=1200 & done; wait; sync -f .",
    "small files": "head -c 120M /dev/zero | split -a 4 -b 16k; sync -f .",
}


@pytest.fixture(autouse=True)
def cgroups():
    (POD.parents[1] / "cgroup.subtree_control").write_text("+io +memory")
    POD.parent.mkdir()
    (POD.parent / "cgroup.subtree_control").write_text("+io +memory")
    yield
    run("find", POD.parent, "-depth", "-type", "d", "-delete")


@pytest.fixture(params=["plain", "adopted", "layer", "reserved"])
def directory(request, make_driver, api):
    with served(make_driver(constants=constants()), api) as runtime:
        driver, settings = runtime.wait_for_plugin().driver, {"default-size": "1Gi"}
        if request.param == "adopted":
            (pod := AdoptedPod(driver, api, {"v": None}, settings=settings)).publish()
            yield pod["v"]
        elif request.param == "layer":
            main = Container(runtime, whole_pod(driver, api, settings)).run()
            assert main.is_bounded()
            yield main.root / "tmp"
        else:
            yield driver.root if request.param == "plain" else inline(driver, size=400 * MIB).publish().target


@pytest.mark.timeout(900)
def test_a_heavy_writer_is_not_killed(directory):
    for name, script in WORKLOADS.items():
        POD.mkdir()
        (POD / "memory.max").write_text(str(LIMIT))
        (work := directory / "work").mkdir()
        done = subprocess.run(["sh", "-ec", f"echo $$ >{POD}/cgroup.procs; {script}"], cwd=work, capture_output=True)
        events = dict(line.split() for line in (POD / "memory.events").read_text().splitlines())
        assert (done.returncode, events["oom_kill"]) == (0, "0"), (name, done.stderr)
        assert int(events["max"]) > 0, "the writer never reached its memory limit"
        assert sum(each.stat().st_size for each in work.iterdir()) >= 120 * MIB
        run("rm", "-r", work)
        POD.rmdir()
