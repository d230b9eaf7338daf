"""The publish of a pod's gate bounds its emptyDirs in place, and fails rather than leave one unbounded."""

import json
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from bulkhead.linux import mounts
from bulkhead.linux.files import opened
from tests.node import faults
from tests.node.commands import listed
from tests.node.kubelet import DEFAULT_HEADROOM, GIB, MIB, AdoptedPod, PodVolume, refused, unreserved
from tests.node.workload import as_user, available, fill, make_files, run, save, take
from tests.support.adoption import GATE, HEADROOM, KEEP
from tests.support.api_server import status
from tests.support.samples import JOB
from tests.support.waiting import wait_until

pytestmark = pytest.mark.xfs


@pytest.fixture
def driver(adopting_driver):
    return adopting_driver


def published(driver, api, *volumes, **options):
    pod = AdoptedPod(driver, api, *volumes, **options)
    pod.publish()
    return pod


def with_settings(driver, api, **settings):
    driver.kill()
    driver.flags.append(f"--adopt-settings={json.dumps(settings)}")
    return api.serve(driver)


@pytest.mark.kernel
def test_each_empty_dir_gets_its_ceiling_and_nothing_is_left_at_the_end(driver, api):
    pod = published(driver, api)
    for name, ceiling in {"tmp": 64 * MIB, "cache": 32 * MIB}.items():
        assert available(pod[name]) == ceiling
        assert 0.97 * ceiling <= fill(pod[name] / "file") <= ceiling
    assert "Read-only file system" in as_user("touch file", pod.gate.target, uid=0).stderr
    assert not pod.gate.stats().volume_condition.abnormal
    pod.empty()
    pod.unpublish()
    assert not driver.leftovers()
    assert not pod.gate.target.exists()
    pod.unpublish()


def test_it_is_reported_under_the_empty_dirs_name_and_the_gate_is_not(driver, api):
    save(published(driver, api)["cache"] / "file", bytes(MIB))
    used = {each.labels["volume"]: each.value for each in driver.samples("bulkhead_volume_used_bytes")}
    assert used == {"tmp": 0, "cache": MIB}
    report = json.loads(driver.http("/volumes"))["volumes"]
    assert {(each["volume"], each["adopted"]) for each in report} == {("tmp", True), ("cache", True)}
    assert sorted(each["publications"][0]["volume"] for each in listed(driver)) == ["cache", "tmp"]


def test_a_volume_by_another_name_is_no_gate_and_unreserved_ones_stay_refused(driver, api):
    with refused("INVALID_ARGUMENT", 'unknown attribute "adopt"'):
        PodVolume(driver, attributes={"adopt": "all"}, name="gate").publish()
    with refused("INVALID_ARGUMENT", "unreserved.enabled"):
        unreserved(driver).publish()


def test_an_edited_gate_is_still_read_only_and_held_to_the_nodes_largest_size(driver, api):
    driver.kill()
    driver.flags.append("--max-volume-size=100Mi")
    settings = {"default-size": "1Ti", "max-size": "1Ti", "size": "1Ti", "reserve": "true", "mode": "4777"}
    pod = AdoptedPod(api.serve(driver), api, {"tmp": None, "large": "1Gi"}, settings=settings)
    pod.gate.request.readonly = False
    pod.publish()
    assert (available(pod["tmp"]), pod["tmp"].stat().st_mode & 0o7777) == (100 * MIB, 0o777)
    assert os.statvfs(pod.gate.target).f_flag & os.ST_RDONLY
    (message,) = wait_until(lambda: pod.events("VolumeSizeReduced"))
    assert message.startswith('Volume "large" has a sizeLimit of 1Gi and was cut down to 100Mi')


def test_a_long_keep_list_and_a_malformed_headroom_keep_no_pod_from_starting(driver, api):
    settings = DEFAULT_HEADROOM | {"keep-emptydir": "other," * 1000 + "tmp"}
    pod = published(driver, api, settings=settings, annotations={HEADROOM: "50"})
    assert (pod.covered(), available(pod["cache"])) == (["cache"], 128 * MIB)
    assert "write a share such as 50%" in wait_until(lambda: pod.events("VolumeHeadroomIgnored"))[0]


@pytest.mark.kernel
@pytest.mark.dealt
@pytest.mark.parametrize("limit", [MIB, 8 * MIB, 20 * MIB + 1, 100 * MIB])
def test_with_no_headroom_kubelet_never_finds_a_full_volume_above_its_limit(driver, api, limit):
    pod = published(driver, api, dict.fromkeys(["one", "many"], str(limit)), annotations={HEADROOM: "0"})
    assert fill(pod["one"] / "file") >= 0.98 * limit
    take(pod["many"] / "file", int(limit * 0.95))
    assert "not supported" in as_user("cp --reflink=always file clone", pod["many"], uid=0).stderr
    make_files(pod["many"])
    fill(pod["many"] / "file")
    assert all(int(run("du", "-sx", "--block-size=1", pod[name]).split()[0]) <= limit for name in pod.names)


