"""Waiting for something that another thread or process does."""

import time


def wait_until(probe, what="the condition", *, timeout=30, interval=0.005):
    """The first true result of `probe`. A failed assertion in it means "not yet"."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            if last := probe():
                return last
        except AssertionError as error:
            last = error
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout} s for this: {what}; last saw: {last}")
        time.sleep(interval)
