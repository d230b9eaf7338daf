"""A lab with a small disk and kubelet's default settings, for tests that leave the node under disk pressure."""

import os
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.cluster.harness.cluster import Cluster
from tests.cluster.harness.disks import KubeletDisk
from tests.cluster.harness.images import DRIVER_IMAGE
from tests.cluster.harness.lab import Lab, lab_with_driver_image, need_lab
from tests.cluster.harness.layers import LAYERS_VALUES, wait_until_whole_pod
from tests.cluster.harness.pods import Namespace, throwaway_namespace
from tests.cluster.harness.release import Release, first_release
from tests.support.adoption import ADOPT

DEFAULT_VALUES = {"minFree": "", **LAYERS_VALUES}


@dataclass(frozen=True)
class Node:
    lab: Lab
    cluster: Cluster
    release: Release
    disk: KubeletDisk
    adopting: Namespace  # labelled whole-pod
    plain: Namespace

    def install(self, values):
        self.release.configure(values)
        wait_until_whole_pod(self.adopting)

    def free_bytes(self):
        """Including the blocks that ext4 reserves for root."""
        return os.statvfs(self.lab.root / "var/lib").f_bfree * 4096

    def driver_process(self):
        """Return the oldest driver's process id on the node, or an empty string."""
        return self.lab.sh("pgrep --oldest -f 'bin/bulkhead [s]erve' || :")

    def empty_dir(self, pod, name):
        """Return the path of a pod's emptyDir. Unlike `kubectl exec`, this works on a full disk."""
        return self.lab.root / f"var/lib/kubelet/pods/{pod.uid}/volumes/kubernetes.io~empty-dir/{name}"


@contextmanager
def small_node(scratch, values=(), *, install=True, disk="4G"):
    """Start the lab, and install the chart with its defaults, limited layers and `values`."""
    need_lab()
    settings = {"LAB_DISK": disk, "LAB_STATS_PERIOD": "1m"}
    with ExitStack() as stack:
        lab = stack.enter_context(lab_with_driver_image(Path(tempfile.mkdtemp(dir=scratch)), **settings))
        cluster = stack.enter_context(lab.cluster().connected())
        release = stack.enter_context(first_release(cluster, DRIVER_IMAGE))
        adopting = stack.enter_context(throwaway_namespace(cluster, labels={ADOPT: "whole-pod"}))
        plain = stack.enter_context(throwaway_namespace(cluster))
        stack.callback(lab.sh, "rm -f /var/lib/filler")
        stack.callback(_print_logs, lab)
        node = Node(lab, cluster, release, KubeletDisk(lab, cluster), adopting, plain)
        if install:
            node.install(DEFAULT_VALUES | dict(values))
        yield node


def _print_logs(lab):
    """Pytest shows these if the test has failed."""
    print(*[line[:250] for line in lab.log("kubelet").splitlines() if "eviction_manager" in line][-60:], sep="\n")
    print(lab.sh("cat /var/log/pods/*_bulkhead-*/driver/*.log | grep -v 'NodeGet.* OK' | tail -n 40 | cut -c 1-300"))
