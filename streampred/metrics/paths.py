"""A graph's paths of length two, and the degree limit that keeps their pairs within a budget."""

import bisect

import numpy as np

from streampred.data import RANK_BITS, RANK_MASK
from streampred.graph.snapshot import Graph
from streampred.native import (
    NEAR_DISTANCE,
    Int32s,
    Int64s,
    Slots,
    compile_kernel,
    find_lower_bound,
    prefetch_item,
    to_signed,
    to_unsigned,
)

MAX_CANDIDATES = 4_000_000
NO_DEGREE_LIMIT = 2**31

# Columns of a first hop, the edge (u, w) that starts the paths u-w-v: the rank of u, the edge's
# adjacency entry, the range of entries that hold the edges (w, v), and the degree of w.
SOURCE_RANK, ENTRY, SECOND_START, SECOND_STOP, DEGREE = range(5)


def find_first_hops(graph: Graph) -> Slots:
    """Return one row per edge that starts a path of length two, sorted by source rank."""
    offsets, neighbours, _, _ = graph.adjacency
    hops = np.empty((len(neighbours) + 1, 5), np.uint32)
    visit_counts = np.zeros(len(graph.nodes), np.int32)
    return hops[: _fill_first_hops(offsets, neighbours, graph.directed, visit_counts, hops)]


def count_candidates(graph: Graph, hops: Slots, budget: int) -> tuple[int, int]:
    """Return `(candidate_count, max_degree)` for the first hops `hops`.

    Candidates are all linked pairs, and the pairs with a common neighbour of degree at most
    `max_degree`. That limit is the largest that keeps the count within `budget`, so nodes of equal
    degree are treated equally.
    """
    neighbours, linked_codes = graph.adjacency.neighbours, graph.linked.pairs.codes
    budget = max(budget, len(linked_codes))

    def count_pairs(max_degree: int) -> int:
        stamps = np.zeros(len(graph.nodes), np.int32)
        return _count_pairs(neighbours, hops, linked_codes, max_degree, budget, stamps)

    if (candidate_count := count_pairs(NO_DEGREE_LIMIT)) <= budget:
        return candidate_count, NO_DEGREE_LIMIT
    degrees = np.union1d(graph.degree, [1]).tolist()
    max_degree = degrees[bisect.bisect_right(degrees, budget, key=count_pairs) - 1]
    return count_pairs(max_degree), max_degree


@compile_kernel
def _fill_first_hops(
    offsets: Int64s, neighbours: Slots, directed: bool, visit_counts: Int32s, hops: Slots
) -> int:
    hop_count = u = 0
    for entry in range(offsets[-1]):
        u += entry == offsets[to_unsigned(u + 1)]
        while entry == offsets[to_unsigned(u + 1)]:  # a node that has only self-loops
            u += 1
        w, hop = neighbours[entry], hops[to_unsigned(hop_count)]
        # Rows are sorted, so skipping one entry of w's row per visit leaves the ranks above u.
        visit_counts[w] += not directed
        start, stop = offsets[w] + visit_counts[w], offsets[w + 1]
        hop[SOURCE_RANK], hop[ENTRY], hop[SECOND_START], hop[SECOND_STOP] = u, entry, start, stop
        hop[DEGREE] = degree = stop - offsets[w]
        hop_count += (start < stop) & (degree > 1)
    return hop_count


@compile_kernel
def _count_pairs(
    neighbours: Slots,
    hops: Slots,
    linked_codes: Int64s,
    max_degree: int,
    budget: int,
    stamps: Int32s,
) -> int:
    """Return the candidate count, stopping as soon as it exceeds `budget`.

    `stamps[v] == u + 1` records that the pair (u, v) has been counted.
    """
    pair_count, linked_index, stamp = len(linked_codes), 0, 0
    for i in range(len(hops)):
        prefetch_item(neighbours, hops[min(i + NEAR_DISTANCE, len(hops) - 1), SECOND_START], 0)
        u = to_signed(hops[i, SOURCE_RANK])
        if u + 1 != stamp:
            stamp = stamps[u] = u + 1
            linked_index = find_lower_bound(
                linked_codes, linked_index, len(linked_codes), u << RANK_BITS
            )
            while linked_index < len(linked_codes) and linked_codes[linked_index] >> RANK_BITS == u:
                stamps[linked_codes[linked_index] & RANK_MASK] = stamp
                linked_index += 1
        if hops[i, DEGREE] <= max_degree:
            for entry in range(hops[i, SECOND_START], hops[i, SECOND_STOP]):
                pair_count += stamps[neighbours[entry]] != stamp
                stamps[neighbours[entry]] = stamp
            if pair_count > budget:
                break
    return pair_count
