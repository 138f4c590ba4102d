"""Node features, computed once per query and shared by all pairs of a node."""

import math
from typing import Any, NamedTuple

import numpy as np

from streampred.data import RANK_BITS, RANK_MASK
from streampred.features import records
from streampred.features.history import History
from streampred.features.profiles import ACTUAL, EXPECTED, MEAN
from streampred.features.records import ACTIVE_8, ACTIVE_64, RATE_64, SUMS, Rows
from streampred.features.schema import NODE_FEATURE_COUNT
from streampred.features.stream import (
    DAILY,
    MASKS_PER_PERIOD,
    PHASE_FACTOR,
    PROFILE_FACTOR,
    WEEKLY,
    FeatureContext,
    compute_phase_decay,
    compute_rate,
    compute_seasonal_activity,
    count_phase_links,
    get_decay_index,
)
from streampred.native import (
    NEAR_DISTANCE,
    Float32s,
    Int32s,
    Int64s,
    compile_bound_kernel,
    compile_inline,
    load_vector,
    prefetch_item,
    run_in_blocks,
    store_vector,
)

# Columns of `NodeFeatures.values` after the features: the key that orders the two nodes of a pair,
# the propensity to link with a new partner, and two short-term rates relative to the long-term one.
ORDER_KEY, PROPENSITY, INSTANT_ACTIVITY, RECENT_ACTIVITY, AGGREGATES = (
    NODE_FEATURE_COUNT + i for i in range(5)
)
# The aggregates are sums over the node's candidate pairs: of the tie strength (a pair's decayed
# number of active windows), of the tie strength times each of the partner's two activities, and of
# the pair's long-term rate. Then, by decay, come the expected and the actual sums of the residuals.
TIE_SUM, INSTANT_TIE_SUM, RECENT_TIE_SUM, RATE_SUM = range(AGGREGATES, AGGREGATES + 4)
EXPECTED_SUMS, ACTUAL_SUMS, _COLUMN_COUNT = (RATE_SUM + 1 + 4 * i for i in range(3))
# Columns of `NodeFeatures.periods`: two features, then sums over the node's candidate pairs of
# their parts of the predicted total, by phase and by profile.
DAILY_ACTIVITY, WEEKLY_ACTIVITY, PHASE_SUM, PROFILE_SUM = range(4)
LATEST_US = records.BITMAP_WORDS  # the column of `NodeFeatures.activity` after the bitmap

_ROW_COST = 0.25  # relative to the features of a pair
# The features of a node without history. The first five are also the floors of the rates.
_DEFAULTS = np.array([0.05, 0.05, 0.02, 0.02, 0.02, 1e3, 0.01, 0.05, 0.5, 0.5], np.float32)


class NodeFeatures(NamedTuple):
    """One row per node, by rank. In a directed stream, rows for the target role follow."""

    values: Float32s
    activity: Int64s  # the activity bitmap at the query time, then the time of the latest link
    periods: Float32s  # by row and predicted period
    target_offset: int  # added to a rank to get the node's row as a target

    def get_values_by_role(self, directed: bool) -> Float32s:
        """Return a view of `values` with the axes role, rank and column."""
        return self.values.reshape(1 + directed, -1, _COLUMN_COUNT)

    def copy_sums(self, source: NodeFeatures, ranks: Int64s) -> None:
        """Take the sums of each node from its rank in `source`, unless that is negative."""
        rows = np.flatnonzero(ranks >= 0)
        offsets = {(0, 0), (self.target_offset, source.target_offset)}
        for offset, source_offset in offsets:
            targets, sources = rows + offset, ranks[rows] + source_offset
            self.values[targets, AGGREGATES:] = source.values[sources, AGGREGATES:]
            self.periods[targets, :, PHASE_SUM:] = source.periods[sources, :, PHASE_SUM:]


class PairRecords(NamedTuple):
    """What is stored about the pairs of one query."""

    codes: Int64s
    slots: Int32s  # -1 for a pair without history
    reverse_slots: Int32s  # of `(v, u)`
    metric_columns: Int32s  # in the `MetricTable` of the observation period, or negative
    rows: Rows  # by slot
    residuals: Float32s  # by slot
    profiles: Float32s  # by window and pair
    profile_indices: Int64s  # by predicted period: its window, which is between the adjacent ones


def compute_node_features(
    history: History, context: FeatureContext, node_keys: Int64s, pairs: PairRecords
) -> NodeFeatures:
    """Return the features of `node_keys`, with aggregates that sum over `pairs`."""
    row_count, node_rows = (
        len(node_keys) * (1 + history.directed),
        Rows.from_ints(history.nodes.rows),
    )
    nodes = NodeFeatures(
        np.zeros((row_count, _COLUMN_COUNT), np.float32),
        np.zeros((row_count, LATEST_US + 1), np.int64),
        np.zeros((row_count, len(context.factors), PROFILE_SUM + 1), np.float32),
        row_count - len(node_keys),
    )
    keys, roles = node_keys, np.zeros(row_count, np.int64)
    if history.directed:
        keys, roles[len(node_keys) :] = np.tile(node_keys, 2), 1

    def fill_block(rows: slice) -> None:
        slots = history.nodes.find_slots(keys[rows], roles[rows])
        _compute_node_rows(context, node_rows, slots, rows.start, nodes)

    run_in_blocks(row_count, fill_block, _ROW_COST)
    _add_aggregates(context, pairs, nodes)
    return nodes


