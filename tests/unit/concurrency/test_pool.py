"""The pool behind the gRPC server."""

import threading

import pytest

from bulkhead.concurrency.pool import ShrinkingPool
from tests.support.waiting import wait_until


def threads_of(name):
    return sum(thread.name.startswith(name) for thread in threading.enumerate())


@pytest.mark.parametrize("hung", [0, 3])
def test_the_threads_of_a_burst_end_with_it_also_beside_calls_that_hang(hung):
    pool, burst, hang = ShrinkingPool(200, name := f"burst beside {hung}"), threading.Barrier(100), threading.Event()
    waiting = [pool.submit(hang.wait, 60) for _ in range(hung)]
    try:
        places = [call.result(60) for call in [pool.submit(burst.wait, 60) for _ in range(100)]]
        assert sorted(places) == list(range(100))
        wait_until(lambda: threads_of(name) == hung, "only the hung threads are left")
        assert pool.submit(sum, (1, 2)).result(60) == 3
    finally:
        hang.set()
    assert all(call.result(60) for call in waiting)


def test_a_shutdown_waits_for_a_call_from_before_a_burst():
    pool, burst, hang = ShrinkingPool(200, "shutdown"), threading.Barrier(50), threading.Event()
    early = pool.submit(hang.wait, 60)
    for call in [pool.submit(burst.wait, 60) for _ in range(50)]:
        call.result(60)
    wait_until(lambda: threads_of("shutdown") == 1, "the burst's threads end")
    threading.Timer(0.1, hang.set).start()
    pool.shutdown(timeout=60)
    assert early.done()
