"""Accuracy scores, which compare a prediction with the links that appeared."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, cast, override

import numpy as np
import polars as pl

from streampred.data.id_pairs import PairTableMixin
from streampred.data.pairs import (
    NO_COUNTS,
    RANK_BITS,
    RANK_MASK,
    UNKNOWN_NODE,
    PairCounts,
    Pairs,
    join_codes,
    rank_nodes,
)
from streampred.data.stream_ids import NamedPairCounts, StreamIds
from streampred.errors import InputError
from streampred.native import Float64s, Int32s, Int64s, compile_inline, compile_kernel, to_unsigned

CLASS_THRESHOLD = 5  # the largest observed link count of a pair in class C2

# Rows and columns of the score sums. A pair's class depends on its links in the observation
# period: none (C1), up to the threshold (C2) or more (C3); UNSEEN if either node had no link.
C1, C2, C3, UNSEEN = range(4)
TRUE_POSITIVES, PREDICTED, APPEARED = range(3)


class ErrorSums(NamedTuple):
    """The errors of the expected link counts, summed over `cells`.

    A cell is one pair of known nodes in one window. An unlisted pair is predicted to have 0 links.
    """

    squared_error: float = 0.0
    absolute_error: float = 0.0
    cells: float = 0.0  # not an int, because the sum for a large graph can exceed 64 bits

    @property
    def rmse(self) -> float | None:
        return math.sqrt(self.squared_error / self.cells) if self.cells else None

    @property
    def mae(self) -> float | None:
        return self.absolute_error / self.cells if self.cells else None


NO_ERRORS = ErrorSums()


@dataclass(frozen=True)
class Score:
    """Precision, recall and F-score over link counts.

    `tp` sums, over all pairs, the smaller of the predicted and the actual link count. `predicted`
    and `appeared` are the sums of those two counts. `rmse` and `mae` are None for a subset of the
    pairs.

    >>> Score(tp=3, predicted=4, appeared=8).f_score
    0.5
    """

    tp: float
    predicted: float
    appeared: int
    errors: ErrorSums = field(default=NO_ERRORS, repr=False, compare=False)

    @property
    def fp(self) -> float:
        return max(self.predicted - self.tp, 0.0)

    @property
    def fn(self) -> float:
        return max(self.appeared - self.tp, 0.0)

    @property
    def precision(self) -> float:
        return self.tp / self.predicted if self.predicted else 0.0

    @property
    def recall(self) -> float:
        return self.tp / self.appeared if self.appeared else 0.0

    @property
    def f_score(self) -> float:
        return 2 * self.tp / (self.predicted + self.appeared) if self.tp else 0.0

    @property
    def rmse(self) -> float | None:
        return self.errors.rmse

    @property
    def mae(self) -> float | None:
        return self.errors.mae

    def to_dict(self) -> dict[str, float]:
        names = ("predicted", "appeared", "tp", "fp", "fn", "precision", "recall", "f_score")
        return {name: getattr(self, name) for name in names}


@dataclass
class ScoreAccumulator:
    """Score sums over `windows` windows. Each property returns a `Score` for a subset of pairs.

    - `overall`: all pairs.
    - `known`: pairs whose nodes both had links in the observation period. `unknown`: the others.
    - `new` and `recurrent`: pairs without and with a link in the observation period.
    - `classes`: the known pairs, split into C1, C2 and C3 by their observed link count.

    `rmse` and `mae` are the errors of the expected link counts, per pair and window.
    """

    sums: Float64s = field(default_factory=lambda: np.zeros((4, 3)))
    windows: int = 0
    errors: ErrorSums = NO_ERRORS

    def add_scores(self, other: ScoreAccumulator) -> None:
        self.sums += other.sums
        self.windows += other.windows
        self._add_errors(*other.errors)

    def add_empty_windows(self, window_count: int, cell_count: int) -> None:
        """Add windows of `cell_count` cells each, with no predicted or actual links."""
        self.windows += window_count
        self._add_errors(0.0, 0.0, window_count * cell_count)

    @property
    def rmse(self) -> float | None:
        return self.errors.rmse

    @property
    def mae(self) -> float | None:
        return self.errors.mae

    @property
    def overall(self) -> Score:
        return replace(self._sum_classes(C1, C2, C3, UNSEEN), errors=self.errors)

    @property
    def known(self) -> Score:
        return self._sum_classes(C1, C2, C3)

    @property
    def unknown(self) -> Score:
        return self._sum_classes(UNSEEN)

    @property
    def new(self) -> Score:
        return self._sum_classes(C1, UNSEEN)

    @property
    def recurrent(self) -> Score:
        return self._sum_classes(C2, C3)

    @property
    def classes(self) -> dict[str, Score]:
        return {
            "C1": self._sum_classes(C1),
            "C2": self._sum_classes(C2),
            "C3": self._sum_classes(C3),
        }

    def to_dict(self) -> dict[str, object]:
        def merge_scores(score: Score, known: Score) -> dict[str, float]:
            return score.to_dict() | {"recall_known": known.recall, "f_score_known": known.f_score}

        return {
            "windows": self.windows,
            **merge_scores(self.overall, self.known),
            **({"rmse": self.rmse, "mae": self.mae} if self.errors.cells else {}),
            "classes": {name: merge_scores(score, score) for name, score in self.classes.items()},
            "new": self.new.to_dict(),
            "recurrent": self.recurrent.to_dict(),
        }

    def _add_errors(self, squared_error: float, absolute_error: float, cells: float) -> None:
        old = self.errors
        self.errors = ErrorSums(old[0] + squared_error, old[1] + absolute_error, old[2] + cells)

    def _sum_classes(self, *pair_classes: int) -> Score:
        tp, predicted, appeared = self.sums[list(pair_classes)].sum(axis=0).tolist()
        return Score(tp, predicted, round(appeared))


@dataclass(slots=True)
class Outcome(PairTableMixin):
    """The links that appeared in a forecast window, and the scores of the prediction for it.

    It converts and iterates as `appeared` does.
    """

    appeared: PairCounts
    rows: Int32s  # each appeared pair's row in the prediction; negative if it was not listed
    tally: ScoreAccumulator
    observed: PairCounts = NO_COUNTS  # the links of the prediction's observation period
    ids: StreamIds | None = field(default=None, repr=False, compare=False)
    # The scores of the persistence baseline on the same window, without errors.
    persistence: ScoreAccumulator = field(default_factory=ScoreAccumulator, repr=False)

    def attach_ids(self, ids: StreamIds | None = None) -> Outcome:
        """Return a copy for a user's code, whose pair counts convert to `ids` or to `self.ids`."""
        if (ids := ids or self.ids) is None:
            raise InputError("this outcome has only node keys, because it belongs to no stream")
        appeared, observed = (
            NamedPairCounts.from_counts(counts, ids) for counts in (self.appeared, self.observed)
        )
        return Outcome(appeared, self.rows, self.tally, observed, ids, self.persistence)

    @override
    def to_polars(self) -> pl.DataFrame:
        """Return a row for each pair that linked, with the columns `u`, `v` and `links`."""
        return cast(NamedPairCounts, self.attach_ids().appeared).to_polars()

    @override
    def _list_columns(self) -> dict[str, list[Any]]:
        return cast(NamedPairCounts, self.attach_ids().appeared)._list_columns()

    @staticmethod
    def from_counts(
        pairs: Pairs,
        links: Float64s,
        observed: PairCounts,
        appeared: PairCounts,
        threshold: int,
        expected: Float64s | None = None,
        cell_count: int = 0,
        stretch: float = 1.0,
    ) -> Outcome:
        """Score the predicted `links` of `pairs` against `appeared`, in linear time.

        `observed` and `threshold` determine the class of each pair. The errors are those of
        `expected`, or else of `links`, in a matrix of `cell_count` cells. Persistence predicts
        `stretch` times the observed links.
        """
        rows = np.empty(len(appeared.counts), np.int32)
        sums, persistence_sums = np.zeros((4, 3)), np.zeros((4, 3))
        node_count = max(len(pairs.nodes), len(observed.pairs.nodes), len(appeared.pairs.nodes))
        errors = _compute_score_sums(
            *pairs,
            links,
            links if expected is None else expected,
            *observed.pairs,
            observed.counts,
            *appeared.pairs,
            appeared.counts,
            threshold,
            stretch,
            pairs.nodes is observed.pairs.nodes,
            np.empty(node_count, np.int32),
            np.empty(len(observed.counts) + len(rows), np.int32),
            np.empty(len(links) + 1),
            rows,
            sums,
            persistence_sums,
        )
        tally = ScoreAccumulator(sums, 1, ErrorSums(*errors, float(cell_count)))
        return Outcome(appeared, rows, tally, observed, None, ScoreAccumulator(persistence_sums, 1))


