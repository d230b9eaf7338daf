import contextlib
import threading

from bulkhead.concurrency.throttle import Throttle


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
