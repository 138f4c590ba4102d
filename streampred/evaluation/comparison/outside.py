"""Scores the predictions of another tool on the windows of a backtest."""

from collections import deque

import numpy as np
import polars as pl

from streampred.data import (
    NO_COUNTS,
    Forecast,
    Outcome,
    Pairs,
    Prediction,
    ScoreAccumulator,
    encode_ids,
    encode_items,
    find_indices,
    orient_pairs,
)
from streampred.errors import InputError, log
from streampred.evaluation.comparison.alignment import align_windows, find_window
from streampred.evaluation.comparison.entry import Coverage
from streampred.evaluation.comparison.entry_scorer import EntryScorer
from streampred.evaluation.comparison.result import ScoredEntry
from streampred.native import Float64s, Int64s
from streampred.processing.window_scheduler import WindowScheduler
from streampred_connectors.predictions import PredictionTable

_MAX_EXAMPLE_COUNT = 3
_EMPTY_OUTCOME = Outcome(NO_COUNTS, np.empty(0, np.int32), ScoreAccumulator())


class OutsideScorer:
    """Receives each window that `scheduler` scores, and scores the rows of `table` for it."""

    def __init__(
        self,
        table: PredictionTable,
        scheduler: WindowScheduler,
        score_from_us: int,
        scorer: EntryScorer,
    ) -> None:
        self._table, self._scheduler, self._scorer = table, scheduler, scorer
        self._score_from_us = score_from_us
        try:
            starts_us = align_windows(table, scheduler.schedule)
        except InputError as error:
            raise InputError(f"{table.name}: {error}") from None
        if table.rows.columns[2:] == ["probability"]:
            log.warning(
                "%s has only probabilities, so F and RMSE take them as link counts: add links and"
                " expected, or compare by average precision and log loss",
                table.name,
            )
        self._row_starts_us = np.array(starts_us)[table.window_indices]
        self._pending: deque[tuple[int, Prediction]] | None = None
        self._nodes: list[tuple[pl.Series, Int64s]] = []  # the ids and keys of u, and of v
        self._missing_starts_us: list[int] = []
        self._scored_count = self._window_count = 0
        self._scored_range_us: list[int] = []

    def add_window(self, forecast: Forecast, outcome: Outcome, first_link_us: int) -> None:
        """Score the window of `forecast`, and any earlier ones that the model skipped in a gap."""
        if self._pending is None:  # only the links tell whether the stream is bipartite
            self._pending = deque(self._split_rows(forecast))
            self._window_count = len(self._pending)
            self._scored_range_us = [self._find_first_start(first_link_us)]
        self._scored_range_us[1:] = [forecast.end_us]
        while self._pending and self._pending[0][0] < forecast.start_us:
            start_us, prediction = self._pending.popleft()
            if start_us >= self._scored_range_us[0] and not self._is_excluded(start_us):
                self._scored_count += 1
                self._scorer.score_window(start_us, prediction, _EMPTY_OUTCOME)
        if self._pending and self._pending[0][0] == forecast.start_us:
            self._scored_count += 1
            _, prediction = self._pending.popleft()
        else:
            prediction = Prediction.create_empty()
            self._missing_starts_us += [forecast.start_us] * bool(outcome.appeared.total)
        self._scorer.score_window(forecast.start_us, prediction, outcome)

    def finish_entry(self, trace_node_keys: Int64s) -> ScoredEntry:
        """Log what the predictions lack, or raise an error if none of their windows was scored."""
        name, style = self._table.name, self._scheduler.style or self._table.style
        if not self._scored_count:
            own_range_us = int(self._row_starts_us.min()), int(self._row_starts_us.max())
            own_range = " to ".join(map(self._table.style.format_time, own_range_us))
            scored_range = " to ".join(map(style.format_time, self._scored_range_us))
            raise InputError(
                f"{name}: misaligned windows: they start from {own_range}, but the scored ones"
                f" cover {scored_range}"
            )
        if missing_us := self._missing_starts_us:
            first_us, advice = int(self._row_starts_us.min()), ""
            if len(missing_us) > 1 and missing_us[1] < first_us:
                advice = f"; --score-from {style.format_time(first_us)} starts at its first window"
            log.warning(
                "%s: %s missing window(s) have links but no rows, so they predict none: %s%s",
                name,
                f"{len(missing_us):,}",
                _format_examples(list(map(style.format_time, missing_us))),
                advice,
            )
        unknown_ids = pl.concat(
            ids.filter(find_indices(trace_node_keys, keys) < 0).cast(pl.String)
            for ids, keys in self._nodes
        ).unique(maintain_order=True)
        if len(unknown_ids):
            log.warning(
                "%s: %s unknown id(s) are in no link, so their rows are false positives: %s",
                name,
                f"{len(unknown_ids):,}",
                _format_examples([f"{text!r:.60}" for text in unknown_ids]),
            )
        unscored_count = self._window_count - self._scored_count
        coverage = Coverage(len(missing_us), unscored_count, len(unknown_ids))
        return ScoredEntry(name, self._scorer.recorder, {}, coverage)

    def _find_first_start(self, first_link_us: int) -> int:
        schedule = self._scheduler.schedule
        boundary_us = schedule.get_boundary_us(schedule.find_index_after(first_link_us))
        return max(schedule.get_window_bounds_us(boundary_us)[0], self._score_from_us)

    def _is_excluded(self, start_us: int) -> bool:
        schedule = self._scheduler.schedule
        return schedule.find_exclusion(*find_window(start_us, schedule)) is not None

    def _split_rows(self, forecast: Forecast) -> list[tuple[int, Prediction]]:
        """Return the start and the prediction of each window, in time order."""
        frame = self._table.rows
        u_keys, _ = encode_ids(frame["u"])
        v_keys, _ = (encode_items if forecast.names.bipartite else encode_ids)(frame["v"])
        self._nodes = [(frame["u"], u_keys), (frame["v"], v_keys)]
        u_keys, v_keys = orient_pairs(u_keys, v_keys, forecast.directed)
        order = np.argsort(self._row_starts_us, kind="stable")
        starts_us, first_rows = np.unique(self._row_starts_us[order], return_index=True)
        columns = {name: frame[name].to_numpy() for name in frame.columns[2:]}
        windows = []
        for start_us, rows in zip(starts_us.tolist(), np.split(order, first_rows[1:]), strict=True):
            if not forecast.keeps_self_loops:  # the diagonal of a matrix, which is not scored
                rows = rows[u_keys[rows] != v_keys[rows]]
            pairs, pair_rows = Pairs.factorize_keys(u_keys[rows], v_keys[rows])
            table_rows = np.empty(pairs.size, np.int64)
            table_rows[pair_rows] = rows
            values = {name: column[table_rows] for name, column in columns.items()}
            # Rows for the same pair must agree, as the two halves of a symmetric matrix do.
            for name in columns if pairs.size < len(rows) else ():
                if (differs := columns[name][rows] != values[name][pair_rows]).any():
                    row, other_row = rows[differs][0], table_rows[pair_rows[differs][0]]
                    raise self._create_conflict_error(int(row), int(other_row), forecast)
            windows.append((start_us, _create_prediction(pairs, values)))
        return windows

    def _create_conflict_error(self, row: int, other_row: int, forecast: Forecast) -> InputError:
        u, v, *_ = self._table.rows.row(row)
        start = forecast.style.format_time(int(self._row_starts_us[row]))
        advice = (
            "keep the rows of one lead and one key"
            if u == self._table.rows["u"][other_row]
            else "the order of u and v matters only with --directed"
        )
        return InputError(
            f"{self._table.name}: the pair ({u!r:.60}, {v!r:.60}) has rows with different"
            f" values in the window from {start}: {advice}"
        )


def _create_prediction(pairs: Pairs, values: dict[str, Float64s]) -> Prediction:
    links = next(values[name] for name in ("links", "expected", "probability") if name in values)
    return Prediction(pairs, links, values.get("probability"), values.get("expected"))


def _format_examples(texts: list[str]) -> str:
    return ", ".join(texts[:_MAX_EXAMPLE_COUNT]) + (", ..." * (len(texts) > _MAX_EXAMPLE_COUNT))
