"""The stream's features, and the other values that all pairs of one query share."""

import math
from typing import Any, NamedTuple

import numpy as np

from streampred.features import profiles, records, schema
from streampred.features.history import STREAM_NODE_ROW, STREAM_PHASE_ROW, History
from streampred.features.records import (
    BITMAP_WORDS,
    RATE_1,
    RATE_64,
    SUMS,
    TIME_CONSTANTS,
    Rows,
    TimeBuckets,
)
from streampred.native import (
    Float32s,
    Float64s,
    Int64s,
    compile_bound_kernel,
    compile_inline,
    compile_kernel,
    count_ones,
)
from streampred.times import DAY_US, WEEK_US

# Rows of `FeatureContext.masks`. `RECENT` selects the latest 48 buckets, and `STREAM_ACTIVITY`
# those in which the stream had a link. The others select the buckets that match the last window
# (lagged) or a predicted period on earlier days or weeks. The last four repeat for each period.
RECENT, STREAM_ACTIVITY, DAILY_LAGGED, WEEKLY_LAGGED, DAILY, PREVIOUS_DAY, WEEKLY, LAST_DAYS = (
    range(8)
)
MASKS_PER_PERIOD = 4
# Columns of `FeatureContext.factors`. The first four convert three rates and the phase count to
# parts of the predicted total, and the fifth converts the profile's mean.
# The sixth is the weight of the profile in the baseline of a pair that always links at that time.
PHASE_FACTOR, PROFILE_FACTOR, PROFILE_WEIGHT = 3, 4, 5
ALLOCATION_RATES = (RATE_1, records.RATE_4, RATE_64)

_CYCLE_COUNTS = (0, 0, 14, 8, 14, 1, 8, 6)  # days or weeks, by row of the masks
_MAX_PROFILE_ERROR = 0.7  # per link; above it, the baseline ignores the profile
_MAX_LEAD = 200.0  # in windows


class Periods(NamedTuple):
    """The periods to predict, and what is forecast or known of the whole stream in each."""

    bounds_us: Int64s  # the start, the end, and the shift to local time
    lead_classes: Int64s
    totals: Float64s  # the mean total, and the probability of any link
    summaries: Float64s  # of the profiles
    profile_errors: Float64s


class FeatureContext(NamedTuple):
    """The values that depend on the query time but not on the pair."""

    buckets: TimeBuckets
    time_us: int
    window_index: int
    bucket_index: int
    window_ratio: float  # predicted period length / observation period length
    decay_table: Float32s
    scales: Float32s  # by time constant: converts a decayed sum to a rate or a share
    masks: Int64s
    mask_scales: Float32s  # by mask: 1 / its buckets in which the stream had a link, or on record
    # The remaining arrays have a row per predicted period.
    factors: Float32s
    phase_coverage: Float32s  # by phase: the fraction that the period covers
    stream_features: Float32s


def compute_context(
    history: History, time_us: int, periods: Periods, observed_count: int, window_ratio: float
) -> FeatureContext:
    """Return the context at `time_us`. The observation period has `observed_count` links."""
    buckets, period_count = history.buckets, len(periods.totals)
    mask_count = DAILY + MASKS_PER_PERIOD * period_count
    context = FeatureContext(
        buckets,
        time_us,
        history.get_window_index(time_us),
        (time_us - 1 + buckets.shift_us) // buckets.bucket_us,
        window_ratio,
        records.DECAY_TABLE,
        np.empty(len(TIME_CONSTANTS), np.float32),
        np.zeros((mask_count, BITMAP_WORDS), np.int64),
        np.empty(mask_count, np.float32),
        np.empty((period_count, PROFILE_WEIGHT + 1), np.float32),
        np.zeros((period_count, buckets.phase_count), np.float32),
        np.empty((period_count, schema.STREAM_WIDTH), np.float32),
    )
    _fill_context(context, Rows.from_ints(history.stream), periods, observed_count * window_ratio)
    return context


@compile_inline
def get_decay_index(context: FeatureContext, ints: Int64s) -> int:
    """Return the row of `decay_table` that decays the history row `ints` to the query's window."""
    return records.clamp_decay_index(context.window_index - ints[records.WINDOW_INDEX])


