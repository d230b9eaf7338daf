"""Pods, volumes and the stand-ins for a clock and for the node's volumes."""

import json
import os
from contextlib import nullcontext
from fractions import Fraction
from pathlib import Path

from bulkhead.backends.directory import VolumeDir
from bulkhead.capacity.room import Budget, DiskCapacity, Room
from bulkhead.errors import Unavailable
from bulkhead.kube.client.pod_info import pod_info
from bulkhead.kube.decoding import decode
from bulkhead.linux.files import opened
from bulkhead.model import GIB, MIB, FsType, Kind, PodRef, Publication, Record, ScalingRules, Spec, Traffic, Usage
from bulkhead.schema import Pod
from bulkhead.usage.snapshot import NOT_MOUNTED
from bulkhead.volumes.store.keys import key_for

DRIVER = "bulkhead.csi"
NODE = "node-1"
RESOURCE = "bulkhead.csi/disk"
JOB = {"apiVersion": "batch/v1", "kind": "Job", "name": "nightly", "uid": "job-uid", "controller": True}


def ref(name="app"):
    return PodRef("team", name, f"uid-{name}")


def container(memory=None, storage=None, disk=None, sidecar=False):
    limits = {"memory": memory, "ephemeral-storage": storage, RESOURCE: disk}
    limits = {resource: amount for resource, amount in limits.items() if amount is not None}
    return {"resources": {"limits": limits, "requests": limits}} | ({"restartPolicy": "Always"} if sidecar else {})


def pod(name="app", *, metadata=None, status=None, spec=None, **limits):
    return {
        "metadata": {"namespace": "team", "name": name, "uid": f"uid-{name}"} | (metadata or {}),
        "spec": {"containers": [container(**limits)]} | (spec or {}),
        "status": status or {"phase": "Running", "startTime": "2026-01-01T00:00:00Z"},
    }


def info(*args, **kwargs):
    return pod_info(decode(json.dumps(pod(*args, **kwargs)).encode(), Pod), DRIVER)


def volume(name="scratch", size=100 * MIB, *, of="app", fs_type=FsType.EXT4, evict_at=None, kind=Kind.INLINE):
    mark = int(size * evict_at) if isinstance(evict_at, Fraction) else evict_at
    spec = Spec(fs_type, size, inodes=1000, evict_at=mark, asked=ScalingRules(evict_at=evict_at))
    return Record(
        f"{of}-{name}", kind, spec, "", size, publications=(Publication("/t", pod=of and ref(of), name=name),)
    )


def usage(volume, used, inodes_used=1):
    return Usage(volume.spec.size, used, volume.spec.size - used, 1000, inodes_used)


def room(budget=10 * GIB, free=100 * GIB, claimed=0, inline_images=0, charged=None):
    budget = Budget(budget, claimed if charged is None else charged)
    return DiskCapacity(Room(200 * GIB, free, floor=10 * GIB), budget, claimed, inline_images, usable=True)


class FakeVolume:
    """As much of a volume object as the sampler reads."""

    def __init__(self, node, record, identity):
        self.record, self.identity, self.key = record, identity, key_for(record.id)
        self.directory, self.pending, self.image = VolumeDir(Path(self.key)), False, self
        self._node = node

    def read_usage(self):
        self._node.reads.append(self.record.id)
        return None if self.record.id in self._node.unreadable else self._node.usage[self.record.id]

    def root_at(self, path):
        if (fault := self._node.broken.get(self.record.id)) not in (None, NOT_MOUNTED):
            raise Unavailable(fault)
        return nullcontext() if fault else opened("/", os.O_PATH)

    def usage_from(self, counters):
        return self._node.usage[self.record.id]

    def traffic(self):
        return Traffic(1, 1, 1, 1)


class Volumes:
    """Stands in for the store, and for the owner of capacity."""

    def __init__(self):
        self.version = 0
        self.usage = {}
        self.reads = []
        self.broken = {}
        self.unreadable = set()
        self.room = room()
        self._volumes = {}

    def hold(self, record, used, inodes_used=1):
        self.usage[record.id] = usage(record, used, inodes_used)
        if (earlier := self.get(key_for(record.id))) is None or earlier.record != record:
            new = FakeVolume(self, record, earlier.identity if earlier else object())
            self._volumes, self.version = self._volumes | {new.key: new}, self.version + 1

    def delete(self, record):
        del self._volumes[key_for(record.id)]
        self.version += 1

    def get(self, key):
        return self._volumes.get(key)

    def all(self):
        return list(self._volumes.values())

    finished, all_finished = get, all

    def records(self):
        return [each.record for each in self.all()]

    def disk(self):
        return self.room


class Clock:
    def __init__(self):
        self.now = 1_800_000_000.0

    def __call__(self):
        return self.now
