"""Moves the network's expected counts towards the profile regression's, as far as that helps."""

import math

import numpy as np

from streampred.event_time import LEAD_CLASS_COUNT
from streampred.features import schema
from streampred.features.quantization import STEPS_PER_UNIT, Features
from streampred.native import Float32s, Float64s, compile_kernel

_DECAY = 0.99  # per window that is learned from
_PRIOR_WEIGHT = 3.0  # of the previous lead class's share, in mean windows
_COVARIANCE, _VARIANCE, _WINDOW_SUM = range(3)


class Blend:
    """Keeps, by lead class, the regression's share that minimises the squared error."""

    def __init__(self) -> None:
        self.sums = np.zeros((LEAD_CLASS_COUNT, 3))

    def adjust_expected(
        self, features: Features, lead_class: int, probability: Float64s, expected: Float64s
    ) -> tuple[Float32s, float]:
        """Change `expected` in place. `features` is the block of one period.

        Returns the differences between the two forecasts, and the share of them that was added.
        """
        share, differences = 0.0, np.zeros(len(expected), np.float32)
        for covariance, variance, window_sum in self.sums[: lead_class + 1].tolist():
            if variance:
                estimate = min(max(covariance / variance, 0), 1)
                share += (estimate - share) * window_sum / (window_sum + _PRIOR_WEIGHT)
        _adjust_expected(features, share, probability, expected, differences)
        return differences, share

    def learn_counts(
        self, lead_class: int, differences: Float32s, share: float, errors: Float64s
    ) -> None:
        """`errors` are the link counts less the `expected` that `share` gave."""
        _update_sums(differences, share, errors, self.sums[lead_class])


@compile_kernel
def _adjust_expected(
    features: Features,
    share: float,
    probability: Float64s,
    expected: Float64s,
    differences: Float32s,
) -> None:
    for i in range(len(expected)):
        if probability[i] > 0.5:  # the regression is only trusted for pairs that are likely to link
            forecast = max(math.exp(features[i, schema.PROFILE] / STEPS_PER_UNIT), probability[i])
            differences[i] = difference = (forecast - expected[i]) * (2 * probability[i] - 1)
            expected[i] += share * difference


@compile_kernel
def _update_sums(differences: Float32s, share: float, errors: Float64s, sums: Float64s) -> None:
    covariance = variance = squared_error = 0.0
    for i in range(len(errors)):
        covariance += differences[i] * (errors[i] + share * differences[i])
        variance, squared_error = variance + differences[i] ** 2, squared_error + errors[i] ** 2
    if variance:
        weight = 1 / math.sqrt(squared_error + variance)  # limits the effect of an unusual window
        sums[_COVARIANCE] = _DECAY * sums[_COVARIANCE] + weight * covariance
        sums[_VARIANCE] = _DECAY * sums[_VARIANCE] + weight * variance
        sums[_WINDOW_SUM] = _DECAY * sums[_WINDOW_SUM] + 1
