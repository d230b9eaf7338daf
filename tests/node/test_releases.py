"""A real driver of each release and this one take over each other's volumes, and report the same of them."""

import json
import os
import subprocess
import sys

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.node.kubelet import DEFAULT_HEADROOM, GIB, MIB, SMALL, AdoptedPod, Claim, inline, unreserved
from tests.node.runtime import Container, served, whole_pod
from tests.node.workload import available, fill, is_allocated, save
from tests.support.adoption import KEEP, container
from tests.support.driver import clean_environment, start_command
from tests.support.release import since
from tests.support.waiting import wait_until

pytestmark = pytest.mark.xfs

DATA = bytes(range(256)) * 4096
BOTH_WAYS = pytest.mark.parametrize(
    ("maker", "heir"), [("released", "this"), ("this", "released")], ids=["upgrade", "rollback"]
)


@pytest.fixture
def environments(released):
    return {"released": released.environment, "this": clean_environment()}


def space_and_owner(path):
    counters, root = os.statvfs(path), path.stat()
    return available(path), counters.f_flag, root.st_mode, root.st_uid, root.st_gid


def values(driver, *names):
    """The samples of those metrics, each of which must have some."""
    found = [{tuple(sorted(each.labels.items())): each.value for each in driver.samples(name)} for name in names]
    assert all(found)
    return found


def warnings_of(driver):
    """All but the one that a driver with API access always logs here, where there is no kubelet."""
    return [line for line in driver.log.splitlines() if "WARNING" in line and "kubelet's summary" not in line]


def series_of(driver):
    families = text_string_to_metric_families(driver.http("/metrics"))
    return {(family.type, each.name, *sorted(each.labels)) for family in families for each in family.samples}


def figures(volume):
    stats, root = volume.stats(), volume.target.stat()
    assert not stats.volume_condition.abnormal
    flags = os.statvfs(volume.target).f_flag
    return stats.usage[0].total, stats.usage[0].used, stats.usage[1].used, root.st_mode, root.st_uid, root.st_gid, flags


@BOTH_WAYS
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


@since("0.2.0")
@BOTH_WAYS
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


@since("0.3.0")
@BOTH_WAYS
def test_so_do_thin_xfs_volumes(make_driver, released, environments, maker, heir):
    driver = make_driver("--allow-unreserved", spawn=start_command)
    driver.environment = environments[maker]
    driver.start()
    small, large = volumes = [unreserved(driver, size, owner="7:8").publish() for size in (64 * MIB, 50 * GIB)]
    assert [volume.mount().fs_type for volume in volumes] == ["xfs"] * 2
    for volume in volumes:
        save(volume.target / "file", DATA)
    before = [figures(volume) for volume in volumes]

    driver.environment = environments[heir]
    for interrupt in (driver.restart, driver.reboot):
        interrupt()
        assert [figures(volume.publish()) for volume in volumes] == before
        assert all((volume.target / "file").read_bytes() == DATA for volume in volumes)
    assert driver.log.count(f"bulkhead {released.version} serves") == (1 if maker == "released" else 2)
    assert 0.97 * 64 * MIB <= MIB + fill(small.target / "rest") <= 64 * MIB
    save(large.target / "more", DATA * 100)
    assert "WARNING" not in driver.log
    for volume in volumes:
        volume.unpublish()
    assert not driver.leftovers()


@since("0.3.0")
@BOTH_WAYS
def test_so_do_adopted_empty_dirs_and_their_gate(make_driver, api, environments, maker, heir):
    """Each keeps the hard limit that it was made with, although the releases give "small" different ones."""
    driver = make_driver(spawn=start_command)
    driver.environment = environments[maker]
    volumes = {"unsized": None, "small": "1Mi", "large": "1Gi", "kept": None}
    pod = AdoptedPod(api.serve(driver), api, volumes, settings=DEFAULT_HEADROOM, annotations={KEEP: "kept"})
    adopted = ["unsized", "small", "large"]
    os.chown(pod["large"], 7, 8)
    pod.publish()
    for name in volumes:
        save(pod[name] / "file", DATA)
    metrics = [f"bulkhead_volume_{name}_bytes" for name in ("capacity", "limit", "used", "peak_used")]
    before = [space_and_owner(pod[name]) for name in adopted], values(driver, *metrics)
    driver.stop()

    driver.environment = environments[heir]
    for interrupt in (driver.start, driver.reboot):
        interrupt()
        pod.publish()
        assert pod.covered() == adopted
        assert ([space_and_owner(pod[name]) for name in adopted], values(driver, *metrics)) == before
        assert all((pod[name] / "file").read_bytes() == DATA for name in volumes)
        assert os.statvfs(pod.gate.target).f_flag & os.ST_RDONLY
        assert not pod.gate.stats().volume_condition.abnormal
    assert 0.97 * 64 * MIB <= MIB + fill(pod["unsized"] / "rest") <= 64 * MIB
    assert not warnings_of(driver)
    pod.empty()
    pod.unpublish()
    assert not driver.leftovers()


