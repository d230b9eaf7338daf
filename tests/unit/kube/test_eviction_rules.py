from dataclasses import replace
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bulkhead.kube.eviction.rules import CLEAR, Reason, can_breach, judge
from bulkhead.kube.summary import Part
from bulkhead.model import BLOCK, MIB, Adopted, FsType
from bulkhead.usage.alerts import Alarm, alarms
from tests.support.samples import info, usage, volume

DISK, SECOND, MEMORY = volume(size=200 * MIB), volume("second"), volume("shm", fs_type=FsType.TMPFS, size=200 * MIB)
AT_HALF, AT_FULL = volume(evict_at=50 * MIB), volume(evict_at=100 * MIB)
MEMORY_AT_FULL = volume(fs_type=FsType.TMPFS, evict_at=100 * MIB)
ADOPTED, ADOPTED_AT_HALF = (replace(each, adopted=Adopted("gate", None)) for each in (SECOND, AT_HALF))
LIMITED = info(storage="100Mi")


@pytest.mark.parametrize(
    ("limit", "held", "reason"),
    [
        (None, {DISK: 200 * MIB}, None),
        ("100Mi", {DISK: 100 * MIB}, None),
        ("100Mi", {DISK: 100 * MIB + 1}, Reason.STORAGE_LIMIT),
        ("100Mi", {DISK: 60 * MIB, SECOND: 60 * MIB}, Reason.STORAGE_LIMIT),
        ("100Mi", {DISK: 60 * MIB, SECOND: None}, None),
        ("100Mi", {DISK: 60 * MIB, MEMORY: 200 * MIB}, None),
        (None, {AT_HALF: 50 * MIB - 1}, None),
        (None, {AT_HALF: 50 * MIB}, Reason.EVICT_AT),
        (None, {AT_HALF: None}, None),
        ("100Mi", {DISK: 60 * MIB, ADOPTED: 60 * MIB}, None),  # until kubelet's figure has it
        ("100Mi", {ADOPTED_AT_HALF: 50 * MIB}, Reason.EVICT_AT),
        (None, {AT_FULL: 97 * MIB}, None),
        (None, {AT_FULL: 100 * MIB - 511 * BLOCK}, Reason.EVICT_AT),
        (None, {MEMORY_AT_FULL: 100 * MIB - BLOCK}, None),
        (None, {MEMORY_AT_FULL: 100 * MIB}, Reason.EVICT_AT),
    ],
)
def test_volumes_alone_decide_at_once(limit, held, reason):
    read = {each.id: usage(each, used) for each, used in held.items() if used is not None}
    verdict = judge(info(storage=limit), list(held), read, (), None, now=0)
    assert (verdict.breach and verdict.breach.reason) == reason


@pytest.mark.parametrize(
    ("evict_at", "inodes", "figures"),
    [
        (Fraction(9, 10), 899, None),
        (Fraction(9, 10), 900, 'volume "scratch" has used 900 of its 1000 inodes, and its evictAt is 90%'),
        (Fraction(1), 1000, 'volume "scratch" has used 1000 of its 1000 inodes, and its evictAt is 100%'),
        (90 * MIB, 1000, None),
    ],
)
@pytest.mark.parametrize("fs_type", FsType)
def test_a_share_counts_inodes_too_and_a_quantity_does_not(fs_type, evict_at, inodes, figures):
    own = volume(fs_type=fs_type, evict_at=evict_at)
    verdict = judge(info(), [own], {own.id: usage(own, MIB, inodes)}, (), None, now=0)
    assert (verdict.breach and verdict.breach.figures) == figures


def replay(steps):
    """Each step is a time, the volume's MiB, and kubelet's parts as (MiB, time of sample)."""
    verdict = CLEAR
    for now, used, parts in steps:
        others = [Part(size * MIB, at) for size, at in parts]
        verdict = judge(LIMITED, [DISK], {DISK.id: usage(DISK, used * MIB)}, others, verdict.suspicion, now)
        yield verdict.breach


