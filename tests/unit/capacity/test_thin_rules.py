from hypothesis import given
from hypothesis import strategies as st

from bulkhead.capacity import thin_rules as rules
from bulkhead.capacity.room import Room
from bulkhead.capacity.thin_rules import FIRST_BYTES
from bulkhead.model import BLOCK, GIB, MIB, Usage, resolve
from tests.support.flags import parse

amounts = st.integers(0, 40).flatmap(lambda bits: st.integers(0, 2**bits))
spaces = st.builds(Room, st.just(2**42), amounts, amounts, amounts, amounts, on_kubelets_disk=st.booleans())


def usage(used, available=0, size=50 * GIB):
    return Usage(size, used, available, 100, 0)


@given(spaces, amounts)
def test_a_limit_never_passes_the_size_nor_takes_the_disk_below_half_the_floor(space, used):
    used = min(used, 50 * GIB) // BLOCK * BLOCK
    allowed = rules.limit(usage(used), space)
    assert used <= allowed <= 50 * GIB
    if allowed > used:
        assert space.free - space.owed + space.set_aside - (allowed - used) >= space.floor // 2
    if allowed > max(used, FIRST_BYTES):
        assert allowed - used <= space.available
    assert not rules.needs_new_limit(usage(used, allowed - used), space)


@given(st.integers(GIB, 2**42), st.fractions(0, 1), st.integers(1, 50), st.sampled_from([0, MIB, GIB]))
def test_with_the_default_floor_no_limit_leads_below_it(total, share_free, volumes, used):
    floor = resolve(parse().limits.min_free, total)
    space = Room(total, int(total * share_free), floor, on_kubelets_disk=True, thin_volumes=volumes)
    each = rules.limit(usage(used, size=2**42), space) - used
    assert floor > total * 0.159
    assert not space.floor_is_too_low
    assert each == 0 or space.free - each >= floor
    if space.free - total * 0.15 < 800 * MIB:  # what writers can accept before the driver looks
        assert each == 0 or space.free - volumes * each >= floor


def test_on_a_real_disk_a_runaway_leaves_its_neighbours_their_first_bytes_above_the_default_floor():
    def space(free):
        return Room(100 * GIB, free, 16 * GIB, on_kubelets_disk=True, thin_volumes=100)

    assert rules.limit(usage(GIB), space(20 * GIB), bands=0) == 4 * GIB
    assert [rules.limit(usage(used), space(17 * GIB)) for used in (4 * GIB, 0)] == [4 * GIB, FIRST_BYTES]
    assert rules.limit(usage(0), space(16 * GIB)) == 0


def test_on_a_small_disk_runaways_together_leave_the_room_for_new_volumes():
    space = Room(4000 * MIB, 840 * MIB, 640 * MIB, on_kubelets_disk=True, thin_volumes=4)
    assert rules.limit(usage(0), space, bands=0) == (840 - 680) // 4 * MIB


def test_at_the_floor_the_tables_of_very_many_inodes_count_toward_the_first_bytes():
    at_the_floor = Room(2 * GIB, GIB, GIB)
    allowed = [rules.limit(Usage(50 * GIB, MIB, 0, 2**24, files), at_the_floor) for files in (10_000, 200_000)]
    assert allowed == [FIRST_BYTES, MIB]


def test_small_moves_of_the_room_need_no_new_limit_and_large_ones_do():
    def space(room):
        return Room(6 * GIB, room + 2 * GIB, 2 * GIB)

    current = usage(0, rules.limit(usage(0), space(4096 * MIB)))
    changes = [rules.needs_new_limit(current, space(room * MIB)) for room in (4000, 4080, 4110, 4200)]
    assert changes == [True, False, False, True]


def test_a_volume_is_short_only_when_the_node_is_what_stops_it():
    def is_short(used, allowed, size=50 * GIB, grown=0, was_short=False):
        return rules.is_short(usage(used * MIB, size=size), allowed * MIB, grown=grown * MIB, was_short=was_short)

    assert is_short(500, 502)
    assert is_short(32, 32)
    assert is_short(500, 560, grown=40)
    assert is_short(500, 520, was_short=True)
    assert not is_short(500, 520)
    assert not is_short(500, 500, size=500 * MIB)
    assert not is_short(30, 32, grown=30)


def test_an_idle_node_is_looked_at_quickly_only_where_a_little_can_be_taken():
    def pause(free, moving=False):
        return rules.seconds_to_next_look(Room(50 * GIB, free, 20 * GIB), moving=moving)

    assert [pause(free * GIB) for free in (30, 22, 20, 5)] == [0.5, 0.25, 0.5, 0.5]
    assert [pause(mark * GIB + 100 * MIB) for mark in (20, 10)] == [0.1, 0.1]
    assert pause(20 * GIB, moving=True) == 0.02


@given(spaces, st.lists(st.tuples(st.integers(0, 2**30), st.booleans()), min_size=1, max_size=20))
def test_the_limits_at_a_stop_together_fit_the_room(room, volumes):
    larger, smaller = rules.shares_at_a_stop(len(volumes), sum(growing for _, growing in volumes))
    shares = [larger if growing else smaller for _, growing in volumes]
    sizes = [used for used, _ in volumes]
    more = [rules.limit_at_a_stop(usage(used), room, share) - used for used, share in zip(sizes, shares, strict=True)]
    assert sum(shares) == 1
    assert sum(more) <= room.for_first_bytes
    assert sum(each for each, used in zip(more, sizes, strict=True) if used > FIRST_BYTES) <= room.shared