@pytest.mark.parametrize(("mode", "uid", "gid"), [(0o700, 0, 0), (0o1777, 0, 0), (0o2777, 0, 2000), (0o777, 65536, 7)])
def test_its_root_has_the_mode_and_the_owner_that_kubelet_gave_the_directory(driver, api, mode, uid, gid):
    pod = AdoptedPod(driver, api, {"tmp": None}, group=gid or "")
    os.chown(pod["tmp"], uid, gid)
    pod["tmp"].chmod(mode)
    pod.publish()
    root = pod["tmp"].stat()
    assert (pod.covered(), root.st_mode & 0o7777, root.st_uid, root.st_gid) == (["tmp"], mode, uid, gid)
    assert not os.statvfs(pod["tmp"]).f_flag & (os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC)


def test_the_charts_attributes_come_before_those(driver, api):
    attributes = {"mode": "0700", "owner": "1000:1000", "noexec": "true", "crashSafe": "false"}
    pod = published(with_settings(driver, api, attributes=attributes), api, {"tmp": None}, group=2000)
    root = pod["tmp"].stat()
    assert (root.st_mode & 0o7777, root.st_uid, root.st_gid) == (0o2770, 1000, 2000)
    assert os.statvfs(pod["tmp"]).f_flag & os.ST_NOEXEC
    assert [each["fsType"] for each in listed(driver)] == ["ext4"]


def test_files_can_be_cloned(driver, api):
    pod = published(driver, api, {"tmp": None})
    save(pod["tmp"] / "file", os.urandom(40 * MIB))
    run("cp", "--reflink=always", pod["tmp"] / "file", pod["tmp"] / "clone")
    assert available(pod["tmp"]) > 20 * MIB


def test_it_waits_until_kubelet_has_finished_the_directory(driver, api):
    pod = AdoptedPod(driver, api)
    pod.ready("cache").unlink()
    with refused("UNAVAILABLE", 'cannot bound the emptyDir "cache"', "kubelet has not set up", "bulkhead doctor"):
        pod.publish()
    assert (pod.covered(), pod.gate.mount()) == (["tmp"], None)
    pod["cache"].chmod(0o2777)
    pod.ready("cache").touch()
    faults.past_recovery(pod.publish)
    assert (pod.covered(), pod["cache"].stat().st_mode & 0o7777) == (pod.names, 0o2777)


@pytest.mark.parametrize("trouble", ["refused", "gone", "replaced"])
def test_without_its_pod_from_the_api_it_waits(driver, api, trouble):
    pod = AdoptedPod(driver, api)
    answers = {"refused": status(503), "gone": status(404), "replaced": (200, {"metadata": {"uid": "another"}})}
    api.faults[f"/pods/{pod.gate.pod_name}"] = answers[trouble]
    with refused("UNAVAILABLE", "cannot read pod"):
        pod.publish()
    assert not driver.leftovers()


def test_a_driver_with_no_api_access_says_so(make_driver, api):
    with refused("UNAVAILABLE", "adoption needs the pod from the API", "--kubeconfig"):
        AdoptedPod(make_driver().start(), api).publish()


def test_it_mounts_over_nothing_that_is_another_programs(driver, api):
    pod = AdoptedPod(driver, api)
    run("mount", "-t", "tmpfs", "other", pod["cache"])
    with refused("UNAVAILABLE", '"cache"', "something else is mounted"):
        pod.publish()
    pod.unpublish()
    assert [entry.source for entry in driver.mounts()] == ["other"]


@pytest.mark.parametrize("moment", ["at the start", "after a reboot"])
def test_files_below_the_mount_point_keep_the_pod_waiting_until_they_are_moved(driver, api, moment):
    pod = AdoptedPod(driver, api)
    if moment == "after a reboot":
        pod.publish()
        driver.drop_mounts()
    (stray := pod["cache"] / "stray").write_text("mine")
    with refused("UNAVAILABLE", '"cache"', "would hide the files", KEEP):
        pod.publish()
    assert (stray.read_text(), pod.gate.mount()) == ("mine", None)
    stray.unlink()
    pod.publish()
    assert pod.covered() == pod.names