@compile_inline
def compute_rate(context: FeatureContext, floats: Float32s, decay: Float32s, index: int) -> Any:
    """Return a row's links per window, or share of active windows, at time constant `index`."""
    return floats[SUMS + index] * decay[index] * context.scales[index]


@compile_inline
def compute_typical_count(floats: Float32s) -> Any:
    """Return a row's links per active window. Averaging square roots discounts bursts."""
    root_sum = floats[records.ROOT_SUM] + math.sqrt(floats[records.LINK_COUNT])
    return (root_sum / floats[SUMS + records.ACTIVE_64]) ** 2


@compile_inline
def compute_phase_decay(context: FeatureContext, ints: Int64s) -> np.float32:
    elapsed_windows = context.window_index - ints[records.WINDOW_INDEX]
    return np.float32(records.compute_phase_decay(context.buckets, elapsed_windows))


@compile_inline
def count_phase_links(context: FeatureContext, period: int, floats: Float32s) -> np.float32:
    """Return a row's links in the phases that a period covers, as of the row's latest link."""
    link_count, phase_counts = np.float32(0), floats[records.PHASE_COUNTS :]
    for phase in range(context.phase_coverage.shape[1]):
        link_count += context.phase_coverage[period, phase] * phase_counts[phase]
    return link_count


@compile_inline
def count_active_buckets(context: FeatureContext, bitmap: Int64s, mask: int) -> int:
    bucket_count = 0
    for word in range(BITMAP_WORDS):
        bucket_count += count_ones(bitmap[word] & context.masks[mask, word])
    return bucket_count


@compile_inline
def compute_seasonal_activity(context: FeatureContext, bitmap: Int64s, mask: int) -> Any:
    """Return the share of the stream's active buckets in `mask` that are set in `bitmap`."""
    bucket_count = np.float32(count_active_buckets(context, bitmap, mask))
    return np.float32(0.03) + bucket_count * context.mask_scales[mask]


