"""A window's usual volume, from the same time on earlier days and weeks of its type of day.

A day is regular if its type is the one that its day of the week implies, and special otherwise.
"""

import math

import numpy as np

from streampred.event_time import WEEKEND, get_day_type
from streampred.features.volume import FIRST_US, VolumeContext, compute_rate, get_oldest_us
from streampred.native import Float64s, compile_inline, compile_kernel
from streampred.times import DAY_US, WEEK_US

# A profile is an array that starts with one rate per lookback.
LOOKBACKS = ("previous_day", "daily", "day_type", "previous_week", "weekly", "weekly_median")
LOOKBACK_COUNT, DAY_TYPE, WEEKLY = len(LOOKBACKS), 2, 4
# Further rates. On a special day, `response` is the regression on `regular` and `weekend`, and
# `same_type` is the average over earlier days of that type. On other days all four are equal.
PROFILE_RATES = ("day_type_mean", "weekly_mean", "regular", "weekend", "response", "same_type")
_DAY_TYPE_MEAN, _WEEKLY_MEAN, REGULAR, _WEEKEND, _RESPONSE, _SAME_TYPE = range(6, 12)
# Positive values without a unit.
PROFILE_STATISTICS = (
    *(
        f"{lookback}.{statistic}"
        for lookback in ("daily", "day_type", "weekly")
        for statistic in ("weight", "nonzero_share", "dispersion")
    ),
    *("same_type.weight", "response.weight", "response.error", "regular.share"),
)
FIRST_STATISTIC = LOOKBACK_COUNT + len(PROFILE_RATES)
PROFILE_SIZE = FIRST_STATISTIC + len(PROFILE_STATISTICS)
REGULAR_SHARE = PROFILE_SIZE - 1

# A response holds decayed sums over the windows of one special type: the terms of the regression
# of `count - weekend` on `regular` and `weekend`, three absolute errors, and their normalisers.
_RR, _RW, _WW, _RY, _WY = range(5)
_REGULAR_ERROR, _RESPONSE_ERROR, _SAME_TYPE_ERROR, _RATE_SUM, _DAY_SUM = range(5, 10)
_RESPONSE_ROW_COUNT = 32  # for 16 types, on weekdays and on weekend days; later types share rows
_RESPONSE_DECAY, _RIDGE = 0.88, 0.02  # the decay is per day of that type

# These are NumPy integers, because a kernel is compiled again for each literal argument.
_ANY_DAY, _REGULAR_DAY, _WEEKEND_DAY = np.array([-2, -1, WEEKEND])  # in place of a type of day
_DAY_US, _WEEK_US, _CYCLE_COUNT = np.array([DAY_US, WEEK_US, 8])

# A window's start, the length of the part at its end that is read, and the time of the forecast.
type _Query = tuple[int, int, int]
# The mean of square roots, squared, which limits the influence of bursts; the mean; the latest
# rate; the median of the latest three; the sum of the weights; and the share of nonzero rates.
type _Average = tuple[float, float, float, float, float, float]


def create_responses() -> Float64s:
    return np.zeros((_RESPONSE_ROW_COUNT, _DAY_SUM + 1))


