"""Confidence intervals from a circular block bootstrap over the segments of a trace.

A segment is a run of consecutive windows. A resample is a row of weights, one for each segment, so
a pooled score needs only the sums of each segment.
"""

import math
from typing import NamedTuple

import numpy as np

from streampred.native import Float64s

RESAMPLE_COUNT = 1000
BLOCK_COUNT = 6  # long blocks keep most of the correlation, and the t quantile allows for so few

_MIN_AUTOCORRELATION, _MAX_AUTOCORRELATION = -0.5, 0.95
_MIN_NARROWING_SEGMENTS = 32  # with fewer, a negative estimate of the correlation is mostly noise


class Estimate(NamedTuple):
    """A score with the bounds of its interval, which are None if there is only one segment."""

    value: float
    lower: float | None
    upper: float | None

    def __str__(self) -> str:
        return self._format_values("#.3g")

    @property
    def is_significant(self) -> bool:
        """Whether the interval excludes 0."""
        return (self.lower or 0) > 0 or (self.upper or 0) < 0

    def format_difference(self) -> str:
        return self._format_values("+#.2g") + ", significant" * self.is_significant

    def _format_values(self, spec: str) -> str:
        value, lower, upper = (format(number, spec) if number else "0" for number in self)
        return value if self.lower is None else f"{value} [{lower}, {upper}]"


class BlockBootstrap:
    """`weights` has a row of ones, a row without each segment, and then the resamples."""

    def __init__(self, segment_count: int, level: float, seed: int) -> None:
        self._count = count = segment_count
        self.weights: Float64s = np.ones((1, count))
        if count < 2:
            return
        resamples = _draw_resamples(count, np.random.default_rng(seed))
        self.weights = np.vstack([self.weights, 1 - np.eye(count), resamples])
        # For a mean, the bootstrap's variance is the quadratic form of this matrix.
        covariance = np.cov(resamples, rowvar=False)
        lags = np.abs(np.subtract.outer(np.arange(count), np.arange(count))).ravel()
        self._true_lag_weights = np.bincount(lags)
        self._resampled_lag_weights = np.bincount(lags, covariance.ravel())
        degrees_of_freedom = np.trace(covariance) ** 2 / np.square(covariance).sum()
        self._quantile = _compute_t_quantile(degrees_of_freedom, level)

    def estimate_interval(self, values: Float64s, minimum: float, maximum: float) -> Estimate:
        """Return the estimate of a score, given its `values` under each row of `weights`."""
        value = float(values[0])
        if self._count < 2:
            return Estimate(value, None, None)
        jackknife_values, resampled_values = np.split(values[1:], [self._count])
        scale = math.sqrt(self._compute_variance_factor(jackknife_values))
        deviations = resampled_values - resampled_values.mean()
        deviation = float(deviations.std(ddof=1))
        skewness = scale * float(np.mean((deviations / (deviation or 1)) ** 3))
        # The Cornish-Fisher term only widens, because a short trace understates its skewness.
        shift = skewness * (2 * self._quantile**2 + 1) / 6
        lower = value + scale * deviation * (min(shift, 0) - self._quantile)
        upper = value + scale * deviation * (max(shift, 0) + self._quantile)
        return Estimate(value, max(lower, minimum), min(upper, maximum))

    def _compute_variance_factor(self, jackknife_values: Float64s) -> float:
        """Return the true variance over the bootstrap's, for an AR(1) fit to the segments.

        A plain block bootstrap is too narrow, because it loses the correlation between blocks.
        """
        deviations = jackknife_values - jackknife_values.mean()
        correlation = deviations[1:] @ deviations[:-1] / (deviations @ deviations or 1.0)
        correlation += (1 + 3 * correlation) / self._count  # the bias of that estimator
        minimum = _MIN_AUTOCORRELATION if self._count >= _MIN_NARROWING_SEGMENTS else 0
        by_lag = np.clip(correlation, minimum, _MAX_AUTOCORRELATION) ** np.arange(self._count)
        return float(by_lag @ self._true_lag_weights / (by_lag @ self._resampled_lag_weights))


def _compute_t_quantile(degrees_of_freedom: float, level: float) -> float:
    """Return the t for which `level` of Student's distribution lies between -t and t.

    Importing SciPy for this would take longer than all the rest of a comparison's intervals.

    >>> round(_compute_t_quantile(1, 0.95), 2), round(_compute_t_quantile(10, 0.95), 3)
    (12.71, 2.228)
    """
    edges = np.linspace(0, np.pi / 2, 2001)  # of the angle whose tangent is t / sqrt(df)
    densities = np.cos((edges[1:] + edges[:-1]) / 2) ** (degrees_of_freedom - 1)
    levels = np.cumulative_sum(densities, include_initial=True) / densities.sum()
    return math.sqrt(degrees_of_freedom) * math.tan(np.interp(level, levels, edges))


def _draw_resamples(segment_count: int, rng: np.random.Generator) -> Float64s:
    """Return how often each segment occurs in each resample. Blocks wrap around the end."""
    block_length = max(round(segment_count / BLOCK_COUNT), 1)
    starts = rng.integers(segment_count, size=(RESAMPLE_COUNT, -(-segment_count // block_length)))
    blocks, offsets = np.divmod(np.arange(segment_count), block_length)
    segments = (starts[:, blocks] + offsets) % segment_count
    cells = segments + segment_count * np.arange(RESAMPLE_COUNT)[:, None]
    counts = np.bincount(cells.ravel(), minlength=cells.size)
    return counts.reshape(cells.shape).astype(np.float64)
