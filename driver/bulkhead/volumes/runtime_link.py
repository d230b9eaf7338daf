"""Whether the driver hears of new containers from the runtime. Without that, no layer can be bounded."""

import threading
import time

# The gates of new pods wait this long for a connection. After that their containers run unbounded.
PATIENCE = 15.0

TURNED_OFF = "the driver on this node does not bound layers; set the chart value layers.enabled (--bound-layers)"


class RuntimeLink:
    def __init__(self, *, wanted: bool) -> None:
        self.wanted = wanted
        self.snapshots_device = 0  # that of the file system on which the runtime keeps its own layers
        self._changed = threading.Condition()
        self._fault: str | None = "the runtime has not answered yet" if wanted else TURNED_OFF
        self._gives_up_at = time.monotonic() + PATIENCE if wanted else 0.0

    def connected(self, snapshots_device: int) -> None:
        with self._changed:
            self._fault, self.snapshots_device = None, snapshots_device
            self._changed.notify_all()

    def lost(self, fault: str) -> None:
        with self._changed:
            if self._fault is None:
                self._gives_up_at = time.monotonic() + PATIENCE
            self._fault = fault

    @property
    def fault(self) -> str | None:
        """Why there is no connection, and the fix."""
        return self._fault

    @property
    def lasting_fault(self) -> str | None:
        """The same, but None while a restart of either side may explain it."""
        with self._changed:
            return self._fault if time.monotonic() >= self._gives_up_at else None

    def wait(self) -> str | None:
        """Returns the fault, if it lasts."""
        with self._changed:
            self._changed.wait_for(lambda: self._fault is None, self._gives_up_at - time.monotonic())
            return self._fault
