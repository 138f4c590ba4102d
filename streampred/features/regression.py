"""Online least squares that corrects a pair's seasonal profile. Its forecast is a feature.

A network that works in logarithms is imprecise for counts in the hundreds, which this is not.
"""

from collections import defaultdict
from functools import partial

import numpy as np

from streampred.data import State
from streampred.event_time import LEAD_CLASS_COUNT
from streampred.native import Float32s, Float64s, compile_inline, compile_kernel, multiply_matrices

# Each input is a correction to the profile's mean, M, with its initial coefficient and the factor
# by which that changes from one lead class to the next.
_INPUTS = np.array(
    [
        (0.0, 1.0),  # M itself
        # The adjacent windows' mean, the latest day and the weekly mean, each less M.
        *((0.05, 1.0), (0.0, 1.0), (0.15, 1.0)),
        *((0.4, 1.0), (0.0, 1.0), (0.0, 1.0)),  # the same again, fading as M grows
        (0.2, 1.0),  # M scaled by the forecast total, less M
        *((0.0, 0.3), (0.0, 0.6), (0.02, 1.0)),  # the allocations by three rates, less M
        # M times the residual ratios, by decay, of the pair, its two nodes and the stream.
        *((0.1, 0.3), (0.1, 0.5), (0.3, 0.8)),
        *((0.1, 0.3), (0.1, 0.5), (0.1, 0.8)) * 2,
        *((0.0, 0.3), (0.0, 0.5), (0.0, 0.8)),
    ]
)
INPUT_COUNT = len(_INPUTS)
SHAPE_INPUTS, FADING_INPUTS, TOTAL_INPUT, ALLOCATION_INPUTS, RESIDUAL_INPUTS = 1, 4, 7, 8, 11

_DECAY = 0.997  # per window that is learned from
_PRIOR_PRECISION = 100.0  # of each coefficient
# The pairs of one window have correlated errors, so the prior also counts as this many windows.
_PRIOR_WINDOWS = 2.0
_PRIOR_ERROR, _ERROR_GROWTH = 0.7, 1.03  # the growth is from one lead class to the next
_MIN_CERTAIN_LINKS = 20
_MOMENTS_SHAPE = INPUT_COUNT + 1, INPUT_COUNT + 1
_MAX_ROWS = 16_384  # per window
_ERROR_SUM, _LINK_SUM, _WINDOW_SUM = range(3)


