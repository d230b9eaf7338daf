"""What the driver holds must follow the largest pod, never the sum of a node's pods."""

import gzip
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

from bulkhead.kube.client.node_cache import NodeCache
from bulkhead.kube.client.pod_cache import PodCache
from bulkhead.kube.decoding import ApiFailure
from bulkhead.kube.eviction.evictor import MOST_CALLS, Evictor
from bulkhead.kube.eviction.rules import Breach, Reason
from bulkhead.kube.summary import KubeletSummary
from bulkhead.model import MIB
from tests.support.api_server import STALL, Gzipped, encode, status
from tests.support.samples import DRIVER, NODE, info, pod, ref
from tests.support.waiting import wait_until

NAMES = [f"pod-{number}" for number in range(32)]
PADDING = {"padding": "<" * MIB}
BREACH = Breach(Reason.EVICT_AT, "it is full")


@pytest.fixture
def allocated():
    """Runs a call, and returns the bytes that it still holds and the most that it held."""

    def measure(call):
        tracemalloc.start()
        call()
        return tracemalloc.get_traced_memory()

    yield measure
    tracemalloc.stop()


@pytest.mark.parametrize("pack", [bytes, lambda body: Gzipped(gzip.compress(body, 1))], ids=["plain", "gzip"])
def test_a_list_is_read_a_pod_at_a_time(api, server, allocated, pack):
    listed = {"metadata": {"resourceVersion": "7"}, "items": [pod(name, spec=PADDING) for name in NAMES]}
    server.faults, cache = {"/pods": (200, pack(encode(listed)))}, PodCache(api, NODE, DRIVER)
    assert allocated(cache.follow)[1] < 12 * MIB
    assert len(cache.all()) == len(NAMES)


def test_a_watch_is_read_a_pod_at_a_time(api, server, allocated):
    cache = PodCache(api, NODE, DRIVER)
    cache.follow()
    changes = [encode({"type": "ADDED", "object": pod(name, spec=PADDING)}) + b"\n" for name in NAMES]
    server.watch_fault = 200, b"".join(changes)
    assert allocated(cache.follow)[1] < 12 * MIB
    assert len(cache.all()) == len(NAMES)


def test_kubelets_summary_is_read_a_pod_at_a_time(api, server, allocated):
    pods = [{"podRef": {"uid": name}, "ephemeral-storage": {"usedBytes": 5}, **PADDING} for name in NAMES]
    server.summary = encode({"node": {"systemContainers": [{}]}, "pods": pods})
    summary = KubeletSummary(api, NodeCache(api, NODE, DRIVER), pods=None, watch_empty_dirs=False)
    summary.want({NAMES[-1]: info()})
    assert allocated(summary.poll)[1] < 12 * MIB
    assert [part.used for part in summary.parts(NAMES[-1])] == [5]


def test_the_publishes_of_one_large_pod_do_not_each_hold_a_copy(api, server, allocated):
    server.faults = {"/pods/app": (200, encode(pod(memory="5Mi", spec={"padding": "<" * 8 * MIB})))}
    cache, read = PodCache(api, NODE, DRIVER), []
    with ThreadPoolExecutor(16) as threads:
        _, most = allocated(lambda: read.extend(threads.map(lambda _: cache.read(ref(), timeout=60), range(16))))
    assert most < 40 * MIB
    assert {each.memory_limit.size for each in read} == {5 * MIB}


def test_little_is_kept_of_a_pod_with_very_many_volumes(allocated):
    volumes, kept = [{"name": f"{number:063}", "emptyDir": {}} for number in range(10_000)], []
    assert allocated(lambda: kept.append(info(storage="1Gi", spec={"volumes": volumes})))[0] < MIB / 10
    assert kept[0].storage_limit == 1024 * MIB


def test_only_the_beginning_of_a_long_refusal_is_read(api, server, allocated):
    server.faults = {"/eviction": (400, encode(status(400, "the webhook says " + "no " * 8 * MIB)[1]))}

    def evict():
        with pytest.raises(ApiFailure, match=r"the webhook says no.*HTTP 400"):
            api.create("/eviction", {})

    assert allocated(evict)[1] < 4 * MIB


def test_stalled_evictions_take_few_threads_and_leave_connections_for_publishes(api, server, events):
    server.pods, server.faults = [pod()], {"/eviction": STALL}
    evictor, before = Evictor(api, events, enforce=True), set(threading.enumerate())
    for number in range(100):
        evictor.report(info(f"pod-{number}"), BREACH)
    wait_until(lambda: len(server.sent("/eviction")) >= MOST_CALLS)
    assert PodCache(api, NODE, DRIVER).read(ref(), timeout=5).ref == ref()
    assert sum(thread.name == "evict" for thread in set(threading.enumerate()) - before) == MOST_CALLS
    evictor.keep_only([])


@pytest.mark.parametrize("meanwhile", ["crosses again and again", "is no longer reported"])
def test_a_waiting_eviction_is_the_pods_only_one_and_lapses_with_its_breach(api, server, events, clock, meanwhile):
    waiting = []
    evictor = Evictor(api, events, enforce=True, clock=clock, run=waiting.append)
    evictor.report(info(), BREACH)
    if meanwhile == "is no longer reported":
        clock.now += 30
    else:
        for _ in range(5):
            evictor.keep_only([])
            evictor.report(info(), BREACH)
    [turn] = waiting
    turn()
    assert not server.sent("/eviction")

    evictor.report(info(), BREACH)
    waiting[-1]()
    assert len(server.sent("/eviction")) == 1
