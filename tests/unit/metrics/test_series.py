"""A scrape with a source of figures that fails."""

import errno
import logging
from types import SimpleNamespace

import pytest

from bulkhead.backends.runner import Operation
from bulkhead.capacity.room import Budget
from bulkhead.capacity.thin_limiter import ThinTotals
from bulkhead.events import NoEvents
from bulkhead.metrics.series import Series
from bulkhead.metrics.sources import Sources
from bulkhead.model import GIB
from bulkhead.report import EmptyDirReport
from bulkhead.volumes.runtime_link import RuntimeLink
from bulkhead.volumes.unbounded import UnboundedLayers
from tests.support.samples import volume

# A series that each source feeds.
SOURCES = {
    "usage": "bulkhead_volume_used_bytes",
    "layers": "bulkhead_runtime_connected",
    "health": "bulkhead_volume_abnormal",
    "traffic": "bulkhead_volume_written_bytes",
    "failure_counts": "bulkhead_volume_operation_failures",
    "disk": "bulkhead_disk_free_bytes",
    "memory": "bulkhead_memory_budget_bytes",
    "evictions": "bulkhead_evictions",
    "empty_dirs": "bulkhead_emptydir_used_bytes",
}


class Node:
    """Each source is an attribute, which a test can replace."""

    available = True

    def __init__(self, volumes, sampler):
        volumes.hold(volume(), 0)
        self.usage = self.layers = self.health = self.traffic = sampler.snapshot
        self.disk = volumes.disk
        failures, evictor = (SimpleNamespace(counts=counts) for counts in (self._failures, self._evictions))
        layers = RuntimeLink(wanted=True), UnboundedLayers(NoEvents())
        self.sources = Sources(volumes, self, self, self, failures, evictor, self, *layers)

    def snapshot(self, max_age, reading=Operation.USAGE):
        """The layers' series take the reading that those of the volumes have just made."""
        return getattr(self, "layers" if max_age else reading)(max_age, reading)

    def failure_counts(self):
        return {"usage": 0}

    def empty_dirs(self):
        names = {"namespace": "team", "pod": "app", "pod_uid": "1", "volume": "tmp", "medium": "Disk"}
        return [EmptyDirReport(**names, used_bytes=1, inodes_used=1, peak_bytes=1)]

    def totals(self):
        return ThinTotals(0, 0, 0)

    def memory(self):
        return Budget(GIB, 0)

    def evictions(self):
        return {"evict_at": 0}

    def _failures(self):
        return self.failure_counts()

    def _evictions(self):
        return self.evictions()


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("error", [OSError(errno.EIO, "Input/output error"), KeyError("a bug")], ids=["disk", "bug"])
def test_series_fail_alone_with_one_warning_and_come_back(caplog, volumes, sampler, source, error):
    node = Node(volumes, sampler)
    registry = Series(node.sources).registry

    def missing():
        return set(SOURCES.values()) - {family.name for family in registry.collect() if family.samples}

    def fail(*arguments, **options):
        raise error

    sound = getattr(node, source)
    setattr(node, source, fail)
    assert missing() == missing() == {SOURCES[source]}
    [warning] = [record.message for record in caplog.records if record.levelno == logging.WARNING]
    assert str(error) in warning
    setattr(node, source, sound)
    assert not missing()
