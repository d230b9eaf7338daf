"""A real driver still sends every event that the manual of a release names."""

import re

from tests.node.api import GROWING
from tests.node.kubelet import GIB, MIB, inline, unreserved
from tests.node.workload import container, fill, make_files, save, shut_down
from tests.support.api_server import status
from tests.support.release import COMMITS
from tests.support.samples import pod
from tests.support.waiting import wait_until

QUICK = GROWING | {
    "bulkhead.usage.alerter.HEALTH_PERIOD": 0.1,
    "bulkhead.usage.alerter.FULLNESS_PERIOD": 0.1,
    "bulkhead.usage.alerter.RECENT": 0.1,
    "bulkhead.kube.eviction.monitor._PERIOD": 0.1,
}


def documented(release):
    text = "".join(page.read_text() for page in (release.source / "docs").glob("*.md"))
    return set(re.findall(r"(?:`|Warning  )((?:Volume|Evicti|NodeDisk)[A-Za-z]+)", text))


def test_each_is_sent(on_own_disk, api, releases):
    def of_a_pod(volume, **fields):
        api.put(pod(volume.pod_name, metadata={"uid": volume.uid}, **fields))
        return volume.publish()

    (driver := on_own_disk(256 * MIB, "--allow-unreserved", "--min-free=160Mi", constants=QUICK)).kill()
    driver.flags.append("--eviction=enforce")
    api.serve(driver)
    api.faults["/eviction"] = status(429, "a disruption budget")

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
    assert len(promised) >= 15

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
