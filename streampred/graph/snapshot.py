"""A snapshot of the sliding window's graph, in compressed sparse row form."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from streampred.data import RANK_BITS, PairCounts, Pairs
from streampred.graph.sliding_window import LINK_COUNT, SlidingWindow
from streampred.native import (
    FAR_DISTANCE,
    FIRST_KEY,
    SECOND_KEY,
    Float64s,
    Int64s,
    Slots,
    compile_kernel,
    prefetch_item,
    shift_keys,
    to_signed,
    to_unsigned,
)


class Adjacency(NamedTuple):
    """The undirected graph in compressed sparse row form, by node rank, without self-loops."""

    offsets: Int64s
    neighbours: Slots  # ranks, sorted within each row
    weights: Float64s  # link count per entry, summed over both directions
    strength: Float64s  # link count per node


class Graph:
    """The graph of the links in `window`, built in O(pairs log pairs).

    `nodes` holds the sorted node keys, and a node's rank is its index there. `strength` holds each
    node's links with other nodes, by rank. `linked` holds the pairs with their link counts, and
    `slots` the slot of each of those pairs in `window.pairs`.
    """

    def __init__(self, window: SlidingWindow) -> None:
        # Pair i has the endpoints 2i and 2i + 1. Sorting them by key groups them by node.
        table, pair_count = window.pairs, window.pairs.row_count
        size, index_bits = 2 * pair_count, (2 * pair_count).bit_length()
        keys, order = np.empty(size, np.int64), np.empty(size, np.int64)
        counts = np.empty(pair_count, np.int64)
        _list_endpoints(table.rows, table.slots, index_bits, keys, counts, order)
        order.sort()
        scratch, nodes = np.empty((4, size + 1), np.uint32), np.empty(size, np.int64)
        while (node_count := _rank_endpoints(keys, order, index_bits, scratch, nodes)) < 0:
            order = keys.argsort()
        self.nodes, self.directed = nodes[:node_count].copy(), window.directed
        self.strength, self.slots = np.zeros(node_count), np.empty(pair_count, np.uint32)
        self.adjacency = Adjacency(
            np.empty(node_count + 1, np.int64),
            np.empty(size, np.uint32),
            np.empty(size),
            self.strength,
        )
        codes, link_counts = np.empty(pair_count, np.int64), np.empty(pair_count, np.int64)
        total = _build_adjacency(
            order, scratch, table.slots, counts, *self.adjacency, codes, link_counts, self.slots
        )
        self.linked = PairCounts(Pairs(self.nodes, codes), link_counts, total)

    @cached_property
    def degree(self) -> Int64s:
        """The number of neighbours of each node, by rank."""
        return np.diff(self.adjacency.offsets)


@compile_kernel
def _list_endpoints(
    pair_rows: Int64s, slots: Slots, index_bits: int, keys: Int64s, counts: Int64s, packed: Int64s
) -> None:
    """Fill the last three arguments. `packed` has each endpoint's index below its key."""
    for i in range(len(counts)):
        prefetch_item(pair_rows, slots[min(i + FAR_DISTANCE, len(counts) - 1)], SECOND_KEY)
        row = pair_rows[slots[i]]
        keys[2 * i], keys[2 * i + 1], counts[i] = row[FIRST_KEY], row[SECOND_KEY], row[LINK_COUNT]
    shift_keys(keys, index_bits, packed)  # a sort is three times as fast as an argsort
    for i in range(len(packed)):
        packed[i] |= i


@compile_kernel
def _rank_endpoints(
    keys: Int64s, order: Int64s, index_bits: int, scratch: Slots, nodes: Int64s
) -> int:
    """Return the node count, or -1 if dropped key bits have left `order` unsorted.

    Reduces `order` to endpoint indices. The rows of `scratch` receive the rank of each endpoint,
    the ranks in sorted order, and the index in `order` at which each rank starts.
    """
    ranks, sorted_ranks, starts = scratch[0], scratch[1], scratch[2]
    starts[0], rank, previous_key = 0, -1, 0
    for i in range(len(order)):
        order[i] &= (1 << index_bits) - 1
        key = keys[to_unsigned(order[i])]
        if i and key < previous_key:
            return -1
        rank += (key != previous_key) | (i == 0)
        ranks[to_unsigned(order[i])] = sorted_ranks[i] = rank
        nodes[to_unsigned(rank)] = previous_key = key
        starts[to_unsigned(rank + 1)] = i + 1
    return rank + 1


@compile_kernel
def _build_adjacency(
    order: Int64s,
    scratch: Slots,
    slots: Slots,
    counts: Int64s,
    offsets: Int64s,
    neighbours: Slots,
    weights: Float64s,
    strength: Float64s,
    codes: Int64s,
    sorted_counts: Int64s,
    sorted_slots: Slots,
) -> int:
    """Fill the arguments from `offsets` on, and return the sum of `counts`."""
    ranks, sorted_ranks, cursors, endpoints = scratch[0], scratch[1], scratch[2], scratch[3]
    # Appending each node to its neighbours' rows in rank order leaves every row sorted.
    for i in range(len(order)):
        endpoint = to_unsigned(order[i] ^ 1)
        entry = cursors[ranks[endpoint]]
        neighbours[entry], endpoints[entry] = sorted_ranks[i], endpoint
        cursors[ranks[endpoint]] = entry + 1

    # List each pair at its first endpoint, and merge the two directions of a directed pair.
    offsets[0] = merged_count = pair_count = total = 0
    previous_code, pair_codes = -1, order
    for entry in range(len(order)):
        rank, neighbour = sorted_ranks[entry], neighbours[entry]
        code, endpoint = to_signed(rank) << RANK_BITS | neighbour, to_signed(endpoints[entry])
        index = to_unsigned(pair_count)
        pair_codes[index], endpoints[index] = code, endpoint >> 1
        pair_count += ~endpoint & 1
        if neighbour != rank:
            weight = counts[to_unsigned(endpoint >> 1)]
            strength[rank] += weight
            if code == previous_code:
                weights[merged_count - 1] += weight
            else:
                index = to_unsigned(merged_count)
                neighbours[index], weights[index] = neighbour, weight
                merged_count += 1
        offsets[rank + 1], previous_code = merged_count, code
    for i in range(pair_count):
        codes[i], sorted_counts[i] = pair_codes[i], counts[endpoints[i]]
        sorted_slots[i] = slots[endpoints[i]]
        total += sorted_counts[i]
    return total
