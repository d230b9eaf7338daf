"""How much a pod that ignores its limit gets onto the node's disk."""

import time
from dataclasses import dataclass
from pathlib import Path

from bench.lab_node import KUBELET_STATS_PERIOD
from bench.results import OURS, Row
from bulkhead.model import MIB
from tests.cluster.harness.commands import eventually
from tests.cluster.harness.pods import IDLE, Pod, inline

LIMIT = 64 * MIB
EMPTY_DIR = "emptyDir"
# Each one's source in the pod's spec, and its directory on the node.
VOLUMES = {
    OURS: (inline(size=str(LIMIT)), "kubernetes.io~csi/scratch/mount"),
    EMPTY_DIR: ({"emptyDir": {"sizeLimit": str(LIMIT)}}, "kubernetes.io~empty-dir/scratch"),
}
POLL = 0.2


@dataclass
class Writer:
    pod: Pod
    file: Path
    written: int = 0
    first_over: float = 0
    last_over: float = 0
    log: str = ""

    def look(self):
        try:
            size = self.file.stat().st_size
        except FileNotFoundError:  # not begun, or cleared away
            return
        self.written = max(self.written, size)
        if size > LIMIT:
            self.last_over = time.monotonic()
            self.first_over = self.first_over or self.last_over
            # The log goes with the eviction, and kubelet then sends an error in its place, with status 200.
            if not self.log and "records out" in (log := self.pod.cluster.request("GET", f"{self.pod.path}/log").text):
                self.log = log

    @property
    def evicted(self):
        return self.pod.get()["status"].get("reason") == "Evicted"


def runaway_pods(bench):
    node, count, most = bench.lab_node, bench.scale.runaways, bench.scale.runaway_bytes
    # With direct I/O, whatever the file holds has reached the disk.
    script = f"dd if=/dev/zero of=/scratch/data bs=1M count={most // MIB} oflag=direct; {IDLE}"
    writers = {name: [] for name in VOLUMES}

    with node.namespace() as namespace:
        start = time.monotonic()

        def all_caught():
            # Kubelet looks once a period, so the starts are spread over one.
            begun = len(writers[OURS])
            if begun < count and time.monotonic() - start >= begun * KUBELET_STATS_PERIOD / count:
                for name, (source, directory) in VOLUMES.items():
                    pod = namespace.create_pod(f"{name.lower()}-{begun}", {"scratch": source}, script=script)
                    writers[name].append(Writer(pod, node.volumes_of(pod) / directory / "data"))
            for writer in (*writers[OURS], *writers[EMPTY_DIR]):
                writer.look()
            return begun == count and all(writer.evicted for writer in writers[EMPTY_DIR])

        eventually(all_caught, "kubelet to evict the pods", timeout=5 * KUBELET_STATS_PERIOD, interval=POLL)
        for writer in writers[OURS]:
            eventually(lambda pod=writer.pod: "No space left" in pod.logs(), f"{writer.pod.name} to fill its volume")
            writer.look()
        bench.transcript += _transcript(writers[OURS][0], max(writers[EMPTY_DIR], key=lambda writer: len(writer.log)))

        def row(title, unit, figures):
            return Row(title, unit, figures(writers[OURS]), EMPTY_DIR, figures(writers[EMPTY_DIR]), paired=False)

        return [
            row(
                f"Written of {most // MIB:,} MiB, with a limit of {LIMIT // MIB} MiB",
                "MiB",
                lambda side: [writer.written / MIB for writer in side],
            ),
            row("Time above the limit", "s", lambda side: [writer.last_over - writer.first_over for writer in side]),
            row(f"Pods evicted, of {count}", "", lambda side: [sum(writer.evicted for writer in side)]),
        ]


def _transcript(ours, theirs):
    """What kubectl shows of one pod of each kind."""
    names, columns = [theirs.pod.name, ours.pod.name], "POD:.metadata.name,PHASE:.status.phase,WHY:.status.reason"
    listing = ["get", "pods", *names, "-o", f"custom-columns={columns}"]
    return [
        f"$ kubectl logs {theirs.pod.name}    # dd bs=1M into an emptyDir with a sizeLimit of {LIMIT // MIB}Mi",
        *theirs.log.splitlines(),
        "",
        f"$ kubectl logs {ours.pod.name}    # the same into a Bulkhead volume of {LIMIT // MIB}Mi",
        *ours.pod.logs().splitlines(),
        "",
        f"$ kubectl {' '.join(listing[:-2])} \\",
        f"    {' '.join(listing[-2:])}",
        *ours.pod.cluster.kubectl(*listing, f"--namespace={ours.pod.namespace}").stdout.splitlines(),
    ]
