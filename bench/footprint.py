"""What the driver costs a node whose pods are running and idle."""

import time
from collections import Counter

from bench.results import Row, Target
from bulkhead.model import MIB
from tests.cluster.harness.commands import eventually

VOLUMES_PER_POD = 5
VOLUMES = {f"scratch-{number}": {"emptyDir": {}} for number in range(VOLUMES_PER_POD)}
SCRAPE_PERIOD = 30
CONTAINER = {"resources": {"limits": {"ephemeral-storage": "100Mi"}}}


def memory_and_idle_cpu(bench):
    node, count = bench.lab_node, bench.scale.pods * VOLUMES_PER_POD
    with node.adopting("whole-pod") as namespace:
        pods = [
            namespace.create_pod(f"idle-{number}", VOLUMES, container=CONTAINER) for number in range(bench.scale.pods)
        ]
        for pod in pods:
            pod.wait_running()
        eventually(lambda: node.release.metric("bulkhead_kubelet_summary_available"), "the driver to reach kubelet")

        driver, resident = node.driver_process(), []
        start, used_before = time.monotonic(), cpu_seconds(driver)
        for second in range(bench.scale.idle_seconds):
            if second % SCRAPE_PERIOD == 0:
                names = Counter(sample.name for sample in node.release.scrape())
                reported = names["bulkhead_volume_used_bytes"], names["bulkhead_layer_used_bytes"]
                assert reported == (count, len(pods)), f"the driver reports {reported} volumes and layers"
            time.sleep(1)
            resident.append(driver.memory_info().rss / MIB)
        share = (cpu_seconds(driver) - used_before) / (time.monotonic() - start)
    return [
        Row(f"Resident memory, {len(pods)} idle pods", "MiB", resident, target=Target("under", 90, "max")),
        Row(f"CPU, {len(pods)} idle pods", "% of a core", [100 * share], target=Target("under", 2)),
    ]


def cpu_seconds(process):
    times = process.cpu_times()
    return times.user + times.system + times.children_user + times.children_system
