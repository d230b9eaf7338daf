"""The most that each volume held, in the series, the node's report and the log."""

import json

import pytest

from tests.node.kubelet import FS_TYPES, MIB, SMALL, Claim, inline
from tests.node.workload import fill, save, shut_down
from tests.support.driver import clean_environment, start_command
from tests.support.release import since
from tests.support.waiting import wait_until

OFTEN = {"bulkhead.usage.sampler.SAMPLE_PERIOD": 0.02}


def peak(driver):
    return driver.metric("bulkhead_volume_peak_used_bytes"), driver.metric("bulkhead_volume_peak_inodes_used")


def saved(driver):
    file = driver.data_dir / "peaks.json"
    return json.loads(file.read_text()) if file.exists() else {}


def last_line(driver):
    return [line for line in driver.log.splitlines() if "NodeUnpublishVolume" in line][-1]


def test_a_peak_is_sampled_unasked_and_outlasts_the_files_and_a_kill(make_driver):
    driver = make_driver(constants=OFTEN).start()
    volume = inline(driver, "tmpfs").publish()
    for name in "abc":
        save(volume.target / name, bytes(MIB))
    wait_until(lambda: saved(driver) == {volume.id: [3 * MIB, 3]}, "the peak is saved")
    for name in "ab":
        (volume.target / name).unlink()
    driver.restart()
    assert (driver.metric("bulkhead_volume_used_bytes"), peak(driver)) == (MIB, (3 * MIB, 3))
    volume.unpublish()
    assert "size=8Mi peak=3Mi peak_inodes=3" in last_line(driver)
    wait_until(lambda: saved(driver) == {}, "the peak is dropped")


def test_kubelets_readings_count_and_a_stop_saves_them(driver):
    volume = inline(driver).publish()
    save(volume.target / "file", bytes(2 * MIB))
    volume.stats()
    (volume.target / "file").unlink()
    driver.stop()
    assert peak(driver.start()) == (2 * MIB, 1)


@pytest.mark.parametrize("fs_type", FS_TYPES)
def test_the_unpublish_takes_a_last_reading_and_logs_it_once(driver, fs_type):
    volume = inline(driver, fs_type).publish()
    fill(volume.target / "file")
    volume.unpublish()
    fields = dict(word.split("=") for word in last_line(driver).split() if "=" in word)
    assert (fields["pod"], fields["name"]) == (f"team/{volume.pod_name}", "scratch")
    assert fields["size"] == f"{SMALL[fs_type] // MIB}Mi"
    assert float(fields["peak"].removesuffix("Mi")) * MIB >= 0.98 * SMALL[fs_type]
    volume.unpublish()
    assert "peak=" not in last_line(driver)
    assert peak(volume.publish().driver) == (0, 0)


def test_a_claim_keeps_its_peak_from_pod_to_pod_until_it_is_deleted(driver):
    claim = Claim(driver).create()
    first = claim.in_pod().publish()
    save(first.target / "file", bytes(MIB))
    first.unpublish()
    second = claim.in_pod().publish()
    (second.target / "file").unlink()
    assert peak(driver) == (MIB, 1)
    second.unpublish()
    claim.delete()
    claim.create()
    assert peak(driver) == (0, 0)


@pytest.mark.parametrize("contents", ["", '{"a": [1', "[]", '{"a": 1}', '{"a": ["x", 1]}', '{"a": [1e999, 1]}'])
def test_a_torn_file_of_peaks_costs_only_the_peaks(driver, contents):
    volume = inline(driver, "tmpfs").publish()
    driver.kill()
    (driver.data_dir / "peaks.json").write_text(contents)
    assert peak(driver.start()) == (0, 0)
    assert "peaks start afresh" in driver.log
    volume.unpublish()


@since("0.2.0")
@pytest.mark.parametrize("is_upgrade", [True, False], ids=["upgrade", "rollback"])
def test_a_peak_passes_between_the_releases(make_driver, released, is_upgrade):
    driver, environments = make_driver(spawn=start_command), [released.environment, clean_environment()]
    driver.environment, heir = environments if is_upgrade else reversed(environments)
    volume = inline(driver.start(), "tmpfs").publish()
    save(volume.target / "file", bytes(MIB))
    volume.stats()
    (volume.target / "file").unlink()
    driver.stop()
    driver.environment = heir
    assert peak(driver.start()) == (MIB, 1)


def test_an_earlier_release_deletes_a_volume_that_has_a_peak(make_driver, released):
    driver = make_driver(spawn=start_command).start()
    volume = inline(driver).publish()
    save(volume.target / "file", bytes(MIB))
    volume.stats()
    driver.stop()
    assert volume.id in saved(driver)
    driver.environment = released.environment
    driver.start()
    volume.unpublish()
    assert not driver.leftovers()
    assert "WARNING" not in driver.log
    driver.environment = clean_environment()
    driver.restart()
    wait_until(lambda: saved(driver) == {}, "the peak is dropped")


def test_the_nodes_report_has_each_volume_with_its_pod_figures_and_fault(driver):
    healthy, broken = inline(driver, inodes="22").publish(), inline(driver).publish()
    unused = Claim(driver, "tmpfs").create()
    save(healthy.target / "file", bytes(MIB))
    shut_down(broken.target)
    report = json.loads(driver.http("/volumes"))
    by_pod = {each["pod"]: each for each in report["volumes"]}
    assert by_pod[healthy.pod_name] == {
        "namespace": "team",
        "pod": healthy.pod_name,
        "podUid": healthy.uid,
        "volume": "scratch",
        "kind": "inline",
        "medium": "Disk",
        "fsType": "ext4",
        "reserved": True,
        "sizeBytes": 8 * MIB,
        "usedBytes": MIB,
        "availableBytes": 7 * MIB,
        "peakBytes": MIB,
        "inodes": 22,
        "inodesUsed": 1,
        "peakInodes": 1,
        "fault": None,
        "unsafeJournal": False,
        "adopted": False,
    }
    assert by_pod[broken.pod_name]["fault"]
    assert (by_pod[""]["volume"], by_pod[""]["kind"]) == (unused.id, "claim")
    assert (report["node"], report["emptyDirs"]) == ("test-node", None)
    assert report["disk"]["reservedBytes"] == driver.metric("bulkhead_disk_reserved_bytes")
