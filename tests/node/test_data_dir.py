"""A data dir that is frozen, full, copied, in memory or slow."""

import json
import os
import urllib.error
from concurrent.futures import ThreadPoolExecutor

import pytest

from bulkhead.rpc.generated import csi_pb2 as csi
from tests.node import faults
from tests.node.commands import doctor
from tests.node.kubelet import DISK_FS_TYPES, FS_TYPES, GIB, MIB, SMALL, Claim, inline, refused, unreserved
from tests.node.workload import available, fill, is_allocated, run, save
from tests.support.waiting import wait_until


@pytest.mark.parametrize("host", DISK_FS_TYPES)
@pytest.mark.kernel
def test_a_frozen_data_dir_makes_the_driver_unready_but_not_dead(on_own_disk, host):
    driver = on_own_disk(400 * MIB, fs_type=host, constants={"bulkhead.volumes.health.HEALTH_TIMEOUT": 0.5})
    run("fsfreeze", "--freeze", driver.data_dir)
    try:
        with pytest.raises(urllib.error.HTTPError, match="503"):
            driver.http("/healthz")
        with refused("FAILED_PRECONDITION", "frozen"):
            driver.client.identity.Probe(csi.ProbeRequest())
        assert driver.http("/livez") == "ok\n"
    finally:
        run("fsfreeze", "--unfreeze", driver.data_dir)
    faults.past_recovery(lambda: driver.client.identity.Probe(csi.ProbeRequest()), "FAILED_PRECONDITION")
    assert driver.http("/healthz") == "ok\n"


@pytest.mark.parametrize("host", DISK_FS_TYPES)
@pytest.mark.parametrize("fs_type", ["tmpfs", "ext4"])
def test_claims_pass_to_new_pods_while_the_data_dir_is_full(on_own_disk, host, fs_type):
    constants = {"bulkhead.volumes.recovery.RECONCILE_PERIOD": 0.02}
    driver = on_own_disk(400 * MIB, fs_type=host, constants=constants)
    claim = Claim(driver, fs_type).create()
    fill(driver.data_dir / "filler")
    for restart in (driver.restart, driver.reboot):
        volume = claim.in_pod(group=2000)
        faults.past_recovery(volume.publish)
        assert fill(volume.target / "file") >= 0.99 * SMALL[fs_type]
        restart()
        faults.past_recovery(volume.publish)
        assert not volume.stats().volume_condition.abnormal
        assert volume.target.stat().st_gid == 2000
        faults.past_recovery(volume.unpublish)
        assert not volume.target.exists()
    last = claim.in_pod()
    faults.past_recovery(last.publish)
    (driver.data_dir / "filler").unlink()

    def recorded():
        return [each["target"] for each in json.loads((last.home / "record.json").read_text())["publications"]]

    wait_until(lambda: recorded() == [str(last.target)], "the record catches up")


def as_the_first_release_wrote_it(home):
    record = json.loads((home / "record.json").read_text())
    known = {key: value for key, value in record.items() if key not in ("asked", "image_size", "sector_size")}
    (home / "record.json").write_text(json.dumps(known))


def test_a_claim_of_the_first_release_is_formatted_anew_on_a_full_disk(on_own_disk):
    driver = on_own_disk(64 * MIB)
    volume = Claim(driver, crashSafe="false").create().in_pod()
    as_the_first_release_wrote_it(volume.home)
    fill(driver.data_dir / "filler")
    driver.reboot()
    assert available(volume.publish().target) == SMALL["ext4"]


def copy_with_holes(driver):
    driver.kill()
    driver.drop_mounts()
    for image in driver.images():
        run("fallocate", "--dig-holes", image)
        run("cp", "--sparse=always", image, image.with_name("copy"))
        image.with_name("copy").rename(image)
        assert not is_allocated(image)
    driver.start()


@pytest.mark.parametrize("fs_type", DISK_FS_TYPES)
def test_an_image_that_was_copied_with_holes_is_allocated_again(driver, fs_type):
    volumes = [inline(driver, fs_type).publish(), Claim(driver, fs_type).create().in_pod().publish()]
    for volume in volumes:
        save(volume.target / "file", b"kept")
    copy_with_holes(driver)
    verdict, finding = doctor(driver)[1]["data dir"]
    assert (verdict, "2 of its images" in finding) == ("warn", True)
    for volume in volumes:
        assert (volume.publish().target / "file").read_bytes() == b"kept"
        assert is_allocated(volume.image)
        assert not volume.stats().volume_condition.abnormal
    assert doctor(driver)[1]["data dir"][0] == "ok"


