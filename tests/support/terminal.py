"""A terminal for a program to write to."""

import os
import termios
import threading
from contextlib import contextmanager, suppress


@contextmanager
def terminal(columns=100):
    """Gives its descriptor, and a buffer that has all that was written to it once the block ends."""
    screen, descriptor = os.openpty()
    termios.tcsetwinsize(descriptor, (24, columns))
    shown = bytearray()

    def read():
        with suppress(OSError):  # which is how a terminal says that its last writer has gone
            while text := os.read(screen, 65536):
                shown.extend(text)

    reader = threading.Thread(target=read)
    reader.start()
    try:
        yield descriptor, shown
    finally:
        os.close(descriptor)
        reader.join()
        os.close(screen)
