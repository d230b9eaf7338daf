import contextlib
import queue
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from bulkhead.concurrency.throttle import Throttle
from tests.support.waiting import wait_until


def enter_in_thread(throttle):
    entered = threading.Event()

    def enter():
        with throttle.enter():
            entered.set()

    threading.Thread(target=enter, daemon=True).start()
    return entered


def test_a_caller_waits_until_one_of_those_inside_leaves():
    throttle = Throttle(width=2, turn=3600)
    with throttle.enter(), contextlib.ExitStack() as second:
        second.enter_context(throttle.enter())
        entered = enter_in_thread(throttle)
        assert not entered.wait(0.1)
        second.close()
        assert entered.wait(60)


def test_a_caller_that_hangs_loses_its_place():
    throttle = Throttle(width=1, turn=0.01)
    with throttle.enter():
        assert enter_in_thread(throttle).wait(60)


def test_a_few_callers_go_in_together_and_a_crowd_goes_in_at_the_width():
    throttle, entered = Throttle(width=1, turn=3600, few=3), queue.SimpleQueue()

    def stay():
        with throttle.enter():
            entered.put(leave := threading.Event())
            leave.wait(60)

    with ThreadPoolExecutor(7) as threads:
        inside = [threads.submit(stay) and entered.get(timeout=60) for _ in range(3)]
        for _ in range(4):
            threads.submit(stay)
        wait_until(lambda: len(throttle._callers) == 7, "all are in line")
        for leave in inside:
            leave.set()
        only = entered.get(timeout=60)
        with pytest.raises(queue.Empty):
            entered.get(timeout=0.2)
        only.set()
        for leave in [entered.get(timeout=60) for _ in range(3)]:
            leave.set()