STORIES = {
    "a sample from after the crossing confirms": ([(10, 60, [(60, 9)]), (20, 60, [(60, 15)])], True),
    "one sample is never enough": ([(10, 60, [(60, 10)])], False),
    "the same old sample confirms nothing": ([(10, 60, [(60, 9)]), (99, 60, [(60, 9)])], False),
    "a sum equal to the limit is within it": ([(10, 60, [(40, 9)]), (20, 60, [(40, 15)])], False),
    "a file moved from an emptyDir": ([(10, 60, [(60, 9)]), (20, 60, [(1, 15)])], False),
    "fresh logs do not vouch for an old emptyDir": ([(10, 60, [(60, 9)]), (20, 60, [(60, 9), (1, 19)])], False),
    "fresh parts suffice beside an old one": ([(10, 60, [(50, 9), (5, 9)]), (20, 60, [(50, 15), (5, 9)])], True),
    "a file moved back and forth": ([(10, 60, [(60, 9)]), (15, 0, [(60, 9)]), (20, 60, [(60, 15)])], False),
    "a dip while kubelet measured": ([(10, 90, [(90, 9)]), (15, 20, [(90, 9)]), (20, 90, [(70, 15)])], False),
    "a dip only delays": ([(10, 20, [(90, 9)]), (20, 90, [(70, 15)]), (30, 90, [(70, 25)])], True),
    "a part that is never measured again only delays": (
        [(10, 40, [(60, 9), (1, 0)]), (170, 70, [(60, 165), (1, 0)]), (230, 80, [(60, 225), (1, 0)])],
        True,
    ),
    "the summary went missing": ([(10, 60, [(60, 9)]), (20, 60, [])], False),
    "the statistics are stuck": ([(10, 60, [(60, 9)]), (500, 60, [(60, 15)])], False),
    "the clock was set back": ([(10, 60, [(60, 900)]), (20, 60, [(60, 900)])], False),
    "empty volumes leave it to kubelet": ([(10, 0, [(200, 9)]), (20, 0, [(200, 15)])], False),
}


@pytest.mark.parametrize(("steps", "evicted"), STORIES.values(), ids=STORIES)
def test_the_sum_decides_only_on_fresh_samples(steps, evicted):
    *before, last = replay(steps)
    assert not any(before)
    assert bool(last) is evicted


@given(st.lists(st.tuples(st.integers(0, 100), st.integers(0, 5)), max_size=30))
def test_a_pod_that_stays_within_its_limit_is_safe_however_kubelet_lags(history):
    elsewhere = [100 - used for used, _ in history]
    samples = [max(0, now - lag) for now, (_, lag) in enumerate(history)]
    assert not any(replay((now, history[now][0], [(elsewhere[at], at)]) for now, at in enumerate(samples)))


def test_a_breach_gives_the_figures_and_the_limit():
    *_, breach = replay([(10, 60, [(50, 9)]), (20, 60, [(50, 15)])])
    assert breach.figures == (
        "its Disk volumes hold 60Mi and its logs, writable layers and emptyDirs 50Mi, together 110Mi, "
        "above its ephemeral-storage limit of 100Mi"
    )


@pytest.mark.parametrize(
    ("limit", "own", "elsewhere", "at_risk"),
    [
        (None, DISK, 0, False),
        (None, MEMORY_AT_FULL, 0, True),
        ("100Mi", MEMORY, 500, False),
        ("100Mi", DISK, 0, True),
        ("250Mi", DISK, 50, False),
        ("250Mi", DISK, 51, True),
    ],
)
def test_a_pod_is_at_risk_only_if_filling_its_volumes_would_be_a_breach(limit, own, elsewhere, at_risk):
    assert can_breach(info(storage=limit), [own], [Part(elsewhere * MIB, 0)]) is at_risk


@pytest.mark.parametrize(
    ("percent", "inodes", "before", "after"),
    [
        (89, 899, set(), set()),
        (1, 900, set(), {Alarm.NEARLY_FULL}),
        (1, 870, {Alarm.NEARLY_FULL}, {Alarm.NEARLY_FULL}),
        (1, 850, {Alarm.NEARLY_FULL}, set()),
        (90, 1, set(), {Alarm.NEARLY_FULL}),
        (87, 1, {Alarm.NEARLY_FULL}, {Alarm.NEARLY_FULL}),
        (85, 1, {Alarm.NEARLY_FULL}, set()),
        (100, 1, set(), {Alarm.NEARLY_FULL, Alarm.FULL}),
        (92, 1, {Alarm.NEARLY_FULL, Alarm.FULL}, {Alarm.NEARLY_FULL}),
        (1, 1000, set(), {Alarm.NEARLY_FULL, Alarm.OUT_OF_INODES}),
    ],
)
def test_alarms_go_on_at_their_mark_and_off_a_little_below(percent, inodes, before, after):
    assert alarms(SECOND, usage(SECOND, percent * MIB, inodes), frozenset(before)) == after
