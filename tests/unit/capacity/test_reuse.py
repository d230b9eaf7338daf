"""What a volume may write again on a disk that has no room. Each reading is MiB used, occupied, and free."""

import pytest

from bulkhead.backends.volume import Unwritten
from bulkhead.capacity.reuse import Reuse
from bulkhead.capacity.room import Room
from bulkhead.capacity.thin_rules import ThinUse
from bulkhead.model import GIB, MIB

CASES = {
    "nothing deleted": ([(70, 80, 100), (70, 80, 500)], [0]),
    "at once, and when the space has arrived": ([(70, 80, 100), (40, 80, 100), (40, 50, 130)], [30, 30]),
    "until it is written": ([(70, 80, 100), (40, 50, 130), (60, 70, 110), (70, 80, 100)], [30, 10, 0]),
    "deleted bit by bit": ([(70, 80, 100), (60, 70, 110), (50, 60, 120)], [10, 20]),
    "only some of a large file is on its way": ([(500, 510, 100), (0, 510, 100), (0, 10, 600)], [64, 500]),
    "the disk shows the space late": ([(70, 80, 100), (40, 50, 100), (40, 50, 130)], [0, 30]),
    "the disk shows the space early": ([(70, 80, 100), (40, 80, 130), (40, 50, 130)], [30, 30]),
    "others take it": ([(70, 80, 100), (40, 50, 130), (40, 50, 110), (40, 50, 50)], [30, 10, 0]),
    "and it deletes more": ([(70, 80, 100), (40, 50, 130), (40, 50, 50), (20, 30, 70)], [30, 0, 20]),
    "the disk recovers and fills again": ([(70, 80, 0), (40, 50, 30), (40, 50, 900), (40, 50, 100)], [30, 30, 0]),
}


def reading(used, occupied, free):
    return ThinUse(used * MIB, occupied * MIB, Unwritten(0, 0)), Room(10 * GIB, free * MIB, floor=2 * GIB)


@pytest.mark.parametrize(("readings", "allowed"), CASES.values(), ids=CASES)
def test_it_is_what_it_freed_and_nobody_else_took(readings, allowed):
    reuse, found = Reuse.starting(*reading(*readings[0])), []
    for each in readings[1:]:
        reuse = reuse.after(*reading(*each))
        found.append(reuse.allowed // MIB)
    assert found == allowed