class ProfileRegression:
    """Has one set of coefficients per lead class. A class without data follows the one before."""

    def __init__(self) -> None:
        # By lead class: the decayed products of the inputs and the target, and three sums.
        self._moments: dict[int, Float64s] = defaultdict(partial(np.zeros, _MOMENTS_SHAPE))
        self._sums = np.zeros((LEAD_CLASS_COUNT, 3))
        lead_classes = np.arange(LEAD_CLASS_COUNT)
        coefficients = _INPUTS[:, 0] * _INPUTS[:, 1] ** lead_classes[:, None]
        self.coefficients = coefficients.astype(np.float32)
        self.errors = _PRIOR_ERROR * _ERROR_GROWTH**lead_classes  # absolute, per link

    def learn_counts(self, lead_class: int, inputs: Float32s, link_counts: Float32s) -> None:
        """Learn from one window. Both arrays have a row per pair."""
        stride = 1 + len(inputs) // _MAX_ROWS
        # The spare row is the padding that `multiply_matrices` requires.
        rows = np.empty((len(inputs) // stride + 2, INPUT_COUNT + 1), np.float32)
        products, system = np.empty(_MOMENTS_SHAPE, np.float32), np.empty(_MOMENTS_SHAPE)
        state = self._moments[lead_class], self._sums, self.coefficients, self.errors
        _learn_window(lead_class, inputs, link_counts, stride, rows, products, system, *state)

    def expects_links(self, lead_class: int, inputs: Float32s) -> bool:
        """Return whether the profiles are reliable, and make an empty window very unlikely."""
        is_reliable = self.errors[lead_class] < _PRIOR_ERROR
        return bool(is_reliable and inputs[:, 0].sum() > _MIN_CERTAIN_LINKS)

    def export_state(self) -> State:
        classes = np.flatnonzero(self._sums[:, _WINDOW_SUM])
        moments = np.array([self._moments[index] for index in classes.tolist()])
        return {
            "classes": classes,
            "moments": moments.reshape(-1, *_MOMENTS_SHAPE),
            "sums": self._sums[classes],
            "coefficients": self.coefficients.copy(),
            "errors": self.errors.copy(),
        }

    def import_state(self, state: State) -> None:
        classes = state["classes"]
        self._moments.update(zip(classes.tolist(), state["moments"].copy(), strict=True))
        self._sums[classes] = state["sums"]
        self.coefficients[:], self.errors[:] = state["coefficients"], state["errors"]


@compile_kernel
def _learn_window(
    lead_class: int,
    inputs: Float32s,
    link_counts: Float32s,
    stride: int,
    rows: Float32s,
    products: Float32s,
    system: Float64s,
    moments: Float64s,
    class_sums: Float64s,
    coefficients: Float32s,
    errors: Float64s,
) -> None:
    """Add a window, and solve for the coefficients. `rows`, `products` and `system` are scratch."""
    sums, solution = class_sums[lead_class], coefficients[lead_class]
    if not _add_window(inputs, link_counts, stride, rows, products, solution, moments, sums):
        return
    prior_share = _PRIOR_WINDOWS / (sums[_WINDOW_SUM] ** 2 / 10 + 1)
    for i in range(INPUT_COUNT):
        for j in range(INPUT_COUNT + 1):
            system[i, j] = moments[i, j]
        prior = coefficients[lead_class - 1, i] * _INPUTS[i, 1] if lead_class else _INPUTS[i, 0]
        precision = _PRIOR_PRECISION + prior_share * moments[i, i]
        system[i, i] += precision
        system[i, INPUT_COUNT] += precision * prior
    _solve_system(system)
    for i in range(INPUT_COUNT):
        solution[i] = system[i, INPUT_COUNT]
    errors[lead_class] = (sums[_ERROR_SUM] + 5 * _PRIOR_ERROR) / (sums[_LINK_SUM] + 5)
    for index in range(lead_class + 1, LEAD_CLASS_COUNT):
        if class_sums[index, _WINDOW_SUM]:
            break
        for i in range(INPUT_COUNT):
            coefficients[index, i] = coefficients[index - 1, i] * _INPUTS[i, 1]
        errors[index] = errors[index - 1] * _ERROR_GROWTH


@compile_inline
def _solve_system(system: Float64s) -> None:
    """Replace the last column, the right-hand side, with the solution by Gaussian elimination.

    The matrix is positive definite, so it needs no pivoting. `np.linalg.solve` allocates.
    """
    for i in range(INPUT_COUNT):
        for j in range(i + 1, INPUT_COUNT):
            factor = system[j, i] / system[i, i]
            for k in range(INPUT_COUNT + 1):
                system[j, k] -= factor * system[i, k]
    for i in range(INPUT_COUNT - 1, -1, -1):
        for j in range(i + 1, INPUT_COUNT):
            system[i, INPUT_COUNT] -= system[i, j] * system[j, INPUT_COUNT]
        system[i, INPUT_COUNT] /= system[i, i]


@compile_inline
def _add_window(
    inputs: Float32s,
    link_counts: Float32s,
    stride: int,
    rows: Float32s,
    products: Float32s,
    coefficients: Float32s,
    moments: Float64s,
    sums: Float64s,
) -> bool:
    """Add every `stride`-th pair that has a profile, and return whether there were any.

    The window is weighted by its inverse error variance, so an unusual one has little effect.
    """
    squared_error = absolute_error = link_sum = 0.0
    row_count = 0
    for i in range(0, len(inputs), stride):
        if inputs[i, 0] <= 0:
            continue
        scale, row = 1 / np.sqrt(np.sqrt(np.float32(1) + inputs[i, 0])), rows[row_count]
        error = link_counts[i] - inputs[i, 0]
        row[INPUT_COUNT] = scale * error
        for j in range(INPUT_COUNT):
            row[j] = scale * inputs[i, j]
            error -= coefficients[j] * inputs[i, j]
        squared_error, row_count = squared_error + (scale * error) ** 2, row_count + 1
        absolute_error, link_sum = absolute_error + abs(error), link_sum + link_counts[i]
    if not row_count:
        return False
    multiply_matrices(rows[:row_count].T, rows[:row_count], products)
    precision = (row_count + 5) / (squared_error + 5)
    for j in range(INPUT_COUNT + 1):
        for k in range(INPUT_COUNT + 1):
            moments[j, k] = _DECAY * moments[j, k] + precision * products[j, k]
    sums[_ERROR_SUM] = 0.98 * sums[_ERROR_SUM] + absolute_error
    sums[_LINK_SUM] = 0.98 * sums[_LINK_SUM] + link_sum
    sums[_WINDOW_SUM] = _DECAY * sums[_WINDOW_SUM] + 1
    return True
