"""How much a pod that ignores its limit gets onto the node's disk."""

import itertools
import time
from dataclasses import dataclass
from pathlib import Path

from bench.lab_node import KUBELET_STATS_PERIOD
from bench.results import Row
from bulkhead.model import MIB
from tests.cluster.harness.commands import eventually
from tests.cluster.harness.pods import IDLE, Pod, inline
from tests.support.adoption import ADOPT

LIMIT = 64 * MIB
PLAIN, ADOPTED, BY_HAND = "plain", "adopted", "by hand"
EMPTY_DIR = {"emptyDir": {"sizeLimit": str(LIMIT)}}, "kubernetes.io~empty-dir/scratch"
# Each one's source in the pod's spec, its directory on the node, and its pod's labels.
SUBJECTS = {
    PLAIN: (*EMPTY_DIR, {ADOPT: "none"}),
    ADOPTED: (*EMPTY_DIR, {}),
    BY_HAND: (inline(size=str(LIMIT)), "kubernetes.io~csi/scratch/mount", {}),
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
    writers = {name: [] for name in SUBJECTS}

    with node.adopting() as namespace:
        start = time.monotonic()

        def all_caught():
            # Kubelet looks once a period, so the starts are spread over one.
            begun = len(writers[PLAIN])
            if begun < count and time.monotonic() - start >= begun * KUBELET_STATS_PERIOD / count:
                for name, (source, directory, labels) in SUBJECTS.items():
                    pod_name = f"{name.replace(' ', '-')}-{begun}"
                    pod = namespace.create_pod(pod_name, {"scratch": source}, script=script, labels=labels)
                    writers[name].append(Writer(pod, node.volumes_of(pod) / directory / "data"))
            for writer in itertools.chain(*writers.values()):
                writer.look()
            return begun == count and all(writer.evicted for writer in (*writers[PLAIN], *writers[ADOPTED]))

        eventually(all_caught, "kubelet to evict the pods", timeout=5 * KUBELET_STATS_PERIOD, interval=POLL)
        for writer in writers[BY_HAND]:
            eventually(lambda pod=writer.pod: "No space left" in pod.logs(), f"{writer.pod.name} to fill its volume")
            writer.look()
            writer.log = writer.pod.logs()
        bench.transcript += _transcript({name: max(side, key=lambda it: len(it.log)) for name, side in writers.items()})

        def rows(title, unit, figures):
            return [
                Row(f"{title}, {name}", unit, figures(writers[name]), "emptyDir", figures(writers[PLAIN]), paired=False)
                for name in (ADOPTED, BY_HAND)
            ]

        return [
            *rows(
                f"Written of {most // MIB:,} MiB, with a limit of {LIMIT // MIB} MiB",
                "MiB",
                lambda side: [writer.written / MIB for writer in side],
            ),
            *rows("Time above the limit", "s", lambda side: [writer.last_over - writer.first_over for writer in side]),
            *rows(f"Pods evicted, of {count}", "", lambda side: [sum(writer.evicted for writer in side)]),
        ]


def _transcript(writers):
    """What kubectl shows of one pod of each kind."""
    remarks = {
        PLAIN: f"dd bs=1M into an emptyDir with a sizeLimit of {LIMIT // MIB}Mi",
        ADOPTED: "the same manifest, adopted",
        BY_HAND: f"the same into a Bulkhead volume of {LIMIT // MIB}Mi",
    }
    lines = []
    for name, writer in writers.items():
        lines += [f"$ kubectl logs {writer.pod.name}    # {remarks[name]}", *writer.log.splitlines(), ""]
    columns, pod = "POD:.metadata.name,PHASE:.status.phase,WHY:.status.reason", writers[PLAIN].pod
    listing = ["get", "pods", *(writer.pod.name for writer in writers.values()), "-o", f"custom-columns={columns}"]
    return [
        *lines,
        f"$ kubectl {' '.join(listing[:-2])} \\",
        f"    {' '.join(listing[-2:])}",
        *pod.cluster.kubectl(*listing, f"--namespace={pod.namespace}").stdout.splitlines(),
    ]
