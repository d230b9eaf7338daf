import contextlib
import threading

from bulkhead.volumes.turnstile import Turnstile


def enter_in_thread(turnstile):
    entered = threading.Event()

    def enter():
        with turnstile.enter():
            entered.set()

    threading.Thread(target=enter, daemon=True).start()
    return entered


def test_a_caller_waits_until_one_of_those_inside_leaves():
    turnstile = Turnstile(width=2, turn=3600)
    with turnstile.enter(), contextlib.ExitStack() as second:
        second.enter_context(turnstile.enter())
        entered = enter_in_thread(turnstile)
        assert not entered.wait(0.1)
        second.close()
        assert entered.wait(60)


def test_a_caller_that_hangs_loses_its_place():
    turnstile = Turnstile(width=1, turn=0.01)
    with turnstile.enter():
        assert enter_in_thread(turnstile).wait(60)