@since("0.3.0")
@BOTH_WAYS
def test_so_do_layers_and_the_hard_limits_for_a_pods_later_containers(make_driver, api, environments, maker, heir):
    def run_each():
        started = [Container(runtime, pod, name).run() for name in ("main", "small")]
        assert [(each.is_bounded(), each.reported()) for each in started] == [(True, "bounded")] * 2
        return started

    def hard_limits():
        return values(driver, "bulkhead_layer_capacity_bytes")

    driver = make_driver(spawn=start_command)
    driver.environment = environments[maker]
    with served(driver, api) as runtime:
        runtime.wait_for_plugin()
        containers = [container("main"), container("small", "2Mi"), container("late")]
        pod = whole_pod(driver, api, DEFAULT_HEADROOM, containers=containers)
        first = run_each()
        for each in first:
            save(each.root / "file", DATA)
        before, limits = [space_and_owner(each.root) for each in first], hard_limits()

        driver.environment = environments[heir]
        driver.restart()
        runtime.wait_for_plugin()
        assert ([space_and_owner(each.root) for each in first], hard_limits()) == (before, limits)
        assert [((each.root / "file").read_bytes(), each.reported()) for each in first] == [(DATA, "bounded")] * 2
        assert 0.97 * 64 * MIB <= MIB + fill(first[0].root / "rest") <= 64 * MIB
        late = Container(runtime, pod, "late").run()  # the other release has prepared its layer
        assert 63 * MIB < available(late.root) <= 64 * MIB
        late.stop().remove()

        old_layers = list(driver.data_dir.glob("layers/*"))
        driver.kill()
        driver.drop_mounts()
        for each in first:
            each.state = "exited"
        driver.start()
        pod.publish()
        runtime.wait_for_plugin()
        second = run_each()
        assert hard_limits() == limits
        assert not any((each.root / "file").exists() for each in second)
        wait_until(lambda: not any(home.exists() for home in old_layers), "the old layers are deleted")
        assert not warnings_of(driver)
        for each in second:
            each.stop().remove()
        pod.unpublish()
        wait_until(lambda: not driver.leftovers(), "nothing is left")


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
        series = series_of(driver)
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


@since("0.3.0")
def test_so_are_those_of_adopted_empty_dirs_and_layers(make_driver, api, environments):
    def observe():
        report = json.loads(driver.http("/volumes"))
        (volume,), (layer,), (unbounded,) = (report[key] for key in ("volumes", "layers", "unboundedLayers"))
        return series_of(driver), volume, layer, dict.fromkeys(unbounded)

    driver = make_driver(spawn=start_command)
    driver.environment = environments["released"]
    with served(driver, api) as runtime:
        runtime.wait_for_plugin()
        containers = [container("main", "1Gi"), container("other")]
        pod = AdoptedPod(driver, api, {"tmp": "1Gi"}, settings={"adopt": "whole-pod"}, containers=containers)
        pod.publish()
        Container(runtime, pod).run()
        other = Container(runtime, pod, "other")
        other.options = None  # as with another snapshotter
        other.run()
        old_series, *old_fields = observe()
        driver.stop()
        driver.environment = environments["this"]
        driver.start()
        runtime.wait_for_plugin()
        # Some metrics count calls, and appear only after the first.
        pod.publish()
        Container(runtime, pod, "debugger").run().stop().remove()
        wait_until(lambda: len(json.loads(driver.http("/volumes"))["layers"]) == 1, "the debugger's layer is deleted")
        new_series, *new_fields = observe()
    names = {name for _, name, *_ in old_series}
    assert {"bulkhead_volume_limit_bytes", "bulkhead_layer_used_bytes", "bulkhead_layer_unbounded"} <= names
    assert old_series <= new_series
    for old, new in zip(old_fields, new_fields, strict=True):
        assert old.items() <= new.items()
