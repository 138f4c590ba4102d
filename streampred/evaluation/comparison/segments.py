"""The scores of one entry of a comparison, summed by segment so that they can be resampled."""

import math
from itertools import batched

import numpy as np

from streampred.data import Outcome, Prediction, ScoreAccumulator
from streampred.evaluation.scoring.accumulators import RankingAccumulator
from streampred.native import Float64s, Int32s, Int64s, Mask, compile_kernel

MAX_SEGMENT_COUNT = 64
MIN_PROBABILITY = 1e-6  # of the outcome that occurred, in the log loss

_MAX_LOSS = -math.log(MIN_PROBABILITY)
_MIN_PRODUCT = 1e-250


class SegmentRecorder:
    """Records each window's scores. Whenever the segments run out, adjacent ones are merged.

    Segments have equally many windows with links. Every entry scores those windows, whereas a model
    skips the empty ones of a long gap, so all entries get the same segments.
    """

    def __init__(self) -> None:
        self.starts_us: list[int] = []
        self.tallies: list[ScoreAccumulator] = []
        self._losses: list[float] = []
        self._rankings = [RankingAccumulator()]
        self._segment_length, self._nonempty_count = 1, 0

    def add_window(self, start_us: int, prediction: Prediction, outcome: Outcome) -> None:
        if len(outcome.rows):
            if self._nonempty_count == len(self._rankings) * self._segment_length:
                self._start_segment()
            self._nonempty_count += 1
        self._rankings[-1].add_window(prediction, outcome)
        self.starts_us.append(start_us)
        self.tallies.append(outcome.tally)
        self._losses.append(_compute_log_loss(prediction, outcome.rows))

    @property
    def segment_count(self) -> int:
        return len(self._rankings)

    def pool_rankings(self) -> RankingAccumulator:
        return RankingAccumulator.merge_all(self._rankings)

    def compute_scores(self, weights: Float64s, cell_count: float) -> dict[str, Float64s]:
        """Return each score under each row of `weights`. `cell_count` is that of all windows."""
        true_positives, predicted, appeared = np.sum([item.sums for item in self.tallies], axis=1).T
        squared_errors, _, cells = np.array([item.errors for item in self.tallies]).T
        # The cells of empty windows are spread over the others, since entries skip different ones.
        cells = cells * (appeared > 0)
        cells = cells * (cell_count / cells.sum()) if cells.any() else cells + cell_count
        segments = self._find_segments(appeared > 0)
        columns = true_positives, predicted + appeared, squared_errors, self._losses, cells
        sums = np.array([np.bincount(segments, column) for column in columns]) @ weights.T
        true_positives, link_counts, squared_errors, losses, cells = sums
        return {
            "f_score": _divide_sums(2 * true_positives, link_counts),
            "average_precision": RankingAccumulator.resample_precision(self._rankings, weights),
            "rmse": np.sqrt(_divide_sums(squared_errors, cells)),
            "log_loss": _divide_sums(losses, cells),
        }

    def _start_segment(self) -> None:
        if len(self._rankings) == MAX_SEGMENT_COUNT:
            pairs = batched(self._rankings, 2, strict=True)
            self._rankings = list(map(RankingAccumulator.merge_all, pairs))
            self._segment_length *= 2
        self._rankings.append(RankingAccumulator())

    def _find_segments(self, is_nonempty: Mask) -> Int64s:
        segments: Int64s = np.maximum(is_nonempty.cumsum() - 1, 0) // self._segment_length
        return segments


def _divide_sums(numerators: Float64s, denominators: Float64s) -> Float64s:
    return numerators / np.where(denominators > 0, denominators, 1)


def _compute_log_loss(prediction: Prediction, rows: Int32s) -> float:
    """Return the summed loss. Without `probability`, each count is taken as Poisson."""
    if prediction.probability is not None:
        return _sum_log_loss(prediction.probability, rows, False)
    return _sum_log_loss(prediction.get_expected_links(), rows, True)


@compile_kernel
def _sum_log_loss(values: Float64s, rows: Int32s, are_means: bool) -> float:
    """`rows` are those of the pairs that linked: ascending, or negative if unlisted."""
    loss, likelihood, next_row = 0.0, 1.0, 0
    for i in range(len(rows) + 1):
        row = rows[i] if i < len(rows) else len(values)
        for unlinked_row in range(next_row, row):
            if are_means:
                loss += min(values[unlinked_row], _MAX_LOSS)
            else:
                likelihood *= max(1 - values[unlinked_row], MIN_PROBABILITY)
                # One logarithm of a product is much faster than one for each pair.
                if likelihood < _MIN_PRODUCT:
                    loss, likelihood = loss - math.log(likelihood), 1.0
        if i < len(rows):
            value = values[row] if row >= 0 else 0.0
            likelihood *= max(1 - math.exp(-value) if are_means else value, MIN_PROBABILITY)
            if likelihood < _MIN_PRODUCT:
                loss, likelihood = loss - math.log(likelihood), 1.0
            next_row = max(next_row, row + 1)
    return loss - math.log(likelihood)