@compile_kernel
def _fill_lookback_mask(
    context: FeatureContext, lookback: int, mask: int, start_us: int, end_us: int
) -> None:
    """Set the bits of the buckets that local `[start_us, end_us)` overlaps in earlier cycles."""
    buckets = context.buckets
    cycle_us = WEEK_US if lookback in (WEEKLY, WEEKLY_LAGGED) else DAY_US
    cycle_us *= -(-buckets.window_us // cycle_us)
    lead_us = (start_us + end_us) // 2 - context.time_us - buckets.shift_us
    first_cycle = max(-(-lead_us // cycle_us), 1)
    oldest_bucket = context.bucket_index - records.BITMAP_BITS + 1
    for cycle in range(first_cycle, first_cycle + _CYCLE_COUNTS[lookback]):
        for bucket_index in range(
            max((start_us - cycle * cycle_us) // buckets.bucket_us, oldest_bucket),
            min((end_us - 1 - cycle * cycle_us) // buckets.bucket_us, context.bucket_index) + 1,
        ):
            records.set_bucket_bit(context.masks[mask], bucket_index)
    bucket_count = count_active_buckets(context, context.masks[STREAM_ACTIVITY], mask)
    context.mask_scales[mask] = 1 / (bucket_count + 0.5)


@compile_inline
def _fill_period(context: FeatureContext, period: int, start_us: int, end_us: int) -> None:
    """Fill the masks and the phase coverage of a period in local time."""
    phase_us, phase_count = context.buckets.phase_us, context.buckets.phase_count
    first_phase = start_us // phase_us
    for i in range(first_phase, min((end_us - 1) // phase_us + 1, first_phase + phase_count)):
        overlap_us = min(end_us, (i + 1) * phase_us) - max(start_us, i * phase_us)
        context.phase_coverage[period, i % phase_count] = overlap_us / phase_us
    for lookback in range(DAILY, DAILY + MASKS_PER_PERIOD):
        _fill_lookback_mask(
            context, lookback, lookback + MASKS_PER_PERIOD * period, start_us, end_us
        )


@compile_bound_kernel
def _fill_context(
    context: FeatureContext, stream: Rows, periods: Periods, last_total: float
) -> None:
    ints, floats = stream.ints[STREAM_NODE_ROW], stream.floats[STREAM_NODE_ROW]
    buckets, decay = context.buckets, context.decay_table[get_decay_index(context, ints)]
    age = max(context.time_us - ints[records.FIRST_US], 1) / buckets.window_us
    offset = (context.time_us + buckets.window_shift_us) / buckets.window_us - context.window_index
    for i in range(records.RATE_COUNT):
        exposure = TIME_CONSTANTS[i] * -math.expm1(-max(age, 1.0) / TIME_CONSTANTS[i])
        context.scales[i] = math.exp(-offset / TIME_CONSTANTS[i]) / exposure
    for i in range(records.RATE_COUNT, len(TIME_CONSTANTS)):
        context.scales[i] = 1 / (floats[SUMS + i] * decay[i] + 0.05)  # of the nonempty windows

    local_us = context.time_us + buckets.shift_us
    records.copy_activity_bitmap(ints, context.bucket_index, context.masks[STREAM_ACTIVITY])
    for lookback in range(DAILY_LAGGED, DAILY):
        _fill_lookback_mask(context, lookback, lookback, local_us - buckets.window_us, local_us)
    bucket_count = min(age * buckets.window_us / buckets.bucket_us, records.BITMAP_BITS)
    context.mask_scales[STREAM_ACTIVITY] = 1 / (bucket_count + 1)
    for bucket_index in range(context.bucket_index - 47, context.bucket_index + 1):
        records.set_bucket_bit(context.masks[RECENT], bucket_index)

    mean_rate, pair_sum = compute_rate(context, floats, decay, RATE_64), floats[records.PARTNERS_64]
    floor = 0.3 + 0.01 * mean_rate
    for period in range(len(periods.totals)):
        bounds_us, summary = periods.bounds_us[period], periods.summaries[period]
        _fill_period(context, period, bounds_us[0] + bounds_us[2], bounds_us[1] + bounds_us[2])
        total, factors = periods.totals[period, 0], context.factors[period]
        for i, index in enumerate(ALLOCATION_RATES):
            factors[i] = total / (compute_rate(context, floats, decay, index) + 0.01 * floor)
        phase_links = count_phase_links(context, period, stream.floats[STREAM_PHASE_ROW])
        factors[PHASE_FACTOR] = total / (phase_links * compute_phase_decay(context, ints) + floor)
        total_to_profile = (total + floor) / (summary[profiles.PROFILE_TOTAL] + floor)
        factors[PROFILE_FACTOR] = total_to_profile if summary[profiles.DAY_COUNT] else 0
        reliability = (_MAX_PROFILE_ERROR - periods.profile_errors[period]) / 0.3
        factors[PROFILE_WEIGHT] = min(max(reliability, 0.0), 1.0, summary[profiles.DAY_COUNT])

        values = context.stream_features[period]  # in schema order
        values[0] = (total + floor) / (last_total + floor)
        values[1] = (total + floor) / (mean_rate + floor)
        values[2] = 1.02 - periods.totals[period, 1]
        values[3] = (compute_rate(context, floats, decay, records.RATE_1_16) + floor) / (
            compute_rate(context, floats, decay, RATE_1) + floor
        )
        values[4] = 1 + min(age, 300.0)
        values[5] = 0.02 + (floats[records.REPEAT_PARTNERS] + 1) / (pair_sum + 4)
        values[6] = 0.02 + (floats[records.NEW_PARTNERS] + 1) / (pair_sum + 4)
        values[7] = (floats[SUMS + RATE_64] + 1) / (pair_sum + 1)
        values[8] = 1 / context.mask_scales[DAILY + MASKS_PER_PERIOD * period]
        values[9] = 1 / context.mask_scales[WEEKLY + MASKS_PER_PERIOD * period]
        values[10] = 0.25 + min((bounds_us[0] - context.time_us) / buckets.window_us, _MAX_LEAD)
        values[11] = 0.2 + summary[profiles.DAY_COUNT]
        values[12] = factors[PROFILE_FACTOR] or 1
        values[13] = 0.05 + min(periods.profile_errors[period], 2.0)
