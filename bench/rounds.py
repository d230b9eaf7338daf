"""Takes samples of several subjects so that the machine's noise falls on all of them alike."""

import random
import time


def elapsed_ms(action, *arguments):
    start = time.perf_counter()
    action(*arguments)
    return (time.perf_counter() - start) * 1000


def interleave(trials, rounds, warm_up=1):
    """Run each of the named trials once a round, and give the results of each by name.

    The order is shuffled, so that no trial always inherits the same other trial's background work.
    """
    order = random.Random(0)
    results = {name: [] for name in trials}
    for _ in range(warm_up + rounds):
        for name in order.sample(list(trials), len(trials)):
            results[name].append(trials[name]())
    return {name: found[warm_up:] for name, found in results.items()}
