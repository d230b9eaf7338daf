"""`kubectl bulkhead` against a large cluster, which a stand-in server plays.

Run as `python -m bench.kubectl_plugin`, it draws docs/top.svg from real pods in the lab instead.
"""

import json
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from bench import picture
from bench.results import Row, Target
from bulkhead.model import GIB, MIB
from tests.cluster.harness.commands import eventually
from tests.cluster.harness.images import DRIVER_IMAGE
from tests.cluster.harness.lab import lab_with_driver_image
from tests.cluster.harness.layers import LAYERS_VALUES, wait_until_whole_pod
from tests.cluster.harness.plugin import Plugin
from tests.cluster.harness.pods import IDLE, Namespace, inline
from tests.cluster.harness.release import first_release
from tests.support.adoption import ADOPT, DEFAULT_SIZE, empty_dir
from tests.support.chart import render
from tests.support.stand_in import SILENT, StandIn, kubeconfig, volume_report
from tests.support.terminal import terminal

PODS_A_NODE = 40
PLUGIN = Path(sys.executable).with_name("kubectl-bulkhead")
# With these a pod is about 7 KB of JSON, and its part of kubelet's summary about 3 KB, as real ones are.
ENVIRONMENT = [{"name": f"SETTING_{number}", "value": "x" * 30} for number in range(20)]
MANAGED_FIELDS = [{"manager": "controller", "fieldsV1": {f"f:field{number}": {".": {}} for number in range(180)}}]
OTHER_STATS = {f"figure{number}": {"time": "2026-01-01T00:00:00Z", "usageBytes": 10**9} for number in range(40)}
THRESHOLDS = {"kubeletconfig": {"evictionHard": {"nodefs.available": "10%", "imagefs.available": "15%"}}}


class _Cluster(StandIn):
    def _answer(self, method, url, body):
        return THRESHOLDS if url.endswith("/configz") else super()._answer(method, url, body)


