"""The features that depend on both the pair and the predicted period, in schema order."""

from typing import NamedTuple

import numpy as np

from streampred.data import RANK_BITS, RANK_MASK
from streampred.features import node, profiles, records, regression, schema, stream
from streampred.features.node import NodeFeatures, PairRecords
from streampred.features.quantization import Features, quantize_float_bits
from streampred.features.regression import INPUT_COUNT, RESIDUAL_INPUTS
from streampred.features.stream import FeatureContext
from streampred.native import (
    NEAR_DISTANCE,
    Float32s,
    Float64s,
    Int32s,
    Int64s,
    Mask,
    Vector,
    clip_above,
    compile_bound_kernel,
    compile_inline,
    load_vector,
    store_vector,
    sum_lanes,
)

_FLOAT = np.float32  # constants of this type keep the kernels in single precision
_ONE, _HALF = _FLOAT(1), _FLOAT(0.5)
# In links. They are added to a rate, and to both terms of a ratio of rates.
RATE_FLOOR, RATIO_FLOOR = _FLOAT(0.01), _FLOAT(0.25)
_RESIDUAL_PRIOR = _FLOAT(30)  # in links; it shrinks a residual ratio towards 1
_MAX_RATIO = _FLOAT(4)  # of a regression input to the profile's mean
_FADING_COUNT = _FLOAT(10)
_MIN_SHARE = _FLOAT(0.1)  # of the profile's mean, in the regression's forecast
_IDLE_EVIDENCE = _FLOAT(3)  # against a schedule, which is taken to fail one time in 20
_STRIDE, _DECAY_COUNT = schema.PERIOD_WIDTH, len(profiles.RESIDUAL_DECAYS)
_RATIO_COUNT = INPUT_COUNT - RESIDUAL_INPUTS


class PeriodInputs(NamedTuple):
    """Each array has a row per predicted period."""

    summaries: Float64s  # of the profiles
    coefficients: Float32s  # of the regression
    training_mask: Mask  # whether the regression's inputs are kept


def fill_period_features(
    context: FeatureContext,
    nodes: NodeFeatures,
    pairs: PairRecords,
    periods: PeriodInputs,
    rows: slice,
    features: Features,
    training_inputs: Float32s,
) -> None:
    """Fill `rows` of the features and of the regression's inputs. Both are by period and pair."""
    values = np.empty((len(features), (rows.stop - rows.start) * _STRIDE), np.float32)
    _compute_period_features(
        context,
        nodes,
        pairs,
        periods,
        rows.start,
        np.empty(records.BITMAP_WORDS, np.int64),
        np.zeros((2, INPUT_COUNT + 1), np.float32),
        values,
        values.view(np.int32),
        features.reshape(len(features), -1),
        training_inputs,
    )


@compile_inline
def _compute_residual_ratio(expected: Vector, actual: Vector) -> Vector:
    """Return by decay the excess of the actual links, as a share of the expected ones."""
    return clip_above((actual - expected) / (expected + _RESIDUAL_PRIOR), _MAX_RATIO)


@compile_inline
def _compute_slot_ratio(residuals: Float32s, slot: int) -> Vector:
    expected, actual = residuals[profiles.EXPECTED, slot], residuals[profiles.ACTUAL, slot]
    return _compute_residual_ratio(load_vector(expected, 0, 4), load_vector(actual, 0, 4))


@compile_inline
def _compute_node_ratio(values: Float32s) -> Vector:
    expected = load_vector(values, node.EXPECTED_SUMS, 4)
    return _compute_residual_ratio(expected, load_vector(values, node.ACTUAL_SUMS, 4))


@compile_inline
def _compute_residual_ratios(
    residuals: Float32s, slot: int, u: Float32s, v: Float32s, is_directed: bool, ratios: Float32s
) -> None:
    """Write the ratios of a pair, its nodes and the stream. `ratios` needs a spare element."""
    u_ratio, v_ratio = _compute_node_ratio(u), _compute_node_ratio(v)
    if not is_directed:
        u_ratio = v_ratio = (u_ratio + v_ratio) * _HALF
    store_vector(ratios, 0, _compute_slot_ratio(residuals, slot))
    store_vector(ratios, _DECAY_COUNT, u_ratio)
    store_vector(ratios, 2 * _DECAY_COUNT, v_ratio)
    store_vector(ratios, 3 * _DECAY_COUNT, _compute_slot_ratio(residuals, -1))


