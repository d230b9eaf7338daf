"""What the admin allows."""

from dataclasses import dataclass
from fractions import Fraction

from bulkhead.model import Amount, resolve

DEFAULT_ADOPT_MIN_FREE = Fraction(5, 100)


@dataclass(frozen=True, slots=True)
class Limits:
    disk_budget: Amount
    memory_budget: Amount
    min_free: Amount
    set_aside: Amount
    max_volume_size: int | None
    default_disk_size: int | None
    allow_unreserved: bool
    allow_growth: bool
    adopt_min_free: Amount | None = None

    def floor(self, total: int) -> int:
        return resolve(self.min_free, total)

    def adopted_floor(self, total: int) -> int:
        if self.adopt_min_free is None:
            return min(resolve(DEFAULT_ADOPT_MIN_FREE, total), self.floor(total))
        return resolve(self.adopt_min_free, total)