@pytest.mark.kernel
def test_files_that_are_put_below_it_later_are_reported_once_and_left_to_kubelet(driver, api):
    pod = AdoptedPod(driver, api)
    with opened(pod["cache"], os.O_RDONLY) as below:
        pod.publish()
        save(pod["tmp"] / "file", b"above")
        os.mknod("stray", dir_fd=below)
    assert 'Volume "cache" hides files' in wait_until(lambda: pod.events("VolumeHidesFiles"))[0]
    later = AdoptedPod(driver, api)
    with opened(later["tmp"], os.O_RDONLY) as below:
        later.publish()
        os.mknod("stray", dir_fd=below)
    wait_until(lambda: later.events("VolumeHidesFiles"), "a later pass")
    assert len(pod.events("VolumeHidesFiles")) == 1
    pod.unpublish()
    assert os.listdir(pod["cache"]) == ["stray"]


def test_a_repeated_publish_decides_nothing_anew_and_needs_no_api(driver, api):
    pod = published(driver, api, annotations={KEEP: "cache"})
    save(pod["cache"] / "file", b"plain")
    pod.manifest["metadata"]["annotations"].clear()
    with_settings(driver, api, keepVolumes=["tmp"], defaultSize="1Gi")
    api.faults[f"/pods/{pod.gate.pod_name}"] = status(503)
    pod.publish()
    assert (pod.covered(), available(pod["tmp"])) == (["tmp"], 64 * MIB)


@pytest.mark.kernel
def test_a_volume_with_no_headroom_grows_to_exactly_its_new_size(driver, api):
    pod = published(driver, api, {"v": "1Ti"}, settings={"max-size": "20Mi", "headroom": "0"})
    for size in (30 * MIB, 3 * GIB):
        assert pod.ask_to_grow(f"v={size}")[0] == "VolumeGrown"
        assert available(pod["v"]) == size


def test_what_a_failed_publish_has_covered_comes_back_after_a_reboot_although_it_is_kept_since(driver, api):
    pod = AdoptedPod(driver, api)
    (pod["cache"] / "stray").touch()
    with refused("UNAVAILABLE", "would hide the files"):
        pod.publish()
    pod.manifest["metadata"]["annotations"][KEEP] = "tmp,cache"
    pod.publish()
    save(pod["tmp"] / "file", b"kept")
    driver.reboot()
    pod.publish()
    assert (pod.covered(), (pod["tmp"] / "file").read_text()) == (["tmp"], "kept")
    driver.kill()
    driver.drop_mounts()
    run("rm", "-r", pod.home("tmp"))
    driver.start()
    with refused("UNAVAILABLE", '"tmp"', "gone from the data dir"):
        pod.publish()


@pytest.mark.kernel
def test_after_a_reboot_its_data_is_back_with_no_api(driver, api):
    pod = published(driver, api)
    for name in pod.names:
        save(pod[name] / "file", name.encode())
    pod["tmp"].chmod(0o711)
    driver.flags = [flag for flag in driver.flags if "kubeconfig" not in flag]
    driver.reboot()
    assert pod.covered() == []
    pod.publish()
    assert [(pod[name] / "file").read_text() for name in pod.names] == pod.names
    assert (pod["tmp"].stat().st_mode & 0o777, available(pod["cache"])) == (0o711, 32 * MIB - 4096)


def test_a_mount_that_was_removed_by_hand_comes_back_with_the_next_publish(driver, api):
    pod = published(driver, api)
    save(pod["cache"] / "file", b"kept")
    mounts.detach(pod["cache"])
    wait_until(lambda: len(driver.loop_devices()) == 1)
    pod.publish()
    assert (pod["cache"] / "file").read_text() == "kept"


def test_after_a_reboot_a_torn_record_keeps_the_pod_waiting_and_its_data_until_it_is_deleted(driver, api):
    pod = published(driver, api)
    (pod.home("cache") / "record.json").write_text("{")
    driver.reboot()
    with refused("UNAVAILABLE", '"cache"', "is kept, but its record is torn"):
        faults.past_recovery(pod.publish)
    assert (pod.home("cache") / "image").exists()
    faults.past_recovery(pod.unpublish)
    assert not driver.leftovers()


@pytest.mark.parametrize("rebooted", [False, True])
def test_the_gates_own_record_can_be_torn(driver, api, rebooted):
    pod = published(driver, api)
    save(pod["tmp"] / "file", b"kept")
    (pod.gate.home / "record.json").write_text("{")
    driver.reboot() if rebooted else driver.restart()
    faults.past_recovery(pod.publish)
    assert (pod["tmp"] / "file").read_text() == "kept"
    faults.past_recovery(pod.unpublish)
    assert not driver.leftovers()


