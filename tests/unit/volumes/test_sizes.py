import re
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bulkhead.errors import InvalidRequest, OutOfRange
from bulkhead.model import GIB, MIB
from bulkhead.quantity import format_bytes, quantity_bytes
from bulkhead.volumes.request.attributes import parse_attributes
from bulkhead.volumes.request.size_limits import memory_size, size_asked
from bulkhead.volumes.request.values import parse_decimal_bytes, parse_quantity
from tests.support.sizes import SIZE_CASES

UNITS = {"": 1, "k": 10**3, "M": 10**6, "G": 10**9, "T": 10**12, "Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40}
size_like = st.text("0123456789.,_ +-eEkKmMGiIbB%\n\u0666", max_size=12) | st.text(max_size=60)


@pytest.mark.parametrize("case", [case for case in SIZE_CASES if case.code != "RESOURCE_EXHAUSTED"], ids=repr)
def test_a_size_as_people_type_it(case):
    def asked():
        return size_asked(parse_attributes({case.key: case.value, "medium": case.medium}), None, None)

    if case.size:
        assert asked() == case.size
    else:
        with pytest.raises(InvalidRequest) as refusal:
            asked()
        assert [offer for offer in case.offers if offer not in str(refusal.value)] == []


@given(st.integers(4096, 2**62), st.sampled_from(["csi.storage.k8s.io/size", "size"]))
def test_a_size_is_rounded_up_to_the_next_4_kib(typed, key):
    size = parse_attributes({key: f" {typed}\n", "medium": "Memory"}).size
    assert size % 4096 == 0
    assert 0 <= size - typed < 4096


@given(st.decimals(0, 10**6, places=3), st.sampled_from(sorted(UNITS)))
def test_a_quantity_is_read_exactly_and_never_truncated(number, unit):
    assert 0 <= parse_quantity("size", f"{number}{unit}") - number * Decimal(UNITS[unit]) < 1


@given(size_like, st.sampled_from([parse_decimal_bytes, parse_quantity]))
def test_any_text_is_a_size_or_gets_one_short_line_whose_advice_works(text, parse):
    try:
        assert 0 <= parse("key", text) < 2**63
    except InvalidRequest as error:
        message = str(error)
    else:
        return
    assert message.startswith('key: "')
    assert message.isascii()
    assert message.isprintable()
    assert len(message) < 700
    if advice := re.search(r'; write "?([0-9][0-9.]*[A-Za-z]*)', message):
        assert parse("key", advice[1]) >= 0


@pytest.mark.parametrize(
    ("text", "value"),
    [("1E3", 1000), ("1E", 10**18), ("+.5Ki", 512), ("5.", 5), ("1500m", 2), ("-1", None), ("1K", None), ("1e", None)],
)
def test_quantities_follow_kubernetes(text, value):
    assert quantity_bytes(text) == value


@pytest.mark.parametrize(("count", "text"), [(0, "0"), (1023, "1023"), (10 * MIB, "10Mi"), (GIB * 3 // 2, "1.5Gi")])
def test_figures_are_short(count, text):
    assert format_bytes(count) == text


def test_the_default_size_is_for_disk_only_and_is_checked_like_a_typed_one():
    assert size_asked(parse_attributes({"csi.storage.k8s.io/size": ""}), 64 * MIB, None) == 64 * MIB
    assert size_asked(parse_attributes({"medium": "Memory"}), 64 * MIB, None) is None
    with pytest.raises(InvalidRequest, match="default size of 64Mi is below the smallest size for xfs"):
        size_asked(parse_attributes({}, "xfs"), 64 * MIB, None)
    with pytest.raises(OutOfRange, match="at most 1048576"):
        size_asked(parse_attributes({}), 64 * MIB, MIB + 1)


@pytest.mark.parametrize(
    ("asked", "ceiling", "largest", "size"),
    [
        (MIB, GIB, None, MIB),
        (GIB, MIB, None, MIB),
        (None, 100_000_000, None, 100_003_840),
        (None, GIB, MIB + 1, MIB),
        (MIB, 0, None, 4096),
    ],
)
def test_memory_gets_the_smallest_of_its_limits_and_never_zero(asked, ceiling, largest, size):
    assert memory_size(asked, ceiling, largest) == size
