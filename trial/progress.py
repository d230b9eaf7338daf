"""What tells the reader where the trial is."""

import contextlib
import threading
import time
from collections.abc import Iterator

_DOT_PERIOD = 3.0


def heading(number: str, title: str) -> None:
    print(f"\n[{number}] {title}", flush=True)


@contextlib.contextmanager
def waiting(what: str) -> Iterator[None]:
    """One line, which grows by a dot every few seconds and ends with the time taken."""
    done, began = threading.Event(), time.monotonic()

    def draw_dots() -> None:
        while not done.wait(_DOT_PERIOD):
            print(".", end="", flush=True)

    print(what, end=" ", flush=True)
    drawing = threading.Thread(target=draw_dots)
    drawing.start()
    try:
        yield
    finally:
        done.set()
        drawing.join()
        print(f" {time.monotonic() - began:.0f} s", flush=True)
