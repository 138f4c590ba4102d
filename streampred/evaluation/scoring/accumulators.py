"""Average precision and calibration, pooled over windows in bounded memory."""

from collections.abc import Sequence

import numpy as np

from streampred.data import Outcome, Prediction
from streampred.native import Float64s, Int32s, Int64s, compile_inline, compile_kernel

MIN_CALIBRATION_PROBABILITY, CALIBRATION_BIN_COUNT = 0.05, 10

# Scores are binned by their leading bits: 64 bins for each doubling, from 2^-32 to 2^32.
_SHIFT, _FIRST_BIN, _SCORE_BIN_COUNT = 46, (1023 - 32) << 6, 64 << 6
_RESAMPLED_BIN_COUNT = 128  # with equal shares of the recall


class RankingAccumulator:
    """Histograms of pair scores. A pair's score is its `probability`, or else its `links`."""

    def __init__(self) -> None:
        # Rows: listed pairs; listed pairs that linked.
        self._score_histogram = np.zeros((2, _SCORE_BIN_COUNT), np.int64)
        # Rows: pairs; the sum of their probabilities; pairs that linked.
        self._probability_histogram = np.zeros((3, CALIBRATION_BIN_COUNT))
        self._positive_count = 0

    def add_window(self, prediction: Prediction, outcome: Outcome) -> None:
        self._positive_count += len(outcome.rows)
        scores = prediction.links if prediction.probability is None else prediction.probability
        _update_score_histogram(scores.view(np.int64), outcome.rows, self._score_histogram)
        if prediction.probability is not None:
            _update_probability_histogram(scores, outcome.rows, self._probability_histogram)

    @staticmethod
    def merge_all(parts: Sequence[RankingAccumulator]) -> RankingAccumulator:
        merged = RankingAccumulator()
        for part in parts:
            merged._score_histogram += part._score_histogram
            merged._probability_histogram += part._probability_histogram
            merged._positive_count += part._positive_count
        return merged

    @staticmethod
    def resample_precision(parts: Sequence[RankingAccumulator], weights: Float64s) -> Float64s:
        """Return the average precision of `parts` under each row of `weights`.

        The first row must be all ones. For speed, the others differ from it as they do in a
        histogram with fewer bins.
        """
        pooled = RankingAccumulator.merge_all(parts)
        recalls = pooled._score_histogram[1, :0:-1].cumsum() / max(pooled._positive_count, 1)
        starts = np.flatnonzero(np.diff(np.ceil(recalls * _RESAMPLED_BIN_COUNT), prepend=-1))
        histograms = [np.add.reduceat(part._score_histogram[:, :0:-1], starts, 1) for part in parts]
        listed, linked = weights @ np.stack(histograms, axis=1).astype(np.float64)
        precisions = linked.cumsum(axis=1) / np.maximum(listed.cumsum(axis=1), 1)
        positive_counts = weights @ [part._positive_count for part in parts]
        values: Float64s = np.vecdot(precisions, linked) / np.maximum(positive_counts, 1)
        return values * (pooled.average_precision / (float(values[0]) or 1))

    @property
    def average_precision(self) -> float:
        """Pairs that linked but were not listed in the prediction count as false negatives."""
        listed, linked = self._score_histogram[:, :0:-1]
        precision = linked.cumsum() / np.maximum(listed.cumsum(), 1)
        return float(precision @ linked) / max(self._positive_count, 1)

    @property
    def calibration_error(self) -> float | None:
        """The expected calibration error over ten bins, for probabilities above 0.05."""
        counts, expected, linked = self._probability_histogram
        return float(np.abs(expected - linked).sum() / counts.sum()) if counts.any() else None

    def compute_precision_recall_curve(
        self, max_points: int = _SCORE_BIN_COUNT
    ) -> tuple[list[float], list[float]]:
        """Return `(recall, precision)` at up to `max_points` score bins in which a pair linked."""
        listed, linked = self._score_histogram[:, :0:-1]
        true_positives = linked.cumsum()[linked > 0]
        recall = true_positives / max(self._positive_count, 1)
        precision = true_positives / listed.cumsum()[linked > 0]
        rows = np.linspace(0, len(recall) - 1, min(len(recall), max_points)).round().astype(int)
        return recall[rows].round(4).tolist(), precision[rows].round(4).tolist()

    def compute_calibration_curve(self) -> tuple[list[float], list[float]]:
        """Return each non-empty bin's mean probability, and its fraction of pairs that linked."""
        counts, expected, linked = self._probability_histogram[
            :, self._probability_histogram[0] > 0
        ]
        return (expected / counts).tolist(), (linked / counts).tolist()


@compile_inline
def _get_score_bin(bits: int) -> int:
    return min(max((bits >> _SHIFT) - _FIRST_BIN, 0), _SCORE_BIN_COUNT - 1)


@compile_kernel
def _update_score_histogram(bits: Int64s, rows: Int32s, counts: Int64s) -> None:
    for score in bits:
        counts[0, _get_score_bin(score)] += 1
    for row in rows:
        if row >= 0:
            counts[1, _get_score_bin(bits[row])] += 1


@compile_inline
def _get_probability_bin(probability: float) -> int:
    return min(int(probability * CALIBRATION_BIN_COUNT), CALIBRATION_BIN_COUNT - 1)


@compile_kernel
def _update_probability_histogram(probabilities: Float64s, rows: Int32s, sums: Float64s) -> None:
    for probability in probabilities:
        if probability > MIN_CALIBRATION_PROBABILITY:
            sums[0, _get_probability_bin(probability)] += 1
            sums[1, _get_probability_bin(probability)] += probability
    for row in rows:
        if row >= 0 and probabilities[row] > MIN_CALIBRATION_PROBABILITY:
            sums[2, _get_probability_bin(probabilities[row])] += 1
