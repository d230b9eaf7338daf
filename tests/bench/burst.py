"""A node's full count of pods starts at once, while kubelet asks for the stats of an older volume."""

import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial

from bulkhead.backends.own_mounts import is_mountpoint
from bulkhead.model import MIB
from tests.bench import plugins, workloads
from tests.bench.plugins import HOST_PATH, NO_HOST_PATH, Inline
from tests.bench.results import OURS, Row, Target
from tests.bench.rounds import elapsed_ms, interleave

SIZE = 64 * MIB
STATS_INTERVAL = 0.02


@dataclass(frozen=True)
class Burst:
    seconds: float
    failures: int
    stats_ms: list[float]


def all_at_once(bench):
    count = bench.scale.burst
    with plugins.bulkhead(bench.scratch) as driver, plugins.host_path(bench.scratch) as reference:
        subjects = {OURS: driver} | ({HOST_PATH: reference} if reference else {})
        trials = {
            name: partial(_burst, plugin, count, bench.scratch, name == OURS) for name, plugin in subjects.items()
        }
        bursts = interleave(trials, bench.scale.burst_rounds, warm_up=0)
    ours, theirs = bursts[OURS], bursts.get(HOST_PATH, [])
    assert not any(burst.failures for burst in theirs), "host-path failed, so its time means nothing"
    failures, stats = [burst.failures for burst in ours], [ms for burst in ours for ms in burst.stats_ms]
    seconds, their_seconds = ([burst.seconds for burst in side] for side in (ours, theirs))
    return [
        Row(f"Failed, of {count} disk volumes", "", failures, target=Target("at most", 0, "max")),
        Row("Stats call meanwhile", "ms", stats, target=Target("under", 50, "p99")),
        Row(
            "Until the last is mounted", "s", seconds, HOST_PATH, their_seconds, missing="" if theirs else NO_HOST_PATH
        ),
    ]


def _burst(plugin, count, scratch, with_stats):
    with ExitStack() as stack:
        probe, *volumes = (stack.enter_context(closing(Inline(plugin, SIZE))) for _ in range(count + 1))
        probe.up()
        workloads.settle(scratch)
        threads = stack.enter_context(ThreadPoolExecutor(2 * count))
        go = threading.Event()
        stack.callback(go.set)

        def publish(volume):
            go.wait()
            volume.up()
            return time.perf_counter()

        calls = [threads.submit(publish, volume) for volume in volumes]
        start = time.perf_counter()
        go.set()
        # Sent on a clock and not after each reply, or a long stall would count as only one slow call.
        probes = []
        while with_stats and not (probes and all(call.done() for call in calls)):
            probes.append(threads.submit(elapsed_ms, probe.stats))
            time.sleep(STATS_INTERVAL)

        for error in filter(None, (call.exception() for call in calls)):
            print(f"A publish failed: {error}", file=sys.stderr)
        end = max((call.result() for call in calls if not call.exception()), default=time.perf_counter())
        failures = sum(not is_mountpoint(volume.path) for volume in volumes)
        return Burst(end - start, failures, [call.result() for call in probes])
