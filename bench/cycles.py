"""How long a volume takes to come and go."""

from contextlib import closing
from functools import partial

from bench import plugins, recipes, workloads
from bench.plugins import HOST_PATH, NO_HOST_PATH, NO_RELEASE, RELEASED, Inline
from bench.results import OURS, Row, Target
from bench.rounds import elapsed_ms, interleave
from bulkhead.backends.own_mounts import is_mountpoint
from bulkhead.model import GIB, MIB
from bulkhead.rpc.generated import csi_pb2 as csi

MEMORY, EXT4, XFS = "Memory cycle", "1 GiB ext4 cycle", "1 GiB XFS cycle"
RECONNECTING = "Memory cycle, new connection for each call"
EMPTY = "Two calls that do nothing"
NO_WORSE = Target("at most", 1.05)  # with room for noise
SHELL, BARE = "shell recipe", "bare system calls"


def cycle_ms(make_volume):
    with closing(make_volume()) as volume:
        up = elapsed_ms(volume.up)
        assert is_mountpoint(volume.path), f"nothing was mounted at {volume.path}"
        down = elapsed_ms(volume.down)
        assert not is_mountpoint(volume.path), f"{volume.path} is still mounted"
    return up + down


def _two_empty_calls(client):
    for _ in range(2):
        client.identity.GetPluginInfo(csi.GetPluginInfoRequest(), timeout=120)


def publish_and_unpublish(bench):
    with (
        plugins.bulkhead(bench.scratch) as driver,
        plugins.host_path(bench.scratch) as reference,
        plugins.released(bench.scratch) as old,
    ):
        subjects = {
            (MEMORY, OURS): partial(Inline, driver, GIB, medium="Memory"),
            (MEMORY, SHELL): partial(recipes.ShellTmpfs, bench.scratch, GIB),
            (MEMORY, BARE): partial(recipes.BareTmpfs, bench.scratch, GIB),
            (RECONNECTING, OURS): partial(Inline, driver, GIB, medium="Memory", reconnect=True),
            (EXT4, OURS): partial(Inline, driver, GIB),
            (EXT4, SHELL): partial(recipes.ShellExt4, bench.scratch, GIB),
            (EXT4, BARE): partial(recipes.BareExt4, bench.scratch, GIB),
            (XFS, OURS): partial(Inline, driver, GIB, fs_type="xfs"),
        }
        if reference:  # it has one kind of volume: a directory
            subjects["kept", HOST_PATH] = partial(Inline, reference, GIB)
            subjects["new", HOST_PATH] = partial(Inline, reference, GIB, reconnect=True)
        if old:
            subjects[MEMORY, RELEASED] = partial(Inline, old, GIB, medium="Memory")
            subjects[EXT4, RELEASED] = partial(Inline, old, GIB)
        trials = {name: partial(cycle_ms, make_volume) for name, make_volume in subjects.items()}
        trials[EMPTY, OURS] = partial(elapsed_ms, _two_empty_calls, driver.client)
        times = interleave(trials, bench.scale.cycles, warm_up=3)

    def against_host_path(title, target=None, connection="kept"):
        theirs = times.get((connection, HOST_PATH), [])
        return Row(title, "ms", times[title, OURS], HOST_PATH, theirs, target, missing="" if theirs else NO_HOST_PATH)

    def against_recipes(title):
        return [Row(title, "ms", times[title, OURS], peer, times[title, peer]) for peer in (SHELL, BARE)]

    def against_release(title, target=None):
        before = times.get((title, RELEASED), [])
        return Row(title, "ms", times[title, OURS], RELEASED, before, target, missing="" if before else NO_RELEASE)

    return [
        against_host_path(MEMORY),
        against_release(MEMORY, NO_WORSE),
        *against_recipes(MEMORY),
        against_host_path(EMPTY),
        against_host_path(RECONNECTING, connection="new"),
        against_host_path(EXT4, Target("under", 0.6)),
        against_release(EXT4, NO_WORSE),
        *against_recipes(EXT4),
        against_host_path(XFS),
    ]


def unpublish_unwritten(bench):
    unwritten = bench.scale.unwritten
    size = 3 * unwritten  # ext4 starts writing by itself once unwritten data passes half of the free space

    def trial(make_volume, remove):
        workloads.settle(bench.scratch)
        with closing(make_volume()) as volume:
            volume.up()
            workloads.write_unsynced(volume.path / "data", unwritten)
            return elapsed_ms(remove, volume)

    with plugins.bulkhead(bench.scratch) as driver:
        trials = {
            OURS: partial(trial, partial(Inline, driver, size), Inline.down),
            BARE: partial(trial, partial(recipes.BareExt4, bench.scratch, size), recipes.BareExt4.unmount),
        }
        times = interleave(trials, bench.scale.unwritten_rounds)
    title = f"Unpublish with {unwritten // MIB:,} MiB unwritten"
    return [Row(title, "ms", times[OURS], "plain unmount", times[BARE], Target("at most", 0.3))]
