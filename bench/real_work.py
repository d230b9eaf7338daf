"""What a pod feels: everyday work in a volume, beside a plain directory on the same disk, as an emptyDir is."""

import tempfile
from contextlib import closing, contextmanager, nullcontext
from functools import partial
from pathlib import Path

from bench import jobs, plugins, workloads
from bench.plugins import RELEASED, Inline
from bench.results import Row, Target
from bench.rounds import interleave

PLAIN = "plain directory"
RESERVED, ADOPTED, UNSAFE = "reserved", "adopted", 'crashSafe: "false"'
VOLUMES = {
    RESERVED: ("2Gi", {}),
    ADOPTED: ("10Gi", {"reserve": "false", "nosuid": "false", "nodev": "false"}),
    UNSAFE: ("2Gi", {"crashSafe": "false"}),
}
UNPACK, UNSYNCED = "Unpack a source tree, and sync", "The same with no sync"
COMMIT, BUILD = "git commit of that tree", "C build"
SQLITE, APPEND, PGBENCH = "SQLite commits", "4 KiB appends with fsync", "pgbench"
# The unit, and the targets for an adopted and for a reserved volume.
ROWS = {
    UNPACK: ("files/s", 0.8, 0.75),
    UNSYNCED: ("files/s", 0.95, 0.95),
    COMMIT: ("files/s", 0.95, 0.95),
    BUILD: ("files/s", 0.95, 0.95),
    SQLITE: ("commits/s", 0.5, 0.4),
    APPEND: ("writes/s", 0.35, 0.3),
    PGBENCH: ("transactions/s", 0.8, 0.8),
}
NO_WORSE = Target("at least", 0.95)  # with room for noise


def everyday_work(bench, disk, *, in_full):
    """Both sides are in the directory `disk`. `in_full` adds pgbench, and the volumes without crash safety."""
    scale, tree = bench.scale, jobs.pack_source_tree(bench.scratch)

    def source(directory):
        unsynced, synced = jobs.unpack(tree, directory)
        return {UNPACK: synced, UNSYNCED: unsynced, COMMIT: jobs.git_commit(tree, directory)}

    def commits(directory):
        sqlite = jobs.sqlite_commits(directory, scale.fsync_ms / 1000)
        return {SQLITE: sqlite, APPEND: jobs.synced_appends(directory, scale.fsync_ms / 1000)}

    # The work, its programs and its rounds, and whether it is also done without crash safety.
    works = [
        (source, ["tar", "git"], scale.work_rounds, True),
        (lambda directory: {BUILD: jobs.c_build(directory)}, ["cc", "make"], scale.work_rounds, False),
        (commits, [], scale.work_rounds, True),
        (
            lambda directory: {PGBENCH: jobs.pgbench(directory)},
            ["initdb", "pg_ctl", "pgbench"],
            scale.pgbench_rounds,
            False,
        ),
    ]
    rates = {}
    with plugins.bulkhead(disk) as driver, plugins.released(disk) if in_full else nullcontext() as old:
        driver.restart("--allow-unreserved")
        places = {name: partial(volume, driver, *VOLUMES[name]) for name in (RESERVED, ADOPTED)}
        places[PLAIN] = partial(tempfile.TemporaryDirectory, dir=disk)
        drivers = {UNSAFE: driver, RELEASED: old} if in_full else {}
        unsafe = {name: partial(volume, each, *VOLUMES[UNSAFE]) for name, each in drivers.items() if each}
        for work, programs, count, also_unsafe in works if in_full else works[:-1]:
            if jobs.has(programs):
                rates |= in_turns(disk, places | unsafe if also_unsafe else places, work, count)

    def rows(work):
        if (work, PLAIN) not in rates:
            return [Row(work, missing="skipped: its programs are not on PATH")]
        unit, adopted, reserved = ROWS[work]
        pairs = [
            (ADOPTED, PLAIN, Target("at least", adopted)),
            (RESERVED, PLAIN, Target("at least", reserved)),
            (UNSAFE, PLAIN, None),
            (UNSAFE, RELEASED, NO_WORSE),
        ]
        return [
            Row(f"{work}, {name}", unit, rates[work, name], peer, rates[work, peer], target)
            for name, peer, target in pairs
            if (work, name) in rates and (work, peer) in rates
        ]

    return [row for work in ROWS if in_full or work != PGBENCH for row in rows(work)]


def in_turns(disk, places, work, count):
    """By figure and place, a sample from each round. `work` is given a directory, and returns figures by name."""

    def trial(place):
        with place() as directory:
            workloads.settle(disk)
            return work(Path(directory))

    found = interleave({name: partial(trial, place) for name, place in places.items()}, count, warm_up=count > 3)
    return {(figure, name): [each[figure] for each in rounds] for name, rounds in found.items() for figure in rounds[0]}


@contextmanager
def volume(driver, size, attributes):
    """A new one for each trial: scratch space is mostly written once, and first writes cost the most."""
    with closing(Inline(driver, size, **attributes)) as made:
        made.up()
        yield made.path
