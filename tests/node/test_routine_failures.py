"""A reading, a probe or a trim that fails is logged and counted, and everybody is told the same of a volume."""

import errno
import json

import pytest

from tests.node import faults
from tests.node.kubelet import MIB, Claim, inline, unreserved
from tests.node.workload import run, save, take
from tests.support.waiting import wait_until

QUICK = {
    "bulkhead.usage.sampler.READ_TIMEOUT": 0.5,
    "bulkhead.capacity.thin_limiter._LONGEST_CALL": 0.1,
    "bulkhead.capacity.thin_upkeep.PERIOD": 0.05,
    "bulkhead.capacity.thin_upkeep._LONGEST_CALL": 0.1,
    "bulkhead.capacity.thin_upkeep._PAUSE_AFTER_FAILURE": 0.05,
}
ROUTINES = {
    "usage_from": ("usage", "read the usage of"),
    "fault": ("health", "check the health of"),
    "traffic": ("traffic", "count the I/O of"),
    "unwritten": ("allowance_reading", "work out the allowance of"),
    "set_limit": ("allowance", "set the allowance of"),
    "write_out": ("write_out", "write out the data of"),
    "back": ("backing", "allocate the blocks of"),
    "trim": ("trim", "trim"),
}


def failures(driver):
    return {each.labels["operation"]: each.value for each in driver.samples("bulkhead_volume_operation_failures_total")}


def by_pod(driver, series):
    return {each.labels["pod"]: each.value for each in driver.samples(f"bulkhead_volume_{series}")}


@pytest.mark.parametrize(("fault", "cause"), [(errno.EIO, "Input/output error"), (faults.HANG, "does not answer")])
@pytest.mark.parametrize("routine", ROUTINES)
def test_a_failure_is_counted_each_time_and_logged_once(on_own_disk, routine, fault, cause):
    driver, (operation, words) = on_own_disk(512 * MIB, "--allow-unreserved", constants=QUICK), ROUTINES[routine]
    volume = unreserved(driver).publish()
    save(volume.target / "file", b"\xa5" * 40 * MIB)
    assert failures(driver)[operation] == 0
    faults.break_routine(driver, routine, fault)
    (volume.target / "file").unlink()  # calls for a trim
    take(driver.data_dir / "filler", 100 * MIB)  # and for a new allowance
    wait_until(lambda: failures(driver)[operation] >= 2, "it has failed twice")
    (line,) = [line for line in driver.log.splitlines() if f"Cannot {words} the volume in {volume.home}" in line]
    assert cause in line
    faults.break_routine(driver, routine, None)
    wait_until(lambda: failures(driver) and f"Able to {words} the volume" in driver.log, "it works again")


@pytest.mark.parametrize("fault", [errno.EIO, faults.HANG])
def test_a_health_probe_that_fails_or_hangs_hides_no_other_figure(make_driver, fault):
    driver = make_driver(constants=QUICK).start()
    volume, neighbour = inline(driver).publish(), inline(driver, "tmpfs").publish()
    faults.break_routine(driver, "fault", fault)
    for used in (MIB, 2 * MIB):
        save(volume.target / "file", bytes(used))
        assert by_pod(driver, "abnormal") == {volume.pod_name: 1, neighbour.pod_name: 0}
        assert by_pod(driver, "used_bytes") == {volume.pod_name: used, neighbour.pod_name: 0}
        assert by_pod(driver, "written_bytes_total")[volume.pod_name] >= used
        assert (volume.stats().usage[0].used, volume.stats().volume_condition.abnormal) == (used, True)


def test_volumes_that_come_and_go_cause_no_failure(on_own_disk):
    driver = on_own_disk(512 * MIB, "--allow-unreserved", constants={"bulkhead.usage.sampler.SAMPLE_PERIOD": 0.001})
    for _ in range(30):
        for volume in [inline(driver).publish(), unreserved(driver).publish(), inline(driver, "tmpfs").publish()]:
            volume.unpublish()
    assert set(failures(driver).values()) == {0}


@pytest.mark.parametrize("how", ["unmounted", "covered"])
@pytest.mark.parametrize("fs_type", ["tmpfs", "ext4"])
def test_kubelet_the_series_and_the_report_agree_on_a_lost_mount(driver, fs_type, how):
    claim, homeless = Claim(driver, fs_type).create(), Claim(driver, fs_type).create().in_pod().publish()
    lost = [inline(driver, fs_type).publish(), claim.in_pod().publish()]
    kept = [inline(driver, fs_type).publish(), claim.in_pod().publish(), homeless]
    run("umount", homeless.home / "mount")
    for volume in lost:
        run(*(["mount", "-t", "tmpfs", "cover"] if how == "covered" else ["umount"]), volume.target)
    expected = {volume.pod_name: volume in lost for volume in (*lost, *kept)}
    assert {each.pod_name: each.stats().volume_condition.abnormal for each in (*lost, *kept)} == expected
    assert by_pod(driver, "abnormal") == expected
    assert {each["pod"]: bool(each["fault"]) for each in json.loads(driver.http("/volumes"))["volumes"]} == expected
    assert by_pod(driver, "capacity_bytes")[homeless.pod_name] == 8 * MIB
