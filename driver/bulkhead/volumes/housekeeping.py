"""The background thread that reconciles the node and removes idle loop devices."""

import logging
import threading
import time

from bulkhead.linux.loop_pool import LoopPool
from bulkhead.volumes.recovery import Reconciler

log = logging.getLogger(__name__)

RECONCILE_PERIOD = 60.0
IDLE_LOOP_LIFE = 2.0


class Housekeeping:
    def __init__(self, recovery: Reconciler, loops: LoopPool) -> None:
        self._recovery = recovery
        self._loops = loops
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="housekeeping", daemon=True)

    def start(self) -> None:
        """The first pass runs beside the first calls, so that a stuck volume cannot keep the driver from starting."""
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join(5)
        self._loops.survey()
        self._loops.remove_idle(older_than=0)

    def _run(self) -> None:
        due = time.monotonic()
        while not self._stopping.is_set():
            try:
                if time.monotonic() >= due:
                    due = time.monotonic() + RECONCILE_PERIOD
                    self._recovery.reconcile()
                self._loops.remove_idle(older_than=IDLE_LOOP_LIFE)
            except Exception:
                log.exception("housekeeping failed, and will be tried again")
            self._stopping.wait(min(IDLE_LOOP_LIFE, RECONCILE_PERIOD))
