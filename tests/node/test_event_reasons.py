"""A real driver still sends every event that the manual of a release names."""

import os
import re

import pytest

from bulkhead.linux.files import opened
from tests.node.api import GROWING
from tests.node.kubelet import GIB, MIB, AdoptedPod, inline, unreserved
from tests.node.runtime import Container, constants, served, whole_pod
from tests.node.workload import container, fill, make_files, save, shut_down
from tests.support.adoption import HEADROOM
from tests.support.api_server import status
from tests.support.release import COMMITS
from tests.support.samples import pod
from tests.support.waiting import wait_until

QUICK = GROWING | constants()
QUICK |= {
    "bulkhead.volumes.hidden_files.PERIOD": 0.05,
    "bulkhead.usage.alerter.HEALTH_PERIOD": 0.1,
    "bulkhead.usage.alerter.FULLNESS_PERIOD": 0.1,
    "bulkhead.usage.alerter.RECENT": 0.1,
    "bulkhead.kube.eviction.monitor._PERIOD": 0.1,
}


def documented(release):
    text = "".join(page.read_text() for page in (release.source / "docs").glob("*.md"))
    return set(re.findall(r"(?:`|Warning  )((?:Volume|Layer|Evicti|NodeDisk)[A-Za-z]+)", text))


@pytest.fixture
def runtime(on_own_disk, api):
    (driver := on_own_disk(320 * MIB, "--allow-unreserved", "--min-free=160Mi", constants=QUICK)).kill()
    driver.flags.append("--eviction=enforce")
    with served(driver, api) as runtime:
        yield runtime.wait_for_plugin()


@pytest.mark.xfs
def test_each_is_sent(runtime, api, releases):
    def of_a_pod(volume, **fields):
        api.put(pod(volume.pod_name, metadata={"uid": volume.uid}, **fields))
        return volume.publish()

    driver = runtime.driver
    api.faults["/eviction"] = status(429, "a disruption budget")

    adopted = AdoptedPod(driver, api, {"tmp": "1Mi"}, annotations={HEADROOM: "50"})
    with opened(adopted["tmp"], os.O_RDONLY) as below:
        adopted.publish()
        os.mknod("stray", dir_fd=below)
    fill(Container(runtime, whole_pod(driver, api, limit="1Mi")).run().root / "file")
    unbounded = Container(runtime, whole_pod(driver, api, limit="1Mi"))
    unbounded.options = None  # as with another snapshotter
    unbounded.run()

    of_a_pod(inline(driver, "tmpfs", GIB), memory="8Mi")
    fill(of_a_pod(inline(driver), storage="1Mi").target / "file")
    fill(of_a_pod(inline(driver, "tmpfs", evictAt="50%"), spec={"priority": 2_000_000_000}).target / "file")
    make_files(of_a_pod(inline(driver, "tmpfs", inodes="16")).target)
    shut_down(of_a_pod(inline(driver)).target)
    held = of_a_pod(inline(driver))
    save(held.target / "file", bytes(5 * MIB))
    with container(held.target, driver.root / "in-container"):
        held.unpublish()
    growing = inline(driver, "tmpfs").publish()
    for size in ("4Mi", "64Mi", "16Mi"):
        api.ask(growing, size, memory="32Mi")
    fill(of_a_pod(unreserved(driver)).target / "file")

    promised = set().union(*(documented(releases(version)) for version in COMMITS))
    assert len(promised) >= 20

    def all_are_sent():
        assert promised - {event["reason"] for event in api.events()} == set()
        return True

    wait_until(all_are_sent, "each has been sent")


def test_a_size_that_was_cut_down_is_reported_even_with_eviction_off(make_driver, api):
    driver = api.serve(make_driver("--eviction=off"))
    for volume in (inline(driver, "tmpfs", 100 * MIB), inline(driver, "tmpfs", GIB)):
        api.put(pod(volume.pod_name, metadata={"uid": volume.uid}, memory="100Mi"))
        volume.publish()
    [event] = wait_until(api.events)
    assert event["message"] == 'Volume "scratch" asked for 1Gi and was cut down to 100Mi, the pod\'s memory limit.'
