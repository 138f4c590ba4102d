"""The score of a count that is above its forecast, and the history that the score needs.

Counts of links vary by factors, so they are compared as levels, which are their logarithms.
"""

import math
from typing import Any

from streampred.alerts.subjects import PARTNERS
from streampred.native import Float64s, compile_inline

MIN_BURST_SCORE = 2.0
# The columns of `priors`, which has one row per measure, pooled over its subjects.
PRIOR_COLUMN_COUNT = 3
_SAMPLE_COUNT, _MEAN_LEVEL, _VARIANCE = range(PRIOR_COLUMN_COUNT)

_PRIOR_WEIGHT, _MAX_WEIGHT, _MAX_POOLED_WEIGHT = 4, 32, 2000  # in windows with a link
_INCIDENT_RATE = 0.25  # at which the mean follows an incident, so that it can be accepted
_MIN_SCALE, _MAX_SCALE = 0.25, 1.2
# Below these, a count is not far above its baseline, its recent peak, or Poisson noise.
_MIN_RATIO, _MIN_PEAK_RATIO, _MIN_POISSON_SURPRISE = 3.0, 1.5, 10.0


@compile_inline
def set_baseline(row: Any, priors: Float64s, start_us: int, end_us: int) -> None:
    """Set the window's baseline: the forecast level, but no less than the subject's usual one."""
    if row.carried_count and start_us - row.last_active_us < 1.5 * (end_us - start_us):
        row.expected = min(row.expected, math.exp(row.baseline))
        return  # a burst may straddle the boundary, and the forecast has followed its first part
    row.carried_count = 0
    prior = priors[row.measure]
    if not row.active_count:
        row.mean_level = row.peak_level = prior[_MEAN_LEVEL]
    row.baseline = row.mean_level
    if row.probability > 0 and row.expected > row.probability:
        row.baseline = max(row.baseline, math.log(row.expected / row.probability))
    if row.frozen_until_us and start_us < row.frozen_until_us:  # the model has learned the incident
        row.baseline = min(row.baseline, row.peak_level)
        row.expected = min(row.expected, math.exp(row.baseline))
    weight = min(row.active_count, _MAX_WEIGHT)
    variance = (weight * row.variance + _PRIOR_WEIGHT * prior[_VARIANCE]) / (weight + _PRIOR_WEIGHT)
    row.scale = min(max(math.sqrt(variance), _MIN_SCALE), _MAX_SCALE)


@compile_inline
def compute_burst_score(row: Any) -> float:
    """Return the level's excess over the baseline, over the mean of `scale` and 1, or 0."""
    if row.count <= _MIN_RATIO:
        return 0.0
    excess: float = math.log(row.count) - row.baseline
    if excess < math.log(_MIN_RATIO):
        return 0.0
    if row.measure < PARTNERS and math.log(row.count / _MIN_PEAK_RATIO) < row.peak_level:
        return 0.0
    if row.count * (excess - 1) + math.exp(row.baseline) < _MIN_POISSON_SURPRISE:
        return 0.0
    excess += math.log1p(row.carried_count / row.count)
    return float(2 * excess / (row.scale + 1))


@compile_inline
def learn_level(row: Any, priors: Float64s, is_incident: bool) -> None:
    """Add the count of the window that has closed to the subject's history."""
    level = math.log(row.count)
    is_suspicious = not (is_incident or row.carried_count) and compute_burst_score(row) > 0
    row.carried_count = row.count if is_suspicious else 0
    if is_incident:
        row.mean_level += _INCIDENT_RATE * (level - row.mean_level)
        return
    # Doubling the squares of the positive residuals estimates the variance of that side alone.
    square = 2 * min(max(level - row.baseline, 0.0), 4 * row.scale) ** 2
    row.variance += (square - row.variance) / min(row.active_count + 1, _MAX_WEIGHT)
    row.mean_level += (level - row.mean_level) / min(row.active_count + 2, _MAX_WEIGHT)
    row.mean_count += (row.count - row.mean_count) / min(row.active_count + 1, _PRIOR_WEIGHT)
    row.peak_level = max(level, row.peak_level - 0.01 * (row.peak_level - row.mean_level))
    prior = priors[row.measure]
    prior[_SAMPLE_COUNT] = min(prior[_SAMPLE_COUNT] + 1, _MAX_POOLED_WEIGHT)
    prior[_MEAN_LEVEL] += (level - prior[_MEAN_LEVEL]) / prior[_SAMPLE_COUNT]
    prior[_VARIANCE] += (square - prior[_VARIANCE]) / prior[_SAMPLE_COUNT]
