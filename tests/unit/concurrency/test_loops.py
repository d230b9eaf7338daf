import logging
import threading

from bulkhead.concurrency.loops import Loops
from tests.support.waiting import wait_until


def test_a_loop_outlives_a_bug_and_logs_it_once(caplog):
    caplog.set_level(logging.INFO)
    faults = [KeyError("bug")] * 3

    def step():
        if faults:
            raise faults.pop()
        return 0.01

    with Loops() as loops:
        loops.start("count", step, longest_retry=0.01)
        wait_until(lambda: "Able to count again" in caplog.messages)
    assert caplog.messages.count("Cannot count: 'bug'") == 1


def test_stopping_ends_a_loop_that_sleeps_and_does_not_wait_for_one_that_hangs():
    def running():
        return {thread.name for thread in threading.enumerate()} & {"sleep", "hang"}

    began, released = threading.Event(), threading.Event()
    with Loops() as loops:
        loops.start("sleep", lambda: 3600)
        loops.start("hang", lambda: began.set() or released.wait(60))
        began.wait(60)
    wait_until(lambda: running() == {"hang"}, "only the hung one is left")
    released.set()
    wait_until(lambda: not running(), "that ends too")
