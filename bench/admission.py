"""What the chart's mutating policies add to the time that the API server takes to admit a pod."""

from contextlib import ExitStack
from functools import partial

from bench.results import OURS, Row
from bench.rounds import elapsed_ms, interleave
from tests.cluster.harness.admission import admitted, wait_until_adopting
from tests.cluster.harness.commands import eventually
from tests.cluster.harness.pods import inline, throwaway_namespace
from tests.support.adoption import ADOPT, empty_dir, gate_in, pod

PEER = "namespace with no label"
COUNTED = {"bulkhead-test/counted": "true"}
VALUES = {
    "scheduling": {"enabled": True, "namespaceSelector": {"matchLabels": COUNTED}},
}
ADOPTING = {"no volumes": 0, "one `emptyDir`": 1, "five `emptyDir`s": 5, "200 `emptyDir`s": 200}


def cost_of_admission(bench):
    release = bench.lab_node.release
    with release.reconfigured(VALUES), ExitStack() as stack:
        plain, adopting, counted = (
            stack.enter_context(throwaway_namespace(release.cluster, labels=labels))
            for labels in ({}, {ADOPT: "all"}, COUNTED)
        )

        def row(title, namespace, manifest):
            sides = {OURS: namespace, PEER: plain}
            trials = {side: partial(elapsed_ms, admitted, where, manifest) for side, where in sides.items()}
            samples = interleave(trials, bench.scale.cycles, warm_up=3)
            return Row(title, "ms", samples[OURS], PEER, samples[PEER])

        # A policy that is not in force, or that fails, costs little.
        reserved = pod({"scratch": inline(size="1Gi")})
        eventually(lambda: admitted(counted, reserved)["spec"]["containers"][0]["resources"], "the request")
        wait_until_adopting(adopting)
        rows = []
        for title, count in ADOPTING.items():
            manifest = pod({f"v{number}": empty_dir() for number in range(count)})
            assert bool(gate_in(admitted(adopting, manifest))) == bool(count)
            rows.append(row(f"Adoption, {title}", adopting, manifest))
        return [
            *rows,
            row("Scheduling, no volumes", counted, pod({})),
            row("Scheduling, one Disk volume", counted, reserved),
        ]
