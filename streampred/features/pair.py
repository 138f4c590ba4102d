"""The features of a pair that do not depend on the predicted period, in schema order.

Every feature is positive, because the network takes its logarithm. Times are in windows and rates
in links per window, so one set of weights fits any window length.
"""

import math

import numpy as np

from streampred.data import RANK_BITS, RANK_MASK
from streampred.features import node, records, schema
from streampred.features.node import NodeFeatures, PairRecords, compute_tie_strength
from streampred.features.profiles import ACTUAL, EXPECTED
from streampred.features.quantization import Features, quantize_logs
from streampred.features.records import RATE_1, RATE_64, SUM_COUNT, SUMS
from streampred.features.schema import NODE_FEATURE_COUNT
from streampred.features.stream import (
    DAILY_LAGGED,
    RECENT,
    WEEKLY_LAGGED,
    FeatureContext,
    compute_rate,
    compute_seasonal_activity,
    compute_typical_count,
    get_decay_index,
)
from streampred.native import (
    NEAR_DISTANCE,
    Float32s,
    Int64s,
    compile_bound_kernel,
    compile_inline,
    count_ones,
    load_vector,
    prefetch_item,
    store_vector,
)

# Added to each rate before the logarithm, by time constant. Smaller rates are negligible.
_FLOORS = np.array(
    [0.1, 0.1, 0.05, 0.03, 0.02, 0.01, 0.005, 0.002, 0.01, 0.005, 0.002, 0.001], np.float32
)
_FLOAT = np.float32  # constants of this type keep the kernel in single precision
_ONE, _TENTH = _FLOAT(1), _FLOAT(0.1)
_MAX_AGE = 1e3  # in windows
_DEFAULTS = np.concatenate(  # the history features of a pair without history
    [[1, 1, 1, 0.5], _FLOORS, [_MAX_AGE] * 3 + [1], [0.03] * 2]
).astype(np.float32)
_HISTORY_WIDTH = len(_DEFAULTS)


def fill_pair_features(
    context: FeatureContext,
    nodes: NodeFeatures,
    pairs: PairRecords,
    metrics: Float32s,
    rows: slice,
    features: Features,
) -> None:
    """Fill `features[rows]`, with the group features of no groups.

    `nodes` holds the features of the pairs' nodes, and `metrics` the values of a `MetricTable`.
    """
    values = np.empty((rows.stop - rows.start, schema.SHARED_WIDTH), np.float32)
    bitmap = np.empty(records.BITMAP_WORDS, np.int64)
    _compute_pair_features(context, nodes, pairs, metrics, rows.start, bitmap, values)
    quantize_logs(values, features[rows])


@compile_inline
def _compute_history_features(
    context: FeatureContext, ints: Int64s, floats: Float32s, bitmap: Int64s, values: Float32s
) -> None:
    elapsed_windows = context.window_index - ints[records.WINDOW_INDEX]
    decay = context.decay_table[get_decay_index(context, ints)]
    link_count = floats[records.LINK_COUNT]
    values[0] = compute_typical_count(floats)
    values[1] = (
        (floats[records.RECENT_ROOT_SUM] + math.sqrt(link_count)) / floats[SUMS + records.ACTIVE_8]
    ) ** 2
    values[2] = max(floats[records.PEAK_COUNT], link_count)
    lagged_count = link_count if elapsed_windows == 1 else 0
    values[3] = 0.5 + (floats[records.PREVIOUS_COUNT] if elapsed_windows == 0 else lagged_count)
    sums = load_vector(floats, SUMS, SUM_COUNT) * load_vector(decay, 0, SUM_COUNT)
    rates = sums * load_vector(context.scales, 0, SUM_COUNT)  # then the active shares
    store_vector(values, schema.RATES, rates + load_vector(_FLOORS, 0, SUM_COUNT))
    recency, windows_per_us = values[schema.RECENCY :], 1 / context.buckets.window_us
    recency[0] = 0.002 + min((context.time_us - ints[records.LATEST_US]) * windows_per_us, _MAX_AGE)
    recency[1] = 0.02 + min((context.time_us - ints[records.FIRST_US]) * windows_per_us, _MAX_AGE)
    gap = floats[records.LATEST_GAP]
    recency[2], recency[3] = 0.002 + min(gap, _MAX_AGE) if gap else _MAX_AGE, 2
    values[schema.LAGGED_SEASONALITY] = compute_seasonal_activity(context, bitmap, DAILY_LAGGED)
    values[schema.LAGGED_SEASONALITY + 1] = compute_seasonal_activity(
        context, bitmap, WEEKLY_LAGGED
    )


