"""Pods notice neither an upgrade of the driver nor a restart. Each test goes on from the one before."""

import itertools
import re
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from bulkhead.model import MIB
from tests.cluster.harness import images
from tests.cluster.harness.commands import eventually
from tests.cluster.harness.nodes import DEFAULT_VALUES, small_node
from tests.cluster.harness.pods import IDLE, inline, pod_manifest
from tests.cluster.harness.release import CHART
from tests.support.adoption import empty_dir
from tests.support.release import COMMITS

pytestmark = [pytest.mark.release, pytest.mark.timeout(900)]

LAST = list(COMMITS)[-1]
VALUES = DEFAULT_VALUES | {"unreserved": {"enabled": True}}
LIMIT = 256 * MIB
VOLUMES = {
    "reserved": inline(size="256Mi"),
    "thin": inline(size="256Mi", reserve="false"),
    "adopted": empty_dir("128Mi"),
}
LIMITED = {"resources": {"limits": {"ephemeral-storage": "128Mi"}, "requests": {"ephemeral-storage": "1Mi"}}}
NOTE_THE_LIMIT = "echo $(($(stat -f -c '%b * %S' /))) >>/v/sizes"
# The container fails at the first error. The last directory is in its writable layer.
KEEP_WRITING = """
set -e
while :; do
  for directory in DIRECTORIES /tmp; do dd if=/dev/zero of=$directory/file bs=1M count=40 conv=fsync 2>/dev/null; done
  echo written; sleep 0.5
done
"""
# An idle pod, which prints the time and the bytes that it could write whenever that changes.
WATCH_THE_LIMIT = """
while :; do
  now=$(($(stat -f -c '%a * %S' /v))); test "$now" = "$before" || echo $(cut -d' ' -f1 /proc/uptime) $now
  before=$now; sleep 0.05
done
"""


@pytest.fixture(scope="module")
def node(scratch, releases):
    """A node that runs the last release."""
    source, archive, image = releases(LAST).source, scratch / "last.tar", f"localhost/bulkhead:{LAST}"
    images.build_driver(archive, source, image)
    with small_node(scratch, install=False, disk="8G") as node:
        node.lab.load_image(archive)
        archive.unlink()
        node.release.chart = source / "deploy/chart"
        node.install(VALUES | {"image": {"tag": LAST}})
        yield node


@pytest.fixture(scope="module")
def pods(node):
    """Two pods that keep writing, of which the second is the plain control, and idle pods."""
    limit = {"resources": {"limits": {"ephemeral-storage": "200Mi"}}}
    script = KEEP_WRITING.replace("DIRECTORIES", "/reserved /thin /adopted")
    writer = node.adopting.create_pod("writer", VOLUMES, script=script, container=limit)
    control = node.plain.create_pod("control", {"v": empty_dir()}, script=KEEP_WRITING.replace("DIRECTORIES", "/v"))
    idle = [node.adopting.create_pod(f"idle-{number}", {"v": empty_dir()}) for number in range(24)]
    for pod in (writer, control, *idle):
        pod.wait_running()
    writer.sh("for each in /reserved /thin /adopted /tmp; do seq 100000 >$each/synced; sync $each/synced; done")
    return writer, control


@contextmanager
def watching_the_limit(node):
    """Yields a list that gets the periods, in seconds, in which an idle pod could not have written 150 MiB."""
    watcher = node.adopting.create_pod("watcher", {"v": empty_dir()}, script=WATCH_THE_LIMIT).wait_running()
    yield (periods := [])
    readings = [tuple(map(float, line.split())) for line in watcher.logs().splitlines()]
    assert readings[-1][1] >= 150 * MIB
    periods += [end - start for (start, available), (end, _) in itertools.pairwise(readings) if available < 150 * MIB]
    watcher.delete()


