"""Who causes a reading, and who is served from somebody else's."""

from dataclasses import replace

from bulkhead.backends.runner import Operation
from bulkhead.model import MIB, Peak
from tests.support.samples import volume

FIRST, SECOND = volume("first"), volume("second")


def used(snapshot):
    return [sample.usage and sample.usage.used // MIB for sample in snapshot]


def test_a_volume_is_read_only_when_its_last_reading_is_too_old(sampler, volumes, clock):
    for each in (FIRST, SECOND):
        volumes.hold(each, MIB)
    sampler.snapshot(max_age=10)
    for each in (FIRST, SECOND):
        volumes.hold(each, 2 * MIB)
    clock.now += 6
    assert used(sampler.snapshot(max_age=10)) == [1, 1]
    assert used(sampler.snapshot(max_age=0, only=[SECOND.id, "gone"])) == [2]
    clock.now += 6
    assert used(sampler.snapshot(max_age=10)) == [2, 2]
    assert volumes.reads == [FIRST.id, SECOND.id, SECOND.id, FIRST.id]


def test_only_the_readings_that_are_asked_for_are_taken(sampler, volumes):
    volumes.hold(FIRST, MIB)
    volumes.broken = {FIRST.id: "it is broken"}
    [sample] = sampler.snapshot(0, Operation.HEALTH)
    assert (sample.health.faults, sample.traffic, volumes.reads) == ({"/t": "it is broken"}, None, [])


def test_a_volume_whose_record_has_changed_is_read_again_and_keeps_its_peak(sampler, volumes):
    volumes.hold(FIRST, 9 * MIB)
    sampler.snapshot(max_age=10)
    volumes.hold(replace(FIRST, spec=replace(FIRST.spec, size=200 * MIB)), MIB)
    [sample] = sampler.snapshot(max_age=10)
    assert (sample.usage.capacity, sample.peak) == (200 * MIB, Peak(9 * MIB, 1))


def test_a_new_volume_of_the_same_id_inherits_nothing(sampler, volumes):
    volumes.hold(FIRST, 9 * MIB)
    sampler.snapshot(max_age=10)
    volumes.delete(FIRST)
    volumes.hold(FIRST, MIB)
    volumes.unreadable = {FIRST.id}
    [sample] = sampler.snapshot(max_age=10)
    assert (sample.last_known_usage, sample.peak) == (None, Peak(0, 0))


def test_the_last_reading_counts_toward_the_peak_and_raises_no_alarm(sampler, volumes):
    volumes.hold(FIRST, MIB)
    sampler.snapshot(max_age=10)
    volumes.hold(FIRST, 100 * MIB)
    last = sampler.last_sample(volumes.all()[0])
    assert (used([last]), last.peak.used) == ([100], 100 * MIB)
    assert used(sampler.snapshot(max_age=10)) == [1]