@compile_inline
def _copy_values(values: Float64s, padded: Float64s) -> None:
    """Copy `values` to `padded`, whose additional last element is the 0 of an unlisted pair."""
    for i in range(len(values)):
        padded[i] = values[i]
    padded[-1] = 0.0


@compile_inline
def _sum_errors(
    expected: Float64s, appeared_counts: Int64s, rows: Int32s, unlinked: Float64s
) -> tuple[float, float]:
    """Return the squared and the absolute error. `unlinked` is scratch space."""
    _copy_values(expected, unlinked)
    squared_error = absolute_error = 0.0
    for i in range(len(rows)):
        row = max(rows[i], -1)
        error, unlinked[row] = appeared_counts[i] - unlinked[row], 0.0
        squared_error += error * error
        absolute_error += abs(error)
    for i in range(len(expected)):
        squared_error += unlinked[i] * unlinked[i]
        absolute_error += unlinked[i]
    return squared_error, absolute_error


@compile_kernel
def _compute_score_sums(
    nodes: Int64s,
    codes: Int64s,
    links: Float64s,
    expected: Float64s,
    observed_nodes: Int64s,
    observed_codes: Int64s,
    observed_counts: Int64s,
    appeared_nodes: Int64s,
    appeared_codes: Int64s,
    appeared_counts: Int64s,
    threshold: int,
    stretch: float,
    has_same_nodes: bool,
    ranks: Int32s,
    joined_rows: Int32s,
    remaining: Float64s,
    rows: Int32s,
    sums: Float64s,
    persistence_sums: Float64s,
) -> tuple[float, float]:
    """Fill the last three arguments, and return the errors. The three before are scratch space."""
    _copy_values(links, remaining)
    rank_nodes(observed_nodes, appeared_nodes, ranks)
    join_codes(observed_codes, appeared_codes, ranks, joined_rows)
    if not has_same_nodes:
        rank_nodes(nodes, appeared_nodes, ranks)
    join_codes(codes, appeared_codes, ranks, rows)
    for i in range(len(rows)):
        count, row = appeared_counts[i], joined_rows[i]
        observed_count = observed_counts[to_unsigned(row)] if row >= 0 else 0
        pair_class = to_unsigned(
            (row >= 0) + (observed_count > threshold) * (row >= 0) + UNSEEN * (row == UNKNOWN_NODE)
        )
        sums[pair_class, APPEARED] += count
        sums[pair_class, TRUE_POSITIVES] += min(remaining[max(rows[i], -1)], count)
        persistence_sums[pair_class, TRUE_POSITIVES] += min(stretch * observed_count, count)
    for pair_class in range(len(sums)):
        persistence_sums[pair_class, APPEARED] = sums[pair_class, APPEARED]

    # Each class takes its predicted links from `remaining`, which leaves those of C1.
    if has_same_nodes:
        for rank in range(len(nodes)):
            ranks[rank] = rank
    else:
        rank_nodes(observed_nodes, nodes, ranks)
        unseen_sum = 0.0
        for i in range(len(links)):
            is_unseen = (
                ranks[to_unsigned(codes[i] >> RANK_BITS)] | ranks[codes[i] & RANK_MASK]
            ) < 0
            unseen_sum += links[i] * is_unseen
            remaining[i] *= not is_unseen
        sums[UNSEEN, PREDICTED] = unseen_sum
        rank_nodes(nodes, observed_nodes, ranks)
    join_codes(codes, observed_codes, ranks, joined_rows)
    for i in range(len(observed_counts)):
        pair_class = to_unsigned(C2 + (observed_counts[i] > threshold))
        row = max(joined_rows[i], -1)
        sums[pair_class, PREDICTED] += remaining[row]
        persistence_sums[pair_class, PREDICTED] += stretch * observed_counts[i]
        remaining[row] = 0.0
    c1_sum = 0.0
    for i in range(len(links)):
        c1_sum += remaining[i]
    sums[C1, PREDICTED] = c1_sum
    return _sum_errors(expected, appeared_counts, rows, remaining)
