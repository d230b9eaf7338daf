"""How long a pod with five Disk volumes takes to start, beside one with five emptyDirs."""

import itertools
import time
from functools import partial
from pathlib import Path

from bench.results import Row, Target
from bench.rounds import interleave
from bulkhead.linux.loop_pool import IDLE_LIFE
from tests.cluster.harness.commands import eventually
from tests.cluster.harness.pods import IDLE, inline, throwaway_namespace

EMPTY_DIR = "emptyDir"
VOLUMES = 5


def time_to_start(bench):
    node, numbers = bench.lab_node, itertools.count()
    with node.adopting() as adopting, throwaway_namespace(node.release.cluster) as plain:

        def start(namespace, source):
            volumes = {f"v{number}": source for number in range(VOLUMES)}
            began = _uptime(Path("/proc/uptime").read_text())
            # The container reads the clock itself, because kubelet reports a start only once a second.
            pod = namespace.create_pod(f"p{next(numbers)}", volumes, script=f"cat /proc/uptime; {IDLE}")
            time.sleep(1.5)  # so that asking does not slow it
            return _uptime(eventually(pod.logs, "its first line", interval=0.2)) - began

        # The pods stay until the end. So no teardown runs beside a start, and every loop device is a new one.
        time.sleep(2 * IDLE_LIFE)
        trials = {
            "reserved": partial(start, plain, inline(size="64Mi")),
            "adopted": partial(start, adopting, {"emptyDir": {}}),
            EMPTY_DIR: partial(start, plain, {"emptyDir": {}}),
        }
        times = interleave(trials, bench.scale.pod_starts)
    target = Target("at most", 1.1, "mean")
    return [
        Row(f"Pod with five volumes, {kind}", "s", times[kind], EMPTY_DIR, times[EMPTY_DIR], target)
        for kind in ("reserved", "adopted")
    ]


def _uptime(text):
    return float(text.split()[0])
