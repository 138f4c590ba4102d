"""The history's list of pairs, with a set as the reference."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from streampred.data import Links
from streampred.event_time import Schedule
from streampred.features.history import History

NODES = st.integers(0, 9)
PAIRS = st.lists(st.tuples(NODES, NODES), min_size=1, max_size=12)
STEPS = st.tuples(PAIRS, PAIRS, st.sampled_from(["sort", "erase", "reload", "none"]), NODES)


def to_key_columns(pairs):
    return np.array(pairs, np.int64).T.copy()


@given(st.lists(STEPS, max_size=8))
def test_all_pairs_are_listed_with_their_slots_after_any_sequence_of_changes(steps):
    history, stored = History(Schedule(3600 * 10**6), directed=True), set()
    for linked, proposed, action, node in steps:
        history.add_links(Links(np.zeros(len(linked), np.int64), *to_key_columns(linked)))
        stored.update(linked)
        if action == "sort":
            history.sort_pairs()
        elif action == "erase":
            history.remove_pairs(history.pairs.scan_for_keys(np.array([node])))
            stored = {pair for pair in stored if node not in pair}
        elif action == "reload":
            history.import_state(history.export_state())
        pairs, slots = history.list_all_pairs(*to_key_columns(proposed))
        expected = sorted(stored | set(proposed))
        assert list(zip(*pairs.keys(), strict=True)) == expected
        assert pairs.nodes.tolist() == sorted({*pair for pair in expected})
        assert slots.tolist() == history.pairs.find_slots(*to_key_columns(expected)).tolist()
