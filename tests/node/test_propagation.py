"""A driver in a pod starts only if its mounts reach the node, whatever the mount table says."""

import subprocess
import sys

import pytest

from bulkhead.volumes.propagation import PROBE
from tests.node.kubelet import inline
from tests.node.workload import run


def in_pod(make_driver, *flags, script="true"):
    """A driver with a pod's /etc/hosts and mount namespace. Every mount there is marked as shared, as runc 1.4 does."""

    def spawn(arguments, environment, log):
        setup = f"mount --make-private / && mount --bind {own}/etc-hosts /etc/hosts && cd {driver.root} && {script}"
        command = ["unshare", "--mount", "--propagation", "unchanged", "sh", "-c"]
        command += [f'{setup} && mount --make-rshared / && exec "$@"', "sh", sys.executable, "-m", "bulkhead"]
        with open(log, "ab") as output:
            return subprocess.Popen([*command, *arguments], env=environment, stderr=output)

    driver = make_driver(*flags, spawn=spawn)
    own = driver.kubelet_dir / "pods/own"
    own.mkdir()
    (own / "etc-hosts").write_text("127.0.0.1 localhost\n")
    driver.data_dir.mkdir()
    return driver


@pytest.mark.parametrize("propagation", ["slave", "private"])
@pytest.mark.parametrize("directory", ["kubelet", "kubelet/pods", "data"])
def test_a_directory_that_is_cut_off_from_the_node_stops_the_start(make_driver, directory, propagation):
    script = f"mount --bind {directory} {directory} && mount --make-{propagation} {directory}"
    driver = in_pod(make_driver, "--controller", script=script)
    with pytest.raises(AssertionError, match=f"a mount in {driver.root / directory}.* Bidirectional"):
        driver.start()
    assert driver.stop() == 1
    assert not list(driver.root.rglob(PROBE))


def test_it_starts_where_they_arrive_and_clears_a_trial_mount_that_was_left(make_driver):
    driver = in_pod(make_driver, "--controller")
    for directory in (driver.kubelet_dir / "pods/own", driver.data_dir):
        run("mount", "--mkdir", "-t", "tmpfs", "none", directory / PROBE)
    driver.start()
    assert not list(driver.root.rglob(PROBE))
    assert not driver.mounts()
    assert inline(driver).publish().mount()


def test_a_disk_with_no_room_for_the_trial_does_not_stop_the_start(make_driver):
    driver = in_pod(make_driver, "--controller")
    run("mount", "-t", "tmpfs", "-o", "nr_inodes=16", "none", driver.data_dir)
    driver.start().stop()
    subprocess.run("touch $(seq 16)", shell=True, cwd=driver.data_dir, check=False, capture_output=True)
    assert "cannot check that mounts in" in driver.start().log
