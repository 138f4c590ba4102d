"""Generation of candidate pairs from a snapshot's communities, up to a maximum pair count."""

import bisect
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streampred.communities.cover import Cover, Subgraphs
from streampred.data import RANK_BITS, RANK_MASK, Pairs, merge_distinct
from streampred.native import Int64s, compile_kernel


class Proposal(NamedTuple):
    pairs: Pairs  # with the `nodes` of the snapshot
    is_complete: bool  # False if pairs were omitted because of `max_pairs`


type Proposer = Callable[[Cover, int], Proposal]  # the second argument is `max_pairs`


def propose_all_pairs(cover: Cover, max_pairs: int, sparse_threshold: float = math.inf) -> Proposal:
    """Propose every pair that shares a community.

    Above `max_pairs` or `sparse_threshold` pairs, the largest communities propose only the pairs
    within two hops, or three in a bipartite graph. Only `max_pairs` makes a proposal incomplete.
    """
    max_pairs //= 1 + cover.snapshot.directed
    limit = int(min(max_pairs, sparse_threshold))
    size_limit, exhaustive_count = len(cover.members) + 1, _count_pairs(cover.sizes)
    if is_sparse := exhaustive_count > limit:
        sizes = np.sort(cover.sizes)
        pair_counts = np.cumsum(sizes * (sizes - 1) // 2)
        size_limit = int(sizes[pair_counts.searchsorted(limit // 2, "right")])
        exhaustive_count = _count_pairs(sizes[sizes < size_limit])
    hops = 2 if cover.snapshot.items is None else 3
    pairs, is_complete = _propose_pairs(cover, max_pairs, hops, size_limit, exhaustive_count)
    return Proposal(pairs, is_complete and not (is_sparse and limit == max_pairs))


def propose_nearby_pairs(cover: Cover, max_pairs: int, hops: int) -> Proposal:
    """Propose the pairs at most `hops` apart inside a community."""
    return _propose_pairs(cover, max_pairs // (1 + cover.snapshot.directed), hops)


def _count_pairs(sizes: Int64s) -> int:
    return int(sizes @ (sizes - 1)) // 2


def _propose_pairs(
    cover: Cover, max_pairs: int, hops: int, size_limit: int = 0, exhaustive_count: int = 0
) -> Proposal:
    """Propose the `exhaustive_count` pairs in communities under `size_limit`, and nearby pairs.

    Above `max_pairs`, paths through the nodes of highest degree are ignored.
    """
    snapshot, graph, members = cover.snapshot, cover.subgraphs, cover.members
    min_capacity = exhaustive_count + len(graph.neighbours) // 2
    codes = np.empty(min(max(max_pairs, min_capacity), _count_pairs(cover.sizes)), np.int64)
    buffers = *np.empty((2, len(members)), np.int64), codes

    def run_search(max_degree: int) -> int:
        return _list_pairs(graph, cover.offsets, members, size_limit, hops, max_degree, *buffers)

    pair_count = run_search(len(members))
    if not (is_complete := pair_count <= len(codes)):
        degrees = np.union1d(cover.internal_degrees, [0]).tolist()
        index = bisect.bisect_right(degrees, len(codes), key=run_search) - 1
        pair_count = run_search(degrees[index])
    codes = codes[:pair_count]
    if snapshot.items is not None:
        codes = codes[snapshot.items[codes >> RANK_BITS] != snapshot.items[codes & RANK_MASK]]
    reverse = [(codes & RANK_MASK) << RANK_BITS | codes >> RANK_BITS] if snapshot.directed else []
    return Proposal(Pairs(snapshot.nodes, merge_distinct([codes, *reverse])), is_complete)


@compile_kernel
def _list_pairs(
    graph: Subgraphs,
    community_offsets: Int64s,
    members: Int64s,
    size_limit: int,
    hops: int,
    max_degree: int,
    visited_by: Int64s,
    queue: Int64s,
    codes: Int64s,
) -> int:
    """Write node pairs to `codes` and return their count, or `len(codes) + 1` on overflow."""
    offsets, neighbours = graph
    visited_by[:], pair_count = -1, 0
    for community in range(len(community_offsets) - 1):
        start, stop = community_offsets[community], community_offsets[community + 1]
        for source in range(start, stop):
            queue[0], visited_by[source], head, tail = source, source, 0, 1
            if stop - start < size_limit:
                for target in range(source + 1, stop):
                    queue[tail] = target
                    tail += 1
            for hop in range(0 if stop - start < size_limit else hops):  # breadth-first search
                frontier, head = queue[head:tail], tail
                for vertex in frontier:
                    adjacent = neighbours[offsets[vertex] : offsets[vertex + 1]]
                    if tail == stop - start or (hop and len(adjacent) > max_degree):
                        continue
                    for neighbour in adjacent:
                        if visited_by[neighbour] != source:
                            queue[tail], visited_by[neighbour] = neighbour, source
                            tail += 1
            for target in queue[1:tail]:
                if target > source:
                    if pair_count == len(codes):
                        return pair_count + 1
                    codes[pair_count] = members[source] << RANK_BITS | members[target]
                    pair_count += 1
    return pair_count
