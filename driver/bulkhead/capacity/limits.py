"""What the admin allows."""

from dataclasses import dataclass

from bulkhead.model import Amount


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
