"""The driver with an API server that takes connections and never answers."""

import json
import socket

import pytest

from tests.node.kubelet import SMALL, PodVolume, inline, refused
from tests.node.workload import available
from tests.support.waiting import wait_until


@pytest.fixture
def cut_off(make_driver):
    """Makes a driver that waits `patience` seconds for a pod."""
    with socket.create_server(("127.0.0.1", 0)) as silent:

        def make(patience):
            driver = make_driver(constants={"bulkhead.kube.cluster.READ_SECONDS": patience})
            config = {
                "current-context": "it",
                "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
                "clusters": [{"name": "it", "cluster": {"server": f"http://127.0.0.1:{silent.getsockname()[1]}"}}],
                "users": [{"name": "it", "user": {"token": "token"}}],
            }
            (driver.root / "kubeconfig").write_text(json.dumps(config))
            return driver.start(f"--kubeconfig={driver.root / 'kubeconfig'}")

        yield make


def test_memory_with_a_size_is_published_and_without_one_is_retried(cut_off):
    driver = cut_off(patience=0.2)
    assert available(inline(driver, "tmpfs").publish().target) == SMALL["tmpfs"]
    with refused("UNAVAILABLE", "has no size", "cannot read pod"):
        PodVolume(driver, attributes={"medium": "Memory"}).publish()


def test_publishes_that_wait_for_the_api_hold_up_no_other_call(cut_off):
    driver = cut_off(patience=100)
    # Each is sent twice. One of a pair is refused only when the other has arrived and holds the volume.
    requests = [inline(driver, "tmpfs").request for _ in range(40)]
    pairs = [[driver.client.node.NodePublishVolume.future(request) for _ in range(2)] for request in requests]
    wait_until(lambda: all(first.done() or second.done() for first, second in pairs), "all 40 have arrived")
    volume = inline(driver).publish()
    assert not volume.stats().volume_condition.abnormal
    volume.unpublish()
    assert [[call.code().name for call in pair if call.done()] for pair in pairs] == [["ABORTED"]] * 40
