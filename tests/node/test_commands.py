"""`bulkhead volumes`, `doctor` and `demo`."""

import json
import os
import re
import subprocess

import pytest

from tests.node.commands import bulkhead, doctor, listed
from tests.node.kubelet import MIB, Claim, inline
from tests.node.workload import fill, run
from tests.support.needs import need


def files_in(directory):
    return {path: path.stat().st_mtime_ns for path in directory.rglob("*") if path.name != "image"}


def test_volumes_lists_each_volume_beside_a_running_driver_and_changes_nothing(driver):
    disk, lost = inline(driver, inodes="1030").publish(), inline(driver, "tmpfs").publish()
    claim = Claim(driver, "tmpfs").create()
    (disk.target / "file").write_bytes(bytes(2 * MIB))
    run("umount", lost.target)
    before = files_in(driver.data_dir)
    table = [line.split() for line in bulkhead("volumes", BULKHEAD_DATA_DIR=driver.data_dir).stdout.splitlines()]
    assert table[0] == ["NAMESPACE", "POD", "VOLUME", "KIND", "MEDIUM", "SIZE", "USED", "USAGE"]
    assert sorted(table[1:]) == sorted(
        [
            ["-", "-", claim.id, "claim", "Memory", "8Mi", "0", "[....................]", "0%"],
            ["team", disk.pod_name, "scratch", "inline", "Disk", "8Mi", "2Mi", "[#####...............]", "25%"],
            ["team", lost.pod_name, "scratch", "inline", "Memory", "8Mi", "-", "unmounted"],
        ]
    )
    rows = {row["id"]: row for row in listed(driver)}
    assert rows[disk.id] == {
        "id": disk.id,
        "kind": "inline",
        "state": "ready",
        "directory": str(disk.home),
        "medium": "Disk",
        "fsType": "ext4",
        "sizeBytes": 8 * MIB,
        "chargeBytes": 16 * MIB,
        "reserved": True,
        "adopted": False,
        "occupiedBytes": disk.image.stat().st_blocks * 512,
        "usedBytes": 2 * MIB,
        "availableBytes": 6 * MIB,
        "inodes": 1030,
        "inodesUsed": 1,
        "layer": None,
        "publications": [
            {
                "namespace": "team",
                "pod": disk.pod_name,
                "volume": "scratch",
                "target": str(disk.target),
                "readOnly": False,
            }
        ],
    }
    assert files_in(driver.data_dir) == before


def test_volumes_names_the_flag_when_the_data_dir_is_missing(tmp_path):
    result = bulkhead("volumes", "--data-dir", tmp_path / "missing")
    assert result.returncode == 1
    assert "--kubelet-dir or --data-dir" in result.stderr


@pytest.mark.xfs
def test_doctor_passes_a_good_node_with_xfs_and_leaves_nothing(on_own_disk):
    driver = on_own_disk(2048 * MIB)
    before = sorted(os.listdir(driver.data_dir))
    status, checks = doctor(driver)
    assert checks.pop("API")[0] == "warn"
    assert (status, {verdict for verdict, _ in checks.values()}) == (0, {"ok"}), checks
    assert len(checks) == 15
    assert sorted(os.listdir(driver.data_dir)) == before
    assert not driver.leftovers()


def test_doctor_names_the_largest_volumes_first_with_no_api(driver):
    small, large = inline(driver, size=2 * MIB).publish(), inline(driver, size=16 * MIB).publish()
    verdict, finding = doctor(driver)[1]["holders"]
    assert (verdict, re.findall(r"pod team/(\S+) \((\w+)", finding)) == (
        "ok",
        [(large.pod_name, "16Mi"), (small.pod_name, "2Mi")],
    )


def test_doctor_names_each_fault_and_its_cure(make_driver):
    driver = make_driver()
    driver.data_dir.mkdir()
    run("mount", "-t", "ramfs", "ramfs", driver.data_dir)
    run("mount", "--make-private", driver.root)
    status, checks = doctor(driver)
    assert status == 1
    assert (checks["data dir"][0], checks["loop and direct I/O"][0], checks["propagation"][0]) == (
        "warn",
        "warn",
        "FAIL",
    )
    assert "not reserved" in checks["data dir"][1]
    assert "Bidirectional" in checks["propagation"][1]
    without_mkfs = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none /usr/sbin && exec "$@"', "sh"]
    _, checks = doctor(driver, before=without_mkfs, PATH="/usr/bin:/bin")
    assert checks["mkfs"] == ("FAIL", "mkfs.ext4 is not installed where the driver runs; install e2fsprogs")


@pytest.mark.parametrize(("filled", "verdict"), [(210, "warn"), (440, "FAIL")])
def test_doctor_blames_the_image_cache_for_a_disk_near_the_floor(on_own_disk, filled, verdict):
    driver = on_own_disk(512 * MIB)
    run("fallocate", "--length", filled * MIB, driver.data_dir / "image-cache")
    _, checks = doctor(driver, "--min-free=15%")
    assert checks["room"][0] == verdict
    assert "imageGCHighThresholdPercent" in checks["room"][1]


@pytest.mark.parametrize(("floor", "too_low"), [("", False), ("30%", False), ("15%", True), ("1Mi", True)])
def test_both_doctors_learn_of_a_floor_that_is_not_clear_of_kubelets_threshold(make_driver, floor, too_low):
    driver = make_driver(f"--min-free={floor}").start()
    assert doctor(driver, f"--min-free={floor}")[1]["minFree"][0] == ("warn" if too_low else "ok")
    assert json.loads(driver.http("/volumes"))["disk"]["minFreeTooLow"] == too_low
    assert json.loads(driver.http("/volumes"))["disk"]["onKubeletsDisk"] == (
        driver.data_dir.stat().st_dev == driver.kubelet_dir.stat().st_dev
    )


@pytest.mark.parametrize("disk", ["roomy", "full"])
def test_the_demo_fills_both_media_and_cleans_up(on_own_disk, disk):
    directory = on_own_disk(512 * MIB if disk == "roomy" else 16 * MIB).data_dir
    if disk == "full":
        fill(directory / "filler")
    before = sorted(os.listdir(directory))
    result = bulkhead("demo", TMPDIR=directory, BULKHEAD_MAX_VOLUME_SIZE="1Mi")
    assert result.returncode == 0, result.stderr
    written = re.findall(r"(\d+) bytes, then: No space left on device\n.* (?:99|100)% .* of 64Mi", result.stdout)
    assert [0.99 <= int(count) / (64 * MIB) <= 1 for count in written] == [True, True]
    assert (str(directory) in result.stdout) == (disk == "roomy")
    assert sorted(os.listdir(directory)) == before


def test_without_privileges_the_demo_shows_memory_and_says_what_disk_needs():
    # Keeps the right to read the interpreter, wherever that is installed.
    drop = ["setpriv", "--bounding-set=-all,+setfcap,+dac_read_search", "--inh-caps=-all"]
    need(subprocess.run([*drop, "unshare", "-Urm", "true"]).returncode == 0, "user namespaces are turned off")
    result = bulkhead("demo", before=drop)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("67108864 bytes, then: No space left on device") == 1
    assert "Disk needs root" in result.stdout
