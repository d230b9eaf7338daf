"""Waiting for something that another thread or process does."""

import time


def wait_until(probe, what="the condition", *, timeout=30, interval=0.005):
    """The first true result of `probe`. A failed assertion in it means "not yet"."""
    deadline = time.monotonic() + timeout
    while True:
        began = time.monotonic()
        try:
            if last := probe():
                return last
        except AssertionError as error:
            last = error
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout} s for this: {what}; last saw: {last}")
        # On a slow processor, probing must leave most of the time to what is waited for.
        time.sleep(max(interval, min(4 * (time.monotonic() - began), 0.25)))
