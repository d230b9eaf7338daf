"""A scrape with a source of figures that fails."""

import errno
import logging

import pytest

from bulkhead.metrics.series import Series
from bulkhead.model import GIB, Peak, Traffic
from bulkhead.report import EmptyDirReport
from bulkhead.volumes.stats import Unreserved
from tests.unit.cluster.samples import Volumes, volume

# A series that each source feeds.
SOURCES = {
    "usage": "bulkhead_volume_used_bytes",
    "faults": "bulkhead_volume_abnormal",
    "traffic": "bulkhead_volume_written_bytes",
    "failure_counts": "bulkhead_volume_operation_failures",
    "disk_room": "bulkhead_disk_free_bytes",
    "memory_room": "bulkhead_memory_budget_bytes",
    "evictions": "bulkhead_evictions",
    "empty_dirs": "bulkhead_emptydir_used_bytes",
}


class Node:
    def __init__(self):
        source = Volumes()
        source.hold(volume(), 0)
        self.volumes, self.usage = source.volumes, source.usage
        self.faults, self.disk_room = source.faults, source.disk_room

    def unreadable(self, volumes, usage):
        return 0

    def traffic(self, volumes):
        return {each.id: Traffic(1, 1, 1, 1) for each in volumes}

    def failure_counts(self):
        return {"usage": 0}

    def peak(self, volume):
        return Peak(0, 0)

    def empty_dirs(self):
        names = {"namespace": "team", "pod": "app", "pod_uid": "1", "volume": "tmp", "medium": "Disk"}
        return [EmptyDirReport(**names, used_bytes=1, inodes_used=1, peak_bytes=1)]

    def unreserved(self):
        return Unreserved(0, 0, 0)

    def held(self):
        return 0

    def memory_room(self):
        return GIB, 0

    def evictions(self):
        return {"evict_at": 0}

    def summary_available(self):
        return True


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("error", [OSError(errno.EIO, "Input/output error"), KeyError("a bug")], ids=["disk", "bug"])
def test_series_fail_alone_with_one_warning_and_come_back(caplog, source, error):
    node = Node()
    registry = Series(node, node).registry

    def missing():
        return set(SOURCES.values()) - {family.name for family in registry.collect() if family.samples}

    def fail(*arguments):
        raise error

    sound = getattr(node, source)
    setattr(node, source, fail)
    assert missing() == missing() == {SOURCES[source]}
    [warning] = [record.message for record in caplog.records if record.levelno == logging.WARNING]
    assert str(error) in warning
    setattr(node, source, sound)
    assert not missing()
