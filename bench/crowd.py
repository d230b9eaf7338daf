"""Whether the driver slows down on a node with many volumes."""

from dataclasses import replace
from functools import partial

from bench import plugins, workloads
from bench.cycles import EXT4, MEMORY, cycle_ms
from bench.plugins import Inline
from bench.results import Row, Target
from bench.rounds import elapsed_ms, interleave
from bulkhead.model import GIB, MIB
from bulkhead.rpc.generated import csi_pb2 as csi
from tests.support.waiting import wait_until

CONTROL = "Control: a call that touches no volume"
STEADY = (0.8, 1.25)


def with_many_volumes(bench):
    """The sides take turns in blocks. An empty driver beside a full one would share its mounts and loop devices."""
    count = bench.scale.crowd
    with plugins.bulkhead(bench.scratch) as driver:
        probe = Inline(driver, GIB)
        probe.up()

        def take_times():
            workloads.settle(bench.scratch)
            trials = {
                f"{MEMORY}, {count:,} others live": partial(cycle_ms, partial(Inline, driver, GIB, medium="Memory")),
                f"{EXT4}, {count:,} others live": partial(cycle_ms, partial(Inline, driver, GIB)),
                f"Stats call, {count:,} others live": partial(elapsed_ms, probe.stats),
                CONTROL: partial(elapsed_ms, driver.client.identity.GetPluginInfo, csi.GetPluginInfoRequest()),
            }
            return interleave(trials, bench.scale.cycles // 2, warm_up=3)

        before = take_times()
        crowd = [Inline(driver, MIB, medium=("Disk", "Memory")[number % 2]) for number in range(count)]
        for volume in crowd:
            volume.up()
        full = [take_times(), take_times()]
        restarts = [_restart_seconds(driver, crowd[-1]) for _ in range(bench.scale.restarts)]
        assert driver.metric("bulkhead_volumes_unreadable") == 0, "the restarted driver cannot read every volume"
        for volume in crowd:
            volume.close()
        driver.stop()  # removes the idle loop devices now, and not in the background of the last block
        driver.start()
        empty = [before, take_times()]

    def joined(blocks, title):
        return [sample for block in blocks for sample in block[title]]

    def row(title):
        target = None if title == CONTROL else Target("at most", 1.5)
        return Row(title, "ms", joined(full, title), "none live", joined(empty, title), target, paired=False)

    *rows, control = map(row, full[0])
    if not STEADY[0] <= control.ratio <= STEADY[1]:
        rows = [replace(each, missing="unsure: the control moved") for each in rows]
    return [*rows, control, Row(f"Restart to ready, {count:,} live", "s", restarts, target=Target("under", 2))]


def _restart_seconds(driver, volume):
    """From starting the process, after a SIGKILL, until it says it is ready and has answered for an old volume."""

    def start():
        driver.start()
        wait_until(lambda: driver.client.identity.Probe(csi.ProbeRequest(), timeout=30).ready.value, "it is ready")
        volume.stats()

    driver.kill()
    return elapsed_ms(start) / 1000
