"""The cluster of lab.sh, and what only a test that owns the node can do to it."""

import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.cluster.harness import images
from tests.cluster.harness.cluster import Cluster
from tests.cluster.harness.commands import eventually, run
from tests.support.needs import need

SCRIPT = Path(__file__).with_name("lab.sh")
CONTEXT = os.environ.get("BULKHEAD_TEST_CONTEXT")  # of another cluster, to be used in the lab's place


class Lab:
    def __init__(self, directory):
        self.directory = directory
        self.kubeconfig = directory / "admin.conf"
        init = run("pgrep", "-P", (directory / "pid").read_text().strip()).stdout.strip()
        # A command behind this prefix reaches the lab's addresses, and keeps this machine's files.
        self.network = ["nsenter", f"--target={init}", "--net"]
        self._as_admin = [*self.network, "env", f"KUBECONFIG={self.kubeconfig}", f"KUBECACHEDIR={directory}/kube-cache"]
        self.root = Path(f"/proc/{init}/root")  # the node's files

    def cluster(self):
        return Cluster("lab", self.directory, prefix=self._as_admin)

    def shell_argv(self, script):
        """To run a script as the cluster's admin would: on this machine's files, with kubectl and helm set up."""
        return [*self._as_admin, "bash", "-e", "-o", "pipefail", "-c", script]

    def run(self, *argv, **options):
        """Run a program on the node."""
        return run("env", f"LAB={self.directory}", SCRIPT, "exec", *argv, **options)

    def sh(self, script):
        return self.run("sh", "-ec", script).stdout.strip()

    def load_image(self, archive):
        self.run("ctr", "--namespace=k8s.io", "images", "import", archive)

    def add_image(self, name):
        """Build one of the harness's Dockerfiles, and return the image's name."""
        archive = self.directory / f"{name}.tar"
        image = images.build(name, archive)
        self.load_image(archive)
        archive.unlink()
        return image

    def runtime(self):
        """The major and minor versions of the containerd and the runc that run its pods."""
        texts = self.sh("ctr version | grep Version: | tail -n 1"), self.sh("runc --version")
        return [tuple(map(int, re.search(r"(\d+)\.(\d+)", text).groups())) for text in texts]

    def mounts(self):
        return self.sh("findmnt --raw --noheadings --output TARGET").splitlines()

    def log(self, program):
        return (self.directory / "log" / f"{program}.log").read_text(errors="replace")

    def end_pods_and_driver(self):
        """Ends every workload, and then a driver in kube-system, whatever state they are in.

        Loop devices outlive the lab, and the driver removes its own only when it is stopped with no volume left.
        """
        # In a session of its own, since kubectl stops waiting at Ctrl-C even if it was started to ignore that.
        delete = ["setsid", "--wait", *self._as_admin, "kubectl", "delete"]
        run(*delete, "deployments,statefulsets,jobs,pods", "-A", "--field-selector=metadata.namespace!=kube-system")
        data_dir = self.root / "var/lib/kubelet/bulkhead"
        eventually(lambda: not any(data_dir.glob("*/*/")), "the volumes to go")
        run(*delete, "daemonsets", "--namespace=kube-system", "--all", "--cascade=foreground")

    def restart_kubelet(self, signal="TERM"):
        """Returns once the new kubelet serves. It takes up its pods and plugins in the seconds after."""
        self._restart("kubelet", signal)
        eventually(lambda: self.run("busybox", "wget", "-qO-", "http://127.0.0.1:10248/healthz"), "kubelet to serve")

    def restart_runtime(self, signal="TERM"):
        """Its containers run on."""
        self._restart("containerd", signal)
        eventually(lambda: self.run("ctr", "version"), "containerd to serve")

    def _restart(self, program, signal):
        pid_file = self.directory / f"{program}.pid"
        old = pid_file.read_text()
        self.sh(f"kill -{signal} {old}")
        eventually(lambda: pid_file.read_text() not in ("", old), f"a new {program}")

    @contextmanager
    def api_unreachable(self, *, silently=False):
        """Cut pods off from the API server, with resets or by dropping packets. Kubelet and the test still reach it."""
        verdict = "DROP" if silently else "REJECT --reject-with tcp-reset"
        rules = [f"INPUT -i cni0 -p tcp --dport 443 -j {verdict}", f"OUTPUT -o cni0 -p tcp --sport 443 -j {verdict}"]
        self.sh("; ".join(f"iptables -I {rule}" for rule in rules))
        try:
            yield
        finally:
            self.sh("; ".join(f"iptables -D {rule}" for rule in rules))


def obstacle():
    """Why this machine cannot run the lab with the driver. Empty if it can."""
    return run(SCRIPT, "check-all", check=False).stderr.strip()


def need_lab():
    if CONTEXT:
        pytest.skip(f"needs the lab's own node, and the tests run against {CONTEXT}")
    lacking = obstacle()
    need(not lacking, f"{lacking}\nOr name another cluster in BULKHEAD_TEST_CONTEXT.")


@contextmanager
def lab_with_driver_image(scratch, *, keep_archive=False, **settings):
    """`settings` are the variables of lab.sh."""
    archive = scratch / "driver.tar"
    with ThreadPoolExecutor(1) as pool:
        build = pool.submit(images.build_driver, archive)
        with _started(scratch / "lab", settings) as lab:
            build.result()
            lab.load_image(archive)
            if not keep_archive:
                archive.unlink()
            yield lab


@contextmanager
def _started(directory, settings):
    """The script takes the lab down when its input closes, so even a killed test run leaves none behind."""
    with subprocess.Popen(
        [SCRIPT, "hold"],
        env={**os.environ, **settings, "LAB": str(directory)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as script:
        try:
            assert "is ready" in script.stdout.readline(), "the lab did not start: see what lab.sh printed"
            yield Lab(directory)
        finally:
            script.communicate()  # after Ctrl-C, Popen would not wait
    assert script.returncode == 0, f"the lab in {directory} was not taken down"
