"""Growing a mounted volume, for inline volumes and claims alike. Callers hold the volume's lock.

The new figures go into the record first, beside the old, and count against the budget from then. The backend then
grows, and the record is changed over. A record that still has both is finished by whoever meets it next. If that fails
before the file system has changed, the volume goes back to its old figures.
"""

import contextlib
import logging
from collections.abc import Iterator
from dataclasses import replace

from bulkhead.backends.own_mounts import OwnMounts
from bulkhead.errors import BulkheadError, NotPossible, Unavailable
from bulkhead.linux import fs_control
from bulkhead.model import Asked, Growth, Kind, Medium, Volume
from bulkhead.quantity import format_bytes
from bulkhead.volumes import charges
from bulkhead.volumes.budget import Budget
from bulkhead.volumes.notices import Notices
from bulkhead.volumes.request.attributes import figures_at
from bulkhead.volumes.request.size_limits import check_growth
from bulkhead.volumes.space.allowance import Allowances
from bulkhead.volumes.store.index import Entry, Store

log = logging.getLogger(__name__)

# Between the tries of a growth that keeps failing. Each one lifts the volume's limits on I/O for a moment.
LONGEST_PAUSE = 600.0

GROWTH_IS_OFF = "growth is off on this node; have --allow-growth (chart value growth.enabled) turned on"


class VolumeGrowth:
    """Owns the order of the steps on a growing volume's record and backend."""

    def __init__(
        self, store: Store, budget: Budget, own_mounts: OwnMounts, allowances: Allowances, notices: Notices
    ) -> None:
        self._store = store
        self._budget = budget
        self._mounts = own_mounts
        self._allowances = allowances
        self._notices = notices

    def grow(self, entry: Entry, size: int, promised: int, asked: Asked | None = None) -> Volume:
        """To at least `size`. `promised` is what scheduled pods have requested and do not hold yet.

        `asked` stands in for what the record of a volume of 0.1.0 lacks.
        """
        entry = self.resume(entry)
        assert entry.volume
        if size <= entry.volume.spec.size:
            return entry.volume
        if not self._budget.limits.allow_growth:
            raise NotPossible(GROWTH_IS_OFF)
        volume = replace(entry.volume, spec=replace(entry.volume.spec, asked=entry.volume.spec.asked or asked))
        check_growth(volume.spec, size, self._budget.limits.max_volume_size)
        is_charged = volume.kind is Kind.CLAIM or volume.spec.medium is Medium.DISK
        charge = charges.charge(volume.spec.fs_type, size, reserve=volume.spec.reserve) if is_charged else 0
        volume = replace(volume, growth=Growth(size, *figures_at(volume.spec, size), charge))
        with self._root(entry) as root:
            volume = entry.backend.plan_growth(entry.home, volume, root)
            growing = self._budget.admit_growth(entry, volume, promised)
            try:
                self._store.save(growing)
            except BaseException:
                self._store.index(replace(entry, unsaved=True))
                raise
            return self.finish(growing, root)

    def resume(self, entry: Entry) -> Entry:
        """Finish what an interrupted call began."""
        if entry.volume and entry.volume.growth:
            with self._root(entry) as root:
                self.finish(entry, root)
        return self._store.get(entry.key) or entry

    def finish(self, entry: Entry, root: int) -> Volume:
        """`root` is the volume's mount, which need not be attached yet."""
        volume = entry.volume
        assert volume
        self._allowances.leave_alone()
        try:
            entry.backend.grow(entry.home, volume, root)
        except (BulkheadError, OSError):
            with contextlib.suppress(BulkheadError, OSError):  # it stays on record, to be tried again
                if entry.backend.undo_growth(entry.home, volume, root):
                    self._store.amend(replace(entry, allocated=0), replace(volume, growth=None))
            raise
        grown = volume.grown()
        if not grown.spec.reserve:
            self._allowances.set_first(entry, grown, root)
        self._store.amend(entry, grown)
        change = f"grew from {format_bytes(volume.spec.size)} to {format_bytes(grown.spec.size)}"
        log.info("the volume in %s %s", entry.home.path, change)
        self._notices.tell(grown, "VolumeGrown", f"{change}.")
        return grown

    def unblock(self, entry: Entry) -> None:
        """Takes no lock. A growth waits for as long as its volume is frozen, and must not keep the pod from ending."""
        if entry.volume and entry.volume.growth:
            with contextlib.suppress(Unavailable), self._root(entry) as root:
                fs_control.thaw_if_possible(root)

    @contextlib.contextmanager
    def _root(self, entry: Entry) -> Iterator[int]:
        with self._mounts.root(entry.home.label, entry.mount_path) as root:
            if root is None:
                raise Unavailable("it is not mounted yet")
            yield root
