"""The hurdle distribution of a count, parameterised by one row of network outputs.

Output `LOGIT` is the log odds that the count is positive. A positive count is the ceiling of a
continuous variable whose logarithm follows a mixture of three logistic distributions. The mixture's
mean is poorly determined, so output `LOG_MEAN` estimates `log(mean positive count - 1)` directly.
"""

import math

import numpy as np

from streampred.native import Float32s, Float64s, compile_inline, compile_kernel

_COMPONENT_COUNT = 3
# Output columns. Each of the last three is the first of one column per mixture component.
LOGIT, LOG_MEAN, _LOCATIONS, _MIXTURE_LOGITS, _SCALE_LOGITS = 0, 1, 2, 5, 8
OUTPUT_COUNT = _SCALE_LOGITS + _COMPONENT_COUNT
LOG_COUNT_COLUMNS = (LOG_MEAN, *range(_LOCATIONS, _MIXTURE_LOGITS))

_MIN_SCALE, _MAX_LOG_MEAN, _MAX_QUANTILE = 0.015, 25.0, 2**40
_MAX_GRADIENT, _MAX_COUNT_RATIO = 4.0, 20.0  # clipping bounds, which limit the effect of outliers

type _Components = tuple[float, float, float]


def compute_link_probability(outputs: Float32s) -> Float64s:
    """Return `P(count > 0)` for each row."""
    probabilities = np.empty(len(outputs))
    _compute_probabilities(outputs, probabilities)
    return probabilities


def compute_expected(outputs: Float32s, probabilities: Float64s) -> tuple[Float64s, float]:
    """Return the mean count of each row, and their sum. `probabilities` is `P(count > 0)`."""
    expected = np.empty(len(outputs))
    return expected, _compute_expected(outputs, probabilities, expected)


@compile_kernel
def shift_log_counts(outputs: Float32s, shift: float) -> None:
    """Multiply the positive counts of every row by about `exp(shift)`, in place."""
    for i in range(len(outputs)):
        for column in LOG_COUNT_COLUMNS:
            outputs[i, column] += np.float32(shift)


def compute_conditional_tail(outputs: Float32s, min_count: int) -> Float64s:
    """Return `P(count >= min_count | count > 0)` for each row. `min_count` must be at least 2."""
    probabilities = np.empty(len(outputs))
    _compute_tails(outputs, math.log(min_count - 1), probabilities)
    return probabilities


def compute_upper_quantile(
    outputs: Float32s, probabilities: Float64s, threshold: float
) -> Float64s:
    """Return for each row the largest `n` for which `P(count >= n)` exceeds `threshold`.

    `probabilities` is used as `P(count > 0)`, in place of the `LOGIT` column.
    """
    quantiles = np.empty(len(outputs))
    _compute_quantiles(outputs, probabilities, threshold, quantiles)
    return quantiles


@compile_inline
def _compute_sigmoid(value: float) -> float:
    return 1 / (1 + math.exp(-value))


@compile_inline
def _decode_mixture(row: Float32s) -> tuple[_Components, _Components]:
    """Return the weights and the scales of the mixture components."""
    max_logit = max(row[_MIXTURE_LOGITS], row[_MIXTURE_LOGITS + 1], row[_MIXTURE_LOGITS + 2])
    a, b, c = (
        math.exp(row[_MIXTURE_LOGITS] - max_logit),
        math.exp(row[_MIXTURE_LOGITS + 1] - max_logit),
        math.exp(row[_MIXTURE_LOGITS + 2] - max_logit),
    )
    scales = (
        _MIN_SCALE + _compute_sigmoid(row[_SCALE_LOGITS]),
        _MIN_SCALE + _compute_sigmoid(row[_SCALE_LOGITS + 1]),
        _MIN_SCALE + _compute_sigmoid(row[_SCALE_LOGITS + 2]),
    )
    return (a / (a + b + c), b / (a + b + c), c / (a + b + c)), scales


@compile_inline
def _compute_tail(
    row: Float32s, mixture: tuple[_Components, _Components], log_value: float
) -> float:
    """Return the probability that the logarithm of the continuous variable exceeds `log_value`."""
    (weights, scales), tail = mixture, 0.0
    for k in range(_COMPONENT_COUNT):
        tail += weights[k] * _compute_sigmoid((row[_LOCATIONS + k] - log_value) / scales[k])
    return tail


@compile_inline
def _estimate_quantile(row: Float32s, mixture: tuple[_Components, _Components], tail: float) -> int:
    """Return the weighted geometric mean of the components' quantiles, rounded up."""
    (weights, scales), log_odds, log_value = mixture, math.log(1 / tail - 1), 0.0
    for k in range(_COMPONENT_COUNT):
        log_value += weights[k] * (row[_LOCATIONS + k] + scales[k] * log_odds)
    return 1 + int(math.exp(min(log_value, _MAX_LOG_MEAN))) if log_value > 0 else 1


