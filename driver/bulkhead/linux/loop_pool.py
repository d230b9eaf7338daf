"""Loop devices of our own.

They are added in a range of numbers far above the ones that other programs get, so there is no race for a free device
and our settings never reach another user. Removing one is slow, so that happens later, unless it is reused first.
"""

import contextlib
import errno
import itertools
import os
import threading
import time
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from bulkhead.errors import Unavailable
from bulkhead.linux import loop
from bulkhead.linux.loop import LoopDevice

IDLE_LIFE = 2.0

_SURVEY_PERIOD = 60.0
_RANGE_SIZE = 4096
_TAKEN_OR_GONE = (errno.EEXIST, errno.EBUSY, errno.ENXIO, errno.ENOENT, errno.ENODEV)


def is_private(device: LoopDevice) -> bool:
    return device.number >= loop.number_limit() // 2


class LoopPool:
    """Owns the devices in one range of numbers: adds them, reuses them, and removes those that are idle."""

    def __init__(self, owner: str) -> None:
        """Two owners may draw the same range. That is safe, as the kernel removes no device that is in use."""
        self._owner = zlib.crc32(os.fsencode(owner))
        self._lock = threading.Lock()
        self._cursor = itertools.count()
        self._attached: dict[str, LoopDevice] = {}
        self._idle_since: dict[LoopDevice, float] = {}
        # Those known never to have refused discards, which some kernels cannot undo.
        self._discarding: set[LoopDevice] = set()
        self._survey_due = 0.0

    @contextlib.contextmanager
    def attach(
        self,
        backing: int,
        label: str,
        sector_size: int = loop.LARGEST_SECTOR,
        *,
        discards: bool = False,
        flushes: bool = True,
    ) -> Iterator[tuple[LoopDevice, loop.Status]]:
        """Attach a file. It stays attached after the block only if something has mounted it."""
        loop.load()
        numbers = self.numbers()
        for _ in numbers:
            with contextlib.ExitStack() as stack:
                try:
                    device = self._take(numbers, discards)
                    fd = stack.enter_context(device.open(os.O_RDWR))
                    loop.configure(fd, backing, label, sector_size, discards)
                except OSError as error:
                    if error.errno in _TAKEN_OR_GONE:
                        continue
                    raise
                with self._lock:
                    self._attached[label] = device
                if not discards:
                    self._discarding.discard(device)
                    device.refuse_discards()
                device.pass_flushes(flushes)
                yield device, loop.status(fd)
                return
        raise Unavailable(f"no loop device from {numbers[0]} to {numbers[-1]} could be had; check that /sys is mounted")

    def device_of(self, label: str) -> LoopDevice | None:
        """As last known. Nothing keeps it from passing to another file."""
        return self._attached.get(label)

    def release(self, label: str) -> None:
        """Note that the file attached under `label` is no longer."""
        with self._lock:
            if device := self._attached.pop(label, None):
                self._idle_since[device] = time.monotonic()

    def detach_stacked_on(self, device: int) -> None:
        """Detach what somebody else attached to files on `device`. Ours are skipped, since there can be thousands."""
        with self._lock:
            ours = {each.number for each in self._attached.values()}
        loop.detach_stacked_on(device, (each for each in loop.devices() if each.number not in ours))

    def sweep(self) -> float:
        """A periodic step that removes the idle devices."""
        if time.monotonic() >= self._survey_due:
            self._survey_due = time.monotonic() + _SURVEY_PERIOD
            self.survey()
        self.remove_idle(older_than=IDLE_LIFE)
        return IDLE_LIFE

    def close(self) -> None:
        """Remove every device that is not attached."""
        self.survey()
        self.remove_idle(older_than=0)

    def survey(self) -> None:
        """Learn of the devices that an earlier process, or a failed call, left in our range."""
        numbers = self.numbers()
        with self._lock:
            known = set(self._attached.values())
        for device in loop.devices():
            if device.number not in numbers:
                continue
            with contextlib.suppress(OSError):  # one whose file is on a failed disk
                if not device.backing_path():
                    with self._lock:
                        self._idle_since.setdefault(device, time.monotonic())
                elif device not in known and (status := device.status()) and "/" not in status.label:
                    # `losetup` can take an idle device of ours, and labels it with the file's path.
                    with self._lock:
                        self._attached[status.label] = device

    def remove_idle(self, *, older_than: float) -> None:
        with self._lock:
            due = [device for device, since in self._idle_since.items() if time.monotonic() - since >= older_than]
            for device in due:
                del self._idle_since[device]
                self._discarding.discard(device)
        if due:
            with ThreadPoolExecutor(16) as threads:  # each removal is mostly a wait
                list(threads.map(_remove, due))

    def numbers(self) -> range:
        first = loop.number_limit() // 2
        size = min(_RANGE_SIZE, first)
        start = first + self._owner % (first // size) * size
        return range(start, start + size)

    def _take(self, numbers: range, discards: bool) -> LoopDevice:
        with self._lock:
            for device in reversed(self._idle_since):
                if device in self._discarding or not discards:
                    del self._idle_since[device]
                    return device
            # After a restart the first numbers are those of the earlier process's devices.
            candidates = (LoopDevice(numbers[next(self._cursor) % len(numbers)]) for _ in numbers)
            device = next((each for each in candidates if not each.exists()), LoopDevice(numbers[0]))
        device.add()
        self._discarding.add(device)
        return device


def _remove(device: LoopDevice) -> None:
    try:
        device.remove()
    except OSError as error:
        if error.errno not in _TAKEN_OR_GONE:  # if it is still there, the next survey finds it
            raise
