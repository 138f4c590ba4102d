"""An online Bayesian logistic regression from the summaries of queries to the caller's labels.

Its update is that of an extended Kalman filter, which needs no learning rate, and converges in
hundreds of labels where gradient descent takes thousands.
"""

import math
from collections.abc import Mapping

import numpy as np

from streampred.native import Float32s, Float64s, compile_inline, compile_kernel
from streampred.ranking.preview import SUMMARY_IDS

_NAMED_VARIANCES = frozendict(bias=4.0, is_new_pair=1.0, is_new_target=1.0)
_LOGIT_VARIANCE, _HIDDEN_VARIANCE = 0.1, 0.02
_DRIFT_RATE = 1e-4  # per label, the share of a weight's prior variance that is restored
_MAX_LOGIT = 30.0  # so that a probability is neither 0 nor 1

_WEIGHTS, _PRIOR_VARIANCES, _INPUTS, _GAINS, _COVARIANCE = range(5)  # the rows of a calibration


def create_calibration(weights: Mapping[str, float], input_count: int) -> Float64s:
    """Return a calibration that starts from `weights`, which are by summary id."""
    calibration = np.zeros((_COVARIANCE + input_count, input_count))
    calibration[_PRIOR_VARIANCES] = _HIDDEN_VARIANCE
    for column, name in enumerate(SUMMARY_IDS):
        calibration[_WEIGHTS, column] = weights.get(name, 0)
        calibration[_PRIOR_VARIANCES, column] = _NAMED_VARIANCES.get(name, _LOGIT_VARIANCE)
    np.fill_diagonal(calibration[_COVARIANCE:], calibration[_PRIOR_VARIANCES])
    return calibration


@compile_kernel
def compute_probability(calibration: Float64s, summaries: Float32s, first: int, last: int) -> float:
    """Return the probability for the mean of rows `first` and `last` of `summaries`."""
    logit = 0.0
    for i in range(summaries.shape[1]):
        logit += calibration[_WEIGHTS, i] * _get_input(summaries, first, last, i)
    return 1 / (1 + math.exp(-min(max(logit, -2 * _MAX_LOGIT), _MAX_LOGIT)))


@compile_kernel
def learn_label(
    calibration: Float64s, summaries: Float32s, first: int, last: int, label: bool
) -> None:
    probability, size = compute_probability(calibration, summaries, first, last), summaries.shape[1]
    inputs, gains, covariance = calibration[_INPUTS], calibration[_GAINS], calibration[_COVARIANCE:]
    for i in range(size):
        inputs[i] = _get_input(summaries, first, last, i)
    logit_variance = 0.0
    for i in range(size):
        gain = 0.0
        for j in range(size):
            gain += covariance[i, j] * inputs[j]
        gains[i] = gain
        logit_variance += gain * inputs[i]
    error, curvature = label - probability, probability * (1 - probability)
    # The curvature at a confident mistake is almost 0, so a step by it alone would overshoot.
    step = error / (1 + max(curvature, error * error / 4) * logit_variance)
    shrinkage = math.sqrt(curvature / (1 + curvature * logit_variance))
    for i in range(size):
        calibration[_WEIGHTS, i] += step * gains[i]
        gains[i] *= shrinkage
    for i in range(size):
        gain, row = gains[i], covariance[i]
        for j in range(size):
            row[j] -= gain * gains[j]
        row[i] += _DRIFT_RATE * max(calibration[_PRIOR_VARIANCES, i] - row[i], 0)


@compile_inline
def _get_input(summaries: Float32s, first: int, last: int, column: int) -> float:
    return float(0.5 * (summaries[first, column] + summaries[last, column]))
