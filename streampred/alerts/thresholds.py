"""The thresholds that turn a requested rate of alerts into a score for each kind of evidence."""

import math
from enum import IntEnum

import numpy as np

from streampred.alerts.counting import MIN_NOVELTY_SCORE
from streampred.alerts.incidents import IncidentLog
from streampred.alerts.levels import MIN_BURST_SCORE
from streampred.data import State
from streampred.native import Float64s
from streampred.times import DAY_US, WEEK_US


class Evidence(IntEnum):
    """The scores of two kinds of evidence are not comparable, so each has its own threshold."""

    PAIR_LINKS = 0
    NODE_LINKS = 1
    PARTNERS = 2
    NEW_PARTNERS = 3
    NEW_PAIR = 4
    OVERDUE = 5
    ABSENT = 6
    OUTAGE = 7


# By `Evidence`: the share of the rate, and the score below which nothing is surprising.
_RATE_SHARES = (0.3, 0.1, 0.05, 0.15, 0.05, 0.15, 0.15, 0.05)
_MIN_SCORES = (*[MIN_BURST_SCORE] * 4, MIN_NOVELTY_SCORE, 1.0, math.log(30), 7.0)
# Scores are forgotten with two time constants, given as the alerts requested in that time and as
# a bound in microseconds. The short one follows a rise in scores, and allows a higher rate.
_LONG_ALERT_COUNT, _SHORT_ALERT_COUNT, _MAX_ALERT_COUNT = 70, 15, 2000
_SHORT_RATE_FACTOR = 1.5
_MAX_SAVED_DAYS = 3  # of unused incidents


class Thresholds:
    """Each threshold is the score that recent windows exceeded at its share of the rate.

    While there have been more incidents than the rate allows, all thresholds are higher still.
    Time passes only in `advance_time`, so that a long idle period does not count as a quiet one.
    """

    def __init__(self, incidents: IncidentLog, interval_us: float, day_us: int) -> None:
        """`interval_us` is the requested mean time between two incidents."""
        self._incidents, self._interval_us, self._elapsed_us = incidents, interval_us, 0
        self._daily_count, self._allowed_count = day_us / interval_us, 1.0  # the latter in all
        long_us = min(max(WEEK_US, _LONG_ALERT_COUNT * interval_us), _MAX_ALERT_COUNT * interval_us)
        short_us = min(max(DAY_US, _SHORT_ALERT_COUNT * interval_us), long_us)
        self._time_scales = (long_us, 1.0), (short_us, _SHORT_RATE_FACTOR)
        # By `Evidence`: rows of a score and its time, in descending order of score.
        self._samples = [np.empty((0, 2)) for _ in Evidence]

    def advance_time(self, elapsed_us: int) -> None:
        self._elapsed_us += elapsed_us
        max_count = self._incidents.opened_count + 1 + _MAX_SAVED_DAYS * self._daily_count
        self._allowed_count = min(self._allowed_count + elapsed_us / self._interval_us, max_count)

    def record_scores(self, evidence: Evidence, scores: Float64s) -> None:
        if not len(scores := scores[scores >= _MIN_SCORES[evidence]]):
            return
        samples, long_us = self._samples[evidence], self._time_scales[0][0]
        samples = samples[samples[:, 1] > self._elapsed_us - 4 * long_us]
        samples = np.vstack([samples, np.column_stack([scores, [self._elapsed_us] * len(scores)])])
        max_count = 16 * math.ceil(long_us / self._interval_us * _RATE_SHARES[evidence])
        self._samples[evidence] = samples[np.argsort(-samples[:, 0], kind="stable")[:max_count]]

    def compute_threshold(self, evidence: Evidence) -> float:
        (scores, times_us), threshold = self._samples[evidence].T, _MIN_SCORES[evidence]
        for time_constant_us, factor in self._time_scales if len(scores) else ():
            weights = np.cumsum(np.exp((times_us - self._elapsed_us) / time_constant_us))
            duration_us = -time_constant_us * math.expm1(-self._elapsed_us / time_constant_us)
            allowed_count = factor * _RATE_SHARES[evidence] * duration_us / self._interval_us
            if (index := weights.searchsorted(allowed_count)) < len(scores):
                # If even the highest score was too frequent, extrapolate along an exponential tail.
                margin = 1e-9 if index else math.log(weights[0] / allowed_count) + 1e-9
                threshold = max(threshold, scores[index] + margin)
        excess_count = max(self._incidents.opened_count + 1 - self._allowed_count, 0)
        return float(threshold) * (1 + 2 * excess_count / max(self._daily_count, 1))

    def export_state(self) -> State:
        return {
            "elapsed_us": self._elapsed_us,
            "allowed_count": self._allowed_count,
            "samples": list(self._samples),
        }

    def import_state(self, state: State) -> None:
        self._elapsed_us, self._samples = state["elapsed_us"], list(state["samples"])
        self._allowed_count = state["allowed_count"]