def replace_the_driver_under_starting_pods(node, replace):
    """Start pods from before `replace` until after the old driver has exited, and check that each has its limit."""
    old, started = node.driver_process(), []

    def start(count):
        for _ in range(count):
            script, name = f"{NOTE_THE_LIMIT}; echo $(cat /v/sizes); {IDLE}", f"new-{len(started)}"
            manifest = pod_manifest(name, {"v": empty_dir()}, script=script, container=LIMITED, restartPolicy="Never")
            init = manifest["spec"]["containers"][0] | {"name": "init", "command": ["sh", "-c", NOTE_THE_LIMIT]}
            manifest["spec"]["initContainers"] = [init]
            started.append(node.adopting.submit(manifest))

    start(30)
    replace()
    deadline = time.monotonic() + 180
    while node.driver_process() == old:
        assert time.monotonic() < deadline, "the old driver did not exit"
        # A few pods are always on their way, however long the new driver takes to start.
        start(min(45 - len(started), 6 - sum(pod.phase == "Pending" for pod in started[-12:])))
        time.sleep(0.2)
    start(3)
    node.release.wait_ready()
    sizes = [int(size) for pod in started for size in eventually(pod.wait_running().logs).split()]
    unlimited = [size for size in sizes if not LIMIT <= size < 1.1 * LIMIT]
    assert (len(sizes), len(unlimited)) == (2 * len(started), 0)
    assert node.adopting.events(reason="LayerNotBounded") == []
    print(
        f"{len(started)} pods started, with these warnings:",
        {each["reason"] for each in node.adopting.events() if each["type"] == "Warning"},
    )
    assert 0.97 * LIMIT <= started[-1].fill("/tmp") <= LIMIT
    for pod in started:
        pod.delete(wait=False)
    for pod in started:
        pod.wait_gone()


def assert_never_failed(pods):
    for pod in pods:
        rounds = len(pod.logs())
        eventually(lambda pod=pod, rounds=rounds: len(pod.logs()) > rounds, f"{pod.name} to write")
        assert pod.container_status()["restartCount"] == 0
    digests = pods[0].sh("seq 100000 | md5sum - /reserved/synced /thin/synced /adopted/synced /tmp/synced").split()[::2]
    assert digests == [digests[0]] * 5


def test_the_upgrade_from_the_last_release(node, pods):
    node.release.chart = CHART
    with watching_the_limit(node) as periods:
        replace_the_driver_under_starting_pods(node, lambda: node.release.configure(VALUES, wait=False))
    assert_never_failed(pods)
    print(f"The stopping driver of {LAST} lowered an idle pod's limit for {sum(periods):.2f} s")
    devices = re.findall(r"/dev/(loop\d+) xfs", node.lab.sh("findmnt --raw --output SOURCE,FSTYPE"))
    timeouts = (Path(f"/sys/fs/xfs/{each}/error/metadata/ENOSPC/retry_timeout_seconds") for each in devices)
    assert {each.read_text() for each in timeouts if each.exists()} == {"60\n"}


@pytest.mark.parametrize("how", ["rollout", "deletion"])
def test_a_restart(node, pods, how):
    def restart():
        if how == "rollout":
            node.cluster.kubectl("rollout", "restart", "daemonset/bulkhead", f"-n{node.release.namespace}")
        else:
            node.release.pod().delete(wait=False)

    with watching_the_limit(node) as periods:
        replace_the_driver_under_starting_pods(node, restart)
    assert periods == []
    assert_never_failed(pods)


def test_afterwards_each_volume_meets_its_own_limit(node, pods):
    pod = node.adopting.create_pod("filler", VOLUMES).wait_running()
    for name in VOLUMES:
        assert 0.97 * LIMIT <= pod.fill(f"/{name}") <= LIMIT
        pod.sh(f"rm /{name}/fill")


def test_the_rollback_stops_no_pod(node, pods):
    node.cluster.helm("rollback", node.release.name, "1", f"--namespace={node.release.namespace}")
    node.release.wait_ready()
    assert f"bulkhead {LAST} serves" in node.release.logs()
    assert_never_failed(pods)
    pod = node.adopting.create_pod("after-the-rollback", container=LIMITED).wait_running()
    assert 0.97 * LIMIT <= pod.fill("/tmp") <= LIMIT
