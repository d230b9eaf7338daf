"""What a pod feels: everyday work in a volume, beside a plain directory on the same disk, as an emptyDir is."""

import tempfile
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from tests.bench import jobs, plugins, workloads
from tests.bench.plugins import Inline
from tests.bench.results import Row, Target
from tests.bench.rounds import interleave

PLAIN = "plain directory"
RESERVED, ADOPTED, UNSAFE = "reserved", "adopted", 'crashSafe: "false"'
VOLUMES = {
    RESERVED: ("2Gi", {}),
    ADOPTED: ("10Gi", {"reserve": "false", "inodes": "max", "nosuid": "false", "nodev": "false"}),
    UNSAFE: ("2Gi", {"crashSafe": "false"}),
}
UNPACK, COMMIT, BUILD = "Unpack a source tree, and sync", "git commit of that tree", "C build"
SQLITE, APPEND, PGBENCH = "SQLite commits", "4 KiB appends with fsync", "pgbench"
# The unit, the target, and that without crash safety.
ROWS = {
    UNPACK: ("files/s", 0.95, 1.25),
    COMMIT: ("files/s", 0.95, 1),
    BUILD: ("files/s", 0.95, None),
    SQLITE: ("commits/s", 0.5, 1.4),
    APPEND: ("writes/s", 0.5, 1.6),
    PGBENCH: ("transactions/s", 0.8, None),
}


def everyday_work(bench):
    scale, tree = bench.scale, jobs.pack_source_tree(bench.scratch)

    def source(directory):
        unpacked = jobs.unpack(tree, directory)
        return {UNPACK: unpacked, COMMIT: jobs.git_commit(tree, directory)}

    def commits(directory):
        sqlite = jobs.sqlite_commits(directory, scale.fsync_ms / 1000)
        return {SQLITE: sqlite, APPEND: jobs.synced_appends(directory, scale.fsync_ms / 1000)}

    works = [
        (source, ["tar", "git"], scale.work_rounds),
        (lambda directory: {BUILD: jobs.c_build(directory)}, ["cc", "make"], scale.work_rounds),
        (commits, [], scale.io_rounds),
        (lambda directory: {PGBENCH: jobs.pgbench(directory)}, ["initdb", "pg_ctl", "pgbench"], scale.pgbench_rounds),
    ]
    rates = {}
    with plugins.bulkhead(bench.scratch) as driver:
        driver.restart("--allow-unreserved")
        places = {name: partial(volume, driver, size, attributes) for name, (size, attributes) in VOLUMES.items()}
        places[PLAIN] = partial(tempfile.TemporaryDirectory, dir=bench.scratch)
        for work, programs, count in works:
            if jobs.has(programs):
                rates |= in_turns(bench, places, work, count)

    def rows(work):
        if (work, PLAIN) not in rates:
            return [Row(work, missing="skipped: its programs are not on PATH")]
        unit, safe, unsafe = ROWS[work]
        targets = {RESERVED: safe, ADOPTED: safe, UNSAFE: unsafe}
        return [
            Row(
                f"{work}, {name}",
                unit,
                rates[work, name],
                PLAIN,
                rates[work, PLAIN],
                least and Target("at least", least),
            )
            for name, least in targets.items()
        ]

    return [row for work in ROWS for row in rows(work)]


def in_turns(bench, places, work, count):
    """By figure and place, a sample from each round. `work` is given a directory, and returns figures by name."""

    def trial(place):
        with place() as directory:
            workloads.settle(bench.scratch)
            return work(Path(directory))

    found = interleave({name: partial(trial, place) for name, place in places.items()}, count, warm_up=count > 3)
    return {(figure, name): [each[figure] for each in rounds] for name, rounds in found.items() for figure in rounds[0]}


@contextmanager
def volume(driver, size, attributes):
    """A new one for each trial: scratch space is mostly written once, and first writes cost the most."""
    with closing(Inline(driver, size, **attributes)) as made:
        made.up()
        yield made.path