@compile_inline
def get_window_types(context: VolumeContext, start_us: int) -> tuple[int, int]:
    """Return the type and the regular type of the day that contains a window's middle."""
    days, window_us = context.days, context.volume.window_us
    if window_us > DAY_US:
        return 0, 0
    middle_us = start_us + window_us // 2
    day = min(max((middle_us - days.first_us) // DAY_US, 0), len(days.types) - 1)
    return get_day_type(days, middle_us), int(days.regular_types[day])


@compile_inline
def _get_response_row(day_type: int, regular_type: int) -> int:
    return (2 * day_type + regular_type) % _RESPONSE_ROW_COUNT


@compile_kernel
def _average_cycles(
    context: VolumeContext,
    query: _Query,
    cycle_us: int,
    max_count: int,
    day_type: int,
    default: _Average,
) -> _Average:
    """Average the rate of `query` over the latest `max_count` cycles of `day_type`.

    If there is none, return `default` with a weight of 0.
    """
    start_us, tail_us, until_us = query
    window_us, regular_type = context.volume.window_us, get_window_types(context, start_us)[1]
    cycle_us *= -(-window_us // cycle_us)
    first_us = max(context.volume.bounds[FIRST_US], get_oldest_us(context))
    start_us -= max(-(-(start_us + window_us // 2 - until_us) // cycle_us), 1) * cycle_us
    root_sum = rate_sum = weight_sum = nonzero_sum = first = second = third = 0.0
    count, decayed_weight = 0, 1.0
    while count < max_count and start_us + window_us > first_us:
        past_type, past_regular_type = get_window_types(context, start_us)
        expected_type = past_regular_type if day_type == _REGULAR_DAY else day_type
        is_match = day_type == _ANY_DAY or past_type == expected_type
        tail_start_us = start_us + window_us - tail_us
        rate = compute_rate(context, tail_start_us, tail_us, until_us) if is_match else -1.0
        if rate >= 0:
            # The weekend days of a school holiday say little about its weekdays.
            is_similar = day_type <= WEEKEND or past_regular_type == regular_type
            weight = decayed_weight if is_similar else 0.05 * decayed_weight
            root_sum, rate_sum = root_sum + weight * math.sqrt(rate), rate_sum + weight * rate
            weight_sum, nonzero_sum = weight_sum + weight, nonzero_sum + weight * (rate > 0)
            first, second = (rate if count == 0 else first), (rate if count == 1 else second)
            third = rate if count == 2 else third
            count, decayed_weight = count + 1, decayed_weight * (1 - 2 / max_count)
        start_us -= cycle_us
    if not count:
        return default[0], default[1], default[0], default[0], 0.0, default[5]
    root_mean = (root_sum / weight_sum) ** 2
    median = max(min(first, second), min(max(first, second), third)) if count > 2 else root_mean
    return root_mean, rate_sum / weight_sum, first, median, weight_sum, nonzero_sum / weight_sum


@compile_kernel
def compute_profile(
    context: VolumeContext,
    responses: Float64s,
    start_us: int,
    until_us: int,
    default_rate: float,
    profile: Float64s,
) -> None:
    """Fill `profile` for the window at `start_us`, from the links before `until_us`."""
    day_type, regular_type = get_window_types(context, start_us)
    base_type = day_type if day_type <= WEEKEND else regular_type
    query = start_us, context.volume.window_us, until_us
    default = default_rate, default_rate, 0.0, 0.0, 0.0, 0.5
    daily = _average_cycles(context, query, _DAY_US, _CYCLE_COUNT, _REGULAR_DAY, default)
    if not daily[4]:
        daily = _average_cycles(context, query, _DAY_US, _CYCLE_COUNT, _ANY_DAY, default)
    typed = _average_cycles(context, query, _DAY_US, 2 * _CYCLE_COUNT, base_type, daily)
    weekly = _average_cycles(context, query, _WEEK_US, _CYCLE_COUNT, base_type, typed)
    rates = daily[2], daily[0], typed[0], weekly[2], weekly[0], weekly[3], typed[1], weekly[1]
    for i in range(REGULAR):  # a weekday that is declared a weekend day is unlike the last days
        profile[i] = typed[0] if i < DAY_TYPE and base_type != regular_type else rates[i]
    for i, average in enumerate((daily, typed, weekly)):
        statistics = profile[FIRST_STATISTIC + 3 * i :]
        statistics[0], statistics[1] = 0.3 + average[4], 0.1 + average[5]
        statistics[2] = 0.01 + math.sqrt(max(1 - (average[0] + 1e-9) / (average[1] + 1e-9), 0.0))
    regular = weekend = response = same_type = (typed[0] + weekly[0]) / 2
    same_type_weight = day_sum = error = regular_share = 0.0
    if day_type > WEEKEND:
        sums = responses[_get_response_row(day_type, regular_type)]
        default = 0.5 * regular, 0.0, 0.0, 0.0, 0.0, 0.0
        if regular_type != WEEKEND:
            weekend = _average_cycles(context, query, _DAY_US, _CYCLE_COUNT, _WEEKEND_DAY, default)[
                0
            ]
        # The ridge makes a type without history equal to a weekend day.
        rr, rw, ww = sums[_RR] + _RIDGE, sums[_RW], sums[_WW] + _RIDGE
        regular_factor = (ww * sums[_RY] - rw * sums[_WY]) / (rr * ww - rw * rw)
        weekend_factor = 1 + (rr * sums[_WY] - rw * sums[_RY]) / (rr * ww - rw * rw)
        response = max(regular_factor * regular + weekend_factor * weekend, 0.0)
        default = response, 0.0, 0.0, 0.0, 0.0, 0.0
        earlier = _average_cycles(context, query, _DAY_US, _CYCLE_COUNT, day_type, default)
        same_type, same_type_weight, day_sum = earlier[0], earlier[4], sums[_DAY_SUM]
        prior = 0.02 * sums[_RATE_SUM] + 1e-3
        error_ratio = (sums[_RESPONSE_ERROR] + prior) / (sums[_SAME_TYPE_ERROR] + prior)
        odds = 0.5 * same_type_weight * error_ratio**6
        error = min(sums[_RESPONSE_ERROR], sums[_SAME_TYPE_ERROR]) + prior
        # On a stream that ignores this type of day, the regular lookbacks stay as they are.
        regular_odds = min(day_sum, 1.0) * (error / (sums[_REGULAR_ERROR] + prior)) ** 4
        regular_share, error = regular_odds / (1 + regular_odds), error / (50 * prior)
        for i in range(REGULAR):
            rate = max(regular_factor * profile[i] + weekend_factor * weekend, 0.0)
            rate = ((rate + response) / 2 + odds * same_type) / (1 + odds)
            profile[i] = rate + regular_share * (profile[i] - rate)
    profile[REGULAR], profile[_WEEKEND] = regular, weekend
    profile[_RESPONSE], profile[_SAME_TYPE] = response, same_type
    profile[-4], profile[-3] = 0.3 + same_type_weight, 0.3 + day_sum
    profile[-2], profile[REGULAR_SHARE] = 0.05 + error, 0.1 + regular_share


@compile_kernel
def compute_usual_tail_rate(context: VolumeContext, end_us: int, tail_us: int) -> float:
    """Return the usual rate in the `tail_us` before the end of a window, or -1 if it is unknown."""
    start_us = end_us - context.volume.window_us
    query, default = (start_us, tail_us, start_us), (-1.0, 0.0, 0.0, 0.0, 0.0, 0.0)
    day_type = get_window_types(context, start_us)[0]
    typed = _average_cycles(context, query, _DAY_US, 2 * _CYCLE_COUNT, day_type, default)
    if typed[4]:
        return typed[0]
    return _average_cycles(context, query, _DAY_US, _CYCLE_COUNT, _ANY_DAY, default)[0]


@compile_inline
def update_response(
    context: VolumeContext,
    responses: Float64s,
    start_us: int,
    profile: Float64s,
    count: float,
    mean_rate: float,
) -> None:
    """Record that the window at `start_us`, on a special day, had `count` links."""
    day_type, regular_type = get_window_types(context, start_us)
    sums = responses[_get_response_row(day_type, regular_type)]
    days = context.volume.window_us / DAY_US
    scale = 1 / max(mean_rate, 0.2 * profile[REGULAR], 0.2 * count)
    regular, weekend = profile[REGULAR] * scale, profile[_WEEKEND] * scale
    residual = count * scale - weekend
    terms = (
        regular * regular,
        regular * weekend,
        weekend * weekend,
        regular * residual,
        weekend * residual,
        abs(count - profile[REGULAR]) * scale,
        abs(count - profile[_RESPONSE]) * scale,
        abs(count - profile[_SAME_TYPE]) * scale,
        regular,
        1.0,
    )
    for i in range(len(terms)):
        sums[i] = sums[i] * _RESPONSE_DECAY**days + days * terms[i]
