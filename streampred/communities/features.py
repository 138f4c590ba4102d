"""The paper's 15 pair features, computed on the subgraph of each community that a pair shares."""

import math

import numpy as np

from streampred.communities.cover import Cover, NodeIndex, Subgraphs, find_membership
from streampred.communities.pair_table import PairTable
from streampred.data import RANK_BITS, RANK_MASK, Pairs
from streampred.native import (
    Float32s,
    Float64s,
    Int64s,
    compile_inline,
    compile_kernel,
    find_lower_bound,
)

# By group: each feature's label and its resolution, the smallest value to distinguish from 0.
FEATURE_GROUPS = frozendict(
    structural={
        "common neighbours": 0.25,
        "Jaccard": 0.01,
        "Adamic-Adar": 0.1,
        "preferential attachment": 0.25,
    },
    topological={
        "smaller degree": 0.25,
        "larger degree": 0.25,
        "smaller PageRank": 0.001,
        "larger PageRank": 0.001,
    },
    community={
        "shared communities": 0.1,
        "community size": 1.0,
        "community edges": 1.0,
        "density": 0.01,
        "transitivity": 0.01,
        "maximum degree": 0.5,
        "mean degree": 0.25,
    },
)
FEATURES = frozendict({**group for group in FEATURE_GROUPS.values()})
STRUCTURAL_FEATURE_COUNT = len(FEATURE_GROUPS["structural"])

_SHARED_COLUMN = list(FEATURES).index("shared communities")
_STATISTIC_COUNT = len(FEATURES) - _SHARED_COLUMN - 1  # the features of a community as a whole
_DAMPING_FACTOR, _TOLERANCE = 0.85, 1e-7  # of PageRank; the tolerance is relative
_RELAXATION_FACTOR = 2 / (1 + math.sqrt(1 - _DAMPING_FACTOR**2))  # Young's optimum


def compute_features(cover: Cover, pairs: Pairs, is_structural_only: bool = False) -> PairTable:
    """Return the features of the `pairs` that share a community, averaged over those shared."""
    pairs, graph = cover.select_internal_pairs(pairs), cover.subgraphs
    weights = 1 / np.log(np.maximum(cover.internal_degrees, 2))  # of Adamic-Adar
    page_ranks, contributions = np.empty((2, len(weights)))
    statistics, sums = np.empty((len(cover.sizes), _STATISTIC_COUNT)), np.empty((len(weights), 2))
    if not is_structural_only:
        _compute_page_ranks(graph, cover.offsets, page_ranks, contributions)
        _compute_community_statistics(graph, cover.offsets, weights, sums, statistics)
    feature_count = STRUCTURAL_FEATURE_COUNT if is_structural_only else len(FEATURES)
    features = np.zeros((pairs.size, feature_count), np.float32)
    targets, rows = np.empty((2, len(weights)), np.int64)
    buffers = targets, rows, sums, np.zeros(pairs.size, np.float32)
    _compute_pair_features(
        cover.node_index, graph, weights, page_ranks, statistics, pairs.codes, buffers, features
    )
    return PairTable(pairs, features)


@compile_inline
def _sum_common_neighbours(
    graph: Subgraphs, source: int, targets: Int64s, weights: Float64s, sums: Float64s
) -> None:
    """Write the count and total weight of those of `source` and `targets[i]` to `sums[i]`.

    `targets` is sorted. Each intersection skips ahead in both lists, so a hub adds little time.
    """
    offsets, neighbours = graph
    for i in range(len(targets)):
        sums[i, 0] = sums[i, 1] = 0
    for middle in neighbours[offsets[source] : offsets[source + 1]]:
        i, j, stop = 0, offsets[middle], offsets[middle + 1]
        while i < len(targets) and j < stop:
            if targets[i] < neighbours[j]:
                i = find_lower_bound(targets, i + 1, len(targets), neighbours[j])
            elif targets[i] > neighbours[j]:
                j = find_lower_bound(neighbours, j + 1, stop, targets[i])
            else:
                sums[i, 0] += 1
                sums[i, 1] += weights[middle]
                i, j = i + 1, j + 1


