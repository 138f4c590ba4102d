"""Counts the distinct nodes of a stream, and the cells of its matrix of pairs."""

import numpy as np

from streampred.data.names import Names
from streampred.data.state import State
from streampred.native import FIRST_KEY, FIRST_VALUE, HashTable, Int64s, Mask

MAX_STORED_NODES = 1 << 16

_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class NodeCounter:
    """Exact up to `MAX_STORED_NODES` nodes, and beyond that an estimate in bounded memory.

    It stores the nodes whose hash starts with `_sample_bits` zero bits (adaptive sampling). Unlike
    a HyperLogLog sketch, such a sample lets a node be erased.
    """

    def __init__(self, *, directed: bool, keeps_self_loops: bool) -> None:
        self._directed, self._keeps_self_loops = directed, keeps_self_loops
        self._table = HashTable.create_empty(value_count=1, capacity=16)  # 1 for an item
        self._sample_bits = self._item_count = self.cell_count = 0
        self._last_added: Int64s | None = None

    @property
    def node_keys(self) -> Int64s:
        """The sorted keys of the stored nodes."""
        return self._table.sort_first_keys()[0]

    def add_nodes(self, node_keys: Int64s, names: Names) -> None:
        # A window's outcome is usually the next observation, and is shared by all leads.
        if node_keys is self._last_added or not len(node_keys):
            return
        self._last_added = node_keys
        while len(node_keys := self._sample_keys(node_keys)) > MAX_STORED_NODES:
            self._halve_sample()
        old_count = self._table.row_count
        self._table, _ = self._table.insert_keys(node_keys, np.zeros(len(node_keys), np.int64))
        if (table := self._table).row_count == old_count:
            return
        if names.bipartite:
            new_rows = table.rows[old_count : table.row_count]  # no slot is ever freed
            new_rows[:, FIRST_VALUE] = is_item = names.are_items(new_rows[:, FIRST_KEY].copy())
            self._item_count += int(is_item.sum())
        while self._table.row_count > MAX_STORED_NODES:
            self._halve_sample()
        self._update_cell_count()

    def erase_nodes(self, node_keys: Int64s) -> None:
        rows = self._table.copy_live_rows()
        self._set_rows(rows[~np.isin(rows[:, FIRST_KEY], node_keys)])
        self._last_added = None

    def export_state(self) -> State:
        keys, slots = self._table.sort_first_keys()
        is_item = self._table.rows[slots, FIRST_VALUE] > 0
        return {"keys": keys, "is_item": is_item, "sample_bits": self._sample_bits}

    def import_state(self, state: State) -> None:
        keys, self._sample_bits, self._last_added = state["keys"], state["sample_bits"], None
        self._set_rows(np.column_stack([keys, np.zeros_like(keys), state["is_item"]]))

    def _is_sampled(self, node_keys: Int64s) -> Mask:
        hashes = node_keys.view(np.uint64) * _HASH_MULTIPLIER
        is_sampled: Mask = hashes < np.uint64(1 << 64 - self._sample_bits)
        return is_sampled

    def _sample_keys(self, node_keys: Int64s) -> Int64s:
        return node_keys.compress(self._is_sampled(node_keys)) if self._sample_bits else node_keys

    def _halve_sample(self) -> None:
        self._sample_bits += 1
        rows = self._table.copy_live_rows()
        self._set_rows(rows.compress(self._is_sampled(rows[:, FIRST_KEY]), axis=0))

    def _set_rows(self, rows: Int64s) -> None:
        self._table, self._item_count = HashTable.from_rows(rows), int(rows[:, FIRST_VALUE].sum())
        self._update_cell_count()

    def _update_cell_count(self) -> None:
        node_count = self._table.row_count << self._sample_bits
        if item_count := self._item_count << self._sample_bits:
            self.cell_count = (node_count - item_count) * item_count
        else:
            self.cell_count = node_count * (node_count - 1) // (1 if self._directed else 2)
            self.cell_count += node_count * self._keeps_self_loops
