"""Simple estimates of a window's total, and their blend by past accuracy.

Their errors are measured on the volume itself, at a lead of 0, and extrapolated to other leads.
They therefore do not depend on the leads that an engine forecasts or learns from.
"""

import math
from typing import NamedTuple

import numpy as np

from streampred.event_time import WEEKEND
from streampred.features.volume import VolumeContext, compute_rate, compute_recent_rate
from streampred.features.volume_profile import (
    DAY_TYPE,
    LOOKBACK_COUNT,
    LOOKBACKS,
    PROFILE_SIZE,
    REGULAR_SHARE,
    compute_profile,
    compute_usual_tail_rate,
    create_responses,
    get_window_types,
    update_response,
)
from streampred.native import Float64s, compile_bound_kernel, compile_inline, compile_kernel
from streampred.times import DAY_US

LAG_COUNT = 4
_SPANS = np.array([1, 0.25, 3, 12, 48])  # of the recent rates, in windows
SPAN_COUNT = len(_SPANS)
TAILS = np.array([1 / 2, 1 / 4, 1 / 12])  # the final parts of the last window
# A scaled lookback is corrected by its residual in the last window, a levelled one by that in the
# last `LAG_COUNT` windows, and a trended one by that at the end of the last window.
_CORRECTIONS = ("", "scaled_", "levelled_", "trended_")
ESTIMATE_IDS = (
    *(f"span_{span:g}" for span in _SPANS),
    *(f"{prefix}{lookback}" for prefix in _CORRECTIONS for lookback in LOOKBACKS),
)
ESTIMATE_COUNT = len(ESTIMATE_IDS)
# In the array of errors, the entries after those of the estimates.
LINK_SUM, WINDOW_SUM = ESTIMATE_COUNT, ESTIMATE_COUNT + 1
LEVEL_TIME_CONSTANTS = np.array([3, 12, 48])  # in windows


class VolumeStatistics(NamedTuple):
    """Decayed sums over past windows. Only `responses` includes special days."""

    errors: Float64s  # the absolute error of each estimate, the links, and the nonempty windows
    levels: Float64s  # by time constant, the links and the seasonal estimate
    responses: Float64s

    @staticmethod
    def create_empty() -> VolumeStatistics:
        levels = np.zeros((len(LEVEL_TIME_CONSTANTS), 2))
        return VolumeStatistics(np.zeros(WINDOW_SUM + 1), levels, create_responses())


class Workspace(NamedTuple):
    """Buffers for the intermediate results of the kernels."""

    rates: Float64s  # the recent rates
    tail_ratios: Float64s  # by tail, its share of the last window over its usual share
    lags: Float64s  # the link counts of the last windows, latest first
    lag_profiles: Float64s
    profile: Float64s
    estimates: Float64s

    @staticmethod
    def create_empty() -> Workspace:
        return Workspace(
            np.empty(SPAN_COUNT),
            np.empty(len(TAILS)),
            np.empty(LAG_COUNT),
            np.empty((LAG_COUNT, PROFILE_SIZE)),
            np.empty(PROFILE_SIZE),
            np.empty(ESTIMATE_COUNT),
        )


@compile_inline
def get_floor(mean_rate: float) -> float:
    """Return the offset that is added to link counts before their ratio is taken."""
    return 0.3 + 0.005 * mean_rate


@compile_inline
def get_prior(mean_rate: float) -> float:
    """Return the larger offset that shrinks a ratio of link counts or errors towards 1."""
    return 0.3 + 0.1 * mean_rate


@compile_inline
def is_special(context: VolumeContext, start_us: int) -> bool:
    day_type, regular_type = get_window_types(context, start_us)
    return day_type != regular_type


@compile_kernel
def compute_recent_state(
    context: VolumeContext, responses: Float64s, time_us: int, last_total: float, work: Workspace
) -> float:
    """Fill the rates and lags of `work` as of `time_us`, and return the long-term rate.

    `last_total` is the link count of the last window, or negative if the volume must supply it.
    """
    window_us = context.volume.window_us
    for i in range(SPAN_COUNT):
        work.rates[i] = compute_recent_rate(context, int(_SPANS[i] * window_us), time_us)
    if last_total >= 0:
        work.rates[0] = last_total
    for lag in range(LAG_COUNT):
        start_us, profile = time_us - (lag + 1) * window_us, work.lag_profiles[lag]
        rate = compute_rate(context, start_us, window_us, time_us)
        rate = last_total if lag == 0 and min(rate, last_total) >= 0 else rate
        compute_profile(context, responses, start_us, start_us, work.rates[0], profile)
        work.lags[lag] = rate if rate >= 0 else profile[DAY_TYPE]
    mean_rate = compute_recent_rate(context, max(48 * window_us, 7 * DAY_US), time_us)
    prior, usual_rate = (
        0.5 * get_prior(mean_rate),
        compute_usual_tail_rate(context, time_us, window_us),
    )
    for i in range(len(TAILS)):
        tail_us = max(int(TAILS[i] * window_us), 1)
        rate = compute_rate(context, time_us - tail_us, tail_us, time_us)
        usual_tail_rate = compute_usual_tail_rate(context, time_us, tail_us)
        share = (rate + prior) / (work.lags[0] + prior)
        usual_share = (usual_tail_rate + prior) / (usual_rate + prior)
        is_known = min(rate, usual_tail_rate, usual_rate) >= 0
        work.tail_ratios[i] = share / usual_share if is_known else 1.0
    return mean_rate


