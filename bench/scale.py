"""How much each measure does."""

from dataclasses import dataclass

from bulkhead.model import GIB, MIB


@dataclass(frozen=True)
class Scale:
    cycles: int
    crowd: int
    unreserved: int
    restarts: int
    burst: int
    burst_rounds: int
    unwritten: int
    unwritten_rounds: int
    work_rounds: int
    pgbench_rounds: int
    pod_starts: int
    installs: int
    full_node: int
    io_rounds: int
    io_bytes: int
    small_files: int
    fsync_ms: int
    pods: int
    idle_seconds: int
    evictions: int
    runaways: int
    runaway_bytes: int
    nodes: int
    plugin_rounds: int

    @property
    def room(self):
        """The disk space to have free: the runaway pods' files, and the cluster or the largest volumes."""
        return self.runaways * self.runaway_bytes + 6 * GIB


# The targets are stated for this one.
FULL = Scale(
    cycles=150,
    crowd=1000,
    unreserved=500,
    restarts=5,
    burst=110,
    burst_rounds=3,
    unwritten=1536 * MIB,
    unwritten_rounds=3,
    work_rounds=9,
    pgbench_rounds=3,
    pod_starts=12,
    installs=5,
    full_node=109,  # with the driver's own, kubelet's most
    io_rounds=9,
    io_bytes=256 * MIB,
    small_files=5000,
    fsync_ms=500,
    pods=100,
    idle_seconds=180,  # kubelet asks for each volume every 90 s on average
    evictions=8,
    runaways=3,
    runaway_bytes=4 * GIB,
    nodes=500,
    plugin_rounds=3,
)

QUICK = Scale(
    cycles=20,
    crowd=40,
    unreserved=20,
    restarts=2,
    burst=12,
    burst_rounds=1,
    unwritten=128 * MIB,
    unwritten_rounds=2,
    work_rounds=1,
    pgbench_rounds=1,
    pod_starts=1,
    installs=1,
    full_node=5,
    io_rounds=2,
    io_bytes=32 * MIB,
    small_files=500,
    fsync_ms=100,
    pods=4,
    idle_seconds=10,
    evictions=2,
    runaways=1,
    runaway_bytes=256 * MIB,
    nodes=20,
    plugin_rounds=1,
)
