"""The lab cluster with the chart installed, for the measures that need a real kubelet."""

import os
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

from tests.cluster.harness.admission import wait_until_adopting
from tests.cluster.harness.images import DRIVER_IMAGE
from tests.cluster.harness.lab import Lab, lab_with_driver_image
from tests.cluster.harness.layers import LAYERS_VALUES
from tests.cluster.harness.pods import throwaway_namespace
from tests.cluster.harness.release import Release, first_release
from tests.support.adoption import ADOPT

KUBELET_STATS_PERIOD = 60  # its default, in seconds


@dataclass(frozen=True)
class LabNode:
    lab: Lab
    release: Release
    init: psutil.Process

    @contextmanager
    def namespace(self, **metadata):
        """Waits for its volumes to go, after an interrupt too: only the driver removes their loop devices."""
        try:
            with throwaway_namespace(self.release.cluster, **metadata) as namespace:
                yield namespace
        finally:
            self.release.wait_until_empty()

    @contextmanager
    def adopting(self, mode="all"):
        """A namespace with that value of the label."""
        self.release.configure(LAYERS_VALUES)
        with self.namespace(labels={ADOPT: mode}) as namespace:
            wait_until_adopting(namespace)
            yield namespace

    def driver_process(self):
        def is_driver(process):
            return "serve" in (process.as_dict(["cmdline"])["cmdline"] or [])

        (driver,) = filter(is_driver, self.init.children(recursive=True))
        return driver

    def volumes_of(self, pod):
        return Path(f"/proc/{self.init.pid}/root/var/lib/kubelet/pods/{pod.uid}/volumes")


@contextmanager
def started(scratch, **settings):
    """`settings` are the variables of lab.sh."""
    os.environ["LAB_STATS_PERIOD"] = f"{KUBELET_STATS_PERIOD}s"
    with (
        lab_with_driver_image(scratch, **settings) as lab,
        lab.cluster().connected() as cluster,
        first_release(cluster, DRIVER_IMAGE) as release,
    ):
        release.configure(LAYERS_VALUES)
        (init,) = psutil.Process(int((lab.directory / "pid").read_text())).children()
        yield LabNode(lab, release, init)
