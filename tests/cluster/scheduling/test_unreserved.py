"""Unreserved volumes that are far larger than their node's disk, and space that is set aside for them."""

import pytest

from bulkhead.model import GIB, MIB
from tests.cluster.harness.commands import eventually
from tests.cluster.harness.disks import free_bytes, small_disk
from tests.cluster.harness.pods import inline
from tests.cluster.scheduling.admission import SCHEDULING_VALUES, second_release

CHART_VALUES = SCHEDULING_VALUES

DISK = "/var/lib/thin-disk"
DRIVER = "thin.csi"
FLOOR = 512 * MIB
SET_ASIDE = 256 * MIB
# Ends at the first write or fsync that fails.
DILIGENT = (
    "trap exit TERM; while dd if=/dev/urandom of=/scratch/state bs=64k count=16 conv=fsync 2>/dev/null; "
    "do echo saved; sleep 0.2; done"
)


@pytest.fixture(scope="module")
def thin(lab, driver, module_namespace):
    values = {"dataDir": DISK, "minFree": str(FLOOR), "setAside": str(SET_ASIDE), "unreserved": {"enabled": True}}
    with small_disk(lab, DISK, 2 * GIB), second_release(module_namespace, driver, "thin", values) as release:
        release.wait_ready()
        try:
            yield release
        finally:
            for pod in module_namespace.pods():
                pod.delete()
            release.wait_until_empty()


def set_aside(release):
    return release.metric("bulkhead_disk_set_aside_bytes")


def test_a_volume_larger_than_the_disk_meets_enospc_and_carries_on_while_its_neighbour_never_notices(
    lab, thin, module_namespace
):
    eventually(lambda: set_aside(thin) >= SET_ASIDE, "the space to be set aside")
    huge = {"scratch": inline(size="50Gi", reserve="false", driver=DRIVER)}
    runaway = module_namespace.create_pod("runaway", huge)
    volumes = huge | {"reserved": inline(size="64Mi", driver=DRIVER)}
    neighbour = module_namespace.create_pod("neighbour", volumes, script=DILIGENT, restartPolicy="Never")
    runaway.wait_running(), neighbour.wait_running()
    room = free_bytes(lab, DISK) + set_aside(thin) - FLOOR

    written = runaway.fill("/scratch")
    runaway.sh("sync /scratch/fill")
    assert written == pytest.approx(room, rel=0.05)  # the neighbour's use moves meanwhile
    assert free_bytes(lab, DISK) > FLOOR // 2
    runaway.wait_for_event("NodeDiskLow")
    assert neighbour.fill("/reserved") >= 0.99 * 64 * MIB
    saves = len(neighbour.logs().split())
    eventually(lambda: len(neighbour.logs().split()) > saves + 2, "the neighbour to go on saving")

    runaway.sh("rm /scratch/fill")
    eventually(lambda: runaway.sh("dd if=/dev/zero of=/scratch/next bs=1M count=256 conv=fsync; echo done"), "room")
    for pod in (runaway, neighbour):
        assert (pod.phase, pod.container_status()["restartCount"]) == ("Running", 0)
    warnings = {event["reason"] for event in neighbour.events() if event["type"] == "Warning"}
    # Its reserved volume was filled on purpose. The lab has no DNS, and a node's offer comes a moment after its driver.
    assert warnings <= {"VolumeNearlyFull", "VolumeFull", "MissingClusterDNS", "FailedScheduling"}
    assert thin.metric("bulkhead_volume_abnormal") == 0


def test_the_space_that_is_set_aside_goes_with_the_driver(lab, thin, module_namespace):
    for pod in module_namespace.pods():
        pod.delete()
    eventually(lambda: set_aside(thin) >= SET_ASIDE, "the space to be set aside")
    free = free_bytes(lab, DISK)
    with thin.stopped():
        assert free_bytes(lab, DISK) >= free + SET_ASIDE - MIB
