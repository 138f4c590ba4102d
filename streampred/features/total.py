"""The features for forecasting the total of a window at any lead.

Every feature is positive, because the network takes its logarithm. Link counts are relative to the
baseline, a weighted mean of simple estimates of the total.
"""

import math
import threading
from collections.abc import Sequence

import numpy as np

from streampred.data import Links, State
from streampred.event_time import MIN_TIME_US, WEEKEND, LocalClock, Period, Schedule, get_lead_class
from streampred.features.quantization import Features, quantize_logs
from streampred.features.volume import (
    FIRST_US,
    LATEST_US,
    TIME_CONSTANTS,
    Volume,
    VolumeContext,
    compute_rate,
    update_volume,
)
from streampred.features.volume_estimates import (
    ESTIMATE_COUNT,
    ESTIMATE_IDS,
    LAG_COUNT,
    LEVEL_TIME_CONSTANTS,
    LINK_SUM,
    TAILS,
    WINDOW_SUM,
    VolumeStatistics,
    Workspace,
    blend_estimates,
    blend_lookbacks,
    compute_estimates,
    compute_recent_state,
    get_floor,
    get_prior,
    is_special,
    score_windows,
)
from streampred.features.volume_profile import (
    FIRST_STATISTIC,
    LOOKBACKS,
    PROFILE_RATES,
    PROFILE_SIZE,
    PROFILE_STATISTICS,
    REGULAR,
    compute_profile,
    get_window_types,
)
from streampred.native import (
    Float32s,
    Float64s,
    Int64s,
    compile_bound_kernel,
    compile_inline,
)
from streampred.times import DAY_US, WEEK_US

# In column order. The weight file stores them, so an id must change with its feature's definition.
TOTAL_FEATURE_IDS = (
    "baseline",
    # Link counts that all periods share.
    "long_term_rate",
    *(f"rate_{time_constant:g}" for time_constant in TIME_CONSTANTS),
    *(f"window_lag_{lag}" for lag in range(LAG_COUNT)),
    *(f"last_window.{name}" for name in (*LOOKBACKS, "regular")),
    # Ratios that all periods share.
    *(f"residual_lag_{lag}" for lag in range(LAG_COUNT)),
    *(f"tail_ratio_{tail:.2f}" for tail in TAILS),
    *(f"level_{time_constant}" for time_constant in LEVEL_TIME_CONSTANTS),
    *("day_over_day", "day_over_week", "week_over_week"),
    *(f"error_ratio.{name}" for name in ESTIMATE_IDS[1:]),
    *("last_window_error", "min_error", "scored_window_count"),
    *("window_length", "age", "idle_time", "has_weekends", "observes_weekend", "observes_special"),
    # The predicted period.
    *LOOKBACKS,
    *PROFILE_RATES,
    *PROFILE_STATISTICS,
    *("seasonal.previous_window", "seasonal.next_window", "seasonal"),
    *("lead_class", "lead_windows", "lead_days", "is_same_day"),
    *("predicts_weekend", "predicts_special", "follows_other_type", "precedes_other_type"),
)
LONG_TERM_RATE, _RATIOS, _PROFILE, _SEASONAL, LEAD_CLASS = map(
    TOTAL_FEATURE_IDS.index,
    ("long_term_rate", "residual_lag_0", "previous_day", "seasonal.previous_window", "lead_class"),
)
_MAX_SCORED_WINDOWS = 200  # per boundary; more are due only after a gap or a migration


class _Scratch(threading.local):
    def __init__(self) -> None:
        self.work = Workspace.create_empty()


_SCRATCH = _Scratch()


