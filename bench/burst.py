"""A node's full count of pods starts at once, while kubelet asks for the stats of an older volume."""

import multiprocessing
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial

from bench import plugins, workloads
from bench.plugins import HOST_PATH, NO_HOST_PATH, Inline
from bench.results import OURS, Row, Target
from bench.rounds import elapsed_ms, interleave
from bulkhead.backends.own_mounts import is_mountpoint
from bulkhead.model import MIB
from bulkhead.rpc.client import Client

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
        threads = stack.enter_context(ThreadPoolExecutor(count))
        go = threading.Event()
        stack.callback(go.set)

        def publish(volume):
            go.wait()
            volume.up()
            return time.perf_counter()

        calls = [threads.submit(publish, volume) for volume in volumes]
        with _probing(plugin, probe) if with_stats else nullcontext([]) as stats_ms:
            start = time.perf_counter()
            go.set()
            wait(calls)

        for error in filter(None, (call.exception() for call in calls)):
            print(f"A publish failed: {error}", file=sys.stderr)
        end = max((call.result() for call in calls if not call.exception()), default=time.perf_counter())
        failures = sum(not is_mountpoint(volume.path) for volume in volumes)
        return Burst(end - start, failures, stats_ms)


@contextmanager
def _probing(plugin, volume):
    """From a process of its own. In this one a call would wait for the interpreter, behind all the others."""
    context, samples = multiprocessing.get_context("spawn"), []
    ours, theirs = context.Pipe()
    prober = context.Process(target=_probe, args=(plugin.socket, volume.id, volume.path, theirs), daemon=True)
    prober.start()
    theirs.close()
    with ours:
        ours.recv()
        ours.send("start")
        yield samples
        ours.send("stop")
        samples += ours.recv()
    prober.join()


def _probe(socket, volume_id, path, pipe):
    with closing(Client(socket)) as client, ThreadPoolExecutor(100) as threads:
        client.stats(volume_id, path)
        pipe.send("ready")
        pipe.recv()
        # Sent on a clock and not after each reply, or a long stall would count as only one slow call.
        calls = []
        while not (calls and pipe.poll(STATS_INTERVAL)):
            calls.append(threads.submit(elapsed_ms, client.stats, volume_id, path))
        pipe.recv()
        pipe.send([call.result() for call in calls])
