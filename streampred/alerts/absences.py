"""Scores the subjects that were due in a window and had no link in it."""

import math
from typing import NamedTuple

import numpy as np

from streampred.alerts.arrivals import is_periodic
from streampred.alerts.counting import MIN_DUE_PROBABILITY, NO_SLOT, Window
from streampred.alerts.seasons import Seasons
from streampred.alerts.subjects import PARTNERS, STREAM_KEYS, SubjectTable
from streampred.event_time import MAX_TIME_US, MIN_TIME_US
from streampred.native import Float64s, Int64s, Mask, Records
from streampred.times import DAY_US, HOUR_US, WEEK_US

_MIN_DUE_COUNT, _MIN_FIRST_DAY_COUNT = 3, 700  # of `due_count`
_MIN_POISSON_MISSES = 8
_MAX_CONFIDENCE_RATIO = 2.5  # a model's probabilities stop short of 1, even for a heartbeat
_MAX_PRECISION = 100  # the period, divided by the jitter
_MAX_OUTAGE_SHARE = 0.02  # of the expected links


class Absences(NamedTuple):
    slots: Int64s
    scores: Float64s
    expected: Float64s  # links


NO_ABSENCES = Absences(np.empty(0, np.int64), np.empty(0), np.empty(0))


class AbsenceScorer:
    """A subject is due if the forecast and the earlier days agree, or if it is periodic."""

    def __init__(self, subjects: SubjectTable, seasons: Seasons, window_us: int) -> None:
        self._subjects, self._seasons, self._window_us = subjects, seasons, window_us
        self._periodic_slots = np.empty(0, np.int64)
        self.unobserved_until_us = MIN_TIME_US  # an earlier arrival cannot be missed

    def find_deadline(self) -> int:
        """Return the earliest time at which a periodic subject becomes overdue."""
        if not len(self._periodic_slots):
            return MAX_TIME_US
        return int(np.add(*self._predict_arrivals(self._periodic_slots)).min())

    def update_periodic(self, slots: Int64s) -> None:
        """Check whether the subjects in `slots`, and those that were periodic, are so now."""
        rows = self._subjects.rows
        slots = np.append(self._periodic_slots, slots[rows["period_count"][slots] > 1])
        is_retained = is_periodic(rows["period_us"][slots], rows["period_count"][slots])
        is_retained &= (rows["measure"][slots] < PARTNERS) & (rows["missing_serial"][slots] == 0)
        self._periodic_slots = np.unique(slots[is_retained])

    def score_overdue(self, window: Window, observed_until_us: int) -> Absences:
        """Score each periodic subject that has missed an arrival before `observed_until_us`."""
        table, seasons, slots = self._subjects.rows, self._seasons, self._periodic_slots
        if not len(slots := slots[table["count"][slots] == 0]):
            return NO_ABSENCES
        due_us, tolerances_us = self._predict_arrivals(slots)
        is_overdue = (due_us + tolerances_us < window.end_us) & (due_us < observed_until_us)
        slots, due_us = slots[is_overdue], due_us[is_overdue]
        rows = table[slots]
        periods_us, spans_us = rows["period_us"], rows["period_us"] * rows["period_count"]
        is_frequent = periods_us < 1.5 * DAY_US
        is_excused = is_frequent & seasons.is_weekly_pause(rows, due_us, periods_us // 2)
        is_special = np.array([seasons.is_special_day(time) for time in due_us.tolist()], bool)
        is_excused |= is_special & ~(is_frequent & (spans_us >= WEEK_US - 2 * DAY_US))
        table["arrival_us"][slots[is_excused]] = due_us[is_excused]
        precisions = np.minimum(periods_us / (rows["jitter_us"] + 1), _MAX_PRECISION)
        scores = np.log(spans_us / DAY_US * precisions)
        return Absences(*(part[~is_excused] for part in (slots, scores, rows["mean_count"])))

    def score_absent(self, window: Window) -> Absences:
        """Score the pairs and nodes that were forecast, by how rarely chance would miss one."""
        table = self._subjects.rows
        u, v, expected, probability = window.expectations.list_likely_subjects(MIN_DUE_PROBABILITY)
        slots = self._subjects.find_slots(u, v)
        is_absent = (slots != NO_SLOT) & (table["count"][slots] == 0)
        indices = np.flatnonzero(is_absent & (table["missing_serial"][slots] == 0))
        if not len(indices):
            return NO_ABSENCES
        slots, rows = slots[indices], table[slots[indices]]
        is_due, punctuality = self._assess_rows(rows, window)
        is_due &= (rows["due_count"] >= _MIN_DUE_COUNT) | (punctuality > 0)
        # A periodic subject is due by its period if that is a few windows, or clocks have changed.
        has_phase = (1.5 * self._window_us < rows["period_us"]) & (rows["period_us"] < DAY_US / 2)
        has_phase |= self._seasons.has_changed_offset(window.start_us)
        is_due &= ~(has_phase & is_periodic(rows["period_us"], rows["period_count"]))
        surprises = _compute_surprise(rows, expected[indices], probability[indices])
        self._record_misses(slots, np.maximum(surprises, punctuality), is_due)
        daily_count = len(u) * max(DAY_US / self._window_us, 1)
        scores = table["absence_score"][slots] - math.log(daily_count)
        return Absences(slots[is_due], scores[is_due], expected[indices][is_due])

    def score_outage(self, window: Window, expected: float) -> float:
        """Score the whole stream, from which `expected` links were due. 0 if it is not silent."""
        table, slot = self._subjects.rows, self._subjects.find_slot(*STREAM_KEYS)
        probability = window.expectations.total_probability
        if slot == NO_SLOT or table["count"][slot] > _MAX_OUTAGE_SHARE * expected:
            return 0.0
        rows = table[[slot]]
        if expected < 1 or not self._assess_rows(rows, window)[0].item():
            return 0.0
        rows["mean_count"] = np.inf  # the total varies too much through the day for that limit
        surprises = _compute_surprise(rows, np.array([expected]), np.array([probability]))
        self._record_misses(np.array([slot]), surprises, np.array([True]))
        return float(table["absence_score"][slot])

    def _record_misses(self, slots: Int64s, surprises: Float64s, is_due: Mask) -> None:
        """The forecast gives up after a miss, so a further one counts as much as the first."""
        rows = self._subjects.rows
        is_first = rows["absence_score"][slots] == 0
        rows["first_surprise"][slots[is_first]] = (surprises * is_due)[is_first]
        surprises = np.maximum(surprises, rows["first_surprise"][slots])
        # Even where a subject is not due, a miss ends its `due_count`.
        rows["absence_score"][slots] += surprises * is_due + 1e-9

    def _assess_rows(self, rows: Records, window: Window) -> tuple[Mask, Float64s]:
        """Like `Seasons.assess_rows`. On a stream's first day, only a long record can tell."""
        is_due, punctuality = self._seasons.assess_rows(rows, window.start_us)
        first_us = self._subjects.rows["first_active_us"][self._subjects.find_slot(*STREAM_KEYS)]
        if window.start_us - first_us < DAY_US + HOUR_US:
            is_due |= rows["due_count"] >= _MIN_FIRST_DAY_COUNT
        return is_due, punctuality

    def _predict_arrivals(self, slots: Int64s) -> tuple[Int64s, Int64s]:
        """Return the time of each subject's next arrival, and how late that may be."""
        rows = self._subjects.rows
        arrivals_us, periods_us = rows["arrival_us"][slots], rows["period_us"][slots]
        unobserved_us = np.maximum(self.unobserved_until_us, arrivals_us) - arrivals_us
        due_us = arrivals_us + periods_us * np.maximum(-(-unobserved_us // periods_us), 1)
        tolerances_us = 3 * rows["jitter_us"][slots] + np.minimum(
            periods_us // _MAX_PRECISION, self._window_us // 2
        )
        if self._seasons.has_changed_offset(int(due_us.min())):
            tolerances_us += HOUR_US * (periods_us > DAY_US // 2)
        return due_us, tolerances_us


def _compute_surprise(rows: Records, expected: Float64s, probability: Float64s) -> Float64s:
    """Estimate minus the logarithm of the probability of a window without a link.

    That is a Poisson count's, unless such a count would have broken the subject's record of windows
    without a miss. The forecast and the length of the record both limit it.
    """
    due_count, usual_count = rows["due_count"], rows["mean_count"]
    # An incident can inflate the forecast, so the subject's own mean limits the Poisson rate.
    rates = np.minimum(expected, usual_count - 1 / np.maximum(usual_count, 1))
    miss_counts = due_count * np.exp(-np.minimum(expected, usual_count))
    rates[(miss_counts >= _MIN_POISSON_MISSES) & (probability >= 0.9)] = np.inf
    limits = np.minimum(-_MAX_CONFIDENCE_RATIO * np.log1p(-probability), 3 * np.log(due_count + 2))
    return np.asarray(np.minimum(rates, limits))
