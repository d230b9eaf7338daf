"""A growth that cannot be done is refused so that its claim recovers, shows in an event, and is not tried for ever."""

import errno
import time

import pytest

from tests.node import faults
from tests.node.api import GROWING
from tests.node.kubelet import GIB, MIB, Claim, inline, refused
from tests.node.workload import available
from tests.support.waiting import wait_until

pytestmark = pytest.mark.xfs

NEVER = {
    "the disk budget": ("xfs", "--disk-budget=500Mi", 500 * MIB, "diskBudget"),
    "the memory budget": ("tmpfs", "--memory-budget=500Mi", 501 * MIB, "memoryBudget"),
    "the disk": ("xfs", "--disk-budget=1Ti", 200 * GIB, "in all"),
    "the disk, with what it has": ("xfs", "--disk-budget=1Ti", 900 * MIB, "in all"),
    "the largest size": ("xfs", "--max-volume-size=400Mi", 401 * MIB, "maxVolumeSize"),
}


def reasons(api, volume, count):
    return wait_until(lambda: len(found := api.answers(volume)) >= count and [reason for reason, _ in found], "events")


@pytest.mark.parametrize("limit", NEVER)
def test_what_can_never_fit_is_out_of_range_and_a_lower_request_works(on_own_disk, api, limit):
    fs_type, flag, size, cause = NEVER[limit]
    (driver := on_own_disk(GIB, flag, constants=GROWING)).kill()
    volume = Claim(api.serve(driver), fs_type).create().in_pod().publish()
    with refused("OUT_OF_RANGE", cause):
        volume.expand(size)
    assert volume.expand(320 * MIB) == available(volume.target) == 320 * MIB
    assert reasons(api, volume, 2) == ["VolumeNotGrown", "VolumeGrown"]
    assert cause in api.answers(volume)[0][1]


def test_an_inline_volume_that_can_never_fit_is_told_so(make_driver, api):
    volume = inline(api.serve(make_driver("--disk-budget=1Gi", constants=GROWING)), "xfs").publish()
    reason, message = api.ask(volume, "200Gi")
    assert (reason, "can never fit" in message) == ("VolumeNotGrown", True)


def test_a_claim_that_the_node_cannot_grow_gets_a_code_that_kubelet_reports(make_driver, api):
    volume = Claim(api.serve(make_driver("--controller")), "xfs").create().in_pod().publish()
    volume.image.unlink()
    with refused("OUT_OF_RANGE", "was deleted"):
        volume.expand(400 * MIB)
    assert reasons(api, volume, 1) == ["VolumeNotGrown"]


def test_a_claim_that_has_waited_for_room_can_have_its_request_lowered_and_still_grows_if_room_comes(make_driver, api):
    constants = {"bulkhead.volumes.claim_resize.LONGEST_WAIT": 0}
    driver = api.serve(make_driver("--controller", "--memory-budget=32Mi", constants=constants))
    volume, other = Claim(driver, "tmpfs").create().in_pod().publish(), Claim(driver, "tmpfs").create()
    for size in (32 * MIB, 28 * MIB):
        with refused("RESOURCE_EXHAUSTED", "memoryBudget"):
            volume.expand(size)
    for _ in range(2):
        with refused("OUT_OF_RANGE", "memoryBudget", "can be lowered"):
            volume.expand(28 * MIB)
    other.delete()
    assert volume.expand(28 * MIB) == 28 * MIB
    assert reasons(api, volume, 3) == ["VolumeGrowthPending", "VolumeGrowthPending", "VolumeGrown"]


@pytest.mark.parametrize("half_grown", [False, True], ids=["asked for", "half grown"])
def test_a_growth_that_keeps_failing_is_tried_ever_more_seldom_and_still_finishes(make_driver, api, half_grown):
    constants = GROWING | {"bulkhead.volumes.recovery.RECONCILE_PERIOD": 0.04}
    volume = inline(driver := api.serve(make_driver(constants=constants)), "xfs").publish()
    faults.break_routine(driver, "grow", errno.EIO)
    if half_grown:
        faults.break_routine(driver, "undo_growth", errno.EIO)
    began = time.monotonic()
    assert api.ask(volume, "400Mi")[0] == "VolumeGrowthPending"
    if half_grown:
        api.delete(api.pods[0])  # so that only recovery tries

    def has_tried_often():
        if not half_grown:
            api.annotate(volume, "scratch=400Mi")  # a change of a pod has every request looked at
        return faults.attempts(driver, "grow") >= 6

    wait_until(has_tried_often, "it has tried six times", interval=0.02)
    assert time.monotonic() - began > 0.08 * (1 + 2 + 4 + 8)
    faults.break_routine(driver, "grow", None)
    wait_until(lambda: available(volume.target) == 400 * MIB, "it has grown")
