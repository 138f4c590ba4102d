"""River optimizers for the linear models. Import this module lazily: `river.optim` loads slowly."""

import math
from functools import partial
from typing import Any, override

import numpy as np
from river import optim

from streampred.errors import InputError
from streampred.native import Float64s, compile_kernel


class _InverseSqrtSchedule(optim.base.Scheduler):
    """A learning rate that is halved at step `halving_step` and bounded below by `min_rate`."""

    def __init__(self, initial_rate: float, min_rate: float, halving_step: float) -> None:
        self.initial_rate, self.min_rate, self.halving_step = initial_rate, min_rate, halving_step

    @override
    def get(self, t: int) -> float:
        return max(self.initial_rate / math.sqrt(1 + 3 * t / self.halving_step), self.min_rate)


class _MatrixRMSProp(optim.RMSProp):
    """Takes a step in one kernel call, because NumPy's overhead is large for so few weights."""

    @override
    def step(self, w: Any, g: Any) -> Any:
        if self.g2 is None:
            self.g2 = np.zeros_like(w)
        _apply_rms_step(w, g, self.g2, self.learning_rate, self.rho, self.eps)
        self.n_iterations += 1
        return w


@compile_kernel
def _apply_rms_step(
    weights: Float64s, gradient: Float64s, squares: Float64s, rate: float, rho: float, eps: float
) -> None:
    for index, value in np.ndenumerate(gradient):
        squares[index] = rho * squares[index] + (1 - rho) * value * value
        weights[index] -= rate / math.sqrt(squares[index] + eps) * value


create_online_optimizer = partial(_MatrixRMSProp, _InverseSqrtSchedule(0.3, 0.02, 15), rho=0.95)
create_holdout_optimizer = partial(_MatrixRMSProp, _InverseSqrtSchedule(0.2, 0.0, 30))


def check_array_support(optimizer: optim.base.Optimizer) -> None:
    try:
        optimizer.clone().step(np.ones((1, 2)), np.ones((1, 2)))
    except AttributeError, TypeError, ValueError, IndexError, NotImplementedError:
        raise InputError(
            f"optimizer {type(optimizer).__name__} does not support arrays: use River's SGD,"
            " RMSProp or Adam"
        ) from None
