"""Whether a new or larger volume fits. Pure checks, each of which raises a refusal that names the cause and the fix."""

from collections.abc import Sequence

from bulkhead.capacity.charges import IMAGE_PER_CHARGE
from bulkhead.capacity.limits import Limits
from bulkhead.capacity.room import Budget, Room
from bulkhead.errors import BulkheadError, NoRoom
from bulkhead.model import GIB, MIB, Medium, Record
from bulkhead.quantity import format_bytes

# Of each medium. Each volume costs the driver some memory and time, even if it has no charge.
MOST_VOLUMES = 4096
# No budget limits thin volumes, and the kernel charges the driver about 0.1 MiB for each and 3.5 MiB for each TiB of
# their sizes. Small ones are let in past that sum, so that a few huge ones cannot keep every other pod off the node.
MOST_THIN_VOLUMES = 1536
MOST_THIN_SIZE = 32 * 1024 * GIB
_ALWAYS_ALLOWED_SIZE = 16 * GIB

_IMAGE_CACHE_HINT = (
    "on a busy node the container image cache fills the disk to 85%: lower kubelet's imageGCHighThresholdPercent and "
    "imageGCLowThresholdPercent, or put the data dir on a disk of its own"
)
_SET_ASIDE_HINT = "with those thresholds lowered, --set-aside (chart value setAside) holds more room for volumes"
_MIN_FREE = "--min-free, chart value minFree"
_ADOPT_MIN_FREE = "--adopt-min-free, chart value adopt.minFree"
_BUDGET_SETTINGS = {
    Medium.DISK: "--disk-budget (chart value diskBudget)",
    Medium.MEMORY: "--memory-budget (chart value memoryBudget)",
}


class DiskTooFull(NoRoom):
    """It may fit once the volumes that were just deleted are freed."""


def check_count(medium: Medium, others: int) -> None:
    if others >= MOST_VOLUMES:
        raise NoRoom(f"the node has {MOST_VOLUMES} {medium} volumes, which is the most; wait for pods to end")


def check_whole_budget(record: Record, budget: Budget, refusal: type[BulkheadError]) -> None:
    if record.charge > budget.total:
        raise refusal(
            f"no room in the node's budget for {format_bytes(record.spec.size)}, and it can never fit: "
            f"it is charged {format_bytes(record.charge)}, and the whole budget is {format_bytes(budget.total)}; "
            f"ask for less, or have {_BUDGET_SETTINGS[record.spec.medium]} raised"
        )


def check_budget(record: Record, budget: Budget, already_charged: int) -> None:
    if record.charge > (left := budget.left + already_charged):
        raise NoRoom(
            f"no room in the node's budget for {format_bytes(record.spec.size)}: "
            f"it is charged {format_bytes(record.charge)}, and "
            f"{format_bytes(max(0, left))} of {format_bytes(budget.total)} is left; "
            f"ask for less, wait for other pods to end, or have {_BUDGET_SETTINGS[record.spec.medium]} raised"
        )


def check_whole_disk(record: Record, footprint: int, room: Room, refusal: type[BulkheadError]) -> None:
    if footprint > room.total - room.floor:
        raise refusal(
            f"no room on the node's disk for {format_bytes(record.spec.size)}, and it can never fit: "
            f"it needs {format_bytes(footprint)}, the disk has {format_bytes(room.total)} in all "
            f"and {_must_stay(room.floor)}; ask for less"
        )


def check_room(record: Record, needed: int, room: Room, limits: Limits) -> None:
    if needed > room.available:
        raise DiskTooFull(
            f"no room on the node's disk for {format_bytes(record.spec.size)}: it needs {format_bytes(needed)}, "
            f"{_free(room)} and {_must_stay(room.floor)}, "
            f"so {format_bytes(room.available)} is left; {room_hint(limits)}"
        )


def check_starting_pods(requested: int, budget_left: int, room_left: int) -> None:
    """The scheduler has promised `requested` to pods that are starting. It must still fit after a growth."""
    if requested > budget_left or requested * IMAGE_PER_CHARGE > room_left:
        raise NoRoom(
            f"pods that are starting on this node have requested {format_bytes(requested)} of its room; "
            "ask for less, or wait for other pods to end"
        )


def check_thin(record: Record, needed: int, room: Room, other_sizes: Sequence[int]) -> None:
    if len(other_sizes) >= MOST_THIN_VOLUMES:
        raise NoRoom(f"the node has {len(other_sizes)} unreserved volumes, which is the most; wait for pods to end")
    if (size := record.spec.size) + sum(other_sizes) > MOST_THIN_SIZE and size > _ALWAYS_ALLOWED_SIZE:
        raise NoRoom(
            f"the node's unreserved volumes would have sizes of over {format_bytes(MOST_THIN_SIZE)} in all; "
            f"ask for at most {format_bytes(_ALWAYS_ALLOWED_SIZE)}, or wait for other pods to end"
        )
    if needed > room.for_first_bytes:
        setting = _ADOPT_MIN_FREE if record.may_cause_pressure else _MIN_FREE
        raise DiskTooFull(
            "no room on the node's disk, even for an unreserved volume: "
            f"{_free(room)}, and {_must_stay(room.lowest_floor, setting)}; free some of the node's disk"
        )


def room_hint(limits: Limits) -> str:
    return _IMAGE_CACHE_HINT if limits.set_aside else f"{_IMAGE_CACHE_HINT}; {_SET_ASIDE_HINT}"


def _free(room: Room) -> str:
    promised = f" ({format_bytes(room.owed)} of it promised to other volumes)" if room.owed >= MIB else ""
    return f"{format_bytes(room.free)} is free{promised}"


def _must_stay(floor: int, setting: str = _MIN_FREE) -> str:
    return f"{format_bytes(floor)} must stay free ({setting})"
