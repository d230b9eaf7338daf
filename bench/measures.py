"""The list of measures, and running them in turn."""

import sys
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, partial

from bench import (
    admission,
    burst,
    crowd,
    cycles,
    disks,
    eviction,
    footprint,
    idle_unreserved,
    kubectl_plugin,
    lab_node,
    layers,
    pod_start,
    runaway,
    steps,
)
from bench.results import Row
from tests.cluster.harness import lab


@dataclass(frozen=True)
class Measure:
    heading: str
    take: Callable[["Bench"], list[Row]]
    needs_lab: bool = False
    in_docs: bool = True


# In the order of the report.
MEASURES = {
    "work": Measure("Work on this machine's own disk", disks.on_own_disk),
    "work-ext4": Measure("Work on ext4 with a journal", partial(disks.on_new_disk, "ext4")),
    "work-xfs": Measure("Work on XFS", partial(disks.on_new_disk, "xfs")),
    # It has a lab of its own, so it comes before the first that starts the shared one.
    "install": Measure("Work in a writable layer", layers.package_install, needs_lab=True),
    "start": Measure("Starting and deleting a pod", pod_start.time_to_start_and_delete, needs_lab=True),
    "hook": Measure("The runtime's wait for the driver", layers.time_in_the_hook, needs_lab=True),
    "cycles": Measure("Cycles of publish plus unpublish", cycles.publish_and_unpublish),
    "steps": Measure("Where the time of a cycle goes", steps.steps_of_a_cycle, in_docs=False),
    "crowd": Measure("Many volumes", crowd.with_many_volumes),
    "burst": Measure("Many requests at once", burst.all_at_once),
    "unwritten": Measure("Unwritten data", cycles.unpublish_unwritten),
    "unreserved": Measure("Idle unreserved volumes", idle_unreserved.idle_cost),
    "plugin": Measure("The kubectl plugin", kubectl_plugin.in_a_large_cluster),
    "runaway": Measure("A runaway pod", runaway.runaway_pods, needs_lab=True),
    "eviction": Measure("Until a pod is evicted", eviction.eviction_delay, needs_lab=True),
    "admission": Measure("Admitting a pod", admission.cost_of_admission, needs_lab=True),
    "footprint": Measure("Cost to the node", footprint.memory_and_idle_cpu, needs_lab=True),
}
FAILED = "failed"


class Bench(ExitStack):
    """What the measures of one run share."""

    def __init__(self, scratch, scale, transcript):
        super().__init__()
        self.scratch = scratch
        self.scale = scale
        self.transcript = transcript

    @cached_property
    def lab_node(self):
        return self.enter_context(lab_node.started(self.scratch))

    def take(self, name):
        """A measure that breaks is reported as such, and costs the run none of the others."""
        measure, start = MEASURES[name], time.monotonic()
        if measure.needs_lab and (obstacle := lab.obstacle()):
            return [Row("All", missing=f"skipped: {obstacle}")]
        print(f"Measuring {name}...", end=" ", file=sys.stderr, flush=True)
        try:
            rows = measure.take(self)
        except Exception as error:
            if _during_interrupt(error):
                raise KeyboardInterrupt from error
            traceback.print_exc()
            return [Row("All", missing=FAILED)]
        print(f"{time.monotonic() - start:.0f} s", file=sys.stderr)
        return rows


def _during_interrupt(error):
    """A clean-up that fails hides the interrupt that began it."""
    return error is not None and (isinstance(error, KeyboardInterrupt) or _during_interrupt(error.__context__))
