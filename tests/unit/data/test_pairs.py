"""Lookups in a sorted pair set, with a list as the reference."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from streampred.data.pairs import ABSENT_PAIR, UNKNOWN_NODE, Pairs

EXTREME_KEYS = [-(2**63), 2**63 - 1, 2**62, 2**62 + 1, 2**62 + 2, 2**40]
KEYS = st.integers(-5, 25) | st.sampled_from(EXTREME_KEYS)
PAIRS = st.tuples(KEYS, KEYS)


def to_key_columns(pairs):
    return np.array(pairs, np.int64).reshape(-1, 2).T.copy()


@given(st.lists(PAIRS, max_size=80), st.lists(PAIRS, max_size=20))
def test_a_lookup_returns_the_row_or_the_cause_of_the_miss(listed, queries):
    pairs, _ = Pairs.factorize_keys(*to_key_columns(listed))
    rows = {pair: row for row, pair in enumerate(sorted(set(listed)))}
    nodes = {*pair for pair in listed}
    assert pairs.find_rows_by_keys(*to_key_columns(queries)).tolist() == [
        rows.get(pair, ABSENT_PAIR if nodes >= set(pair) else UNKNOWN_NODE) for pair in queries
    ]
