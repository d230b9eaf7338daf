"""What thin volumes of both file systems share."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from bulkhead.backends.image.loop_image import device_under
from bulkhead.backends.image.thin import backing
from bulkhead.backends.image.volume import ImageVolume
from bulkhead.backends.volume import ThinVolume, Unwritten
from bulkhead.concurrency.shared_lock import SharedLock
from bulkhead.linux import page_cache, syscalls
from bulkhead.linux.files import reopened_directory
from bulkhead.model import BLOCK, MIB, Usage

_UPKEEP_PATIENCE = 60  # an unmount would have to write out the same data


@dataclass(slots=True)
class _Backing:
    unbacked: int = 0  # what the last `back` found no room for


@dataclass(frozen=True, eq=False, kw_only=True)
class ThinImageVolume(ImageVolume, ThinVolume):
    # These stay with the volume when its record changes.
    upkeep: SharedLock = field(default_factory=SharedLock)
    last_backing: _Backing = field(default_factory=_Backing)
    sparse = True

    def unwritten(self, usage: Usage, occupied: int) -> Unwritten:
        # Blocks that are about to be trimmed can hide some of this for a moment.
        owed = max(0, usage.used + self._overhead(usage) - occupied)
        # Until `back` has run, only what exceeds all the node's dirty pages is known to be preallocated.
        not_buffered = owed - page_cache.unwritten_bytes() if owed > MIB else 0
        preallocated = min(owed, max(self.last_backing.unbacked, not_buffered))
        return Unwritten(owed - preallocated, preallocated)

    def set_limit(self, root: int, limit: int) -> None:
        self.fs.withhold(device_under(root), root, self.record.withheld_blocks + (self.spec.size - limit) // BLOCK)

    def write_out(self) -> bool:
        with self._open_root() as root:
            if root is not None:
                syscalls.call("syncfs", root)
        return root is not None

    def back(self, floor: int) -> bool:
        with self._open_root() as root:
            if root is None or self.is_broken():  # what a broken one has not written is lost
                return True
            with self.image.open() as file:
                self.last_backing.unbacked = backing.allocate(file, self._in_use(file, root), floor)
        return not self.last_backing.unbacked

    def grow(self, root: int) -> None:
        with self.limit_lock:
            super().grow(root)

    @contextmanager
    def unmounting(self, root: int) -> Iterator[Callable[[], None] | None]:
        self.stop_waiting()
        with super().unmounting(root) as discard_unwritten, self.upkeep.exclusive(_UPKEEP_PATIENCE):
            yield discard_unwritten

    @abstractmethod
    def _overhead(self, usage: Usage) -> int:
        """What its image is sure to occupy besides what counts as used."""

    @abstractmethod
    def _in_use(self, file: int, root: int) -> Iterable[range]:
        """The parts of its image that must have blocks. `file` is the open image."""

    @contextmanager
    def _open_root(self) -> Iterator[int | None]:
        """For work that may take long. An unmount waits for it. Yields None if the volume is not mounted."""
        with self.upkeep.try_shared() as allowed:
            if allowed:
                with self.root() as root:
                    if root is not None:
                        with reopened_directory(root) as directory:
                            yield directory
                        return
            yield None