@compile_kernel
def compute_estimates(
    context: VolumeContext,
    responses: Float64s,
    time_us: int,
    start_us: int,
    mean_rate: float,
    work: Workspace,
) -> None:
    """Fill the profile and the estimates of `work`, after `compute_recent_state`."""
    window_us, prior = context.volume.window_us, get_prior(mean_rate)
    lead, default_rate = max(start_us - time_us, 0) / window_us, work.rates[0]
    if lead >= 1:
        default_rate = compute_recent_rate(context, 3 * (start_us - time_us), time_us)
    compute_profile(context, responses, start_us, time_us, default_rate, work.profile)
    # The residual of a special day says little about a regular one, and conversely.
    last_is_special = is_special(context, time_us - window_us)
    similarity = max(work.profile[REGULAR_SHARE], work.lag_profiles[0, REGULAR_SHARE])
    damping = (
        1.0 if is_special(context, start_us) == last_is_special else min(0.1 + similarity, 1.0)
    )
    trend = math.sqrt(work.tail_ratios[0] * work.tail_ratios[1])
    for i in range(SPAN_COUNT):
        work.estimates[i] = work.rates[i]
    for i in range(LOOKBACK_COUNT):
        link_sum = profile_sum = prior
        for lag in range(LAG_COUNT):
            if is_special(context, time_us - (lag + 1) * window_us) == last_is_special:
                link_sum += work.lags[lag] * 0.75**lag
                profile_sum += work.lag_profiles[lag, i] * 0.75**lag
        ratio = (work.lags[0] + prior) / (work.lag_profiles[0, i] + prior)
        estimates, rate = work.estimates[SPAN_COUNT + i :], work.profile[i]
        estimates[0] = rate
        exponent = 0.7 * damping / (1 + lead / 2)
        estimates[LOOKBACK_COUNT] = rate * ratio**exponent
        estimates[3 * LOOKBACK_COUNT] = rate * (ratio * trend) ** exponent
        exponent = 0.8 * damping / (1 + lead / 6)
        estimates[2 * LOOKBACK_COUNT] = rate * (link_sum / profile_sum) ** exponent


@compile_inline
def _get_weight(error: float, errors: Float64s, prior: float) -> float:
    return float((errors[0] + prior) / (error + prior)) ** 8


@compile_kernel
def blend_lookbacks(profile: Float64s, errors: Float64s, mean_rate: float) -> float:
    """Return the seasonal estimate: the mean of the lookbacks, weighted by their accuracy."""
    root_sum = weight_sum = 0.0
    for i in range(LOOKBACK_COUNT):
        weight = _get_weight(errors[SPAN_COUNT + i], errors, get_prior(mean_rate))
        root_sum, weight_sum = root_sum + weight * math.sqrt(profile[i]), weight_sum + weight
    return float(root_sum / weight_sum) ** 2


@compile_inline
def blend_estimates(
    estimates: Float64s, errors: Float64s, lead: float, changes_type: bool, mean_rate: float
) -> float:
    """Return the mean of `estimates`, weighted by their accuracy at `lead` windows.

    If `changes_type`, a special day begins or ends, which the recent rates cannot anticipate.
    """
    prior = get_prior(mean_rate)
    root_sum = weight_sum = 0.0
    for i in range(ESTIMATE_COUNT):
        if i < SPAN_COUNT:
            growth = 4.0 if changes_type else math.sqrt(1 + min(lead / _SPANS[i], 15.0))
            error = (errors[i] + prior) * growth - prior
        else:
            unscaled_error = errors[SPAN_COUNT + (i - SPAN_COUNT) % LOOKBACK_COUNT]
            error = errors[i] + (unscaled_error - errors[i]) * lead / (lead + 3)
        weight = _get_weight(error, errors, prior)
        root_sum, weight_sum = root_sum + weight * math.sqrt(estimates[i]), weight_sum + weight
    return float(root_sum / weight_sum) ** 2


@compile_bound_kernel
def score_windows(
    context: VolumeContext,
    statistics: VolumeStatistics,
    first_us: int,
    window_count: int,
    work: Workspace,
) -> None:
    """Add `window_count` past windows, from `first_us` on, to `statistics`."""
    errors, levels, responses = statistics
    window_us = context.volume.window_us
    # The errors cover at least a few days, since they also apply to other times of day.
    error_decay = 1 - 1 / min(max(2 * DAY_US / window_us, 50.0), 1000.0)
    for start_us in range(first_us, first_us + window_count * window_us, window_us):
        count = compute_rate(context, start_us, window_us, context.time_us)
        if count < 0:
            continue
        mean_rate = compute_recent_state(context, responses, start_us, -1.0, work)
        compute_estimates(context, responses, start_us, start_us, mean_rate, work)
        if get_window_types(context, start_us)[0] > WEEKEND:
            update_response(context, responses, start_us, work.profile, count, mean_rate + 1e-3)
        if is_special(context, start_us):
            continue
        seasonal = blend_lookbacks(work.profile, errors, mean_rate)
        for i in range(len(levels)):
            decay = 1 - 1 / LEVEL_TIME_CONSTANTS[i]
            levels[i, 0], levels[i, 1] = (
                decay * levels[i, 0] + count,
                decay * levels[i, 1] + seasonal,
            )
        decay = error_decay if count else 1.0
        for i in range(ESTIMATE_COUNT):
            errors[i] = decay * errors[i] + abs(work.estimates[i] - count)
        errors[LINK_SUM] = decay * errors[LINK_SUM] + count
        errors[WINDOW_SUM] = decay * errors[WINDOW_SUM] + (count > 0)
