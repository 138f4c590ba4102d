"""A negative binomial distribution for the link counts of cells, its fit and its intervals."""

from typing import NamedTuple

import numpy as np
lazy from scipy import special

from streampred.native import Float64s, Int64s

_FIT_STEPS = 12
_PRIOR_PRECISION = 0.5  # of each log weight
_KNOTS = np.r_[0, 0.01, 0.025, 0.05, np.linspace(0.1, 0.9, 9), 0.95, 0.975, 0.99, 1]
_PRIOR_CELLS = 60.0  # the weight of the assumption that the distribution needs no calibration
_MIN_WIDE_LEVEL = 0.75  # from this level on, the upper bound is at least the rounded-down mean
_MAX_LOWER_TAIL = 1.5  # relative to half of 1 - level


class CountModel(NamedTuple):
    """A count's variance is its mean plus `exp(log_weights) @ terms`.

    Calibration maps the negative binomial's cumulative probabilities `_KNOTS` to `frequencies`,
    and interpolates between them. That corrects a bias or a wrong shape, for every level at once.
    """

    log_weights: Float64s
    frequencies: Float64s = _KNOTS

    def fit_counts(
        self, means: Float64s, terms: Float64s, counts: Float64s, sample_weights: Float64s
    ) -> CountModel:
        """Return the most probable model for the observed `counts`, with this one as the prior."""
        log_weights = self.log_weights
        for _ in range(_FIT_STEPS):  # Gauss-Newton steps on the log of the excess variance
            parts = np.exp(log_weights)[:, None] * terms
            excess = parts.sum(axis=0)
            sizes = means**2 / excess
            scores = -sizes * (
                special.digamma(counts + sizes)
                - special.digamma(sizes)
                - np.log1p(means / sizes)
                + (means - counts) / (means + sizes)
            )
            jacobian = parts / excess
            information = sample_weights * 0.6 * (excess / (means + excess)) ** 2
            gradient = jacobian @ (sample_weights * np.minimum(scores, 4))
            gradient -= _PRIOR_PRECISION * (log_weights - self.log_weights)
            hessian = jacobian * information @ jacobian.T + np.diag(
                np.full(len(terms), _PRIOR_PRECISION + 1)
            )
            step = np.linalg.solve(hessian, gradient)
            log_weights = log_weights + step / max(np.abs(step).max(), 1)
        excess = np.exp(log_weights) @ terms
        below, through = (_compute_cdf(counts - offset, means, excess) for offset in (1, 0))
        # The mean of the randomised probability integral transform, which is uniform if exact.
        shares = np.clip((_KNOTS[1:-1, None] - below) / np.maximum(through - below, 1e-12), 0, 1)
        frequencies = shares @ sample_weights + _PRIOR_CELLS * self.frequencies[1:-1]
        return CountModel(
            log_weights, np.r_[0, frequencies / (sample_weights.sum() + _PRIOR_CELLS), 1]
        )

    def compute_bounds(
        self, means: Float64s, terms: Float64s, level: float
    ) -> tuple[Int64s, Int64s]:
        """Return the integer bounds whose coverage is closest to `level`.

        Central quantiles would cover too much when counts are small. So the lower bound is that
        whose tail is closest to half of `1 - level`, and the upper bound makes up the difference.
        """
        excess, tail = np.exp(self.log_weights) @ terms, (1 - level) / 2
        lower, below, through = self._find_quantiles(np.full(len(means), tail), means, excess)
        is_raised = (through - tail < tail - below) & (through <= _MAX_LOWER_TAIL * tail)
        lower, targets = lower + is_raised, level + np.where(is_raised, through, below)
        upper, below, through = self._find_quantiles(targets, means, excess)
        upper = np.maximum(upper - (targets - below < through - targets), lower)
        if level >= _MIN_WIDE_LEVEL:  # with a large variance, the distribution has too many zeros
            upper = np.maximum(upper, means.astype(np.int64))
        return lower, upper

    def _find_quantiles(
        self, probabilities: Float64s, means: Float64s, excess: Float64s
    ) -> tuple[Int64s, Float64s, Float64s]:
        """Return each calibrated quantile n, with P(count < n) and P(count <= n)."""
        targets = np.minimum(np.interp(probabilities, self.frequencies, _KNOTS), 1 - 1e-9)
        # Bisection. Cantelli's inequality bounds the quantile.
        high = (means + np.sqrt((means + excess) * targets / (1 - targets))).astype(np.int64)
        low, below = np.full(len(means), -1), np.zeros(len(means))
        rows = np.flatnonzero(high > 0)
        while len(rows := rows[high[rows] - low[rows] > 1]):
            middle = (low[rows] + high[rows]) // 2
            cdf = _compute_cdf(middle, means[rows], excess[rows])
            is_low = cdf < targets[rows]
            high[rows[~is_low]] = middle[~is_low]
            low[rows[is_low]], below[rows[is_low]] = middle[is_low], cdf[is_low]
        through = _compute_cdf(high, means, excess)
        below, through = np.interp([below, through], _KNOTS, self.frequencies)
        return high, below, through


def _compute_cdf(counts: Int64s | Float64s, means: Float64s, excess: Float64s) -> Float64s:
    """Return the negative binomial's probability of at most `counts`, which may be -1."""
    cdf = special.betainc(means**2 / excess, np.maximum(counts, 0) + 1, means / (means + excess))
    return np.where(counts < 0, 0.0, cdf)