@compile_inline
def _compute_profile_features(
    profile: Float32s,
    adjacent: np.float32,
    total_ratio: np.float32,
    ratios: Float32s,
    coefficients: Float32s,
    inputs: Float32s,
    values: Float32s,
) -> np.float32:
    """Fill the regression's `inputs` and the profile's `values`, and return its forecast."""
    inputs[0] = forecast = mean = profile[profiles.MEAN]
    fading = _FADING_COUNT / (_FADING_COUNT + mean)
    estimates = adjacent, profile[profiles.LATEST], profile[profiles.WEEKLY_MEAN]
    for i in range(len(estimates)):
        inputs[regression.SHAPE_INPUTS + i] = estimates[i] - mean
        inputs[regression.FADING_INPUTS + i] = (estimates[i] - mean) * fading
        inputs[regression.ALLOCATION_INPUTS + i] = (
            values[schema.ALLOCATIONS + i] - RATE_FLOOR - mean
        )
    inputs[regression.TOTAL_INPUT] = mean * min(total_ratio - _ONE, _MAX_RATIO)
    for i in range(RESIDUAL_INPUTS):
        forecast += coefficients[i] * inputs[i]
    corrections = mean * load_vector(ratios, 0, _RATIO_COUNT)
    store_vector(inputs, RESIDUAL_INPUTS, corrections)
    forecast += sum_lanes(corrections * load_vector(coefficients, RESIDUAL_INPUTS, _RATIO_COUNT))
    forecast = max(forecast, _MIN_SHARE * mean)
    scale = _ONE / (forecast + RATIO_FLOOR)
    values[schema.PROFILE], values[schema.PROFILE + 1] = (
        forecast + RATE_FLOOR,
        (mean + RATIO_FLOOR) * scale,
    )
    for i in range(len(estimates)):
        values[schema.PROFILE + 2 + i] = (estimates[i] + RATIO_FLOOR) * scale
    return _FLOAT(forecast)


@compile_inline
def _compute_link_evidence(context: FeatureContext, bitmap: Int64s) -> np.float32:
    """Return the log likelihood ratio of an active bucket, for a schedule against chance."""
    bucket_count = stream.count_active_buckets(context, bitmap, stream.STREAM_ACTIVITY)
    chance = (_FLOAT(bucket_count) + _HALF) * context.mask_scales[stream.STREAM_ACTIVITY]
    return _FLOAT(-np.log(chance))


@compile_inline
def _compute_punctuality(context: FeatureContext, bitmap: Int64s, mask: int) -> np.float32:
    """Return 1 plus the evidence, if any, that the pair is scheduled for the buckets in `mask`."""
    active_count = _FLOAT(stream.count_active_buckets(context, bitmap, mask))
    if not active_count:
        return _ONE
    idle_count = _ONE / context.mask_scales[mask] - _HALF - active_count
    evidence = active_count * _compute_link_evidence(context, bitmap) - idle_count * _IDLE_EVIDENCE
    return _ONE + max(evidence * _FLOAT(0.25), _FLOAT(0)) ** 2


@compile_inline
def _compute_baseline(
    typical_count: np.float32,
    forecast: np.float32,
    active_share: np.float32,
    max_weight: np.float32,
) -> np.float32:
    """Return the likely links if the pair links. The profile decides if the pair always does."""
    weight = active_share**4 * max_weight
    if weight < 0.01:
        return typical_count
    return typical_count * (max(forecast / active_share, _ONE) / typical_count) ** weight


