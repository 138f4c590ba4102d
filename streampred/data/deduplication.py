"""Removal of duplicate links, for sensors that report each contact from both endpoints."""

from dataclasses import replace

import numpy as np

from streampred.data.links import Links
from streampred.data.state import State
from streampred.native import FIRST_KEY, FIRST_VALUE, HashTable, Int64s

_MIN_EVICTION_THRESHOLD = 1 << 12
_MULTIPLIER, _HASH_MASK = 0x2545F4914F6CDD1D, (1 << 31) - 1


def _hash_nodes(node_keys: Int64s) -> Int64s:
    """The table outlives a node's retention time, so it holds these instead of node keys."""
    return node_keys * _MULTIPLIER >> 33 & _HASH_MASK


class Deduplicator:
    """Keeps the first link for each combination of time, pair and stream key.

    >>> len(Deduplicator().drop_duplicates(Links.from_columns([1, 1, 2], [7, 8, 7], [8, 7, 8]), 0))
    2
    """

    def __init__(self, directed: bool = False) -> None:
        self._directed = directed
        self._table = HashTable.create_empty(1, capacity=64)  # keyed by time and pair hash
        self._eviction_threshold = _MIN_EVICTION_THRESHOLD

    def drop_duplicates(self, links: Links, watermark_us: int) -> Links:
        """Return the links not seen before. Entries older than `watermark_us` may be evicted."""
        if self._table.row_count > self._eviction_threshold:
            slots = self._table.get_live_slots()
            self._table.remove_slots(slots[self._table.rows[:, FIRST_KEY][slots] < watermark_us])
            self._eviction_threshold = max(2 * self._table.row_count, _MIN_EVICTION_THRESHOLD)
        u_keys, v_keys = links.compute_pair_keys(self._directed)
        self._table, slots = self._table.insert_keys(
            links.t_us, u_keys * _MULTIPLIER + (u_keys >> 29) + v_keys * 3
        )
        # A new slot's value is 0, then the 1-based row of its first link, and at last negative.
        first_rows, rows = self._table.rows[:, FIRST_VALUE], np.arange(1, len(links) + 1)
        is_new = first_rows[slots] == 0
        new_slots = slots[is_new]
        first_rows[new_slots] = len(links) + 1
        np.minimum.at(first_rows, new_slots, rows[is_new])
        is_first = is_new & (first_rows[slots] == rows)
        distinct = replace(links[is_first], self_loops=links.self_loops)
        first_rows[slots[is_first]] = ~(_hash_nodes(distinct.u) << 31 | _hash_nodes(distinct.v))
        return distinct

    def erase_nodes(self, node_keys: Int64s) -> None:
        """Remove the entries of these nodes, and those saved without node hashes."""
        slots, node_hashes = self._table.get_live_slots(), _hash_nodes(node_keys)
        packed = ~self._table.rows[:, FIRST_VALUE][slots]
        has_node = np.isin(packed >> 31, node_hashes) | np.isin(packed & _HASH_MASK, node_hashes)
        self._table.remove_slots(slots[has_node | (packed < 0)])

    def export_state(self) -> State:
        return {
            "rows": self._table.copy_live_rows(),
            "eviction_threshold": self._eviction_threshold,
        }

    def import_state(self, state: State) -> None:
        self._table = HashTable.from_rows(state["rows"])
        self._eviction_threshold = state["eviction_threshold"]
