"""A node whose disk, and not its budget, sets what it offers."""

from contextlib import ExitStack

import pytest

from bulkhead.model import BLOCK, MIB
from tests.cluster.harness.commands import eventually
from tests.cluster.harness.disks import free_bytes, small_disk
from tests.cluster.harness.pods import inline
from tests.cluster.scheduling.admission import SCHEDULING_VALUES, requests_of, second_release
from tests.cluster.scheduling.nodes import offer

CHART_VALUES = SCHEDULING_VALUES

DISK = "/var/lib/small-disk"
FLOOR = 32 * MIB
DRIVER = "small.csi"
RESOURCE = f"{DRIVER}/disk"
OTHER_USE = f"{DISK}/other-use"


@pytest.fixture(scope="module")
def small(lab, driver, module_namespace):
    """A second driver, with a disk of its own that is partly in other use."""
    with ExitStack() as undo:
        undo.enter_context(small_disk(lab, DISK, 768 * MIB))
        lab.sh(f"fallocate --length 128M {OTHER_USE}")
        values = {"dataDir": DISK, "diskBudget": "100%", "minFree": str(FLOOR)}
        release = undo.enter_context(second_release(module_namespace, driver, "small", values))
        release.wait_ready()
        yield release


@pytest.fixture
def fill_node(cluster, small, namespace):
    """Starts a pod that requests all that is offered: some of the smallest volumes, and one that takes the rest."""

    def start(small_volumes):
        total = eventually(lambda: offer(cluster, RESOURCE), "an offer") // BLOCK * BLOCK
        volumes = {f"v{number}": inline(size="1Mi", driver=DRIVER) for number in range(small_volumes)}
        rest = inline(size=str(total - small_volumes * 9 * MIB - 8 * MIB), driver=DRIVER)
        pod = namespace.create_pod("filling", volumes | {"rest": rest})
        assert requests_of(pod.get(), RESOURCE) == [total]
        return pod.wait_running()

    yield start
    namespace.pod("filling").delete()
    small.wait_until_empty()


def test_many_small_volumes_start_on_a_node_filled_to_its_offer(lab, fill_node):
    pod = fill_node(small_volumes=40)
    assert pod.sh("grep -c ^/dev/loop.*nosuid /proc/mounts") == "41"
    assert not [event for event in pod.events("FailedMount") if "ResourceExhausted" in event["message"]]
    assert free_bytes(lab, DISK) >= FLOOR


def test_the_offer_fits_one_large_volume_then_follows_the_disk_but_still_covers_it(cluster, lab, fill_node):
    pod = fill_node(small_volumes=0)
    (requested,) = requests_of(pod.get(), RESOURCE)
    assert free_bytes(lab, DISK) >= FLOOR

    lab.sh(f"rm {OTHER_USE}")
    eventually(lambda: offer(cluster, RESOURCE) > requested + 64 * MIB, "the offer to grow")

    lab.sh(f"fallocate --length {free_bytes(lab, DISK) - FLOOR // 2} {OTHER_USE}")
    eventually(lambda: offer(cluster, RESOURCE) == requested, "the offer to shrink to what the pod requests")

    pod.delete()
    eventually(lambda: 0 < offer(cluster, RESOURCE) < requested, "the offer to shrink to what fits")
