"""Answering a request to grow a claim so that kubelet and external-resizer can recover from a refusal.

Only after OUT_OF_RANGE does external-resizer read the claim's request again, and pass on a lower one. After
RESOURCE_EXHAUSTED or UNAVAILABLE kubelet repeats the old one for ever. After FAILED_PRECONDITION it stops trying, and
sends no event.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from bulkhead.errors import NoRoom, NotPossible, OutOfRange, Unavailable
from bulkhead.events import EventRecorder, GrowthReason, growth_events
from bulkhead.model import Record
from bulkhead.quantity import format_bytes

LONGEST_WAIT = 60.0  # after this, a request that may yet be met is answered OUT_OF_RANGE too

_LONGEST_SILENCE = 600.0  # kubelet tries again every two minutes


@dataclass(frozen=True, slots=True)
class _Refusal:
    size: int
    reason: GrowthReason
    since: float
    last_at: float


class ResizeRefusals:
    """Owns the last refusal of each claim. Kubelet makes one call at a time for a claim."""

    def __init__(self, events: EventRecorder) -> None:
        self._events = events
        self._refusals: dict[str, _Refusal] = {}

    @contextmanager
    def answering(self, claim: Record, size: int) -> Iterator[None]:
        """Wraps the growth. If that fails, the claim's pods get an event, and kubelet gets the right code."""
        try:
            yield
        except (OutOfRange, NotPossible) as error:
            self._refuse(claim, size, GrowthReason.REFUSED, f"{error}.")
            raise OutOfRange(str(error)) from error
        except (NoRoom, Unavailable, OSError) as error:
            if self._refuse(claim, size, GrowthReason.PENDING, f"{error}. It is tried again.") <= LONGEST_WAIT:
                raise
            raise OutOfRange(f"{error}; meanwhile the claim's request can be lowered") from error
        self._refusals.pop(claim.id, None)

    def _refuse(self, claim: Record, size: int, reason: GrowthReason, cause: str) -> float:
        """Record the event once. Returns for how many seconds this request has been refused for this reason."""
        now = time.monotonic()
        for volume_id, refusal in self._refusals.copy().items():
            if now - refusal.last_at > _LONGEST_SILENCE:
                self._refusals.pop(volume_id, None)
        earlier = self._refusals.get(claim.id)
        if earlier and (earlier.size, earlier.reason) == (size, reason):
            since = earlier.since
        else:
            since = now
            self._events.record(*growth_events(claim, size, reason, f"cannot grow to {format_bytes(size)}: {cause}"))
        self._refusals[claim.id] = _Refusal(size, reason, since, now)
        return now - since
