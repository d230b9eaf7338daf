"""A container of a whole-pod namespace gets a bounded layer, or runs without one and is reported."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import pytest

from bulkhead.linux.files import opened
from bulkhead.runtime.generated import nri_pb2 as nri
from tests.node import faults
from tests.node.commands import listed
from tests.node.kubelet import MIB, AdoptedPod, inline
from tests.node.runtime import Container, constants, served, whole_pod
from tests.node.workload import available, fill, occupied, run, save, take, use_up
from tests.support.adoption import HEADROOM, container
from tests.support.waiting import wait_until

pytestmark = pytest.mark.xfs

IMPATIENT = {"volumes.runtime_link.PATIENCE": 0.2}


@pytest.fixture
def runtime(make_driver, api):
    with served(make_driver(constants=constants()), api) as runtime:
        yield runtime.wait_for_plugin()


@pytest.fixture
def driver(runtime):
    return runtime.driver


def layers(driver):
    return sorted(driver.data_dir.glob("layers/*"))


def end(pod, *containers):
    for each in containers:
        each.stop().remove()
    pod.unpublish()
    wait_until(lambda: not pod.driver.leftovers(), "nothing is left")


def running(container):
    """Has the API say so."""
    status = {"name": container.name, "containerID": f"cri-o://{container.id}", "state": {"running": {}}}
    container.pod.api.put(container.pod.manifest | {"status": {"containerStatuses": [status]}})
    return container


@pytest.mark.kernel
@pytest.mark.parametrize("uses_state_change", [False, True])
@pytest.mark.parametrize(("limit", "ceiling"), [(None, 64 * MIB), ("2Mi", 4 * MIB)])
def test_it_stops_at_its_ceiling_and_goes_with_its_container(runtime, driver, api, limit, ceiling, uses_state_change):
    runtime.uses_state_change = uses_state_change
    pod = whole_pod(driver, api, limit=limit)
    main = Container(runtime, pod)
    os.chown(main.snapshot / "fs", 70000, 70001)
    main.create()
    assert main.reported() is None
    main.start()
    root = main.root.stat()
    assert (root.st_uid, root.st_gid, root.st_mode & 0o7777, main.reported()) == (70000, 70001, 0o755, "bounded")
    assert 0.97 * ceiling <= fill(main.root / "tmp/file") <= ceiling
    assert (main.snapshot / "fs/tmp/file").exists()  # where kubelet has containerd count it
    assert 'layer of container "main" is full' in wait_until(lambda: pod.events("LayerFull"))[0]
    main.stop().remove()
    assert not main.snapshot.exists()
    wait_until(lambda: not layers(driver), "the layer is deleted")
    end(pod)


def test_each_run_has_a_new_layer_and_the_series_are_of_the_last(runtime, driver, api):
    pod = whole_pod(driver, api)
    assert [each["state"] for each in listed(driver)] == ["spare"]
    first = Container(runtime, pod).run()
    save(first.root / "file", bytes(8 * MIB))
    first.stop()
    assert driver.metric("bulkhead_layer_running") == 0
    assert driver.metric("bulkhead_layer_peak_used_bytes") >= 8 * MIB
    second = Container(runtime, pod).run()
    for _ in range(2):
        assert (driver.metric("bulkhead_layer_running"), len(layers(driver))) == (1, 2)
        assert driver.metric("bulkhead_layer_used_bytes") < MIB
        assert driver.samples("bulkhead_volume_used_bytes") == []
        driver.restart()
        runtime.wait_for_plugin()
    assert not pod.events("LayerNotBounded")
    end(pod, first, second)


def test_the_ceilings_need_no_api_once_the_gate_is_published(runtime, driver, api):
    pod = whole_pod(driver, api, annotations={HEADROOM: "50%"}, initContainers=[container("init", "20Mi")])
    api.delete(pod.manifest)
    driver.restart()
    runtime.wait_for_plugin()
    for name, ceiling in {"init": 30 * MIB, "main": 64 * MIB, "debugger": 64 * MIB}.items():
        assert ceiling - MIB < available(Container(runtime, pod, name).run().root) <= ceiling


def test_a_pod_of_another_namespace_is_answered_without_a_look_at_it(runtime, driver, api):
    pod = AdoptedPod(driver, api, {"tmp": None})
    pod.publish()
    faults.plan(driver, 0, faults.KILL)
    main = Container(runtime, pod).run()
    assert (main.is_bounded(), main.reported(), layers(driver)) == (False, None, [])
    main.stop().remove()
    assert (driver.root / "plan").exists()


@pytest.mark.kernel
def test_a_layer_sends_no_flushes_and_its_device_sends_them_again_for_a_volume(runtime, driver, api):
    def mode():
        (device,) = driver.loop_devices()
        return device, Path(f"/sys/block/{device.name}/queue/write_cache").read_text()

    pod = whole_pod(driver, api)
    device, first = mode()
    pod.unpublish()
    inline(driver).publish()
    assert (first, mode()) == ("write through\n", (device, "write back\n"))


def test_the_layers_of_a_pod_that_has_ended_go_although_kubelet_keeps_its_containers(runtime, driver, api):
    pod = whole_pod(driver, api, initContainers=[container("never-started")])
    main = Container(runtime, pod).run()
    fill(main.root / "file")
    main.stop()
    pod.unpublish()
    assert not driver.leftovers()
    assert sorted(os.listdir(main.snapshot)) == ["fs", "work"]
    wait_until(lambda: any("was full when pod" in each for each in pod.events("LayerFull")))


def test_a_removal_that_the_runtime_does_not_tell_of(runtime, driver, api):
    pod = whole_pod(driver, api)
    kept, removed = Container(runtime, pod).run().stop(), Container(runtime, pod).run().stop()
    driver.restart()  # the listing has neither
    runtime.wait_for_plugin()
    removed.remove(tell=False)
    wait_until(lambda: len(layers(driver)) == 1, "one layer is deleted")
    assert (os.path.ismount(kept.snapshot), os.path.ismount(removed.snapshot)) == (True, False)


@pytest.mark.parametrize("torn", [False, True])
def test_after_a_reboot_the_old_layers_go_and_the_new_containers_are_bounded(runtime, driver, api, torn):
    pod = whole_pod(driver, api, initContainers=[container("init")])
    old = Container(runtime, pod).run()
    save(old.root / "file", b"old")
    before = layers(driver)
    driver.kill()
    driver.drop_mounts()
    old.state = "exited"
    for home in before if torn else ():
        (home / "record.json").write_text("")
    driver.start()
    pod.publish()
    new = Container(runtime.wait_for_plugin(), pod).run()
    assert (new.is_bounded(), new.reported(), (new.root / "file").exists()) == (True, "bounded", False)
    wait_until(lambda: not any(home.exists() for home in before), "the old layers are deleted")


def test_a_layer_whose_record_is_damaged_stays_until_its_container_is_removed(runtime, driver, api):
    pod = whole_pod(driver, api)
    main = Container(runtime, pod).run()
    driver.kill()
    (layers(driver)[0] / "record.json").write_text("{")
    driver.start()
    runtime.wait_for_plugin()
    save(main.root / "file", b"kept")
    assert (main.snapshot / "fs/file").read_text() == "kept"
    end(pod, main)


def test_the_gate_waits_for_the_runtime(runtime, driver, api):
    runtime.stop_listening()
    wait_until(lambda: not driver.metric("bulkhead_runtime_connected"))
    with ThreadPoolExecutor(1) as pool:
        publish = pool.submit(whole_pod, driver, api)
        wait_until(driver.homes, "the gate is made")
        with pytest.raises(TimeoutError):
            publish.result(0.3)
        runtime.listen()
        assert Container(runtime, publish.result(60)).run().is_bounded()


def test_a_container_that_is_made_while_the_driver_is_away_is_reported_until_it_exits(runtime, driver, api):
    pod = whole_pod(driver, api)
    earlier = Container(runtime, pod).run()
    driver.kill()
    earlier.stop()
    main = Container(runtime, pod).run()
    api.serve(driver)
    runtime.wait_for_plugin()
    assert "was not connected" in main.reported()
    assert (driver.metric("bulkhead_layer_unbounded"), driver.samples("bulkhead_layer_used_bytes")) == (1, [])
    assert "was not connected" in wait_until(lambda: pod.events("LayerNotBounded"))[0]
    main.stop()
    assert Container(runtime, pod).run().reported() == "bounded"


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("NRI is off", "layers need containerd with NRI on"),
        ("CRI-O", "the runtime is CRI-O"),
        ("another root", "layers.containerdRoot"),
        ("another socket", "layers.containerdSocket"),
        ("layers are off", "layers.enabled"),
    ],
)
def test_where_no_layer_can_be_bounded_the_container_runs_and_is_reported(make_driver, api, fault, cause):
    driver = make_driver(constants=constants(**IMPATIENT))
    with served(driver, api, name="cri-o" if fault == "CRI-O" else "containerd") as runtime:
        driver.kill()
        flag = {
            "NRI is off": "--nri-socket",
            "another root": "--containerd-root",
            "another socket": "--containerd-socket",
        }
        driver.flags += [f"{flag[fault]}={driver.root}/missing"] if fault in flag else []
        driver.flags += ["--bound-layers=false"] * (fault == "layers are off")
        pod = whole_pod(api.serve(driver), api)
        assert cause in wait_until(lambda: pod.events("LayerNotBounded"))[0]
        main = running(Container(runtime, pod).run())
        assert cause in wait_until(main.reported)
        assert (main.is_bounded(), layers(driver), len(pod.events("LayerNotBounded"))) == (False, [], 1)
        api.put(pod.manifest)
        wait_until(lambda: not main.reported(), "its end is noticed")


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda it: setattr(it, "options", None), "another snapshotter"),
        (lambda it: setattr(it, "options", [f"upperdir={it.snapshot}/../../fs"]), "keeps it outside"),
        (lambda it: setattr(it, "options", [f"upperdir={it.snapshot}/fs", "workdir=/work"]), "keeps it outside"),
        (lambda it: (it.snapshot / "fs/restored").touch(), "would hide the files"),
    ],
    ids=["another snapshotter", "another path", "another workdir", "files"],
)
def test_a_snapshot_that_is_not_as_expected_is_left_alone(runtime, driver, api, spoil, cause):
    main = Container(runtime, pod := whole_pod(driver, api))
    spoil(main)
    assert not main.run().is_bounded()
    assert cause in main.reported()
    end(pod, main)


def test_a_mount_that_the_container_does_not_use_is_never_reported_as_bounded(runtime, driver, api):
    main = Container(runtime, pod := whole_pod(driver, api)).create()
    run("umount", main.snapshot)  # as if it had not propagated
    assert "does not see the driver's mount" in main.start().reported()
    wait_until(lambda: not layers(driver), "the layer is deleted")
    end(pod, main)


@pytest.mark.parametrize("step", ["run", "rename", "open_tree"])
def test_when_the_disk_hangs_the_runtime_is_answered_and_nothing_is_mounted_later(make_driver, api, step):
    with served(make_driver(constants=constants(**{"runtime.hooks.DEADLINE": 1})), api) as runtime:
        driver = runtime.wait_for_plugin().driver
        pod = whole_pod(driver, api)
        faults.plan(driver, step, faults.HANG)
        main = Container(runtime, pod, "debugger").run()
        assert (faults.is_hanging(driver), len(runtime.plugins)) == (True, 1)
        assert "could not answer the runtime in time" in main.reported()
        faults.release(driver)
        wait_until((driver.root / "steps").exists, "the call ends")
        assert "move_mount" not in faults.steps(driver)[-1:]
        assert not os.path.ismount(main.snapshot)
        end(pod, main)


def test_a_mount_that_lands_after_the_container_has_started_is_undone(make_driver, api):
    with served(make_driver(constants=constants(**{"runtime.hooks.DEADLINE": 1})), api) as runtime:
        driver = runtime.wait_for_plugin().driver
        pod = whole_pod(driver, api)
        faults.plan(driver, "move_mount", faults.HANG)
        main = Container(runtime, pod).run()
        save(main.root / "file", b"counted")
        faults.release(driver)
        wait_until(lambda: (driver.root / "steps").exists() and not layers(driver), "the layer is deleted")
        assert ((main.snapshot / "fs/file").read_text(), main.is_bounded()) == ("counted", False)


def test_while_several_steps_hang_no_more_are_begun(make_driver, api):
    with served(make_driver(constants=constants(**{"runtime.hooks.DEADLINE": 1})), api) as runtime:
        driver = runtime.wait_for_plugin().driver
        pods = [whole_pod(driver, api) for _ in range(5)]
        for pod in pods[:4]:
            faults.plan(driver, "rename", faults.HANG)
            main = Container(runtime, pod).create()
        assert (driver.root / "plan").exists()
        (driver.root / "plan").unlink()
        main.start()
        assert "could not answer the runtime in time" in wait_until(main.reported)
        faults.release(driver)
        wait_until(lambda: Container(runtime, pods[4]).run().is_bounded(), "layers are bounded again")


def test_a_runtime_that_cannot_list_its_containers_is_seldom_asked(make_driver, api):
    with served(make_driver(constants=constants(**IMPATIENT)), api) as runtime:
        runtime.wait_for_plugin().stop_listening()
        runtime.can_list, runtime.connections = False, 0
        runtime.listen()
        wait_until(lambda: runtime.connections == 2, "it has tried twice")
        wait_until(lambda: "cannot list its containers" in runtime.driver.http("/volumes"))
        pod = whole_pod(runtime.driver, api)
        assert "cannot list" in wait_until(lambda: pod.events("LayerNotBounded"))[0]
        assert runtime.connections == 2


def test_a_volume_that_shares_its_path_with_another_mount_is_left_and_reported(runtime, driver, api):
    main = Container(runtime, whole_pod(driver, api))
    for destination in (b"/data", b"/data", b"/cache/", b"/alone"):
        main.add_volume(destination)
    main.mounts.append(nri.Mount(destination=b"/cache", source=b"/the/pods/own"))
    assert [it.destination for it in main.run().mounts if it.source.startswith(bytes(main.snapshot))] == [b"/alone"]
    assert "shares its path" in main.reported()


def test_first_contents_are_not_copied_into_the_last_of_a_layers_room(on_own_disk, api):
    (driver := on_own_disk(256 * MIB, constants=constants())).kill()
    with served(driver, api) as runtime:
        main = Container(runtime.wait_for_plugin(), whole_pod(driver, api))
        unallocated_log = 10 * MIB - 512 * 1024
        take(driver.data_dir / "filler", available(driver.data_dir) - unallocated_log - 2 * MIB)
        wait_until(lambda: available(layers(driver)[0] / "mount") < 3 * MIB, "its allowance has shrunk")
        save(main.add_volume(b"/data") / "first", bytes(3 * MIB))
        assert [mount.type for mount in main.run().mounts] == [b"overlay"]
        assert main.reported() == "bounded"


def test_a_driver_that_was_frozen_mounts_nothing_on_a_container_that_has_started_meanwhile(make_driver, api):
    with served(make_driver(constants=constants()), api, timeout=0.5) as runtime:
        driver = runtime.wait_for_plugin().driver
        pod = whole_pod(driver, api)
        driver.process.send_signal(signal.SIGSTOP)
        main = Container(runtime, pod).run()
        driver.process.send_signal(signal.SIGCONT)
        assert "was not connected" in wait_until(main.reported)
        assert [each["state"] for each in listed(driver)] == ["spare"]


def test_a_read_only_root_gets_a_layer_only_for_a_volume_of_its_image(runtime, driver, api):
    pod = whole_pod(driver, api, containers=[container("main", securityContext={"readOnlyRootFilesystem": True})])
    assert (Container(runtime, pod).run().reported(), layers(driver)) == (None, [])
    main = Container(runtime, pod)
    save((source := main.add_volume(b"/data\xff")) / "first", b"contents")
    (mount,) = main.run().mounts
    moved = Path(os.fsdecode(mount.source))
    assert (moved.parent, (moved / "first").read_text(), main.reported()) == (main.snapshot, "contents", "bounded")
    assert os.listdir(source) == ["first"]


def test_only_so_many_volumes_of_an_image_are_moved_and_the_rest_are_reported(runtime, driver, api):
    main = Container(runtime, whole_pod(driver, api))
    for number in range(33):
        main.add_volume(b"/v%d" % number)
    assert [mount.source.startswith(bytes(main.snapshot)) for mount in main.run().mounts] == [True] * 32 + [False]
    assert "one of over 32" in main.reported()


@pytest.mark.parametrize(("is_kubelets_disk", "floor"), [(True, 200 * MIB), (False, 20 * MIB)])
def test_where_the_snapshots_have_another_disk_a_layer_spares_kubelets(on_own_disk, api, is_kubelets_disk, floor):
    """Kubelet puts it down to the images' disk, and would evict the wrong pod for its own."""
    (driver := on_own_disk(512 * MIB, "--min-free=200Mi", "--adopt-min-free=20Mi", constants=constants())).kill()
    if is_kubelets_disk:
        run("cp", "--archive", driver.kubelet_dir, driver.data_dir / "kubelet")
        run("mount", "--bind", "--make-shared", driver.data_dir / "kubelet", driver.kubelet_dir)
    with served(driver, api) as runtime:
        main = Container(runtime.wait_for_plugin(), whole_pod(driver, api, {"default-size": "1Gi"})).run()
        fill(main.root / "file")
        assert floor - MIB <= available(driver.data_dir) < floor + 32 * MIB


