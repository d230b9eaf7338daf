"""Adopted volumes go below `minFree`, as an emptyDir would, and stop at `adopt.minFree`."""

import os

import pytest

from tests.node.kubelet import GIB, MIB, AdoptedPod, refused, unreserved
from tests.node.workload import available, fill, save, take
from tests.support.waiting import wait_until

pytestmark = pytest.mark.xfs

LARGE = {"settings": {"default-size": "10Gi"}}


@pytest.fixture
def node(on_own_disk, api):
    """With the default floors."""
    (driver := on_own_disk(GIB, "--allow-unreserved", "--min-free=16%")).kill()
    return api.serve(driver)


def total(node):
    return os.statvfs(node.data_dir).f_blocks * 4096


def fill_to(node, share_free):
    take(node.data_dir / "images", available(node.data_dir) - int(total(node) * share_free))


def test_a_build_runs_on_a_node_that_images_have_filled_and_a_volume_written_by_hand_stays_above(node, api):
    by_hand = unreserved(node).publish()
    fill_to(node, 0.14)
    wait_until(lambda: available(by_hand.target) == 0)
    with refused("RESOURCE_EXHAUSTED", "chart value minFree"):
        unreserved(node).publish()
    (pod := AdoptedPod(node, api, {"tmp": None}, **LARGE)).publish()
    save(pod["tmp"] / "build", bytes(64 * MIB))
    assert available(by_hand.target) == 0
    fill(pod["tmp"] / "runaway")
    assert 0.05 < available(node.data_dir) / total(node) < 0.06
    wait_until(lambda: pod.events("NodeDiskLow"))
    with refused("RESOURCE_EXHAUSTED", 'cannot bound the emptyDir "tmp"', "chart value adopt.minFree"):
        AdoptedPod(node, api).publish()


def test_a_ceiling_is_cut_to_the_disk_so_an_empty_volume_looks_no_fuller_than_that(node, api):
    fill_to(node, 0.17)
    (pod := AdoptedPod(node, api, {"tmp": None}, **LARGE)).publish()
    assert node.metric("bulkhead_volume_capacity_bytes") == total(node)
    counters, above_the_floor = os.statvfs(pod["tmp"]), available(node.data_dir) / total(node) - 0.05
    assert counters.f_bavail / counters.f_blocks == pytest.approx(above_the_floor, abs=0.01)


def test_each_of_many_volumes_may_take_all_the_room_also_on_kubelets_disk(on_own_disk, api):
    (node := on_own_disk(GIB, "--min-free=16%", "--adopt-min-free=100Mi")).kill()
    node.kubelet_dir = node.data_dir / "kubelet"
    node.flags.append(f"--data-dir={node.data_dir / 'bulkhead'}")
    for name in ("pods", "plugins_registry"):
        (node.kubelet_dir / name).mkdir(parents=True)
    (pod := AdoptedPod(api.serve(node), api, {f"v{number}": None for number in range(8)}, **LARGE)).publish()
    room = available(node.data_dir) - 100 * MIB
    wait_until(lambda: all(0.95 * room < available(pod[name]) <= room for name in pod.names))
    pod.unpublish()