@compile_inline
def prefetch_pair(pairs: PairRecords, nodes: NodeFeatures, index: int) -> None:
    """Prefetch the stored data of a pair, and the rows of its target. The sources are in order."""
    index = min(index, len(pairs.codes) - 1)
    slot, target = pairs.slots[index], nodes.target_offset + (pairs.codes[index] & RANK_MASK)
    records.prefetch_row(pairs.rows, slot)
    for kind in range(2):
        prefetch_item(pairs.residuals[kind], slot, 0)
    for column in (0, 16, _COLUMN_COUNT - 1):
        prefetch_item(nodes.values, target, column)
    prefetch_item(nodes.periods, target, 0)


@compile_inline
def compute_tie_strength(context: FeatureContext, ints: Int64s, floats: Float32s) -> Any:
    return floats[SUMS + ACTIVE_64] * context.decay_table[get_decay_index(context, ints), ACTIVE_64]


@compile_inline
def _compute_row_features(
    context: FeatureContext, ints: Int64s, floats: Float32s, activity: Int64s, values: Float32s
) -> None:
    records.copy_activity_bitmap(ints, context.bucket_index, activity)
    activity[LATEST_US] = latest_us = ints[records.LATEST_US]
    decay, scales = context.decay_table[get_decay_index(context, ints)], context.scales
    for i, index in enumerate(  # `values` is in schema order
        (records.RATE_1_16, records.RATE_1, records.RATE_4, records.RATE_16, RATE_64)
    ):
        values[i] = _DEFAULTS[i] + compute_rate(context, floats, decay, index)
    values[5] = 0.01 + min((context.time_us - latest_us) / context.buckets.window_us, 1e3)
    values[6] = 0.01 + compute_rate(context, floats, decay, ACTIVE_8)
    partner_sum, index = floats[records.PARTNERS_64], records.ACTIVE_2
    values[7] = 0.05 + floats[records.PARTNERS_2] * decay[index] * scales[index]
    values[8] = (partner_sum + 0.5) / (floats[SUMS + ACTIVE_64] + 0.5)
    values[9] = (floats[records.NEW_PARTNERS] + 0.5) / (partner_sum + 1)
    values[ORDER_KEY] = values[1] * values[3]
    values[PROPENSITY] = (
        floats[records.PARTNERS_8] * decay[ACTIVE_8] * scales[ACTIVE_8]
        + partner_sum * decay[ACTIVE_64] * scales[ACTIVE_64]
    ) * math.sqrt(values[9])
    values[INSTANT_ACTIVITY] = values[0] / (values[0] + values[4] + 0.5)
    values[RECENT_ACTIVITY] = values[1] / (values[1] + values[4] + 0.5)


@compile_inline
def _add_pair_sums(
    node: Float32s, partner: Float32s, tie_strength: Any, rate: Any, residuals: Float32s, slot: int
) -> None:
    node[TIE_SUM] += tie_strength
    node[INSTANT_TIE_SUM] += tie_strength * partner[INSTANT_ACTIVITY]
    node[RECENT_TIE_SUM] += tie_strength * partner[RECENT_ACTIVITY]
    node[RATE_SUM] += rate
    for kind, column in ((EXPECTED, EXPECTED_SUMS), (ACTUAL, ACTUAL_SUMS)):
        sums = load_vector(node, column, 4) + load_vector(residuals[kind, slot], 0, 4)
        store_vector(node, column, sums)


@compile_bound_kernel
def _compute_node_rows(
    context: FeatureContext, node_rows: Rows, slots: Int32s, first_row: int, nodes: NodeFeatures
) -> None:
    """Fill a row of `nodes` from `first_row` on for each of `slots`, except for its aggregates."""
    for i in range(len(slots)):
        records.prefetch_row(node_rows, slots[min(i + NEAR_DISTANCE, len(slots) - 1)])
        row = max(first_row, 0) + i
        values, activity, periods = nodes.values[row], nodes.activity[row], nodes.periods[row]
        if slots[i] >= 0:
            ints, floats = node_rows.ints[slots[i]], node_rows.floats[slots[i]]
            _compute_row_features(context, ints, floats, activity, values)
        else:
            store_vector(values, 0, load_vector(_DEFAULTS, 0, NODE_FEATURE_COUNT))
        for period in range(len(periods)):
            for column, mask in ((DAILY_ACTIVITY, DAILY), (WEEKLY_ACTIVITY, WEEKLY)):
                periods[period, column] = compute_seasonal_activity(
                    context, activity, mask + MASKS_PER_PERIOD * period
                )


@compile_bound_kernel
def _add_aggregates(context: FeatureContext, pairs: PairRecords, nodes: NodeFeatures) -> None:
    values, _, periods, target_offset = nodes
    codes, pair_slots, _, _, pair_rows, residuals, profiles, profile_indices = pairs
    for i in range(len(codes)):
        prefetch_pair(pairs, nodes, i + NEAR_DISTANCE)
        slot = pair_slots[i]
        if slot < 0:
            continue
        ints, floats = pair_rows.ints[slot], pair_rows.floats[slot]
        decay = context.decay_table[get_decay_index(context, ints)]
        tie_strength = compute_tie_strength(context, ints, floats)
        u, v = codes[i] >> RANK_BITS, target_offset + (codes[i] & RANK_MASK)
        rate = compute_rate(context, floats, decay, RATE_64)
        _add_pair_sums(values[u], values[v], tie_strength, rate, residuals, slot)
        _add_pair_sums(values[v], values[u], tie_strength, rate, residuals, slot)
        phase_decay = compute_phase_decay(context, ints)
        for period in range(periods.shape[1]):
            factors = context.factors[period]
            by_phase = count_phase_links(context, period, floats) * phase_decay
            for row in (u, v):
                periods[row, period, PHASE_SUM] += by_phase * factors[PHASE_FACTOR]
                periods[row, period, PROFILE_SUM] += (
                    profiles[profile_indices[period], i, MEAN] * factors[PROFILE_FACTOR]
                )