@pytest.mark.parametrize("is_old", [False, True])
def test_the_holes_of_a_copied_image_go_to_no_new_volume_and_if_taken_are_reported(on_own_disk, is_old):
    driver = on_own_disk(128 * MIB)
    volume = inline(driver, size=64 * MIB).publish()
    save(volume.target / "file", b"kept")
    if is_old:
        as_the_first_release_wrote_it(volume.home)
    copy_with_holes(driver)
    with refused("RESOURCE_EXHAUSTED", "no room on the node's disk"):
        inline(driver.restart("--disk-budget=1Gi"), size=64 * MIB).publish()
    run("fallocate", "--length", 80 * MIB, driver.data_dir / "filler")
    assert (volume.publish().target / "file").read_bytes() == b"kept"
    assert "no longer reserved" in volume.stats().volume_condition.message


@pytest.mark.parametrize("fs_type", DISK_FS_TYPES)
def test_on_a_tmpfs_an_unreserved_volume_gives_deleted_data_back(make_driver, fs_type):
    driver = make_driver("--allow-unreserved")
    driver.data_dir.mkdir()
    run("mount", "-t", "tmpfs", "-o", "size=1g", "tmpfs", driver.data_dir)
    volume = unreserved(driver.start(), fs_type=fs_type).publish()
    save(volume.target / "file", b"x" * 100 * MIB)
    assert available(driver.data_dir) < GIB - 100 * MIB
    (volume.target / "file").unlink()
    wait_until(lambda: available(driver.data_dir) > GIB - 32 * MIB, "the node has it back")


@pytest.mark.parametrize("fs_type", DISK_FS_TYPES)
@pytest.mark.kernel
def test_on_a_tmpfs_the_driver_takes_no_pages_for_a_volume_and_still_does_not_overcommit(make_driver, fs_type):
    driver = make_driver("--disk-budget=1Ti")
    driver.data_dir.mkdir()
    run("mount", "-t", "tmpfs", "-o", "size=1g", "tmpfs", driver.data_dir)
    volume = inline(driver.start(), fs_type, 600 * MIB).publish()
    assert available(driver.data_dir) > GIB - 8 * MIB
    assert not volume.stats().volume_condition.abnormal
    save(volume.target / "file", b"kept")
    assert (volume.publish().target / "file").read_bytes() == b"kept"
    driver.reboot()
    assert (volume.publish().target / "file").read_bytes() == b"kept"
    assert available(driver.data_dir) > GIB - 16 * MIB
    with refused("RESOURCE_EXHAUSTED", "no room on the node's disk"):
        inline(driver, size=600 * MIB).publish()


def test_a_slow_allocation_holds_up_no_other_volume_and_its_space_goes_to_none(on_own_disk):
    driver = on_own_disk(128 * MIB, "--disk-budget=1Gi")
    faults.plan(driver, "fallocate", faults.HANG)
    with ThreadPoolExecutor() as threads:
        slow = threads.submit(inline(driver, size=64 * MIB).publish)
        try:
            wait_until(lambda: faults.is_hanging(driver), "the first allocates")
            inline(driver).publish()
            with refused("RESOURCE_EXHAUSTED", "no room on the node's disk"):
                inline(driver, size=64 * MIB).publish()
        finally:
            faults.release(driver)
    assert is_allocated(slow.result().image)


def test_a_large_image_is_allocated_in_pieces(on_own_disk):
    driver = on_own_disk(5 * GIB)
    faults.plan(driver)
    volume = inline(driver, size=3 * GIB).publish()
    assert faults.steps(driver).count("fallocate") == 4
    assert is_allocated(volume.image)


@pytest.mark.kernel
def test_a_volume_waits_for_the_space_of_one_that_was_just_deleted(on_own_disk):
    driver = on_own_disk(128 * MIB, "--disk-budget=1Gi")
    first = inline(driver, size=64 * MIB).publish()
    faults.slow_down_the_reaper(driver)
    first.unpublish()
    assert available(driver.data_dir) < 64 * MIB
    assert is_allocated(inline(driver, size=64 * MIB).publish().image)


@pytest.mark.parametrize("fs_type", FS_TYPES)
def test_a_node_takes_only_so_many_volumes_of_a_medium(make_driver, fs_type):
    driver = make_driver("--controller", constants={"bulkhead.capacity.admission.MOST_VOLUMES": 2}).start()
    first, _ = inline(driver, fs_type).publish(), Claim(driver, fs_type).create()
    inline(driver, "ext4" if fs_type == "tmpfs" else "tmpfs").publish()
    with refused("RESOURCE_EXHAUSTED", "which is the most"):
        inline(driver, fs_type).publish()
    first.unpublish()
    assert os.listdir(inline(driver, fs_type).publish().target) == []
