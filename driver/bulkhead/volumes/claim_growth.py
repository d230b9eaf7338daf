"""Answering a request to grow a claim so that kubelet and the resizer can recover from a refusal.

Only after OUT_OF_RANGE does the resizer look at the claim's request again, and pass on a lower one. After
RESOURCE_EXHAUSTED or UNAVAILABLE kubelet repeats the old one for ever. After FAILED_PRECONDITION it stops trying, and
sends no event.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass

from bulkhead.errors import NoRoom, NotPossible, OutOfRange, Unavailable
from bulkhead.model import Volume
from bulkhead.quantity import format_bytes
from bulkhead.volumes.notices import Notices

LONGEST_WAIT = 60.0  # after this, a request that may yet be met is answered OUT_OF_RANGE too

_LONGEST_SILENCE = 600.0  # kubelet tries again every two minutes


@dataclass(frozen=True, slots=True)
class _Refusal:
    size: int
    reason: str  # of the event that the claim's pods got
    since: float
    last_at: float


class ClaimGrowth:
    """Owns the last refusal of each claim. Kubelet makes one call at a time for a claim."""

    def __init__(self, grow: Callable[[str, int], Volume], notices: Notices) -> None:
        self._grow = grow
        self._notices = notices
        self._refusals: dict[str, _Refusal] = {}

    def grow(self, volume: Volume, size: int) -> Volume:
        try:
            grown = self._grow(volume.id, size)
        except (OutOfRange, NotPossible) as error:
            self._refuse(volume, size, "VolumeNotGrown", f"{error}.")
            raise OutOfRange(str(error)) from error
        except (NoRoom, Unavailable, OSError) as error:
            if self._refuse(volume, size, "VolumeGrowthPending", f"{error}. It is tried again.") <= LONGEST_WAIT:
                raise
            raise OutOfRange(f"{error}; meanwhile the claim's request can be lowered") from error
        self._refusals.pop(volume.id, None)
        return grown

    def _refuse(self, volume: Volume, size: int, reason: str, cause: str) -> float:
        """Tell the claim's pods once. Returns for how many seconds this request has been refused so."""
        now = time.monotonic()
        for volume_id, refusal in self._refusals.copy().items():
            if now - refusal.last_at > _LONGEST_SILENCE:
                self._refusals.pop(volume_id, None)
        earlier = self._refusals.get(volume.id)
        if earlier and (earlier.size, earlier.reason) == (size, reason):
            since = earlier.since
        else:
            since = now
            self._notices.warn(volume, reason, f"cannot grow to {format_bytes(size)}: {cause}")
        self._refusals[volume.id] = _Refusal(size, reason, since, now)
        return now - since
