import pytest
from hypothesis import given
from hypothesis import strategies as st

from bulkhead.kube.client.node_cache import NodeCache
from bulkhead.kube.client.pod_cache import PodCache
from bulkhead.kube.extended_resource.advertiser import STEPS_UNTIL_STUCK, CapacityAdvertiser
from bulkhead.kube.extended_resource.offer import capacity_to_advertise, without_a_pod
from bulkhead.model import GIB, MIB, FsType, Kind
from bulkhead.quantity import MAX_BYTES
from tests.support.samples import DRIVER, NODE, RESOURCE, info, pod, room, volume

TIGHT = room(free=19 * GIB)  # 9Gi above the floor hold images for 8Gi of charges
TIGHT_OFFER = pytest.approx(8 * GIB * 0.98)
FULL = room(free=9 * GIB)
PENDING = {"phase": "Pending"}

CASES = {
    "first offer": (room(), [], None, 10 * GIB),
    "unchanged": (room(), [], 10 * GIB, None),
    "zeroed by kubelet": (room(), [], 0, 10 * GIB),
    "a total and not what is free": (room(free=15 * GIB, inline_images=9 * GIB), [info(disk="8Gi")], 10 * GIB, None),
    "claims take their share": (room(claimed=GIB), [], 10 * GIB, 9 * GIB),
    "and give it back": (room(), [], 10 * GIB - 9 * MIB, 10 * GIB),
    "the disk fills": (TIGHT, [], 10 * GIB, TIGHT_OFFER),
    "one byte too many": (TIGHT, [], 8 * GIB + 1, TIGHT_OFFER),
    "a little less room": (TIGHT, [], 8 * GIB, None),
    "a little more room": (TIGHT, [], 7900 * MIB, None),
    "much more room": (TIGHT, [], 7 * GIB, TIGHT_OFFER),
    "no room": (FULL, [], GIB, 0),
    "no room and never offered": (FULL, [], None, 0),
    "still no room": (FULL, [], 0, None),
    "pods keep theirs": (FULL, [info(disk="2Gi"), info(disk="1Gi", status=PENDING)], 10 * GIB, 3 * GIB),
    "also after zeroing": (FULL, [info(disk="2Gi"), info(disk="1Gi", status=PENDING)], 0, 3 * GIB),
    "also above a lowered budget": (room(), [info(disk="12Gi")], 0, 12 * GIB),
    "finished pods do not": (FULL, [info(disk="2Gi", status={"phase": "Failed", "startTime": "t"})], GIB, 0),
    "a pod that names its node cannot raise it": (room(), [info(disk="1Ei", status=PENDING)], 10 * GIB, None),
    "nor that of a full node": (FULL, [info(disk="1Ei", status=PENDING)], 0, None),
    "the sum fits 64 bits": (room(), [info(disk="7Ei")] * 2, None, MAX_BYTES),
}


@pytest.mark.parametrize(("disk", "pods", "advertised", "offer"), CASES.values(), ids=CASES)
def test_offer(disk, pods, advertised, offer):
    assert capacity_to_advertise(disk, pods, [], advertised, stuck=0) == offer


@pytest.mark.parametrize(
    ("pods", "held", "offer"),
    [
        ([info()], [volume(size=GIB), volume("second", size=2 * GIB)], 7 * GIB),
        ([info(disk="1Gi")], [volume(size=3 * GIB)], 8 * GIB),
        ([info(), info("generous", disk="5Gi")], [volume(size=GIB)], 9 * GIB),
        ([info(), info("placed", disk="5Gi")], [volume(size=8 * GIB)], 5 * GIB),
        ([], [volume(size=GIB, of=None)], 9 * GIB),
        ([info(disk="1Gi")], [volume(size=GIB)], None),
        ([info()], [volume(kind=Kind.CLAIM), volume("shm", fs_type=FsType.TMPFS)], None),
        ([], [volume(size=GIB)], None),
    ],
)
def test_what_pods_hold_without_requesting_it_is_not_offered(pods, held, offer):
    assert capacity_to_advertise(room(), pods, held, 10 * GIB, stuck=0) == offer
    assert capacity_to_advertise(room(), pods, [], offer or 10 * GIB, stuck=0) == (offer and 10 * GIB)


SIZES = st.integers(0, 30 * GIB)


@given(st.builds(room, SIZES, SIZES, SIZES, SIZES), SIZES, st.none() | SIZES)
def test_one_patch_settles_between_what_pods_request_and_what_fits(disk, requested, advertised):
    pods = [info(disk=str(requested))]
    offer = capacity_to_advertise(disk, pods, [], advertised, stuck=0)
    settled = advertised if offer is None else offer
    assert requested <= settled <= max(requested, disk.for_inline)
    assert capacity_to_advertise(disk, pods, [], settled, stuck=0) is None


def test_the_node_is_patched_once_and_again_when_zeroed(api, server, volumes):
    server.pods, volumes.room = [pod(disk="2Gi")], FULL
    node, pods = NodeCache(api, NODE, DRIVER), PodCache(api, NODE, DRIVER)
    advertiser = CapacityAdvertiser(node, pods, volumes, volumes)
    advertiser.step()
    assert not server.sent("/status"), "the pods were not known yet"

    pods.follow()
    for _ in range(3):
        advertiser.step()
    [patch] = server.sent("/status")
    assert patch.body == {"status": {"capacity": {RESOURCE: str(2 * GIB)}}}
    assert patch.content_type == "application/merge-patch+json"

    server.node["capacity"][RESOURCE] = "0"
    node.refresh()
    advertiser.step()
    assert server.node["capacity"][RESOURCE] == str(2 * GIB)


def test_a_volume_that_outlives_its_pod_for_long_is_not_offered(api, server, volumes):
    server.pods, volumes.room = [], room(charged=8 * GIB)
    pods = PodCache(api, NODE, DRIVER)
    pods.follow()
    advertiser = CapacityAdvertiser(NodeCache(api, NODE, DRIVER), pods, volumes, volumes)

    def offer():
        advertiser.step()
        return int(server.node["capacity"][RESOURCE]) / GIB

    assert [offer() for _ in range(STEPS_UNTIL_STUCK)] == [10] * (STEPS_UNTIL_STUCK - 1) + [2]
    volumes.room = room()
    assert offer() == 10


def test_only_the_volumes_of_pods_that_have_ended_are_without_a_pod():
    disk, held = room(claimed=GIB, charged=3 * GIB), [volume(size=2 * GIB)]
    assert without_a_pod(disk, [info()], held) == 0
    assert without_a_pod(disk, [info(status={"phase": "Succeeded"})], held) == without_a_pod(disk, [], held) == 2 * GIB
