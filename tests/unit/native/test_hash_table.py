"""HashTable, with a dict as the reference."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from streampred.native.hash_table import HashTable
from support.hash_tables import assert_table_invariants

EXTREME_KEYS = [-(2**63), 2**63 - 1, 2**62, 2**62 + 1, 2**62 + 2, 2**40]
KEY_LISTS = st.lists(st.integers(-5, 25) | st.sampled_from(EXTREME_KEYS), max_size=30)


@given(st.lists(st.tuples(st.booleans(), KEY_LISTS), max_size=12))
def test_insertion_removal_and_lookup_match_a_dict(operations):
    table, expected = HashTable.create_empty(1, capacity=2), {}
    for is_insertion, keys in operations:
        columns = np.array(keys, np.int64), np.full(len(keys), 3)
        if is_insertion:
            table, slots = table.insert_keys(*columns)
            for key, slot in zip(keys, slots.tolist(), strict=True):
                assert expected.setdefault(key, slot) == slot
        else:
            table.remove_slots(
                np.array([expected.pop(key) for key in keys if key in expected], np.uint32)
            )
        assert_table_invariants(table)
        assert table.find_slots(*columns).tolist() == [expected.get(key, -1) for key in keys]
        sorted_keys, slots = table.sort_first_keys()
        actual = list(zip(sorted_keys.tolist(), slots.tolist(), strict=True))
        assert actual == sorted(expected.items())


def test_freed_slots_are_reused():
    table = HashTable.create_empty(0, capacity=64)
    for start in range(0, 4000, 40):
        table, slots = table.insert_keys(np.arange(start, start + 40), np.zeros(40, np.int64))
        table.remove_slots(slots)
    assert (table.row_count, table.capacity) == (0, 64)
