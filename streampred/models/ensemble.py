"""Combines a forecast total with two other estimates of it, weighted by their past accuracy."""

import math
from collections.abc import Sequence

import numpy as np

from streampred.data import Total
from streampred.event_time import LEAD_CLASS_COUNT
from streampred.native import Float64s, compile_kernel

# The members are convex combinations of the forecast's median and the two estimates.
_MEMBERS = np.array([(a, b, 4 - a - b) for a in range(5) for b in range(5 - a)]) / 4
MEMBER_COUNT = _WINDOW_SUM = len(_MEMBERS)
_INVERSE_TEMPERATURE = 25  # a member with 1/25 more error than the best gets 1/e of its weight
_ERROR_DECAY = 0.995  # per nonempty window


class Ensemble:
    """`prior_member` is the combination that is preferred until errors are known."""

    def __init__(self, prior_member: tuple[float, float, float]) -> None:
        self._prior_errors = 2 * np.abs(_MEMBERS - prior_member).sum(axis=1)  # in mean errors
        # By lead class: each member's decayed absolute error, then the nonempty windows.
        self.sums = np.zeros((LEAD_CLASS_COUNT, _WINDOW_SUM + 1))

    def move_total(
        self, lead_class: int, total: Sequence[float], estimates: Sequence[float], members: Float64s
    ) -> Total:
        """Move `total`, the fields of a `Total`, to the weighted mean of the members.

        Writes them to `members`, for `learn_total`.
        """
        sums = self.sums[lead_class]
        return Total._make(_move_total(sums, self._prior_errors, members, *estimates, *total))

    def learn_total(self, lead_class: int, members: Float64s, link_count: int) -> None:
        _update_sums(self.sums[lead_class], members, float(link_count))


@compile_kernel
def _move_total(
    sums: Float64s,
    prior_errors: Float64s,
    members: Float64s,
    first_estimate: float,
    second_estimate: float,
    median: float,
    low: float,
    high: float,
    mean: float,
    chance: float,
) -> tuple[float, float, float, float, float]:
    min_error, total_sum, weight_sum = sums[0], 0.0, 0.0
    for i in range(MEMBER_COUNT):
        min_error = min(min_error, sums[i])
    for i in range(MEMBER_COUNT):
        a, b, c = _MEMBERS[i, 0], _MEMBERS[i, 1], _MEMBERS[i, 2]
        members[i] = a * median + b * first_estimate + c * second_estimate if median else 0.0
        regret = (sums[i] - min_error) / (min_error + 1) + prior_errors[i] / (sums[_WINDOW_SUM] + 1)
        weight = math.exp(-_INVERSE_TEMPERATURE * regret)
        total_sum, weight_sum = total_sum + weight * members[i], weight_sum + weight
    link_count = np.rint(total_sum / weight_sum)
    # An increase is added, since the scale is huge if the median is near 0.
    scale, increase = (link_count + 1) / (median + 1), max(link_count - median, 0.0)
    return (
        link_count,
        min(np.rint(low * scale), link_count),
        max(np.rint(high * min(scale, 1.0) + increase), link_count),
        mean * min(scale, 1.0) + increase * chance,
        chance,
    )


@compile_kernel
def _update_sums(sums: Float64s, members: Float64s, link_count: float) -> None:
    decay = _ERROR_DECAY if link_count else 1.0
    for i in range(MEMBER_COUNT):
        sums[i] = decay * sums[i] + abs(members[i] - link_count)
    sums[_WINDOW_SUM] = decay * sums[_WINDOW_SUM] + (link_count > 0)
