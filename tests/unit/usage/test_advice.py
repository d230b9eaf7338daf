"""A full volume's event advises only what would work."""

from dataclasses import replace

import pytest

from bulkhead.model import GIB, LARGEST_UNRESERVED_SIZE, MIB, Adopted, FsType, InodeRule, Kind, ScalingRules
from bulkhead.usage.alerts import Alarm, GrowthOffer, alarm_events
from tests.support.samples import DRIVER, pod, usage, volume


def offer(largest=None, limit=None, grows_ext4=True):
    return GrowthOffer(DRIVER, largest, lambda pod, medium: limit, grows_ext4)


def adopted(limit):
    return replace(volume(), adopted=Adopted("gate", limit))


def unreserved(size):
    return replace(record := volume(size=size), spec=replace(record.spec, reserve=False))


@pytest.mark.parametrize(
    ("record", "growth", "ending"),
    [
        (volume(), None, "Delete files or raise its size."),
        (volume(), offer(), "`kubectl bulkhead grow app scratch 200Mi -n team`"),
        (volume(), offer(grows_ext4=False), "Delete files or raise its size."),
        (volume(fs_type=FsType.XFS), offer(grows_ext4=False), "scratch 200Mi -n team`"),
        (volume(), offer(limit=200 * MIB), "scratch 200Mi -n team`"),
        (volume(), offer(limit=150 * MIB), "ephemeral-storage limit is 150Mi, so raise that too, in the manifest."),
        (volume(), offer(largest=150 * MIB), "scratch 150Mi -n team`"),
        (volume(), offer(largest=160_000_000), "scratch 156248Ki -n team`"),
        (volume(), offer(largest=100 * MIB), "it has the largest size that this node allows."),
        (unreserved(LARGEST_UNRESERVED_SIZE), offer(), "it has the largest size that this node allows."),
        (volume(kind=Kind.CLAIM), offer(limit=MIB), "It grows when its claim's storage request is raised."),
        (adopted(None), None, "A sizeLimit sets its ceiling, or else its namespace's default-size."),
        (adopted(None), offer(), "scratch 200Mi -n team`"),
        (adopted(50 * MIB), offer(), "Kubelet evicts the pod above 50Mi, so raise that limit in its manifest."),
    ],
)
def test_the_advice(record, growth, ending):
    (event,) = alarm_events(record, usage(record, record.spec.size), {Alarm.FULL}, growth)
    assert event.message.endswith(ending)


@pytest.mark.parametrize(
    ("fs_type", "size", "inodes", "helps"),
    [
        (FsType.EXT4, 16 * MIB, InodeRule.DEFAULT, False),
        (FsType.EXT4, 128 * MIB, InodeRule.DEFAULT, True),
        (FsType.EXT4, 128 * MIB, 1000, True),
        (FsType.TMPFS, 16 * MIB, InodeRule.DEFAULT, True),
        (FsType.TMPFS, 16 * MIB, 1000, False),
    ],
)
def test_growth_is_advised_for_want_of_inodes_only_if_it_brings_some(fs_type, size, inodes, helps):
    record = volume(size=size, fs_type=fs_type)
    record = replace(record, spec=replace(record.spec, asked=ScalingRules(inodes)))
    (event,) = alarm_events(record, usage(record, MIB, inodes_used=1000), {Alarm.OUT_OF_INODES}, offer())
    assert ("kubectl bulkhead grow" in event.message) == helps


def test_the_driver_takes_each_limit_from_the_pod(make_kube, server):
    server.pods = [pod(memory="120Mi", storage="1Gi")]
    kube = make_kube()
    kube.pods.follow()
    growth = kube.growth_offer()
    disk, memory = (
        next(alarm_events(it, usage(it, GIB), {Alarm.FULL}, growth)).message
        for it in (volume(fs_type=FsType.XFS), volume(fs_type=FsType.TMPFS))
    )
    assert "kubectl bulkhead grow" in disk
    assert "Its pod's memory limit is 120Mi" in memory
