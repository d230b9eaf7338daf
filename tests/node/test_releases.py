"""A real driver of each release and this one take over each other's volumes, and report the same of them."""

import json
import os
import subprocess
import sys

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.node.kubelet import MIB, SMALL, Claim, inline, unreserved
from tests.node.workload import available, fill, is_allocated, save
from tests.support.driver import clean_environment, start_command
from tests.support.waiting import wait_until

pytestmark = pytest.mark.xfs

DATA = bytes(range(256)) * 4096


@pytest.fixture
def environments(released):
    return {"released": released.environment, "this": clean_environment()}


def figures(volume):
    stats, root = volume.stats(), volume.target.stat()
    assert not stats.volume_condition.abnormal
    flags = os.statvfs(volume.target).f_flag
    return stats.usage[0].total, stats.usage[0].used, stats.usage[1].used, root.st_mode, root.st_uid, root.st_gid, flags


@pytest.mark.parametrize(("maker", "heir"), [("released", "this"), ("this", "released")], ids=["upgrade", "rollback"])
def test_volumes_pass_between_the_releases_under_live_mounts_and_after_a_reboot(
    make_driver, released, environments, maker, heir
):
    driver = make_driver("--controller", spawn=start_command)
    driver.environment = environments[maker]
    driver.start()
    claims = {fs_type: Claim(driver, fs_type).create() for fs_type in SMALL}
    volumes = {inline(driver, each, group=2000, mode="1770", noexec="true", evictAt="90%"): each for each in SMALL}
    volumes |= {claim.in_pod(flags=["noatime"]): fs_type for fs_type, claim in claims.items()}
    unjournalled = inline(driver, crashSafe="false").publish()
    for volume in volumes:
        save(volume.publish().target / "file", DATA)
    before = {volume: figures(volume) for volume in volumes}
    inode_caps = {volume: volume.stats().usage[1].total for volume, fs_type in volumes.items() if fs_type != "xfs"}
    charged = driver.metric("bulkhead_disk_reserved_bytes")

    driver.environment = environments[heir]
    driver.restart()
    assert driver.log.count(f"bulkhead {released.version} serves") == 1
    assert {volume: figures(volume.publish()) for volume in volumes} == before
    assert all((volume.target / "file").read_bytes() == DATA for volume in volumes)

    driver.reboot()
    assert available(unjournalled.publish().target) == SMALL["ext4"]
    for volume, fs_type in volumes.items():
        volume.publish()
        if fs_type == "tmpfs":
            save(volume.target / "file", DATA)
        assert (volume.target / "file").read_bytes() == DATA
        assert figures(volume) == before[volume]
        assert 0.97 * SMALL[fs_type] <= MIB + fill(volume.target / "rest") <= SMALL[fs_type]
    assert {volume: volume.stats().usage[1].total for volume in inode_caps} == inode_caps
    assert driver.metric("bulkhead_disk_reserved_bytes") == charged
    assert all(map(is_allocated, driver.images()))
    assert "WARNING" not in driver.log
    for volume in (*volumes, unjournalled):
        volume.unpublish()
    for claim in claims.values():
        claim.create().delete()
    assert not driver.leftovers()


@pytest.mark.parametrize("released", ["0.2.0"], indirect=True)
@pytest.mark.parametrize(("maker", "heir"), [("released", "this"), ("this", "released")], ids=["upgrade", "rollback"])
def test_so_do_volumes_of_the_second_format_and_their_peaks(make_driver, environments, maker, heir):
    driver = make_driver("--controller", "--allow-unreserved", "--allow-growth", spawn=start_command)
    driver.environment = environments[maker]
    grown = Claim(driver.start(), "xfs", owner="7:8").create().in_pod().publish()
    grown.expand(400 * MIB)
    volumes = [
        grown,
        unreserved(driver, 64 * MIB, "ext4", nosuid="false", nodev="false", inodes="max").publish(),
        inline(driver, owner="1000:2000", mode="0750").publish(),
    ]
    for volume in volumes:
        save(volume.target / "peak", DATA * 2)
        volume.stats()
        (volume.target / "peak").unlink()
        save(volume.target / "file", DATA)
    wait_until(lambda: all(volume.stats().usage[0].used == MIB for volume in volumes), "the deleted files are freed")
    before, peaks = [figures(volume) for volume in volumes], driver.samples("bulkhead_volume_peak_used_bytes")
    driver.stop()

    driver.environment = environments[heir]
    for interrupt in (driver.start, driver.reboot):
        interrupt()
        assert [figures(volume.publish()) for volume in volumes] == before
        assert all((volume.target / "file").read_bytes() == DATA for volume in volumes)
        assert sorted(map(str, driver.samples("bulkhead_volume_peak_used_bytes"))) == sorted(map(str, peaks))
    assert [available(volume.target) for volume in volumes] == [399 * MIB, 63 * MIB, 7 * MIB]
    assert "WARNING" not in driver.log


@pytest.mark.parametrize("released", ["0.2.0"], indirect=True)
def test_an_unreserved_xfs_outlasts_a_rollback_that_cannot_read_it_and_its_pod_can_end(make_driver, environments):
    driver = make_driver("--allow-unreserved", spawn=start_command).start()
    kept, ending = unreserved(driver, 64 * MIB).publish(), unreserved(driver, 64 * MIB).publish()
    driver.stop()
    driver.environment = environments["released"]
    driver.start()
    save(kept.publish().target / "file", DATA)
    assert "needs a newer Bulkhead" in driver.log
    ending.unpublish()
    driver.environment = environments["this"]
    driver.reboot()
    assert ((kept.publish().target / "file").read_bytes(), available(kept.target)) == (DATA, 63 * MIB)
    kept.unpublish()
    assert not driver.leftovers()


def test_every_route_series_and_json_field_of_the_release_is_still_there(make_driver, released, environments):
    driver = make_driver("--controller", spawn=start_command)
    # An API server that refuses connections is enough for the series about the cluster.
    cluster = {"name": "it", "cluster": {"server": f"http://{driver.metrics_address.split(':')[0]}:1"}}
    config = {
        "current-context": "it",
        "contexts": [{"name": "it", "context": {"cluster": "it"}}],
        "clusters": [cluster],
    }
    (driver.root / "kubeconfig").write_text(json.dumps(config | {"users": []}))
    driver.flags.append(f"--kubeconfig={driver.root / 'kubeconfig'}")
    volume, seen = inline(driver), {}
    for name, driver.environment in environments.items():
        driver.start()
        volume.publish()
        assert driver.http("/healthz") == driver.http("/livez") == "ok\n"
        families = text_string_to_metric_families(driver.http("/metrics"))
        series = {(family.type, each.name, *sorted(each.labels)) for family in families for each in family.samples}
        command = [sys.executable, "-m", "bulkhead", "volumes", "-o", "json", f"--data-dir={driver.data_dir}"]
        (listed,) = json.loads(subprocess.check_output(command, env=driver.environment))
        seen[name] = series, listed.pop("publications")[0], listed
        if released.version != "0.1.0":
            report = json.loads(driver.http("/volumes"))
            seen[name] += report["volumes"][0], dict.fromkeys(report["disk"]), dict.fromkeys(report)
        driver.kill()
    (old_series, *old_fields), (new_series, *new_fields) = seen.values()
    assert ("counter", "bulkhead_evictions_total", "reason") in old_series
    assert old_series <= new_series
    assert all(old.items() <= new.items() for old, new in zip(old_fields, new_fields, strict=True))