def test_a_container_still_runs_if_the_disk_has_filled_since_its_layer_was_made(on_own_disk, api):
    (driver := on_own_disk(256 * MIB, constants=constants())).kill()
    with served(driver, api) as runtime:
        main = Container(runtime.wait_for_plugin(), whole_pod(driver, api))
        take(driver.data_dir / "filler", available(driver.data_dir) - 128 * 1024)
        wait_until(lambda: available(layers(driver)[0] / "mount") < 256 * 1024, "its allowance is gone")
        (main.run().root / "proc").mkdir()
        assert "too little room" in main.reported()


@pytest.mark.kernel
def test_a_layer_comes_through_a_full_disk(on_own_disk, api):
    (driver := on_own_disk(256 * MIB, constants=constants())).kill()
    with served(driver, api) as runtime, ThreadPoolExecutor(1) as pool:
        main = Container(runtime.wait_for_plugin(), whole_pod(driver, api)).run()
        save(main.root / "synced", data := os.urandom(4 * MIB))
        (main.root / "accepted").write_bytes(data)
        (image,) = driver.images()
        wait_until(lambda: occupied(image) >= (10 + 8) * MIB, "what it has accepted is on the disk")
        use_up(driver.data_dir / "filler")

        def make_directories():
            with contextlib.suppress(OSError):
                for number in range(500):
                    (main.root / f"new-{number}").mkdir()
            subprocess.run(["sync", "--file-system", main.root], capture_output=True)

        making = pool.submit(make_directories)
        wait([making], timeout=2)  # it may have to wait for room
        (driver.data_dir / "filler").unlink()
        making.result(120)
        wait_until(lambda: available(main.root) > 32 * MIB, "it has room again")
        save(main.root / "later", data)
        for name in ("synced", "accepted", "later"):
            with opened(main.root / name, os.O_RDONLY) as file:
                os.posix_fadvise(file, 0, 0, os.POSIX_FADV_DONTNEED)
            assert (main.root / name).read_bytes() == data
        assert [each["fault"] for each in json.loads(driver.http("/volumes"))["layers"]] == [None]


def test_a_driver_that_bounds_no_layers_loads_nothing_of_the_runtime():
    script = "import sys, bulkhead.cli.serve, bulkhead.cli.kube_parts, bulkhead.cli.doctor; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "bulkhead.volumes.layers" in loaded
    assert "bulkhead.runtime" not in loaded