@compile_bound_kernel
def _compute_period_features(
    context: FeatureContext,
    nodes: NodeFeatures,
    pairs: PairRecords,
    periods: PeriodInputs,
    first_pair: int,
    bitmap: Int64s,
    scratch: Float32s,
    block: Float32s,
    block_bits: Int32s,
    features: Features,
    training_inputs: Float32s,
) -> None:
    """Fill the features of as many pairs from `first_pair` on as `block` holds for each period.

    `block` and `features` have one flat row per period, and `block_bits` is a view of `block`.
    """
    codes, slots, _, _, rows, residuals, all_profiles, profile_indices = pairs
    (summaries, coefficients, training_mask), ratios = periods, scratch[0]
    for offset in range(block.shape[1] // _STRIDE):
        i = max(first_pair, 0) + offset
        node.prefetch_pair(pairs, nodes, i + NEAR_DISTANCE // 2)
        # A slot of -1 reads the last row, whose values are multiplied by 0.
        ints, floats, has_history = rows.ints[slots[i]], rows.floats[slots[i]], slots[i] >= 0
        decay, presence = (
            context.decay_table[stream.get_decay_index(context, ints)],
            _FLOAT(has_history),
        )
        records.copy_activity_bitmap(ints, context.bucket_index, bitmap)
        for word in range(records.BITMAP_WORDS):
            bitmap[word] *= has_history
        typical_count = _FLOAT(stream.compute_typical_count(floats)) if has_history else _ONE
        phase_decay = stream.compute_phase_decay(context, ints) if has_history else _FLOAT(0)
        u, v = codes[i] >> RANK_BITS, nodes.target_offset + (codes[i] & RANK_MASK)
        _compute_residual_ratios(
            residuals, slots[i], nodes.values[u], nodes.values[v], nodes.target_offset > 0, ratios
        )
        if nodes.values[u, node.ORDER_KEY] > nodes.values[v, node.ORDER_KEY]:
            u, v = v, u

        training_index = 0
        for period in range(len(summaries)):
            values, factors = block[period, offset * _STRIDE :], context.factors[period]
            inputs = training_inputs[training_index, i] if training_mask[period] else scratch[1]
            training_index += training_mask[period]
            for j, index in enumerate(stream.ALLOCATION_RATES):
                rate = presence * stream.compute_rate(context, floats, decay, index)
                values[schema.ALLOCATIONS + j] = RATE_FLOOR + rate * factors[j]
            masks = stream.MASKS_PER_PERIOD * period
            for j, mask in enumerate((stream.DAILY, stream.PREVIOUS_DAY, stream.WEEKLY)):
                values[schema.SEASONALITY + j] = stream.compute_seasonal_activity(
                    context, bitmap, masks + mask
                )
            values[schema.PUNCTUALITY] = _compute_punctuality(
                context, bitmap, masks + stream.LAST_DAYS
            )
            phase_links = stream.count_phase_links(context, period, floats) * phase_decay
            values[schema.PHASES] = 2 * RATE_FLOOR + phase_links * factors[stream.PHASE_FACTOR]

            low, high = nodes.periods[u, period], nodes.periods[v, period]
            low_rate = nodes.values[u, node.RATE_SUM] * factors[2] + RATIO_FLOOR
            high_rate = nodes.values[v, node.RATE_SUM] * factors[2] + RATIO_FLOOR
            phase_sum = low[node.PHASE_SUM] + high[node.PHASE_SUM] + _HALF
            values[schema.PHASES + 1] = phase_sum / (low_rate + high_rate)
            for j in range(2):
                values[schema.NODE_SEASONALITY + j] = low[node.DAILY_ACTIVITY + j]
                values[schema.NODE_SEASONALITY + 2 + j] = high[node.DAILY_ACTIVITY + j]

            window = profile_indices[period]
            profile, day_count = all_profiles[window, i], summaries[period, profiles.DAY_COUNT]
            if day_count:
                adjacent = all_profiles[window - 1, i, 0] + all_profiles[window + 1, i, 0]
                forecast = _compute_profile_features(
                    profile,
                    adjacent * _HALF,
                    factors[stream.PROFILE_FACTOR],
                    ratios,
                    coefficients[period],
                    inputs,
                    values,
                )
                product = (low[node.PROFILE_SUM] + RATIO_FLOOR) * (
                    high[node.PROFILE_SUM] + RATIO_FLOOR
                )
                values[schema.PROFILE + 6] = product / (low_rate * high_rate)
            else:
                forecast = values[schema.PROFILE] = values[schema.ALLOCATIONS + 1]
                for j in range(schema.PROFILE + 1, _STRIDE):
                    values[j] = 1
                inputs[:] = 0
            active_share = min(profile[profiles.ACTIVE_SHARE], _ONE)
            # The odds resolve shares near 1, which matter as much as those near 0.
            values[schema.PROFILE + 5] = (active_share + _FLOAT(0.05)) / (
                _FLOAT(1.1) - active_share
            )
            values[0] = _compute_baseline(
                typical_count, forecast, active_share, factors[stream.PROFILE_WEIGHT]
            )

    for period in range(len(summaries)):
        quantize_float_bits(block_bits[period], features[period, first_pair * _STRIDE :])