def in_a_large_cluster(bench):
    if not (shutil.which("kubectl") and shutil.which("helm")):
        return [Row("All", missing="skipped: kubectl and helm are not on PATH")]
    nodes, rounds, rows = bench.scale.nodes, bench.scale.plugin_rounds, []
    config = bench.scratch / "stand-in.conf"

    def measure(title, command, silent_nodes=0, targets=True, listed=None):
        with _Cluster() as cluster:
            _populate(cluster, nodes)
            cluster.reports |= {f"bulkhead-node-{number}": SILENT for number in range(0, silent_nodes * 10, 10)}
            cluster.freeze()
            config.write_text(json.dumps(kubeconfig(f"http://127.0.0.1:{cluster.server_address[1]}")))
            expected = listed or (nodes - silent_nodes) * PODS_A_NODE
            _, *runs = (_run(bench.scratch, config, command, expected) for _ in range(1 + rounds))
        seconds, memory = map(list, zip(*runs, strict=True))
        rows.append(Row(f"{title}: time", "s", seconds, target=Target("under", 10, "max") if targets else None))
        rows.append(Row(f"{title}: memory", "MiB", memory, target=Target("under", 300, "max") if targets else None))

    measure("`volumes -A`", "volumes")
    measure("`audit -A`", "audit")
    measure("`top`, with its 8 s between readings", "top", listed=20)
    measure("`top --interval=0`", "top --interval=0", listed=20)
    measure("`top --sort-by=growth`, which reads every node twice", "top --sort-by=growth", targets=False, listed=20)
    measure("`volumes -A`, a tenth of the nodes silent", "volumes", silent_nodes=nodes // 10, targets=False)
    return rows


def _populate(cluster, nodes):
    """Each pod has one volume of the driver's and one emptyDir, and is a workload of its own, so it gives a row."""
    manifests, chance = render({}), random.Random(17)
    cluster.add(*manifests)
    cluster.add(*({"kind": "Namespace", "metadata": {"name": f"team-{number}"}} for number in range(200)))
    for node in (f"node-{number}" for number in range(nodes)):
        names = [(f"team-{chance.randrange(200)}", f"build-{chance.getrandbits(64):x}") for _ in range(PODS_A_NODE)]
        volumes = [volume_report(pod, chance.randrange(GIB), namespace=namespace) for namespace, pod in names]
        cluster.add_node(node, manifests.one("DaemonSet"), volumes)
        cluster.add(*(_pod(node, *name) for name in names))
        fs = _figure(used := chance.randrange(100 * GIB, 160 * GIB)) | {"availableBytes": 200 * GIB - used}
        disks = {"fs": fs, "runtime": {"imageFs": fs | {"usedBytes": 20 * GIB}}}
        cluster.summaries[node] = {"node": disks, "pods": [_pod_stats(*name, chance) for name in names]}


def _pod(node, namespace, name):
    volumes = [{"name": "tmp", "emptyDir": {}}, {"name": "scratch", "csi": {"driver": "bulkhead.csi"}}]
    mounts = [{"name": volume["name"], "mountPath": f"/{volume['name']}"} for volume in volumes]
    container = {"name": "main", "env": ENVIRONMENT, "volumeMounts": mounts}
    return {
        "kind": "Pod",
        "metadata": {"namespace": namespace, "name": name, "labels": {"app": name}, "managedFields": MANAGED_FIELDS},
        "spec": {"nodeName": node, "containers": [container], "volumes": volumes},
        "status": {"phase": "Running"},
    }


def _figure(used):
    return {"time": "2026-01-01T01:00:00Z", "usedBytes": used, "availableBytes": 50 * GIB, "capacityBytes": 200 * GIB}


def _pod_stats(namespace, name, chance):
    """One container in ten has written to its layer."""
    tmp, layer, logs = chance.randrange(GIB), chance.choice([40960] * 9 + [100 * MIB]), chance.randrange(10 * MIB)
    started = {"startTime": "2026-01-01T00:00:00Z"}
    return (
        started
        | {
            "podRef": {"namespace": namespace, "name": name},
            "containers": [started | {"name": "main", "rootfs": _figure(layer), "logs": _figure(logs)}],
            "volume": [{"name": "tmp"} | _figure(tmp)],
            "ephemeral-storage": _figure(tmp + layer + logs),
        }
        | OTHER_STATS
    )


def _run(scratch, config, command, expected_rows):
    """Seconds, and the MiB of the plugin and its kubectl together, each at its own highest."""
    argv, peaks = [PLUGIN, *command.split(), "-A", f"--kubeconfig={config}"], {}
    with terminal() as (errors, shown), (scratch / "table").open("w+") as table:
        began = time.monotonic()
        with subprocess.Popen(argv, stdout=table, stderr=errors, env=os.environ | {"HOME": str(scratch)}) as plugin:
            while plugin.poll() is None:
                with suppress(psutil.NoSuchProcess, OSError):
                    for process in (it := psutil.Process(plugin.pid), *it.children()):
                        found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
                        peaks[process.pid] = max(peaks.get(process.pid, 0), int(found[1]) * 1024 if found else 0)
                time.sleep(0.05)
        seconds = time.monotonic() - began
        table.seek(0)
        # The audit's second table is of layers.
        rows = [line for line in table.read().partition("LAYER OF")[0].splitlines() if line.startswith("team-")]
    assert len(rows) == expected_rows, shown[-2000:]
    assert all(row.split()[4] != "-" for row in rows), "some usage is missing"
    assert re.search(rb"Asking the \w+: \d+/\d+ nodes", shown), "no progress was shown"
    return seconds, sum(peaks.values()) / MIB


def draw_top(path):
    with (
        tempfile.TemporaryDirectory(prefix="bulkhead-") as scratch,
        lab_with_driver_image(Path(scratch), LAB_DISK="4G") as lab,
        lab.cluster().connected() as cluster,
        first_release(cluster, DRIVER_IMAGE, LAYERS_VALUES) as release,
    ):
        release.configure({})
        pods = _pods_to_draw(cluster)
        time.sleep(30)
        shown = Plugin(cluster, PLUGIN.parent).run("top").stdout
        for pod in pods:
            pod.delete()
    # A line that begins with a space would be coloured as a command.
    picture.draw(["$ kubectl bulkhead top", *re.sub("(?m)^ ", "\N{NO-BREAK SPACE}", shown).splitlines()], path)


def _pods_to_draw(cluster):
    """A runaway in a namespace that is not adopted, beside one that is."""

    def write(path, mebibytes):
        return f"dd if=/dev/zero of={path} bs=1M count={mebibytes} 2>/dev/null"

    def namespace(name, **metadata):
        cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, **metadata}})
        eventually(lambda: cluster.read(f"/api/v1/namespaces/{name}/serviceaccounts/default"), "a service account")
        return Namespace(cluster, name)

    ci, shop = namespace("ci"), namespace("shop", labels={ADOPT: "whole-pod"}, annotations={DEFAULT_SIZE: "512Mi"})
    wait_until_whole_pod(shop)
    runaway = f"{write('/tmp/0', 400)}; for n in $(seq 150); do {write('/tmp/$n', 5)}; sleep 1; done"
    web = f"{write('/cache/f', 90)}; {write('/tmp/f', 24)}; while sleep 1; do seq 2000; done"
    pods = (
        ci.create_pod("build-7", {"src": empty_dir()}, script=f"{write('/src/f', 60)}; {runaway}"),
        shop.create_pod("web", {"cache": empty_dir("128Mi")}, script=web),
        shop.create_pod("db-0", {"scratch": inline(size="256Mi")}, script=IDLE),
    )
    return [pod.wait_running() for pod in pods]


if __name__ == "__main__":
    draw_top(Path(__file__).parents[1] / "docs/top.svg")
