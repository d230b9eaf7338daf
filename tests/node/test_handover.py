"""A new driver starts beside the running one and takes over, with no moment in which a limit is wrong or missing."""

import copy
import json
import os
import signal
import threading
import urllib.error
from concurrent.futures import ThreadPoolExecutor

import pytest

from bulkhead.model import GIB, MIB
from bulkhead.rpc.client import Client
from tests.node import faults
from tests.node.kubelet import AdoptedPod, inline, unreserved
from tests.node.runtime import Container, Refusal, constants, served, whole_pod
from tests.node.workload import save, writable
from tests.support.waiting import wait_until

pytestmark = pytest.mark.xfs


class Successor:
    """A second process with the same settings. After `take_over`, the `Driver` object stands for it."""

    def __init__(self, driver):
        self.driver, self.view = driver, copy.copy(driver)
        host, port = driver.metrics_address.split(":")
        self.view.metrics_address = f"{host}:{int(port) + 20000}"
        self.process = self.view.spawn()
        wait_until(lambda: "Waiting for the running driver" in driver.log, "the new driver waits", timeout=120)

    def take_over(self, signal_number=signal.SIGTERM):
        self.driver.stop(signal_number)
        self.driver.process, self.driver.metrics_address = self.process, self.view.metrics_address
        self.driver.client = Client(self.driver.socket)

    def wait_until_serving(self):
        wait_until(lambda: " serves " in self.driver.log.rpartition("Waiting for the running")[2], "it serves")


@pytest.fixture
def start_successor():
    started = []
    yield lambda driver: started.append(Successor(driver)) or started[-1]
    for each in started:
        each.process.send_signal(signal.SIGKILL)


@pytest.fixture
def runtime(make_driver, api):
    with served(make_driver(constants=constants(**{"runtime.standby.TAKEOVER_TIMEOUT": 30})), api) as runtime:
        yield runtime.wait_for_plugin()


def test_the_new_driver_is_ready_but_touches_nothing_until_the_old_one_exits(driver, start_successor):
    volume = inline(driver).publish()
    new = start_successor(driver)
    assert (new.view.http("/healthz"), new.view.http("/livez"), new.view.http("/metrics")) == ("ok\n", "ok\n", "")
    with pytest.raises(urllib.error.HTTPError, match="503"):
        new.view.http("/volumes")
    later = inline(driver).publish()
    new.take_over()
    new.wait_until_serving()
    assert len(json.loads(driver.http("/volumes"))["volumes"]) == 2
    for each in (volume, later):
        each.unpublish()
    assert not driver.leftovers()


def test_a_waiting_driver_can_be_stopped_and_the_old_one_carries_on(driver, start_successor):
    new = start_successor(driver)
    new.process.send_signal(signal.SIGTERM)
    assert new.process.wait(30) == 0
    assert inline(driver).publish().mount()


def test_a_stopping_driver_leaves_adopted_volumes_their_limits(on_own_disk, api):
    (driver := on_own_disk(GIB)).kill()
    pod = AdoptedPod(
        api.serve(driver), api, {f"v{number}": None for number in range(12)}, settings={"default-size": "1Gi"}
    )
    pod.publish()
    assert driver.stop() == 0
    save(pod["v0"] / "file", bytes(150 * MIB))


def test_with_a_successor_it_leaves_unreserved_volumes_their_limits_too(on_own_disk, start_successor):
    driver = on_own_disk(GIB, "--allow-unreserved")
    volumes = [unreserved(driver, GIB).publish() for _ in range(12)]
    new = start_successor(driver)
    new.process.send_signal(signal.SIGSTOP)  # or it would hide what the old driver left
    new.take_over()
    assert min(writable(each.target) for each in volumes) > 700 * MIB


def test_every_container_that_is_created_during_the_takeover_gets_its_limit(runtime, api, start_successor):
    driver, done = runtime.driver, threading.Event()
    pod, new = whole_pod(driver, api), start_successor(driver)

    def keep_starting():
        results = []
        while not done.is_set() or len(results) < 3:
            main = Container(runtime, pod)
            save(main.add_volume(b"/data") / "first", b"contents")
            results.append((main.run().is_bounded(), main.mounts[0].source.startswith(bytes(main.snapshot))))
            main.stop().remove()
        return results

    with ThreadPoolExecutor(1) as thread:
        results = thread.submit(keep_starting)
        try:
            new.take_over()
            new.wait_until_serving()
            runtime.wait_for_plugin()
        finally:
            done.set()
    assert set(results.result()) == {(True, True)}
    assert Container(runtime, pod).run().reported() == "bounded"
    assert (len(runtime.plugins), pod.events("LayerNotBounded")) == (1, [])


@pytest.mark.parametrize("step", ["rename", "open_tree", "move_mount", "reply"])
def test_a_layer_that_the_old_driver_left_half_attached_is_finished(runtime, api, start_successor, step):
    driver = runtime.driver
    pod, new = whole_pod(driver, api), start_successor(driver)
    # As in an orderly stop, the old driver's socket goes before the process.
    driver.socket.unlink()
    faults.plan(driver, step, faults.KILL)
    main = Container(runtime, pod).run()
    new.take_over()
    new.wait_until_serving()
    runtime.wait_for_plugin()
    assert (main.is_bounded(), main.reported()) == (True, "bounded")


def test_if_the_takeover_is_slow_the_container_is_refused_and_other_pods_are_not(make_driver, api, start_successor):
    with served(make_driver(constants=constants()), api) as runtime:
        driver = runtime.wait_for_plugin().driver
        pod, new = whole_pod(driver, api), start_successor(driver)
        plain = AdoptedPod(driver, api, {})
        plain.gate.remove_pod_dir()
        # The new driver reads the saved peaks while it takes over, and a named pipe holds that up.
        driver.process.send_signal(signal.SIGSTOP)
        (peaks := driver.data_dir / "peaks.json").unlink(missing_ok=True)
        os.mkfifo(peaks)
        new.take_over(signal.SIGKILL)
        with pytest.raises(Refusal, match="driver is restarting"):
            Container(runtime, pod).create()
        assert not Container(runtime, plain).run().is_bounded()
        peaks.write_text("{}")
        assert Container(runtime, pod).run().is_bounded()
