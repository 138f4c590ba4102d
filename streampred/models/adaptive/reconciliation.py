"""Makes a window's forecast total and its pairs' forecasts correct each other.

The pairs know what the stream's volume does not show, such as which contacts are still in progress.
The total is more robust when the recent past is unusual, as after a closure.
"""

import math

import numpy as np

from streampred.data import State, Total
from streampred.event_time import LEAD_CLASS_COUNT
from streampred.models.ensemble import MEMBER_COUNT, Ensemble
from streampred.native import Float64s

_DECAY = 0.95  # per window that is learned from
_MAX_SCALE = 4.0
_FIRST_LONG_CLASS, _LONG_LEAD_TOLERANCE = 2, 1.1


def compute_count_shift(total: Total, lead_class: int, expected_sum: float) -> float:
    """Return the log factor that brings `expected_sum` into the interval of `total`.

    At long leads the pairs know little more than the total, so their sum must be close to it.
    """
    low, high = min(total.low, total.mean), max(total.high, total.mean)
    if lead_class >= _FIRST_LONG_CLASS:
        centre = (total.median + total.mean) / 2
        low, high = centre / _LONG_LEAD_TOLERANCE, centre * _LONG_LEAD_TOLERANCE
    scale = (min(max(expected_sum, low), high) + 1) / (expected_sum + 1)
    return math.log(min(max(scale, 1 / _MAX_SCALE), _MAX_SCALE))


class Reconciliation:
    def __init__(self) -> None:
        self._ensemble = Ensemble(prior_member=(0.75, 0, 0.25))
        # By lead class, decayed sums of the medians and of `links`, whose ratio removes its bias.
        self._sums = [(0.0, 0.0)] * LEAD_CLASS_COUNT

    def adjust_total(
        self, total: Total, lead_class: int, expected_sum: float, link_sum: float
    ) -> tuple[Total, Float64s]:
        """Return `total` with a new median and interval, and the memo for `learn_total`."""
        memo, (median_sum, past_link_sum) = np.empty(2 + MEMBER_COUNT), self._sums[lead_class]
        memo[0], memo[1] = total.median, link_sum
        ratio = (median_sum + total.median + 1) / (past_link_sum + link_sum + 1)
        estimates = (
            total.median * (expected_sum + 1) / (total.mean + 1),
            max((link_sum + 1) * ratio - 1, 0.0),
        )
        median, low, high, _, _ = self._ensemble.move_total(lead_class, total, estimates, memo[2:])
        # The mean stays, because the share of unlisted links refers to it.
        return Total(median, low, high, total.mean, total.chance), memo

    def learn_total(self, lead_class: int, memo: Float64s, link_count: int) -> None:
        median_sum, link_sum = self._sums[lead_class]
        self._sums[lead_class] = (
            _DECAY * (median_sum + memo.item(0)),
            _DECAY * (link_sum + memo.item(1)),
        )
        self._ensemble.learn_total(lead_class, memo[2:], link_count)

    def export_state(self) -> State:
        return {"sums": np.array(self._sums), "ensemble": self._ensemble.sums.copy()}

    def import_state(self, state: State) -> None:
        self._sums = list(map(tuple, state["sums"].tolist()))
        self._ensemble.sums[:] = state["ensemble"]
