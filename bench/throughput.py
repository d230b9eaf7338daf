"""How fast a disk volume is to use, beside a plain directory on the same disk, which is what an emptyDir is."""

import shutil
import tempfile
from functools import partial

from bench import plugins, workloads
from bench.real_work import ADOPTED, PLAIN, RESERVED, in_turns, volume
from bench.real_work import VOLUMES as WORK_VOLUMES
from bench.results import Row, Target

VOLUMES = {name: WORK_VOLUMES[name] for name in (ADOPTED, RESERVED)} | {"reserved XFS": ("2Gi", {"fs_type": "xfs"})}
WRITE, READ, FILES = "Sequential write", "Sequential read", "Small files"
UNITS = {WRITE: "MiB/s", READ: "MiB/s", FILES: "files/s"}
TARGETS = dict.fromkeys([(WRITE, RESERVED), (READ, ADOPTED), (READ, RESERVED)], Target("at least", 0.9))


def input_and_output(bench, disk):
    if not shutil.which("fio"):
        return [Row("Sequential I/O", missing="skipped: fio is not on PATH")]
    scale = bench.scale

    with plugins.bulkhead(disk) as driver:
        driver.restart("--allow-unreserved")

        def sequential(directory):
            file = directory / "data"
            written = workloads.sequential_write(file, scale.io_bytes)
            for cached in (file, *driver.images()):  # the image holds pages too, where the loop device is buffered
                workloads.drop_from_cache(cached)
            return {WRITE: written, READ: workloads.sequential_read(file, scale.io_bytes)}

        def small_files(directory):
            return {FILES: workloads.small_files(directory, scale.small_files)}

        places = {name: partial(volume, driver, *asked) for name, asked in VOLUMES.items()}
        places[PLAIN] = partial(tempfile.TemporaryDirectory, dir=disk)
        # One workload at a time, so that the figures of a ratio are taken within seconds of each other.
        rates = in_turns(disk, places, sequential, scale.io_rounds)
        rates |= in_turns(disk, places, small_files, scale.io_rounds)

    return [
        Row(
            f"{workload}, {name}",
            unit,
            rates[workload, name],
            PLAIN,
            rates[workload, PLAIN],
            TARGETS.get((workload, name)),
        )
        for workload, unit in UNITS.items()
        for name in VOLUMES
    ]
