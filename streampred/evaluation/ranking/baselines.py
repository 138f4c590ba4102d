"""The two heuristics that a ranking is compared with: EdgeBank and recency."""

import numpy as np

from streampred.evaluation.ranking.negatives import BATCH_SIZE, Trace
from streampred.native import Float64s, HashTable, Int64s, Mask


class PairHistory:
    """The rows of each pair in `trace`. EdgeBank knows only those in `is_remembered`."""

    def __init__(self, trace: Trace, is_remembered: Mask) -> None:
        self._trace, codes = trace, trace.codes
        self._table, slots = HashTable.create_empty(0, 256).insert_keys(codes, np.zeros_like(codes))
        self._entries = np.sort(slots.astype(np.int64) * len(codes) + np.arange(len(codes)))
        self._first_rows = np.full(self._table.row_count + 1, len(codes))  # the last is for slot -1
        np.minimum.at(self._first_rows, slots[is_remembered], np.flatnonzero(is_remembered))

    def find_slots(self, codes: Int64s) -> Int64s:
        return (
            self._table.find_slots(codes.ravel(), np.zeros(codes.size, np.int64))
            .reshape(codes.shape)
            .astype(np.int64)
        )

    def find_latest_rows(self, slots: Int64s, stops: Int64s) -> Int64s:
        """Return each pair's last row before its index in `stops`, or -1."""
        rows, is_stored = np.full(slots.shape, -1), slots >= 0
        offsets = slots[is_stored] * len(self._trace.t_us)
        indices = (
            self._entries.searchsorted(offsets + np.broadcast_to(stops, slots.shape)[is_stored]) - 1
        )
        rows[is_stored] = np.where(
            indices >= 0, np.maximum(self._entries[indices] - offsets, -1), -1
        )
        return rows

    def score_recency(self, slots: Int64s, rows: Int64s) -> Float64s:
        """Return the time of each pair's last link before the time of its test link in `rows`."""
        t_us = self._trace.t_us
        latest_rows = self.find_latest_rows(slots, t_us.searchsorted(t_us[rows]))
        return np.where(latest_rows >= 0, t_us[latest_rows], -np.inf)

    def score_edgebank(self, slots: Int64s, rows: Int64s) -> Float64s:
        """Return 1 for a pair that linked before the batch of its test link in `rows`, else 0."""
        batch_starts = rows - (rows - self._trace.test_start) % BATCH_SIZE
        return np.asarray(self._first_rows[slots] < batch_starts, np.float64)