@compile_inline
def _compute_coactivity_features(
    context: FeatureContext,
    bitmap: Int64s,
    latest_us: int,
    has_history: bool,
    u_activity: Int64s,
    v_activity: Int64s,
    values: Float32s,
) -> None:
    """Compare the pair's activity with the buckets in which both its nodes were active.

    `bitmap` and `latest_us` are the pair's, and are ignored unless `has_history`.
    """
    node_buckets = pair_buckets = recent_node_buckets = recent_pair_buckets = 0
    for word in range(records.BITMAP_WORDS):
        node_bits = u_activity[word] & v_activity[word]
        pair_bits = bitmap[word] & (-1 if has_history else 0)
        node_buckets += count_ones(node_bits)
        pair_buckets += count_ones(pair_bits)
        recent_node_buckets += count_ones(node_bits & context.masks[RECENT, word])
        recent_pair_buckets += count_ones(pair_bits & context.masks[RECENT, word])
    # The reciprocals are independent, so the two divisions overlap.
    scale, recent_scale = _ONE / _FLOAT(node_buckets + 2), _ONE / _FLOAT(recent_node_buckets + 2)
    values[0] = share = (_FLOAT(pair_buckets) + _TENTH) * scale
    values[1] = (_FLOAT(recent_pair_buckets) + share + share) * recent_scale
    u_us, v_us = u_activity[node.LATEST_US], v_activity[node.LATEST_US]
    windows_per_us = 1 / context.buckets.window_us
    for i, node_us in enumerate((max(u_us, v_us), min(u_us, v_us))):
        lag = (node_us - latest_us) * windows_per_us
        values[2 + i] = 0.01 + min(lag, 100.0) if has_history else 100


@compile_inline
def _compute_partner_features(
    u: Float32s, v: Float32s, tie_strength: np.float32, values: Float32s
) -> None:
    """Summarise the activity of the partners of the nodes whose rows are `u` and `v`."""
    scale = _ONE / ((u[node.TIE_SUM] + _ONE) * (v[node.TIE_SUM] + _ONE))
    u_recent, v_recent = u[node.RECENT_TIE_SUM] + _TENTH, v[node.RECENT_TIE_SUM] + _TENTH
    values[0] = (u[node.INSTANT_TIE_SUM] + _TENTH) * (v[node.INSTANT_TIE_SUM] + _TENTH) * scale
    values[1] = u_recent * v_recent * scale
    share_sum = v[node.RECENT_ACTIVITY] / u_recent + u[node.RECENT_ACTIVITY] / v_recent
    values[2] = _FLOAT(0.003) + tie_strength * share_sum


@compile_inline
def _compute_residual_features(
    residuals: Float32s, slot: int, u: Float32s, v: Float32s, values: Float32s
) -> None:
    """Divide the recent links of a pair, and of its nodes, by those that the profiles expected."""
    for i in range(2):  # the first and the last decay
        ratio = (residuals[ACTUAL, slot, 2 * i] + _ONE) / (residuals[EXPECTED, slot, 2 * i] + _ONE)
        values[i] = ratio if slot >= 0 else _ONE
    actual, expected = node.ACTUAL_SUMS + 1, node.EXPECTED_SUMS + 1  # the last two decays
    ratios = (load_vector(u, actual, 2) + 2) * (load_vector(v, actual, 2) + 2)
    ratios = ratios / ((load_vector(u, expected, 2) + 2) * (load_vector(v, expected, 2) + 2))
    store_vector(values, 2, ratios)


