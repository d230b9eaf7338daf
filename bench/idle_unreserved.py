"""What idle unreserved volumes cost the kernel, and the driver that keeps them within the node's room."""

import os
import shutil
import time
from contextlib import ExitStack
from pathlib import Path

import psutil

from bench import plugins
from bench.footprint import cpu_seconds
from bench.plugins import Inline
from bench.results import Row, Target
from bulkhead.model import GIB, KIB, MIB

# The less room there is, the more often the driver must look.
ROOMS = {"5 GiB of room": 5 * GIB, "no room above `minFree`": 0}

_KTHREADD = 2  # the parent of every kernel thread


def idle_cost(bench):
    count, seconds = bench.scale.unreserved, bench.scale.idle_seconds // 3
    with plugins.bulkhead(bench.scratch) as driver, ExitStack() as volumes:
        without = _percent_of_a_core(driver.restart("--allow-unreserved"), seconds)
        memory, threads = _kernel_memory(), _kernel_threads()
        for _ in range(count):
            volume = Inline(driver, 10 * GIB, reserve="false")
            volumes.callback(volume.close)
            volume.up()
            (volume.path / "file").write_bytes(bytes(MIB))
        os.sync()
        rows = []
        for title, room in ROOMS.items():
            driver.restart(f"--min-free={shutil.disk_usage(bench.scratch).free - room}")
            added = _percent_of_a_core(driver, seconds) - without
            rows.append(Row(f"Added CPU, {count} idle, {title}", "% of a core", [added], target=Target("under", 0.5)))
        rows.append(Row(f"Added kernel memory, {count} idle", "MiB", [(_kernel_memory() - memory) / MIB]))
        rows.append(Row(f"Added kernel threads, {count} idle", "", [_kernel_threads() - threads]))
    return rows


def _kernel_memory():
    """All that is neither free, nor page cache, nor a program's own."""
    lines = (line.split() for line in Path("/proc/meminfo").read_text().splitlines())
    figures = {name.rstrip(":"): int(value) * KIB for name, value, *_ in lines}
    return figures["MemTotal"] - sum(figures[name] for name in ("MemFree", "Buffers", "Cached", "AnonPages"))


def _kernel_threads():
    return len(psutil.Process(_KTHREADD).children())


def _percent_of_a_core(driver, seconds):
    time.sleep(2)  # for the work of its start
    process = psutil.Process(driver.pid)
    start, before = time.monotonic(), cpu_seconds(process)
    time.sleep(seconds)
    return 100 * (cpu_seconds(process) - before) / (time.monotonic() - start)
