"""What a volume has read and written since it was mounted.

A loop device's counters go on from its last user. Where they stood is kept in an attribute of the image, for the
driver's next process.
"""

import os
from contextlib import suppress
from dataclasses import astuple
from pathlib import Path

from bulkhead.linux.loop import LoopDevice
from bulkhead.model import Traffic

_ATTRIBUTE = "user.bulkhead.counters"


def start_counting(image: int, device: LoopDevice) -> None:
    with suppress(OSError):  # the data dir is full, or has no attributes
        os.setxattr(image, _ATTRIBUTE, " ".join(map(str, device.counters())).encode())


def counted(image: Path, device: LoopDevice) -> Traffic:
    try:
        start = Traffic(*map(int, os.getxattr(image, _ATTRIBUTE).split()))
    except (OSError, ValueError, TypeError):
        start = Traffic(0, 0, 0, 0)
    now = device.counters()
    differences = [each - earlier for each, earlier in zip(now, astuple(start), strict=True)]
    return Traffic(*(now if min(differences) < 0 else differences))
