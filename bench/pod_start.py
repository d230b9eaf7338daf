"""How long a pod takes to start and to go, beside the same pod with plain emptyDirs and layers."""

import itertools
import random
import time
from functools import partial
from pathlib import Path

from bench.results import Row, Target
from bench.rounds import interleave
from bulkhead.linux.loop_pool import IDLE_LIFE
from tests.cluster.harness.commands import eventually
from tests.cluster.harness.layers import wait_until_whole_pod
from tests.cluster.harness.pods import IDLE, inline, throwaway_namespace
from tests.support.adoption import ADOPT, container, empty_dir

PLAIN = "plain pod"
FIVE, MANY, THREE = "five volumes", "17 volumes", "three containers"
# The targets for the start. The peer of each is the plain pod of the same shape.
KINDS = {(FIVE, "adopted"): 1.1, (FIVE, "reserved"): 1.1, (MANY, "adopted"): 1.25, (THREE, "whole-pod"): 1.15}
DELETION = Target("at most", 1.25, "mean")
# The container reads the clock itself, because kubelet reports a start only once a second.
SCRIPT = f"cat /proc/uptime; {IDLE}"
LAST = "last"


def time_to_start_and_delete(bench):
    node, numbers, pauses = bench.lab_node, itertools.count(), random.Random(0)
    with (
        node.adopting() as adopting,
        throwaway_namespace(node.release.cluster, labels={ADOPT: "whole-pod"}) as whole,
        throwaway_namespace(node.release.cluster) as plain,
    ):
        wait_until_whole_pod(whole)
        namespaces, pods = {"adopted": adopting, "whole-pod": whole}, {}

        def start(shape, kind):
            time.sleep(pauses.random() * 0.1)  # or every pod would meet kubelet's loops at the same point
            began = _uptime(Path("/proc/uptime").read_text())
            pod = namespaces.get(kind, plain).create_pod(f"p{next(numbers)}", **_fields(shape, kind))
            pods.setdefault((shape, kind), []).append(pod)
            time.sleep(1.3)  # so that asking does not slow it
            return _uptime(eventually(lambda: pod.logs(LAST), "its first line", interval=0.2)) - began

        def delete(shape, kind):
            pod, began = pods[shape, kind].pop(), time.monotonic()
            pod.delete(wait=False)
            eventually(lambda: pod.get() is None, "it to go", interval=0.03)
            return time.monotonic() - began

        # All are started before any is deleted. So no teardown runs beside a start, and every loop device is a new one.
        time.sleep(2 * IDLE_LIFE)
        subjects = [*KINDS, *dict.fromkeys((shape, PLAIN) for shape, _ in KINDS)]
        starts = interleave({each: partial(start, *each) for each in subjects}, bench.scale.pod_starts)
        ends = interleave({each: partial(delete, *each) for each in subjects}, bench.scale.pod_starts)

    def row(verb, times, shape, kind, target):
        return Row(f"{verb} a pod with {shape}, {kind}", "s", times[shape, kind], PLAIN, times[shape, PLAIN], target)

    return [
        *(row("Start", starts, *each, Target("at most", most, "mean")) for each, most in KINDS.items()),
        *(row("Delete", ends, *each, DELETION) for each in KINDS),
    ]


def _fields(shape, kind):
    if shape == THREE:
        # With its token, as nearly every pod has. One with no volume at all skips kubelet's wait for volumes.
        containers = [container(name, command=["sh", "-c", SCRIPT]) for name in ("first", "second", LAST)]
        return {"containers": containers, "automountServiceAccountToken": True}
    source = inline(size="64Mi") if kind == "reserved" else empty_dir()
    volumes = {f"v{number}": source for number in range(5 if shape == FIVE else 17)}
    return {"volumes": volumes, "script": SCRIPT, "container": {"name": LAST}}


def _uptime(text):
    return float(text.split()[0])
