"""The link counts of the pairs that link in a sample, and their effect on the total."""

import math

import numpy as np
lazy from scipy import special

from streampred.models.neural import counts
from streampred.models.neural.prediction import NetworkPrediction
from streampred.native import Float64s, Int64s

# The tail probabilities at which a quantile function is tabulated. It is linear between them,
# and ends at the first, because the tail of the network's distribution may have no finite mean.
_TAILS = np.array([0.002, 0.01, 0.03, 0.07, 0.14, 0.25, 0.4, 0.55, 0.7, 0.83, 0.94, 0.995])
_WEIGHTS = np.diff([0, *(_TAILS[1:] + _TAILS[:-1]) / 2, 1])  # of the trapezoidal rule
_SLOPE_SAMPLE_SIZE = 64
_INTERVAL_WIDTH = 2.563  # of an 80% interval, in standard deviations


def sample_link_counts(
    prediction: NetworkPrediction, rows: Int64s, tails: Float64s, rng: np.random.Generator
) -> Int64s:
    """Return the count of each of `rows`, given that it links, at the tail probability `tails`."""
    is_used = np.bincount(rows) > 0
    quantiles = _tabulate_quantiles(prediction, np.flatnonzero(is_used)).ravel()
    positions = np.interp(tails, _TAILS, np.arange(len(_TAILS)))
    columns = np.minimum(positions.astype(np.int64), len(_TAILS) - 2)
    indices = (np.cumsum(is_used) - 1)[rows] * len(_TAILS) + columns
    low, high = quantiles[indices], quantiles[indices + 1]
    # Rounding at random preserves the mean.
    return (low + (positions - columns) * (high - low) + rng.random(len(rows))).astype(np.int64)


def estimate_shared_variance(prediction: NetworkPrediction) -> float:
    """Return the latent variance that all pairs must share for totals to span their interval.

    It is the variance of the log total, less that from independent pairs, divided by the squared
    slope of the log total in a shift of every latent variable.
    """
    expected, total = prediction.expected, prediction.total
    assert expected is not None
    assert prediction.probability is not None
    if total is None or not expected.any():
        return 0.0
    cumulative = np.cumsum(expected)
    positions = (np.arange(_SLOPE_SAMPLE_SIZE) + 0.5) / _SLOPE_SAMPLE_SIZE
    rows = cumulative.searchsorted(positions * cumulative[-1])  # in proportion to `expected`
    quantiles = _tabulate_quantiles(prediction, rows)
    link_shares = quantiles * _WEIGHTS / (quantiles @ _WEIGHTS)[:, None]
    latent_values = -special.ndtri(np.maximum(prediction.probability[rows, None] * _TAILS, 1e-12))
    slope = max(float((link_shares * latent_values).sum(axis=1).mean()), 0.01)
    variance_ratio = float(((link_shares * quantiles).sum(axis=1) - expected[rows]).mean())
    independent_variance = math.log1p(
        max(variance_ratio, 0) / (cumulative[-1] + prediction.unlisted)
    )
    variance = (math.log((total.high + 1) / (total.low + 1)) / _INTERVAL_WIDTH) ** 2
    return max(variance - independent_variance, 0) / slope**2


def _tabulate_quantiles(prediction: NetworkPrediction, rows: Int64s) -> Float64s:
    """Return the network's quantiles of a positive count, rescaled to the mean of `expected`."""
    assert prediction.expected is not None
    assert prediction.probability is not None
    outputs, ones = prediction.compute_outputs(rows), np.ones(len(rows))
    quantiles = np.column_stack(
        [counts.compute_upper_quantile(outputs, ones, tail) for tail in _TAILS]
    )
    # The exponential term gives a shape to a count that the network is sure is 1.
    excess = quantiles - 1 - 0.01 * np.log(_TAILS)
    mean_excess = np.maximum(prediction.expected[rows] / prediction.probability[rows] - 1, 0)
    return np.asarray(1 + excess * (mean_excess / (excess @ _WEIGHTS))[:, None])