def test_on_a_node_whose_data_dir_was_wiped_the_pod_starts_afresh_and_bounded(driver, api):
    pod = published(driver, api)
    driver.kill()
    driver.drop_mounts()
    run("rm", "-r", driver.data_dir / "inline")
    api.serve(driver)
    pod.publish()
    assert pod.covered() == pod.names


def test_an_unpublish_waits_for_kubelet_to_close_the_directory_and_loses_no_event(driver, api):
    pod = published(driver, api, {f"v{number}": "8Mi" for number in range(4)})
    for name in pod.names:
        save(pod[name] / "file", bytes(10 * MIB))
    with opened(pod["v2"], os.O_RDONLY), refused("UNAVAILABLE", "is busy"):
        pod.unpublish()
    pod.unpublish()
    assert not driver.leftovers()
    wait_until(lambda: len(pod.events("VolumePeakUsage")) >= 4)
    assert sorted(message.split('"')[1] for message in pod.events("VolumePeakUsage")) == pod.names


def test_a_pod_that_met_the_ceiling_and_its_owner_are_warned_although_kubelet_has_emptied_the_volume(driver, api):
    pod = AdoptedPod(driver, api)
    pod.manifest["metadata"]["ownerReferences"] = [JOB]
    api.put(pod.manifest)
    pod.publish()
    fill(pod["cache"] / "file")
    # It is seen with no scrape, each of which would be a reading.
    wait_until(lambda: pod.events("VolumeFull"), timeout=5)
    pod.empty()
    pod.unpublish()
    (on_owner,) = wait_until(lambda: [it for it in api.events() if it["involvedObject"]["kind"] == "Job"])
    assert on_owner["message"].startswith(f'Volume "cache" was full before pod {pod.gate.pod_name} ended.')
    full, at_the_end = pod.events("VolumeFull")
    assert at_the_end == on_owner["message"]
    assert "Kubelet evicts the pod above 16Mi" in full
    assert "grow" not in full


def test_warnings_go_by_the_limit_at_which_kubelet_evicts_and_name_what_sets_the_ceiling(driver, api):
    pod = published(driver, api, {"near": "20Mi", "half": "20Mi", "cut": "1Gi"}, settings={"max-size": "50Mi"})
    save(pod["near"] / "file", bytes(19 * MIB))
    save(pod["half"] / "file", bytes(11 * MIB))
    limits = {each.labels["volume"]: each.value for each in driver.samples("bulkhead_volume_limit_bytes")}
    assert limits == {"near": 20 * MIB, "half": 20 * MIB}
    assert wait_until(lambda: pod.events("VolumeNearlyFull")) == [
        'Volume "near" is at 90% of its limit or more: it holds 19Mi. '
        "Kubelet evicts the pod above 20Mi, so raise that limit in its manifest."
    ]
    fill(pod["cut"] / "file")
    assert "max-size" in wait_until(lambda: pod.events("VolumeFull"))[0]
    pod.unpublish()
    wait_until(lambda: len(pod.events("VolumeFull") + pod.events("VolumePeakUsage")) == 4, "the last events")
    assert "Raise its namespace's max-size" in pod.events("VolumeFull")[1]
    assert all("above half of its limit" in message for message in pod.events("VolumePeakUsage"))


def test_it_grows_unless_kubelet_would_evict_the_pod_at_the_new_size(driver, api):
    volumes = {"tmp": None, "cache": "16Mi", "kept": None}
    pod = published(driver, api, volumes, annotations={KEEP: "kept"})
    assert pod.ask_to_grow("tmp=1Gi")[0] == "VolumeGrown"
    assert available(pod["tmp"]) == GIB
    for text, cause in {
        "cache=64Mi": "kubelet evicts the pod once the volume holds more than 16Mi",
        "kept=1Gi": "was not adopted",
        f"{GATE}=1Gi": "no inline volume of that name",
    }.items():
        reason, message = pod.ask_to_grow(text)
        assert (reason, cause in message) == ("VolumeNotGrown", True), message
    limited = published(driver, api, {"tmp": None}, settings={"max-size": "20Mi"}, limit="100Mi")
    assert limited.ask_to_grow("tmp=90Mi")[0] == "VolumeGrown"
    assert "more than 100Mi" in limited.ask_to_grow("tmp=100Mi")[1]


def test_many_pods_start_at_once(driver, api):
    pods = [AdoptedPod(driver, api, {f"v{number}": None for number in range(3)}) for _ in range(8)]
    with ThreadPoolExecutor(len(pods)) as threads:
        list(threads.map(lambda pod: faults.past_recovery(pod.publish), pods))
        assert all(pod.covered() == pod.names for pod in pods)
        list(threads.map(lambda pod: faults.past_recovery(pod.unpublish), pods))
    assert not driver.leftovers()
