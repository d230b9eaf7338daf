"""How fast a disk volume is to use, beside a plain directory on the same disk, which is what an emptyDir is."""

import shutil
import tempfile
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from tests.bench import plugins, workloads
from tests.bench.plugins import Inline
from tests.bench.results import Row, Target
from tests.bench.rounds import interleave

PLAIN = "plain directory"
DEFAULT, UNSAFE, XFS = "default volume", 'crashSafe: "false"', "XFS"
VOLUMES = {DEFAULT: {}, UNSAFE: {"crashSafe": "false"}, XFS: {"fs_type": "xfs"}}

WRITE, READ, FILES, FSYNC = "Sequential write", "Sequential read", "Small files", "4 KiB write and fsync"
UNITS = {WRITE: "MiB/s", READ: "MiB/s", FILES: "files/s", FSYNC: "writes/s"}
TARGETS = {
    (WRITE, DEFAULT): Target("at least", 0.9),
    (READ, DEFAULT): Target("at least", 0.9),
    (FILES, DEFAULT): Target("at least", 1),
    (FSYNC, UNSAFE): Target("at least", 1.5),
}
VOLUME_SIZE = "2Gi"


def input_and_output(bench):
    if not shutil.which("fio"):
        return [Row("All", missing="skipped: fio is not on PATH")]
    scale = bench.scale

    with plugins.bulkhead(bench.scratch) as driver:

        def sequential(directory):
            file = directory / "data"
            written = workloads.sequential_write(file, scale.io_bytes)
            for cached in (file, *driver.images()):  # the image holds pages too, where the loop device is buffered
                workloads.drop_from_cache(cached)
            return {WRITE: written, READ: workloads.sequential_read(file, scale.io_bytes)}

        def small_files(directory):
            return {FILES: workloads.small_files(directory, scale.small_files)}

        def synced(directory):
            return {FSYNC: workloads.synced_appends(directory / "data", scale.fsync_ms)}

        def trial(place, work):
            with place() as directory:
                workloads.settle(bench.scratch)
                return work(Path(directory))

        places = {name: partial(_volume, driver, attributes) for name, attributes in VOLUMES.items()}
        places[PLAIN] = partial(tempfile.TemporaryDirectory, dir=bench.scratch)
        rates = {}
        # One workload at a time, so that the figures of a ratio are taken within seconds of each other.
        for work in (sequential, small_files, synced):
            trials = {name: partial(trial, place, work) for name, place in places.items()}
            for name, rounds in interleave(trials, scale.io_rounds).items():
                for workload in rounds[0]:
                    rates[workload, name] = [found[workload] for found in rounds]

    def row(workload, name):
        ours, theirs, target = rates[workload, name], rates[workload, PLAIN], TARGETS.get((workload, name))
        return Row(f"{workload}, {name}", UNITS[workload], ours, PLAIN, theirs, target, charted=name == DEFAULT)

    return [row(workload, name) for workload in UNITS for name in VOLUMES]


@contextmanager
def _volume(driver, attributes):
    """A new one for each trial: scratch space is mostly written once, and first writes cost the most."""
    with closing(Inline(driver, VOLUME_SIZE, **attributes)) as volume:
        volume.up()
        yield volume.path