class TotalFeatures:
    """Keeps the stream's volume, and computes the features of future windows from it."""

    def __init__(self, schedule: Schedule) -> None:
        self._schedule, self._clock = schedule, LocalClock(schedule)
        self._volume = Volume.create_empty(schedule.window_us)
        self._statistics = VolumeStatistics.create_empty()
        self._shift_us: int | None = None
        self._scored_until_us: int | None = None  # in local time

    def add_links(self, links: Links) -> None:
        if self._shift_us is None:
            self._shift_us = self._clock.get_shift_us(int(links.t_us[0]))
        update_volume(self._volume, links.t_us, links.kernel_counts, self._shift_us)

    def set_clock(self, time_us: int) -> None:
        """Use the UTC offset in effect at `time_us`, and score the windows that have ended.

        Call it only at boundaries, so that results do not depend on batch sizes.
        """
        self._shift_us = shift_us = self._clock.get_shift_us(time_us)
        window_us, first_us = self._schedule.window_us, int(self._volume.bounds[FIRST_US])
        if first_us == MIN_TIME_US:
            return
        if self._scored_until_us is None:  # the first window has no estimates
            self._scored_until_us = (
                time_us + shift_us - (time_us - first_us - 1) // window_us * window_us
            )
        if (due_count := (time_us + shift_us - self._scored_until_us) // window_us) > 0:
            self._scored_until_us += due_count * window_us
            window_count = min(due_count, _MAX_SCORED_WINDOWS)
            start_us = self._scored_until_us - shift_us - window_count * window_us
            context = self._create_context(time_us, time_us + window_us)
            score_windows(context, self._statistics, start_us, window_count, _SCRATCH.work)

    def compute_features(
        self, time_us: int, periods_us: Sequence[Period], last_total: float = -1.0
    ) -> tuple[Features, Float64s]:
        """Return a row of features per period, and a row of its baseline and a simpler estimate.

        That estimate is the last window's total at a lead of 0, and otherwise the seasonal one.
        `last_total` is more exact than the volume's bins; it is negative if it is unknown.
        """
        window_us, shift_us = self._schedule.window_us, self._shift_us or 0
        exclusion = self._schedule.find_exclusion(time_us - window_us, time_us)
        if exclusion and exclusion[1] >= time_us and self._volume.bounds[LATEST_US] < exclusion[0]:
            time_us = exclusion[0]  # the unobserved time counts as lead
        periods = np.array(
            [
                (
                    start_us + self._clock.get_shift_us(start_us) - shift_us,
                    get_lead_class(max(start_us - time_us, 0), window_us),
                )
                for start_us, _ in periods_us
            ]
        )
        values = np.empty((len(periods), len(TOTAL_FEATURE_IDS)), np.float32)
        estimates, features = np.empty((len(periods), 2)), np.empty(values.shape, np.int16)
        _compute_values(
            self._create_context(time_us, periods_us[-1][1]),
            self._statistics,
            periods,
            -1.0 if exclusion else last_total,
            _SCRATCH.work,
            estimates,
            values,
        )
        quantize_logs(values, features)
        return features, estimates

    def export_state(self) -> State:
        return self._statistics._asdict() | {
            "volume": self._volume,
            "shift_us": self._shift_us,
            "scored_until_us": self._scored_until_us,
        }

    def import_state(self, state: State) -> None:
        self._volume, self._shift_us = state["volume"], state["shift_us"]
        if "scored_until_us" in state:
            self._statistics = VolumeStatistics(*(state[key] for key in VolumeStatistics._fields))
            self._scored_until_us = state["scored_until_us"]
        else:  # format 4: the next boundary rebuilds the statistics from the volume
            self._volume = Volume.from_link_counts(self._volume, self._shift_us or 0)

    def _create_context(self, time_us: int, end_us: int) -> VolumeContext:
        excluded_us = np.array(self._schedule.excluded_us, np.int64).reshape(-1, 2)
        days = self._clock.get_day_types(time_us, end_us)
        return VolumeContext(self._volume, excluded_us, days, self._shift_us or 0, time_us)


@compile_inline
def _compute_special_share(context: VolumeContext, start_us: int) -> float:
    """Return the share of special days in a window, which may be longer than a day."""
    days, window_us = context.days, context.volume.window_us
    if window_us <= DAY_US:
        return 1.0 * is_special(context, start_us)
    first_day, special_count = (start_us + DAY_US // 2 - days.first_us) // DAY_US, 0
    for day in range(max(first_day, 0), min(first_day + window_us // DAY_US, len(days.types))):
        special_count += days.types[day] != days.regular_types[day] != WEEKEND
    return special_count / (window_us // DAY_US)


@compile_inline
def _append_value(values: Float32s, column: int, value: float) -> int:
    values[column] = value
    return column + 1


@compile_inline
def _compute_shared_values(
    context: VolumeContext,
    statistics: VolumeStatistics,
    mean_rate: float,
    work: Workspace,
    values: Float32s,
) -> None:
    """Fill the columns before `_PROFILE`. Link counts are not yet relative to the baseline."""
    volume, time_us, window_us = context.volume, context.time_us, context.volume.window_us
    errors, floor, prior = statistics.errors, get_floor(mean_rate), get_prior(mean_rate)
    age = max(time_us - volume.bounds[FIRST_US], 1) / window_us
    idle_time = max(time_us - volume.bounds[LATEST_US], 0) / window_us
    column = _append_value(values, LONG_TERM_RATE, mean_rate)
    for i, time_constant in enumerate(TIME_CONSTANTS):
        exposure = time_constant * -math.expm1(-max(age, 0.25) / time_constant)
        rate = volume.decayed_sums[i] * math.exp(-idle_time / time_constant) / exposure
        column = _append_value(values, column, rate)
    for lag in range(LAG_COUNT):
        column = _append_value(values, column, work.lags[lag])
    for i in range(len(LOOKBACKS)):
        column = _append_value(values, column, work.lag_profiles[0, i])
    column = _append_value(values, column, work.lag_profiles[0, REGULAR])

    for lag in range(LAG_COUNT):
        seasonal = blend_lookbacks(work.lag_profiles[lag], errors, mean_rate)
        column = _append_value(values, column, (work.lags[lag] + prior) / (seasonal + prior))
    for ratio in work.tail_ratios:
        column = _append_value(values, column, ratio)
    for level in statistics.levels:
        column = _append_value(values, column, (level[0] + prior) / (level[1] + prior))
    day_us, week_us = max(DAY_US, window_us), max(WEEK_US, 2 * window_us)
    for span_us, lag_us in ((day_us, day_us), (day_us, week_us), (week_us, week_us)):
        rate = compute_rate(context, time_us - span_us, span_us, time_us)
        past_rate = compute_rate(context, time_us - span_us - lag_us, span_us, time_us)
        ratio = (rate + floor) / (past_rate + floor) if min(rate, past_rate) >= 0 else 1.0
        column = _append_value(values, column, ratio)
    min_error = errors[0]
    for i in range(1, ESTIMATE_COUNT):
        min_error = min(min_error, errors[i])
        column = _append_value(values, column, (errors[i] + prior) / (errors[0] + prior))
    has_weekends = False
    for regular_type in context.days.regular_types[:7]:
        has_weekends |= regular_type == WEEKEND and window_us <= DAY_US
    for value in (
        (errors[0] + 0.3 * prior) / (errors[LINK_SUM] + prior) + 0.01,
        (min_error + 0.3 * prior) / (errors[LINK_SUM] + prior) + 0.01,
        1 + errors[WINDOW_SUM],
        min(max(window_us / DAY_US, 1 / 1440), 8.0),
        1 + min(age, 200.0),
        0.02 + min(idle_time, 100.0),
        1.0 + has_weekends,
        1.0 + (get_window_types(context, time_us - window_us)[0] == WEEKEND),
        1 + _compute_special_share(context, time_us - window_us),
    ):
        column = _append_value(values, column, value)


@compile_bound_kernel
def _compute_values(
    context: VolumeContext,
    statistics: VolumeStatistics,
    periods: Int64s,
    last_total: float,
    work: Workspace,
    estimates: Float64s,
    values: Float32s,
) -> None:
    """Fill a row of `estimates` and of `values` for each `(start_us, lead class)` of `periods`."""
    errors, _, responses = statistics
    time_us, window_us, first_us = context.time_us, context.volume.window_us, context.days.first_us
    mean_rate = compute_recent_state(context, responses, time_us, last_total, work)
    _compute_shared_values(context, statistics, mean_rate, work, values[0])
    floor, last_type = get_floor(mean_rate), get_window_types(context, time_us - window_us)[0]
    for i in range(len(periods) - 1, -1, -1):  # row 0 holds the shared values until the end
        row, start_us, lead_class = values[i], periods[i, 0], periods[i, 1]
        lead_us, day_type = max(start_us - time_us, 0), get_window_types(context, start_us)[0]
        compute_estimates(context, responses, time_us, start_us, mean_rate, work)
        changes_type = day_type != last_type and (
            is_special(context, start_us) or is_special(context, time_us - window_us)
        )
        baseline = blend_estimates(
            work.estimates, errors, lead_us / window_us, changes_type, mean_rate
        )
        seasonal = blend_lookbacks(work.profile, errors, mean_rate)
        estimates[i, 0] = baseline
        estimates[i, 1] = seasonal if lead_class or changes_type else work.rates[0]
        row[0] = baseline = baseline + floor
        for j in range(1, _PROFILE):
            row[j] = (values[0, j] + floor) / baseline if j < _RATIOS else values[0, j]
        for j in range(PROFILE_SIZE):
            value = work.profile[j]
            row[_PROFILE + j] = (value + floor) / baseline if j < FIRST_STATISTIC else value
        column = _SEASONAL
        for other_us in (start_us - window_us, start_us + window_us):
            compute_profile(context, responses, other_us, time_us, seasonal, work.profile)
            rate = blend_lookbacks(work.profile, errors, mean_rate)
            column = _append_value(row, column, (rate + floor) / baseline)
        for value in (
            (seasonal + floor) / baseline,
            math.exp(lead_class),
            1 + min(lead_us / window_us, 300.0),
            0.1 + min(lead_us / DAY_US, 60.0),
            1.0 + ((start_us - first_us) // DAY_US == (time_us - 1 - first_us) // DAY_US),
            1.0 + (day_type == WEEKEND),
            1 + _compute_special_share(context, start_us),
            1.0 + (get_window_types(context, start_us - DAY_US)[0] != day_type),
            1.0 + (get_window_types(context, start_us + DAY_US)[0] != day_type),
        ):
            column = _append_value(row, column, value)
