"""Pods, volumes and the stand-ins for a clock and for the node's volumes."""

import json
from fractions import Fraction

from bulkhead.cluster.client.api import decode
from bulkhead.cluster.client.pod_info import pod_info
from bulkhead.cluster.client.pod_schema import Pod
from bulkhead.model import GIB, MIB, Asked, DiskRoom, FsType, Kind, PodRef, Publication, Spec, Usage, Volume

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
    return pod_info(decode(json.dumps(pod(*args, **kwargs)).encode(), Pod), RESOURCE)


def volume(name="scratch", size=100 * MIB, *, of="app", fs_type=FsType.EXT4, evict_at=None, kind=Kind.INLINE):
    mark = int(size * evict_at) if isinstance(evict_at, Fraction) else evict_at
    spec = Spec(fs_type, size, inodes=1000, evict_at=mark, asked=Asked(evict_at=evict_at))
    return Volume(
        f"{of}-{name}", kind, spec, "", size, publications=(Publication("/t", pod=of and ref(of), name=name),)
    )


def usage(volume, used, inodes_used=1):
    return Usage(volume.spec.size, used, volume.spec.size - used, 1000, inodes_used)


def room(budget=10 * GIB, free=100 * GIB, claimed=0, inline_images=0):
    return DiskRoom(budget, reserved=claimed, claimed=claimed, free=free, floor=10 * GIB, inline_images=inline_images)


class Volumes:
    def __init__(self):
        self.held = {}
        self.reads = []
        self.broken = {}
        self.unreadable = set()
        self.room = room()

    def hold(self, volume, used, inodes_used=1):
        self.held = self.held | {volume.id: (volume, usage(volume, used, inodes_used))}

    def volumes(self):
        return [volume for volume, _ in self.held.values()]

    def usage(self, volumes):
        self.reads += [volume.id for volume in volumes]
        return {volume.id: self.held[volume.id][1] for volume in volumes if volume.id not in self.unreadable}

    def faults(self, volumes):
        broken = (volume for volume in volumes if volume.id in self.broken)
        return {(each.id, use.target): self.broken[each.id] for each in broken for use in each.publications}

    def disk_room(self):
        return self.room


class Clock:
    def __init__(self):
        self.now = 1_800_000_000.0

    def __call__(self):
        return self.now
