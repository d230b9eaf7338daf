import json

from hypothesis import given
from hypothesis import strategies as st

from bulkhead.kube.client.framing import split_items, split_lines

TEXT = st.text('"\\[]{},:\n\x85é a', max_size=6) | st.just("items")
VALUES = st.recursive(
    TEXT | st.none() | st.integers(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=6,
)
OBJECTS = st.dictionaries(TEXT, VALUES, max_size=3)


def in_chunks(data, size):
    return [data[start : start + size] for start in range(0, len(data), size)]


@given(OBJECTS, st.lists(OBJECTS, max_size=4), st.sampled_from([None, 2]), st.integers(1, 40))
def test_a_list_is_split_into_its_items_wherever_the_chunks_end(others, items, indent, size):
    document = {"before": [others], "items": items, "after": others}
    data, envelope = json.dumps(document, indent=indent, ensure_ascii=False).encode(), bytearray()
    for each_size in (1, size):
        envelope.clear()
        assert list(map(json.loads, split_items(in_chunks(data, each_size), "items", envelope))) == items
        assert json.loads(envelope) == document | {"items": []}


@given(st.lists(OBJECTS, max_size=4), st.integers(1, 40))
def test_a_watch_is_split_into_its_changes_wherever_the_chunks_end(changes, size):
    data = "".join(json.dumps(change, ensure_ascii=False) + "\n\n" for change in changes).encode()
    assert list(map(json.loads, split_lines(in_chunks(data + b'{"unfinished', size)))) == changes
