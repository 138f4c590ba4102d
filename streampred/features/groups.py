"""The features of a pair's block: the pairs between its two nodes' groups, or within their one."""

from typing import NamedTuple

import numpy as np

from streampred.data import NO_GROUP, NodeGroups, Pairs, find_indices, orient_pairs
from streampred.features import schema
from streampred.features.quantization import STEPS_PER_UNIT, Features, quantize_logs
from streampred.native import Int64s

_SHARE, _RECENT_SHARE, _HAS_HISTORY = map(
    schema.find_column, ("pair.active_share_64", "pair.active_share_2", "pair.has_history")
)
_PRIOR_PAIR_COUNT = 4  # of average pairs, added to each block


class BlockTable(NamedTuple):
    """The features of the blocks that have a candidate pair, and then those of any other."""

    codes: Int64s  # sorted
    features: Features


def compute_block_table(
    groups: NodeGroups, pairs: Pairs, features: Features, directed: bool
) -> BlockTable:
    """Summarise the candidate `pairs`, whose shared `features` these are, by block."""
    group_count, node_groups = len(groups.names), groups.find_groups(pairs.nodes)
    block_codes = _encode_blocks(node_groups, pairs, group_count, directed)
    rows = np.flatnonzero((block_codes >= 0) & (features[:, _HAS_HISTORY] > 0))
    codes, blocks = np.unique(block_codes[rows], return_inverse=True)
    sizes = np.bincount(node_groups[node_groups != NO_GROUP], minlength=group_count)
    first, second = np.divmod(codes, group_count)
    block_sizes = sizes[first] * np.where(
        first == second, (sizes[first] - 1) / (2 - directed), sizes[second]
    )
    shares, recent_shares, known_counts = (
        np.append(np.bincount(blocks, weights, len(codes)), 0)
        for weights in (
            *np.exp(features[rows][:, [_SHARE, _RECENT_SHARE]].T / STEPS_PER_UNIT),
            None,
        )
    )
    pair_counts = np.append(block_sizes, sizes.mean() ** 2) + _PRIOR_PAIR_COUNT
    all_pair_count = max(sizes.sum() ** 2 / (2 - directed), 1)
    mean_share, mean_recent_share = (
        (values.sum() + 0.01) / all_pair_count for values in (shares, recent_shares)
    )
    density = (shares / mean_share + _PRIOR_PAIR_COUNT) / pair_counts
    recent_density = (recent_shares / mean_recent_share + _PRIOR_PAIR_COUNT) / pair_counts
    known_share = 0.01 + known_counts / pair_counts
    values = np.column_stack([density, recent_density / density, known_share]).astype(np.float32)
    quantize_logs(values, block_features := np.empty(values.shape, np.int16))
    return BlockTable(codes, block_features)


def add_group_features(
    groups: NodeGroups, table: BlockTable, pairs: Pairs, features: Features, directed: bool
) -> None:
    """Overwrite the group columns of the shared `features`, for pairs with both nodes in groups."""
    group_count = len(groups.names)
    codes = _encode_blocks(groups.find_groups(pairs.nodes), pairs, group_count, directed)
    rows = np.flatnonzero(codes >= 0)
    is_same = codes[rows] % (group_count + 1) == 0
    features[rows, schema.GROUPS] = np.where(is_same, STEPS_PER_UNIT, -STEPS_PER_UNIT)
    features[rows, schema.GROUPS + 1 :] = table.features[find_indices(table.codes, codes[rows])]


def find_group_pairs(
    groups: NodeGroups, node_keys: Int64s, directed: bool, max_pair_count: int
) -> tuple[Int64s, Int64s]:
    """Return all pairs within groups among the sorted `node_keys`, unless there are too many."""
    node_groups = groups.find_groups(node_keys)
    is_same = (node_groups[:, None] == node_groups) & (node_groups != NO_GROUP)
    np.fill_diagonal(is_same, False)
    u, v = np.nonzero(is_same if directed else np.triu(is_same))
    pair_count = len(u) if len(u) <= max_pair_count else 0
    return node_keys[u[:pair_count]], node_keys[v[:pair_count]]


def _encode_blocks(node_groups: Int64s, pairs: Pairs, group_count: int, directed: bool) -> Int64s:
    """Return each pair's block, or -1 if either node is in no group."""
    first, second = orient_pairs(node_groups[pairs.u], node_groups[pairs.v], directed)
    return np.where(np.minimum(first, second) == NO_GROUP, -1, first * group_count + second)
