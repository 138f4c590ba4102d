"""Seasonal profiles: each pair's links at the same time on earlier days of the same type.

A cycle is a day or, for longer windows, the whole number of days that covers a window.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streampred.data import Links, State
from streampred.event_time import (
    HOLIDAY,
    WORKDAY,
    DayTypes,
    LocalClock,
    Period,
    Schedule,
    get_day_type,
)
from streampred.features.count_log import FIRST_US, CountLog, LogArrays, add_period_counts
from streampred.native import (
    Float32s,
    Float64s,
    HashTable,
    Int32s,
    Int64s,
    Mask,
    Slots,
    clip_below,
    compile_bound_kernel,
    compile_inline,
    compile_kernel,
    load_vector,
    pad_rows,
    store_vector,
)
from streampred.times import DAY_US, WEEK_US

CYCLE_COUNT = 35
# Columns of a profile: the mean count on earlier days, the count on the latest of them, the mean on
# those that are whole weeks earlier, and the share of the days with a link.
MEAN, LATEST, WEEKLY_MEAN, ACTIVE_SHARE = range(4)
# Columns of a profile's summary: its effective number of days, its number of weeks, and the sum of
# `MEAN` over all pairs.
DAY_COUNT, WEEK_COUNT, PROFILE_TOTAL = range(3)
# Recent windows' sums of `MEAN` and of the actual counts. Their ratio is the residual ratio.
EXPECTED, ACTUAL = range(2)
RESIDUAL_DECAYS = (0.0, 0.6, 0.9)  # per window

_DAY_DECAY = 0.9  # per day of the same type
_SUBSTITUTE_DAY_COUNT = 0.2  # of a profile from days of another type
_MAX_RESIDUAL_WINDOWS = 64  # older windows have a negligible weight
_DECAY_POWERS = np.zeros((_MAX_RESIDUAL_WINDOWS + 1, 4), np.float32)  # by age and column of a sum
_DECAY_POWERS[:, :3] = np.array(RESIDUAL_DECAYS) ** np.arange(len(_DECAY_POWERS))[:, None]


class Lookback(NamedTuple):
    """What can be known at `time_us` about earlier cycles."""

    log: LogArrays
    days: DayTypes
    excluded_us: Int64s  # one `(start, end)` row per unobserved period
    time_us: int
    shift_us: int  # converts `time_us` to local time
    cycle_us: int


class SeasonalHistory:
    """The count log and the residual sums of the pairs in one hash table."""

    def __init__(self, schedule: Schedule) -> None:
        self._schedule, self._clock = schedule, LocalClock(schedule)
        self._cycle_us = DAY_US * -(-schedule.window_us // DAY_US)
        self.log = CountLog(schedule.window_us)
        # By `EXPECTED` or `ACTUAL`, slot and decay. The last slot is the stream's.
        self._residuals = np.zeros((2, 1, 4), np.float32)
        self._shifts_us: tuple[int, int] | None = None
        self._closed_index: int | None = None  # the latest window in the residual sums

    def add_links(self, links: Links, slots: Slots, table: HashTable) -> None:
        shifts_us = self._shifts_us or self._set_clock(int(links.t_us[0]))
        self.log.add_links(links, slots, table.capacity, *shifts_us)
        self._reserve_slots(table.capacity)

    def start_window(self, time_us: int) -> bool:
        """Use the UTC offset at the boundary `time_us`; return whether any window expired."""
        _, shift_us = self._set_clock(time_us)
        return self.log.expire_windows(time_us + shift_us - (CYCLE_COUNT + 2) * self._cycle_us)

    def update_residuals(self, time_us: int) -> None:
        """Add the windows that have ended by `time_us` to the residual sums."""
        window_us, window_shift_us = self._schedule.window_us, (self._shifts_us or (0, 0))[0]
        index = (time_us + window_shift_us) // window_us - 1
        previous_index, self._closed_index = self._closed_index, index
        if previous_index is not None and index > previous_index:
            _update_residuals(
                self._create_lookback(time_us, time_us),
                (index + 1) * window_us - window_shift_us,
                min(index - previous_index, _MAX_RESIDUAL_WINDOWS),
                np.empty((CYCLE_COUNT, 4), np.float32),
                np.empty(3),
                np.arange(self._residuals.shape[1], dtype=np.int32),
                self._residuals,
            )

    @property
    def residuals(self) -> Float32s:
        return self._residuals

    def compute_weights(
        self, time_us: int, periods_us: Sequence[Period]
    ) -> tuple[Lookback, Int64s, Float32s, Float64s]:
        """Return the arguments of `compute_profiles` for ascending `periods_us`.

        The third holds the weights by period, earlier cycle and column of the profile.
        """
        get_shift_us = self._clock.get_shift_us
        bounds_us = np.array([(*period_us, get_shift_us(period_us[0])) for period_us in periods_us])
        lookback = self._create_lookback(time_us, periods_us[-1][1])
        weights = np.empty((len(periods_us), CYCLE_COUNT, 4), np.float32)
        summaries = np.empty((len(periods_us), 3))
        _compute_all_weights(lookback, bounds_us, weights, summaries)
        return lookback, bounds_us, weights, summaries

    def compute_profiles(
        self,
        slots: Int32s,
        lookback: Lookback,
        bounds_us: Int64s,
        weights: Float32s,
        summaries: Float64s,
    ) -> Float32s:
        """Return the profiles by period and index in `slots`, and complete `summaries`.

        A slot of -1 has a profile of zeros. O(entries of the lookbacks + stored pairs).
        """
        rows_by_slot = np.full(self._residuals.shape[1], len(slots), np.int32)
        rows_by_slot[slots] = np.arange(len(slots), dtype=np.int32)
        profiles = np.zeros((len(weights), len(slots) + 1, 4), np.float32)  # others go to the last
        _compute_profiles(lookback, bounds_us, weights, rows_by_slot, profiles, summaries)
        return profiles

    def find_recurring_slots(self, start_us: int, end_us: int) -> Slots:
        """Return the pairs that linked in this period on both of the last two days, or weeks."""
        shift_us, parts = self._clock.get_shift_us(start_us), []
        for cycle_us in (self._cycle_us, 7 * self._cycle_us):
            latest, earlier = (
                self.log.get_slots(start_us + shift_us - lag_us, end_us + shift_us - lag_us)
                for lag_us in (cycle_us, 2 * cycle_us)
            )
            has_linked = np.zeros(self._residuals.shape[1], bool)
            has_linked[earlier] = True
            parts.append(latest[has_linked[latest]])
        return np.concatenate(parts)

    def remove_pairs(self, slots: Slots) -> None:
        if len(slots):
            is_removed: Mask = np.zeros(self._residuals.shape[1], bool)
            is_removed[slots], self._residuals[:, slots] = True, 0
            self.log.remove_pairs(is_removed)

    def export_state(self, table: HashTable) -> State:
        slots = np.append(table.get_live_slots(), -1)
        return {
            "log": self.log.export_state(table.slot_indices),
            "residuals": self._residuals[:, slots],
            "shifts_us": self._shifts_us,
            "closed_index": self._closed_index,
        }

    def import_state(self, state: State | None, table: HashTable) -> None:
        """Without a `state`, the profiles start empty."""
        if state:
            self.log.import_state(state["log"], table.capacity)
            self._residuals = np.ascontiguousarray(state["residuals"])
            self._shifts_us, self._closed_index = state["shifts_us"], state["closed_index"]
        self._reserve_slots(table.capacity)

    def _set_clock(self, time_us: int) -> tuple[int, int]:
        clock = self._clock
        self._shifts_us = clock.get_window_shift_us(time_us), clock.get_shift_us(time_us)
        return self._shifts_us

    def _reserve_slots(self, slot_count: int) -> None:
        if (old := self._residuals).shape[1] <= slot_count:
            self._residuals = np.array([pad_rows(sums[:-1], slot_count + 1) for sums in old])
            self._residuals[:, -1] = old[:, -1]

    def _create_lookback(self, time_us: int, end_us: int) -> Lookback:
        return Lookback(
            self.log.arrays,
            self._clock.get_day_types(time_us, end_us),
            np.array(self._schedule.excluded_us, np.int64).reshape(-1, 2),
            time_us,
            self._clock.get_shift_us(time_us),
            self._cycle_us,
        )


@compile_inline
def _get_lag_us(lookback: Lookback, local_end_us: int, cycle: int) -> int:
    """Return the lag of an earlier cycle. Cycle 0 is the latest in which the period has ended."""
    ahead_us = local_end_us - lookback.time_us - lookback.shift_us
    return (max(-(-ahead_us // lookback.cycle_us), 1) + cycle) * lookback.cycle_us


@compile_inline
def _is_observed(lookback: Lookback, start_us: int, end_us: int, shift_us: int) -> bool:
    for i in range(len(lookback.excluded_us)):
        if lookback.excluded_us[i, 0] < end_us and start_us < lookback.excluded_us[i, 1]:
            return False
    return bool((start_us + end_us) // 2 + shift_us >= lookback.log.cursor[FIRST_US])


@compile_kernel
def _compute_weights(
    lookback: Lookback,
    start_us: int,
    end_us: int,
    shift_us: int,
    weights: Float32s,
    summary: Float64s,
) -> None:
    """Weight the earlier cycles whose days are most like the period's.

    In order of preference, they have the same type, are also not workdays, or are any others.
    """
    middle_us, max_similarity = (start_us + end_us) // 2, 1.0
    day_type = get_day_type(lookback.days, middle_us)
    for cycle in range(CYCLE_COUNT):
        lag_us, similarity = _get_lag_us(lookback, end_us + shift_us, cycle), 0.0
        if _is_observed(lookback, start_us - lag_us, end_us - lag_us, shift_us):
            other_type = get_day_type(lookback.days, middle_us - lag_us)
            is_same = other_type == day_type or lookback.cycle_us > DAY_US
            similarity = 3.0 if is_same else 1.0 + (day_type != WORKDAY and other_type != WORKDAY)
        weights[cycle, MEAN], max_similarity = similarity, max(max_similarity, similarity)

    weight, day_count, week_count = 1.0, 0.0, 0.0
    for cycle in range(CYCLE_COUNT):
        is_used = weights[cycle, MEAN] == max_similarity
        is_weekly = is_used and _get_lag_us(lookback, end_us + shift_us, cycle) % WEEK_US == 0
        weights[cycle, MEAN], weights[cycle, WEEKLY_MEAN] = is_used * weight, is_weekly
        weights[cycle, LATEST] = is_used and not day_count
        day_count, week_count = day_count + is_used * weight, week_count + is_weekly
        weight *= _DAY_DECAY if is_used else 1
    for cycle in range(CYCLE_COUNT):
        row = weights[cycle]
        row[MEAN] = row[ACTIVE_SHARE] = row[MEAN] / max(day_count, 1)
        row[WEEKLY_MEAN] = row[WEEKLY_MEAN] / week_count if week_count else row[MEAN]
    is_substitute = day_count and max_similarity < 3
    summary[DAY_COUNT] = _SUBSTITUTE_DAY_COUNT if is_substitute else day_count
    summary[WEEK_COUNT] = week_count


@compile_bound_kernel
def _compute_all_weights(
    lookback: Lookback, bounds_us: Int64s, weights: Float32s, summaries: Float64s
) -> None:
    for i in range(len(bounds_us)):
        start_us, end_us, shift_us = bounds_us[i, 0], bounds_us[i, 1], bounds_us[i, 2]
        _compute_weights(lookback, start_us, end_us, shift_us, weights[i], summaries[i])


@compile_bound_kernel
def _compute_profiles(
    lookback: Lookback,
    bounds_us: Int64s,
    weights: Float32s,
    rows_by_slot: Int32s,
    profiles: Float32s,
    summaries: Float64s,
) -> None:
    now_us = lookback.time_us + lookback.shift_us
    for i in range(len(bounds_us)):
        start_us, end_us = bounds_us[i, 0] + bounds_us[i, 2], bounds_us[i, 1] + bounds_us[i, 2]
        total = 0.0
        for cycle in range(CYCLE_COUNT):
            row, lag_us = weights[i, cycle], _get_lag_us(lookback, end_us, cycle)
            if row[MEAN]:
                total += row[MEAN] * add_period_counts(
                    lookback.log,
                    (start_us - lag_us, end_us - lag_us),
                    now_us,
                    load_vector(row, 0, 4),
                    rows_by_slot,
                    profiles[i],
                )
        summaries[i, PROFILE_TOTAL] = total


@compile_bound_kernel
def _update_residuals(
    lookback: Lookback,
    last_end_us: int,
    window_count: int,
    weights: Float32s,
    summary: Float64s,
    slots: Int32s,
    residuals: Float32s,
) -> None:
    """Add the `window_count` windows before `last_end_us`. `weights` and `summary` are scratch."""
    shift_us, window_us, values = lookback.shift_us, lookback.log.window_us, residuals.reshape(-1)
    decays = load_vector(_DECAY_POWERS[window_count], 0, 4)
    for i in range(0, len(values), 4):  # the subtraction avoids subnormal numbers, which are slow
        store_vector(values, i, clip_below(load_vector(values, i, 4) * decays - 1e-9, 0))
    for age in range(window_count):
        end_us = last_end_us - age * window_us
        _compute_weights(lookback, end_us - window_us, end_us, shift_us, weights, summary)
        # The first day of a calendar's type has no profile of its own to deviate from.
        is_special = get_day_type(lookback.days, end_us - window_us // 2) >= HOLIDAY
        has_profile = summary[DAY_COUNT] > is_special * _SUBSTITUTE_DAY_COUNT
        if not (has_profile and _is_observed(lookback, end_us - window_us, end_us, shift_us)):
            continue
        end_us += shift_us
        for cycle in range(-1, CYCLE_COUNT):  # -1 is the window itself
            lag_us = _get_lag_us(lookback, end_us, cycle) if cycle >= 0 else 0
            weight = weights[cycle, MEAN] if cycle >= 0 else 1.0
            if weight:
                factors = weight * load_vector(_DECAY_POWERS[age], 0, 4)
                sums = residuals[EXPECTED if cycle >= 0 else ACTUAL]
                total = add_period_counts(
                    lookback.log,
                    (end_us - window_us - lag_us, end_us - lag_us),
                    lookback.time_us + shift_us,
                    factors,
                    slots,
                    sums,
                )
                store_vector(sums[-1], 0, load_vector(sums[-1], 0, 4) + factors * total)