@compile_kernel
def _compute_community_statistics(
    graph: Subgraphs,
    community_offsets: Int64s,
    weights: Float64s,
    sums: Float64s,
    statistics: Float64s,
) -> None:
    """Write one row per community, with the features that follow "shared communities"."""
    offsets, neighbours = graph
    for community in range(len(statistics)):
        start, stop = community_offsets[community], community_offsets[community + 1]
        max_degree, triplet_count, closed_count = 0, 0, 0.0
        for source in range(start, stop):
            adjacent = neighbours[offsets[source] : offsets[source + 1]]
            max_degree = max(max_degree, len(adjacent))
            triplet_count += len(adjacent) * (len(adjacent) - 1) // 2
            targets = adjacent[find_lower_bound(adjacent, 0, len(adjacent), source) :]
            _sum_common_neighbours(graph, source, targets, weights, sums)
            for i in range(len(targets)):
                closed_count += sums[i, 0]
        size, degree_sum, row = stop - start, offsets[stop] - offsets[start], statistics[community]
        row[0], row[1], row[2] = size, degree_sum / 2, degree_sum / max(size * (size - 1), 1)
        row[3], row[4], row[5] = closed_count / max(triplet_count, 1), max_degree, degree_sum / size


@compile_kernel
def _compute_page_ranks(
    graph: Subgraphs, community_offsets: Int64s, ranks: Float64s, contributions: Float64s
) -> None:
    """Iterate by over-relaxation. Normalising each community redistributes dangling nodes' rank."""
    offsets, neighbours = graph
    for community in range(len(community_offsets) - 1):
        start, stop = community_offsets[community], community_offsets[community + 1]
        for i in range(start, stop):
            ranks[i], contributions[i] = 1, 1 / max(offsets[i + 1] - offsets[i], 1)
        has_converged, total = False, 0.0
        while not has_converged:
            has_converged, total = True, 0.0
            for i in range(start, stop):
                residual = 1 - _DAMPING_FACTOR - ranks[i]
                for entry in range(offsets[i], offsets[i + 1]):
                    residual += _DAMPING_FACTOR * contributions[neighbours[entry]]
                ranks[i] += _RELAXATION_FACTOR * residual
                contributions[i] = ranks[i] / max(offsets[i + 1] - offsets[i], 1)
                has_converged &= abs(residual) <= _TOLERANCE * ranks[i]
                total += ranks[i]
        for i in range(start, stop):
            ranks[i] /= total


@compile_kernel
def _compute_pair_features(
    index: NodeIndex,
    graph: Subgraphs,
    adamic_adar_weights: Float64s,
    page_ranks: Float64s,
    community_statistics: Float64s,
    codes: Int64s,
    buffers: tuple[Int64s, Int64s, Float64s, Float32s],
    features: Float32s,
) -> None:
    """Process together the consecutive `codes` that have the same first node."""
    (targets, rows, sums, shared_counts), offsets, stop = buffers, graph.offsets, 0
    while stop < len(codes):
        start, node = stop, codes[stop] >> RANK_BITS
        stop = find_lower_bound(codes, start, len(codes), (node + 1) << RANK_BITS)
        for entry in range(index.offsets[node], index.offsets[node + 1]):
            u, community, target_count = index.memberships[entry], index.communities[entry], 0
            for row in range(start, stop):
                v = find_membership(index, codes[row] & RANK_MASK, community)
                if v >= 0:
                    targets[target_count], rows[target_count] = v, row
                    target_count += 1
            _sum_common_neighbours(graph, u, targets[:target_count], adamic_adar_weights, sums)
            for i in range(target_count):
                v, common_count, totals = targets[i], sums[i, 0], features[rows[i]]
                u_degree, v_degree = offsets[u + 1] - offsets[u], offsets[v + 1] - offsets[v]
                shared_counts[rows[i]] += 1
                totals[0] += common_count
                totals[1] += common_count / max(u_degree + v_degree - common_count, 1)
                totals[2] += sums[i, 1]
                totals[3] += u_degree * v_degree
                if len(totals) > STRUCTURAL_FEATURE_COUNT:
                    totals[4] += min(u_degree, v_degree)
                    totals[5] += max(u_degree, v_degree)
                    totals[6] += min(page_ranks[u], page_ranks[v])
                    totals[7] += max(page_ranks[u], page_ranks[v])
                    totals[_SHARED_COLUMN] += 1
                    for j in range(_STATISTIC_COUNT):
                        totals[_SHARED_COLUMN + 1 + j] += community_statistics[community, j]
    for row in range(len(codes)):
        if shared_counts[row] > 1:
            for column in range(features.shape[1]):
                features[row, column] /= 1 if column == _SHARED_COLUMN else shared_counts[row]
