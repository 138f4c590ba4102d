"""The scores, weights and pair counts of a served stream's past windows."""

from collections import deque
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from streampred.data import RANK_BITS, PairCounts, Pairs, State
from streampred.native import Float64s, Int64s
from streampred.processing.score_history import (
    WeightHistory,
    WindowScore,
    create_score_table,
)
from streampred.processing.window_scheduler import WindowScheduler
from streampred.protocols import ClosedWindow, ScoredWindow
from streampred.protocols.updates import MAX_SCORE_ROWS, RecentWindows, compute_max_score_rows

MAX_STORED_PAIRS = 1 << 19  # in the closed windows of one stream together
MAX_STORED_PAIRS_PER_PROCESS = 1 << 21  # which its keys share equally


class WindowHistory:
    def __init__(self) -> None:
        self.closed, self.weights = RecentWindows(), WeightHistory()
        self.key_count = 1  # of the streams that share the limits
        self._score_table = create_score_table([])
        self._new_scores: deque[WindowScore] = deque(maxlen=MAX_SCORE_ROWS)  # not yet tabulated

    @staticmethod
    def from_state(state: State) -> WindowHistory:
        history = WindowHistory()
        history._score_table = state["scores"]
        history.weights = WeightHistory.from_state(state["weights"])
        history.closed = RecentWindows(_unpack_windows(state["closed"]))
        return history

    def tabulate_scores(self) -> Float64s:
        """Return one row of `SCORE_COLUMNS` per window, oldest first."""
        if self._new_scores:
            table = np.concatenate([self._score_table, create_score_table([*self._new_scores])])
            self._score_table = table[-compute_max_score_rows(self.key_count) :]
            self._new_scores.clear()
        return self._score_table

    def list_weights(self, scheduler: WindowScheduler) -> list[tuple[int, dict[str, float]]]:
        """Return the samples, of which the last has the model's current weights."""
        if len(table := self.tabulate_scores()):
            return self.weights.list_samples(scheduler.model, int(table[-1, 1]))
        if scheduler.scores.windows:  # they were scored before the history started
            return self.weights.list_samples(scheduler.model, scheduler.clock.closed_us)
        return []

    def add_window(self, window: ScoredWindow, scheduler: WindowScheduler) -> None:
        forecast, outcome = window
        self._new_scores.append(WindowScore.from_outcome(forecast, outcome))
        self.weights.record_window(scheduler.model, forecast.end_us)
        pairs, links = forecast.prediction.pairs, forecast.prediction.links
        if not links.all():  # a forecast of 0 is the same as that of an unlisted pair
            rows = np.flatnonzero(links)
            pairs, links = pairs.select_rows(rows), links[rows]
        elif links.base is not None:  # which may hold the values of all leads
            links = links.copy()
        if scheduler.retain_us:
            self.closed.drop_before(forecast.end_us - scheduler.retain_us)
        self.closed.add_window(
            ClosedWindow(forecast.start_us, forecast.end_us, pairs, links, outcome.appeared),
            min(MAX_STORED_PAIRS, MAX_STORED_PAIRS_PER_PROCESS // self.key_count),
        )

    def drop_after(self, start_us: int) -> None:
        """Drop the windows that start after `start_us`, and the weights that they trained."""
        table = self.tabulate_scores()
        self._score_table = table = table[table[:, 0] <= start_us]
        self.weights.drop_after(int(table[-1, 1]) if len(table) else start_us)
        self.closed.drop_after(start_us)

    def export_state(self) -> State:
        return {
            "scores": self.tabulate_scores(),
            "weights": self.weights.export_state(),
            "closed": _pack_windows([*self.closed.windows]),
        }


def _pack_windows(windows: Sequence[ClosedWindow]) -> State:
    """Concatenate the windows' arrays, since each array has a cost in a frame."""
    tables = [*((item.pairs, item.links), item.appeared[:2]) for item in windows]
    codes = _concatenate_arrays([pairs.codes for pairs, _ in tables])
    ranks = Pairs(np.empty(0, np.int64), codes)
    return {
        "periods_us": np.array([window[:2] for window in windows], np.int64),
        "node_counts": np.array([len(pairs.nodes) for pairs, _ in tables], np.int64),
        "pair_counts": np.array([pairs.size for pairs, _ in tables], np.int64),
        "nodes": _concatenate_arrays([pairs.nodes for pairs, _ in tables]),
        "u": _downcast_array(ranks.u),
        "v": _downcast_array(ranks.v),
        "links": _downcast_array(_concatenate_arrays([item.links for item in windows])),
        "counts": _downcast_array(_concatenate_arrays([item.appeared.counts for item in windows])),
    }


def _unpack_windows(state: State) -> list[ClosedWindow]:
    pair_counts = state["pair_counts"]  # alternately the predicted and the appeared pairs
    codes = state["u"].astype(np.int64) << RANK_BITS | state["v"].astype(np.int64)
    nodes = _split_array(state["nodes"], state["node_counts"])
    pairs = list(map(Pairs, nodes, _split_array(codes, pair_counts), strict=True))
    return [
        ClosedWindow(
            start_us, end_us, predicted, links, PairCounts(appeared, counts, int(counts.sum()))
        )
        for (start_us, end_us), predicted, appeared, links, counts in zip(
            state["periods_us"].tolist(),
            pairs[::2],
            pairs[1::2],
            _split_array(state["links"].astype(np.float64), pair_counts[::2]),
            _split_array(state["counts"].astype(np.int64), pair_counts[1::2]),
            strict=True,
        )
    ]


def _concatenate_arrays[T: np.number](arrays: Sequence[NDArray[T]]) -> NDArray[T]:
    return np.concatenate(arrays) if arrays else np.empty(0, np.int64)


def _split_array[T: np.number](values: NDArray[T], lengths: Int64s) -> list[NDArray[T]]:
    return np.split(values, np.cumsum(lengths))[:-1]


def _downcast_array(values: Int64s | Float64s) -> NDArray[np.number]:
    """Return the non-negative `values` in the smallest unsigned type, if that is lossless."""
    if (maximum := values.max(initial=0)) >= 2**32:
        return values
    downcast = values.astype(np.min_scalar_type(int(maximum)))
    return downcast if values.dtype.kind == "i" or np.array_equal(downcast, values) else values
