import threading

from bulkhead.concurrency.timeouts import Timeouts
from tests.support.waiting import wait_until


def test_calls_that_hang_are_all_under_way_before_any_is_given_up_on():
    # None gets past the barrier unless all six wait at the same time.
    barrier = threading.Barrier(6)
    calls = {f"slow {number}": lambda: barrier.wait(60) >= 0 for number in range(6)} | {"last": lambda: True}
    assert Timeouts(60).run_all(calls) == dict.fromkeys(calls, True)


def test_a_call_that_hangs_is_left_out_and_not_made_again_until_it_returns():
    timeouts, gate, begun = Timeouts(0.2), threading.Event(), []

    def hang():
        begun.append(True)
        gate.wait(60)

    calls = {"hung": hang, "fails": lambda: 1 / 0, "works": lambda: 7}
    for _ in range(3):
        results = timeouts.run_all(calls)
        assert (sorted(results), results["works"], len(begun)) == (["fails", "works"], 7, 1)
        assert isinstance(results["fails"], ZeroDivisionError)
    gate.set()
    wait_until(lambda: "hung" in timeouts.run_all(calls), "it is called again")