@compile_bound_kernel
def _compute_pair_features(
    context: FeatureContext,
    nodes: NodeFeatures,
    pair_records: PairRecords,
    metrics: Float32s,
    first_pair: int,
    bitmap: Int64s,
    output: Float32s,
) -> None:
    """Fill one row of `output` per pair from `first_pair` on. `bitmap` is scratch space.

    A slot of -1 reads the last row, whose values are then discarded.
    """
    codes, slots, reverse_slots, metric_columns, pairs, residuals, _, _ = pair_records
    for offset in range(len(output)):
        i = max(first_pair, 0) + offset
        node.prefetch_pair(pair_records, nodes, i + NEAR_DISTANCE // 2)
        next_code = codes[min(i + NEAR_DISTANCE // 2, len(codes) - 1)]
        for column in (0, node.LATEST_US):
            prefetch_item(nodes.activity, nodes.target_offset + (next_code & RANK_MASK), column)

        values, has_history, tie_strength = output[offset], slots[i] >= 0, _FLOAT(0)
        ints, floats = pairs.ints[slots[i]], pairs.floats[slots[i]]
        if has_history:
            records.copy_activity_bitmap(ints, context.bucket_index, bitmap)
            _compute_history_features(context, ints, floats, bitmap, values)
            tie_strength = compute_tie_strength(context, ints, floats)
        else:
            store_vector(values, 0, load_vector(_DEFAULTS, 0, _HISTORY_WIDTH))

        column, metric_values = metric_columns[i], values[schema.WINDOW_METRICS :]
        metric_values[0] = 0.5 + (metrics[0, column] * context.window_ratio if column >= 0 else 0)
        for j, floor in enumerate((0.5, 0.02, 0.02)):
            metric_values[1 + j] = floor + (metrics[1 + j, column] if column >= 0 else 0)

        reverse_slot = reverse_slots[i]
        if reverse_slot == slots[i]:  # as in an undirected stream
            values[schema.REVERSE] = values[schema.REVERSE + 1] = values[schema.REVERSE + 2] = 1
        else:
            decay = context.decay_table[get_decay_index(context, pairs.ints[reverse_slot])]
            for j, index in enumerate((records.RATE_1_16, RATE_1, RATE_64)):
                rate = compute_rate(context, pairs.floats[reverse_slot], decay, index)
                rate = _FLOORS[index] + (rate if reverse_slot >= 0 else 0)
                values[schema.REVERSE + j] = rate / values[schema.RATES + index]

        u, v = codes[i] >> RANK_BITS, nodes.target_offset + (codes[i] & RANK_MASK)
        _compute_coactivity_features(
            context,
            bitmap,
            ints[records.LATEST_US],
            has_history,
            nodes.activity[u],
            nodes.activity[v],
            values[schema.COACTIVITY :],
        )
        _compute_partner_features(
            nodes.values[u], nodes.values[v], tie_strength, values[schema.PARTNERS :]
        )
        is_swapped = nodes.values[u, node.ORDER_KEY] > nodes.values[v, node.ORDER_KEY]
        low_node = nodes.values[v if is_swapped else u]
        high_node = nodes.values[u if is_swapped else v]
        store_vector(values, schema.NODES, load_vector(low_node, 0, NODE_FEATURE_COUNT))
        store_vector(
            values, schema.NODES + NODE_FEATURE_COUNT, load_vector(high_node, 0, NODE_FEATURE_COUNT)
        )
        _compute_residual_features(
            residuals, slots[i], low_node, high_node, values[schema.RESIDUALS :]
        )
        for j in range(schema.GROUPS, schema.SHARED_WIDTH):
            values[j] = 1