@compile_kernel
def _compute_tails(outputs: Float32s, log_value: float, tails: Float64s) -> None:
    for i in range(len(outputs)):
        tails[i] = _compute_tail(outputs[i], _decode_mixture(outputs[i]), log_value)


@compile_inline
def compute_row_probability(row: Float32s) -> float:
    """Return `P(count > 0)`."""
    return float(1 / (1.0 + np.exp(min(-row[LOGIT], np.float32(40)))))


@compile_inline
def compute_row_quantile(row: Float32s, probability: float, threshold: float) -> int:
    """Return the largest `n` for which `P(count >= n)` exceeds `threshold`."""
    if not probability > threshold:
        return 0
    mixture, threshold = _decode_mixture(row), threshold / probability
    low, high = 0, _MAX_QUANTILE  # tail(low) > threshold >= tail(high)
    count = _estimate_quantile(row, mixture, threshold)
    step = 1 + count // 16
    while high - low > 1:  # an exponential search from the estimate, and then a binary one
        if _compute_tail(row, mixture, math.log(count)) > threshold:
            low, count = count, count + step
        else:
            high, count = count, count - step
        step = min(2 * step, _MAX_QUANTILE)
        if not low < count < high:
            count = (low + high) // 2
    return high


@compile_kernel
def _compute_probabilities(outputs: Float32s, probabilities: Float64s) -> None:
    for i in range(len(outputs)):
        probabilities[i] = compute_row_probability(outputs[i])


@compile_kernel
def _compute_expected(outputs: Float32s, probabilities: Float64s, expected: Float64s) -> float:
    total = 0.0
    for i in range(len(outputs)):
        excess = np.exp(min(outputs[i, LOG_MEAN], np.float32(_MAX_LOG_MEAN)))
        expected[i] = probabilities[i] * (1.0 + excess)
        total += expected[i]
    return total


@compile_kernel
def _compute_quantiles(
    outputs: Float32s, probabilities: Float64s, threshold: float, quantiles: Float64s
) -> None:
    for i in range(len(outputs)):
        quantiles[i] = compute_row_quantile(outputs[i], probabilities[i], threshold)


@compile_kernel
def compute_loss_gradients(
    outputs: Float32s, counts: Float32s, sample_weights: Float32s, gradients: Float32s
) -> float:
    """Return the weighted negative log likelihood of `counts`, and write its clipped gradients.

    `gradients` must be zero on entry. The likelihood does not depend on `LOG_MEAN`; that column
    gets a gradient whose expectation is zero at the true mean.
    """
    loss = 0.0
    for i in range(len(outputs)):
        row, gradient = outputs[i], gradients[i]
        count, weight = np.float64(counts[i]), sample_weights[i]
        probability = _compute_sigmoid(np.float64(row[LOGIT]))
        gradient[LOGIT] = weight * (probability - (count > 0))
        loss -= weight * math.log(max(probability if count else 1 - probability, 1e-12))
        if not count:
            continue
        excess = math.exp(min(row[LOG_MEAN], _MAX_LOG_MEAN))
        count_ratio = min(count / (1 + excess), _MAX_COUNT_RATIO)
        gradient[LOG_MEAN] = weight * 0.3 * (1 - count_ratio) * (excess + 0.1) / (1 + excess)

        (mixture_weights, scales), likelihood = _decode_mixture(row), 1e-300
        log_lower, log_upper = math.log(max(count - 1, 1e-30)), math.log(count)
        for k in range(_COMPONENT_COUNT):
            # Clamping the standardised distances keeps the gradients from underflowing to zero.
            z_upper = min(max((row[_LOCATIONS + k] - log_upper) / scales[k], -30.0), 29.0)
            z_width = min((log_upper - log_lower) / scales[k], 60.0 - z_upper)
            z_lower, odds, growth = z_upper + z_width, math.exp(z_upper), math.expm1(z_width)
            cdf_lower, cdf_upper = 1 / (1 + odds * (1 + growth)), 1 / (1 + odds)
            tail_upper = odds * cdf_upper
            mass = mixture_weights[k] * tail_upper * cdf_lower * growth
            likelihood += mass
            scale_gradient = (
                z_lower * cdf_lower - z_upper * tail_upper + z_width / growth
            ) / scales[k]
            scale_sigmoid = scales[k] - _MIN_SCALE
            gradient[_MIXTURE_LOGITS + k] = mass
            gradient[_LOCATIONS + k] = (tail_upper - cdf_lower) / scales[k]
            gradient[_SCALE_LOGITS + k] = scale_gradient * scale_sigmoid * (1 - scale_sigmoid)
        loss -= weight * math.log(likelihood)
        for k in range(_COMPONENT_COUNT):
            responsibility = gradient[_MIXTURE_LOGITS + k] / likelihood
            gradient[_MIXTURE_LOGITS + k] = weight * (mixture_weights[k] - responsibility)
            for column in (_LOCATIONS + k, _SCALE_LOGITS + k):
                gradient[column] = weight * min(
                    max(responsibility * gradient[column], -_MAX_GRADIENT), _MAX_GRADIENT
                )
    return loss
