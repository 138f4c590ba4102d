"""The mapping from node keys back to node ids."""

from typing import Any

import numpy as np
import polars as pl

from streampred.data.id_spellings import find_other_spellings
from streampred.data.node_ids import ITEM_PREFIX, Labels, encode_ids, encode_items
from streampred.data.pairs import rank_endpoints
from streampred.native import (
    FAR_DISTANCE,
    FIRST_KEY,
    FIRST_VALUE,
    Bytes,
    HashTable,
    Int32s,
    Int64s,
    Mask,
    Slots,
    compile_kernel,
    copy_text,
    pad_rows,
    prefetch_item,
)

_START, _STOP = FIRST_VALUE, FIRST_VALUE + 1  # the columns with a label's range in the text buffer


class Names:
    """Stores the label of each node whose id was a string. Any other node's id is its key.

    The mapping is append-only, so forecasts can share it. To remove nodes, its owner replaces it
    with a subset.
    """

    def __init__(self) -> None:
        self.has_string_ids = False  # if any id was a string, all are returned as strings
        self.bipartite = False  # whether any node is an item
        self._table = HashTable.create_empty(value_count=2, capacity=16)
        self._text = np.zeros(0, np.uint8)
        self._text_size = 0

    def __len__(self) -> int:
        return self._table.row_count

    def add_labels(self, *label_batches: Labels) -> None:
        for labels in label_batches:
            self.has_string_ids = True
            first_new_slot = len(self)
            self._table, slots = self._table.insert_keys(labels.keys, np.zeros_like(labels.keys))
            if len(self) > first_new_slot:
                self.bipartite |= bool((labels.text[labels.starts[:-1]] == ITEM_PREFIX).any())
                if (required_size := self._text_size + len(labels.text)) > len(self._text):
                    self._text = pad_rows(self._text, 2 * required_size)
                self._text_size = _append_labels(
                    self._table.rows, first_new_slot, self._text, self._text_size, slots, labels
                )

    def get_keys(self) -> Int64s:
        return self._table.rows[:, FIRST_KEY][self._table.get_live_slots()]

    def get_labels(self, keys: Int64s) -> Labels:
        """Return the labels of `keys`, omitting keys that have none."""
        slots = self._table.find_slots(keys, np.zeros_like(keys))
        if not (has_label := slots >= 0).all():
            keys, slots = keys[has_label], slots[has_label]
        offsets, starts = np.empty(len(keys), np.int64), np.zeros(len(keys) + 1, np.int64)
        _compute_offsets(self._table.rows, slots, offsets, starts)
        labels = Labels(keys, np.empty(starts[-1], np.uint8), starts)
        _copy_labels(self._text, offsets, labels)
        return labels

    def find_keys(self, ids: Any, *, are_items: bool = False) -> Int64s:
        """Return the keys of the column `ids`. An unknown id matches its normalized spelling."""
        encode = encode_items if are_items else encode_ids
        keys, labels = encode(ids)
        if labels is None or (is_known := self._has_labels(keys)).all():
            return keys
        texts = labels.to_list()
        alternatives = [
            (row, spelling)
            for row in np.flatnonzero(~is_known).tolist()
            for spelling in reversed(find_other_spellings(texts[row]))
        ]
        rows = np.array([row for row, _ in alternatives], np.int64)
        other_keys, _ = encode([spelling for _, spelling in alternatives])
        is_known = self._has_labels(other_keys)
        keys[rows[is_known]] = other_keys[is_known]
        return keys

    def select_nodes(self, keys: Int64s) -> Names:
        """Return a new mapping with only the labels of `keys`."""
        subset, is_selected = Names(), np.zeros(self._table.capacity + 1, bool)
        # The slot -1 of an absent key sets the extra element.
        is_selected[self._table.find_slots(keys, np.zeros_like(keys))] = True
        subset.add_labels(self.get_labels(self._table.rows[:, FIRST_KEY][is_selected[:-1]]))
        subset.has_string_ids, subset.bipartite = self.has_string_ids, self.bipartite
        return subset

    def drop_nodes(self, keys: Int64s) -> Names:
        """Return a new mapping without the labels of `keys`."""
        return self.select_nodes(np.setdiff1d(self.get_keys(), keys))

    def are_items(self, keys: Int64s) -> Mask:
        labels = self.get_labels(np.unique(keys))
        return np.isin(keys, labels.keys[labels.text[labels.starts[:-1]] == ITEM_PREFIX])

    def decode_keys(self, keys: Int64s) -> pl.Series:
        """Return the ids of `keys`: strings if any id in the stream was a string, else integers."""
        if not self.has_string_ids:
            return pl.Series(keys)
        nodes, ranks, _ = rank_endpoints(keys, keys[:0])
        return self.decode_sorted_keys(nodes).gather(ranks)

    def decode_list(self, keys: Int64s) -> list[Any]:
        """Like `decode_keys`, with less overhead for a few keys."""
        if not self.has_string_ids:
            return list(keys.tolist())
        labels = self.get_labels(keys)
        ids = dict(zip(labels.keys.tolist(), labels.to_list(), strict=True))
        return [ids.get(key) or str(key) for key in keys.tolist()]

    def decode_sorted_keys(self, keys: Int64s) -> pl.Series:
        """Return the ids of `keys` as strings. `keys` must be sorted and distinct."""
        labels = self.get_labels(keys)
        ids = pl.Series(labels.to_list(), dtype=pl.String)
        if len(ids) == len(keys):
            return ids
        return pl.Series(keys).cast(pl.String).scatter(keys.searchsorted(labels.keys), ids)

    def _has_labels(self, keys: Int64s) -> Mask:
        return self._table.find_slots(keys, np.zeros_like(keys)) >= 0


@compile_kernel
def _append_labels(
    rows: Int64s, next_slot: int, text: Bytes, text_size: int, slots: Slots, labels: Labels
) -> int:
    # No slot is ever freed, so new keys have consecutive slots, in order of first occurrence.
    for i in range(len(slots)):
        if slots[i] == next_slot:
            length = labels.starts[i + 1] - labels.starts[i]
            copy_text(labels.text, labels.starts[i], text, text_size, length)
            rows[next_slot, _START], rows[next_slot, _STOP] = text_size, text_size + length
            next_slot, text_size = next_slot + 1, text_size + length
    return text_size


@compile_kernel
def _compute_offsets(rows: Int64s, slots: Int32s, offsets: Int64s, starts: Int64s) -> None:
    for i in range(len(slots)):
        prefetch_item(rows, slots[min(i + FAR_DISTANCE, len(slots) - 1)], _START)
        offsets[i] = rows[slots[i], _START]
        starts[i + 1] = starts[i] + rows[slots[i], _STOP] - offsets[i]


@compile_kernel
def _copy_labels(text: Bytes, offsets: Int64s, labels: Labels) -> None:
    starts = labels.starts
    for i in range(len(offsets)):
        prefetch_item(text, offsets[min(i + FAR_DISTANCE, len(offsets) - 1)], 0)
        copy_text(text, offsets[i], labels.text, starts[i], starts[i + 1] - starts[i])
