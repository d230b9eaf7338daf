"""Work in a bounded writable layer, and how long the runtime waits for the driver."""

import itertools
import re
import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path
from types import SimpleNamespace

from bench import lab_node
from bench.results import Row, Target
from bench.rounds import elapsed_ms, interleave
from tests.cluster.harness import layers
from tests.cluster.harness.pods import throwaway_namespace
from tests.node.api import Api
from tests.node.runtime import Container, served
from tests.support.driver import Driver

PLAIN = "plain layer"


def package_install(bench):
    scratch, numbers = Path(tempfile.mkdtemp(prefix="", dir=bench.scratch)), itertools.count()
    with (
        lab_node.started(scratch, LAB_DISK="6G") as node,
        node.adopting("whole-pod") as bounded,
        throwaway_namespace(node.release.cluster) as plain,
    ):
        image = node.lab.add_image("packages")

        def install(namespace):
            pod = namespace.create_pod(f"p{next(numbers)}", container={"image": image}).wait_running()
            node.lab.sh("sync --file-system /var/lib")
            began, ended = pod.sh(f"date +%s.%N; {layers.INSTALL}; date +%s.%N").split()
            count = int(pod.sh("ls /packages | wc -l"))
            assert not pod.events("LayerNotBounded")
            pod.delete()
            return count / (float(ended) - float(began))

        rates = interleave({"ours": partial(install, bounded), PLAIN: partial(install, plain)}, bench.scale.installs)
    return [Row("Install packages", "packages/s", rates["ours"], PLAIN, rates[PLAIN], Target("at least", 1.2))]


def time_in_the_hook(bench):
    others, node, count = _for_other_namespaces(bench), bench.lab_node, bench.scale.full_node
    with node.adopting("whole-pod") as namespace:
        earlier = len(node.release.logs())
        for pod in [namespace.create_pod(f"burst-{number}") for number in range(count)]:
            pod.wait_running()
        times = [float(each) for each in re.findall(r"CreateContainer OK ([0-9.]+)ms", node.release.logs()[earlier:])]
        unbounded = count - (node.release.metric("bulkhead_layer_running", namespace=namespace.name) or 0)
    return [
        Row(f"Creating a container, while {count} pods start", "ms", times, target=Target("under", 100, "p99")),
        Row("Of those, not bounded", "", [unbounded], target=Target("at most", 0, "max")),
        Row("Creating a container of another namespace", "ms", others, target=Target("under", 2, "p99")),
    ]


def _for_other_namespaces(bench):
    """As the caller sees it, which here is the tests' stand-in for containerd."""
    with closing(Api()) as api, Driver(parent=bench.scratch) as driver, served(driver, api) as runtime:
        container = Container(runtime.wait_for_plugin(), SimpleNamespace(uid="of-another-namespace"))
        times = [elapsed_ms(container.create) for _ in range(bench.scale.cycles * 5)]
        assert runtime.plugins, "the driver was dropped"
        return times
