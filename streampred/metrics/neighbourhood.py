"""The nine neighbourhood metrics, computed in one pass over the paths of length two."""

import math

import numpy as np

from streampred.data import RANK_BITS, RANK_MASK
from streampred.graph.snapshot import Adjacency, Graph
from streampred.metrics.paths import (
    DEGREE,
    ENTRY,
    NO_DEGREE_LIMIT,
    SECOND_START,
    SECOND_STOP,
    SOURCE_RANK,
)
from streampred.native import (
    FAR_DISTANCE,
    NEAR_DISTANCE,
    Float32s,
    Float64s,
    Int32s,
    Int64s,
    Slots,
    add_to_row,
    compile_inline,
    compile_kernel,
    count_trailing_zeros,
    find_lower_bound,
    prefetch_item,
    to_signed,
    to_unsigned,
)

# Sums over the common neighbours w of a pair. The terms of the first four depend only on w.
_AA, _RA, _WAA, _WRA, _COMMON_COUNT, _WEIGHT_PRODUCT, _WEIGHT_SUM = range(7)
_ROW_WIDTH = 8  # padded to one cache line
_MAX_SMALL_NODE_COUNT = 64 * 64 - 1  # of a graph that fits in the CPU cache
_INVERSE_LOGS = np.concatenate([[0.0, 0.0], 1 / np.log(np.arange(2, 1024))])


class NeighbourhoodCalculator:
    """Owns the per-node accumulators. Each pass leaves them zeroed, so the next reuses them."""

    def __init__(self) -> None:
        self._sums = np.zeros((0, _ROW_WIDTH))

    def compute_metrics(
        self, graph: Graph, hops: Slots, max_degree: int, metric_rows: Int64s, values: Float32s
    ) -> tuple[Int64s, Int32s]:
        """Fill `values[metric_rows]`, which must have one column per candidate.

        Returns the candidates' codes and the index among them of each linked pair. The cost is
        linear in the number of paths through nodes of degree at most `max_degree`. Larger hubs add
        no candidates, but still count as common neighbours of the other candidates.
        """
        node_count = len(graph.nodes)
        if node_count > len(self._sums):
            buffer = np.zeros((node_count + node_count // 4 + 1) * _ROW_WIDTH)
            start = -buffer.ctypes.data // buffer.itemsize % _ROW_WIDTH  # aligns to a cache line
            self._sums = buffer[start : start - _ROW_WIDTH].reshape(-1, _ROW_WIDTH)
        codes = np.empty(values.shape[1], np.int64)
        linked_rows = np.empty(graph.linked.pairs.size, np.int32)
        _compute_neighbourhood_metrics(
            *graph.adjacency,
            hops,
            graph.linked.pairs.codes,
            max_degree,
            metric_rows,
            self._sums[:node_count],
            np.zeros((3, node_count // 64 + 1), np.int64),
            np.empty(node_count + 1, np.uint32),
            codes,
            linked_rows,
            values,
        )
        return codes, linked_rows


@compile_inline
def _mark_target(targets: Int64s, rank: int, is_small: bool) -> None:
    """Add `rank` to `targets`, a three-level bitmap that can be iterated in sorted order.

    If the graph `is_small`, `_append_pairs` derives the upper levels, which have one word each.
    """
    targets[0, to_unsigned(rank >> 6)] |= 1 << (rank & 63)
    if not is_small:
        targets[1, to_unsigned(rank >> 12)] |= 1 << (rank >> 6 & 63)
        targets[2, to_unsigned(rank >> 18)] |= 1 << (rank >> 12 & 63)


@compile_inline
def _append_pairs(targets: Int64s, u: int, codes: Int64s, pair_count: int, is_small: bool) -> int:
    """Move each v from `targets` into `codes` as the pair (u, v); return the new `pair_count`."""
    if is_small:
        used_words = 0
        for word in range(targets.shape[1]):
            used_words |= int(targets[0, word] != 0) << word
        targets[1, 0], targets[2, 0] = used_words, 1
    for top in range((targets.shape[1] >> 12) + 1):
        while targets[2, top]:
            middle = top << 6 | count_trailing_zeros(targets[2, top])
            targets[2, top] &= targets[2, top] - 1
            while targets[1, middle]:
                word = middle << 6 | count_trailing_zeros(targets[1, middle])
                targets[1, middle] &= targets[1, middle] - 1
                bits, targets[0, word] = targets[0, word], 0
                while bits:
                    v = word << 6 | count_trailing_zeros(bits)
                    codes[to_unsigned(pair_count)] = u << RANK_BITS | v
                    pair_count += 1
                    bits &= bits - 1
    return pair_count


@compile_inline
def _compute_terms(degree: int, strength: float) -> tuple[float, float, float, float]:
    return _get_inverse_log(degree), 1 / degree, _get_inverse_log(int(strength)), 1 / strength


@compile_inline
def _get_inverse_log(count: int) -> float:
    return _INVERSE_LOGS[count] if count < len(_INVERSE_LOGS) else 1 / math.log(count)


@compile_inline
def _add_path(
    sums: Float64s, v: int, terms: tuple[float, ...], first_weight: float, second_weight: float
) -> None:
    constants = (terms[_AA], terms[_RA], terms[_WAA], terms[_WRA], 1.0, 0.0, first_weight, 0.0)
    slopes = (0.0, 0.0, 0.0, 0.0, 0.0, first_weight, 1.0, 0.0)
    add_to_row(sums, v, constants, second_weight, slopes)


@compile_inline
def _accumulate_paths(
    adjacency: Adjacency, hops: Slots, max_degree: int, sums: Float64s, reached: Slots
) -> int:
    """Add the paths that start with one node's `hops` to `sums`.

    Lists the distinct nodes at which they end in `reached`, and returns their number.
    """
    _, neighbours, weights, strength = adjacency
    reached_count = 0
    for i in range(len(hops)):
        if hops[i, DEGREE] <= max_degree:
            u, entry = hops[i, SOURCE_RANK], hops[i, ENTRY]
            terms = _compute_terms(hops[i, DEGREE], strength[neighbours[entry]])
            weight = weights[entry]
            for second_entry in range(hops[i, SECOND_START], hops[i, SECOND_STOP]):
                v = neighbours[second_entry]
                if v != u:
                    reached[to_unsigned(reached_count)] = v
                    reached_count += sums[v, _COMMON_COUNT] == 0
                    _add_path(sums, v, terms, weight, weights[second_entry])
    return reached_count


@compile_inline
def _accumulate_hub_paths(
    adjacency: Adjacency, hops: Slots, max_degree: int, sums: Float64s, codes: Int64s
) -> None:
    """Add the paths through nodes above `max_degree` to `sums`, only for the pairs in `codes`."""
    _, neighbours, weights, strength = adjacency
    for i in range(len(hops)):
        if hops[i, DEGREE] > max_degree:
            entry, second_entry = hops[i, ENTRY], to_signed(hops[i, SECOND_START])
            terms = _compute_terms(hops[i, DEGREE], strength[neighbours[entry]])
            for code in codes:
                v, stop = code & RANK_MASK, to_signed(hops[i, SECOND_STOP])
                second_entry = find_lower_bound(neighbours, second_entry, stop, v)
                if second_entry < stop and neighbours[second_entry] == v != code >> RANK_BITS:
                    _add_path(sums, v, terms, weights[entry], weights[second_entry])


@compile_inline
def _store_value(values: Float32s, row: int, column: int, value: float) -> None:
    if row >= 0:
        values[to_unsigned(row), column] = value


@compile_inline
def _store_metrics(
    adjacency: Adjacency,
    u: int,
    codes: Int64s,
    start: int,
    sums: Float64s,
    rows: Int64s,
    values: Float32s,
) -> None:
    """Write the metrics of u's pairs `codes[start:]` to `values[rows]`, and zero their `sums`."""
    offsets, _, _, strength = adjacency
    cn, ji, si, aa, ra = rows[0], rows[1], rows[2], rows[3], rows[4]
    wcn, wsi, waa, wra = rows[5], rows[6], rows[7], rows[8]
    u_degree, u_strength = offsets[u + 1] - offsets[u], strength[u]
    for column in range(to_unsigned(start), to_unsigned(len(codes))):
        v = codes[column] & RANK_MASK
        pair_sums, degree_sum = sums[v], u_degree + offsets[v + 1] - offsets[v]
        common_count, strength_sum = pair_sums[_COMMON_COUNT], u_strength + strength[v]
        _store_value(values, cn, column, common_count)
        _store_value(values, ji, column, common_count / (degree_sum - common_count))
        _store_value(values, si, column, 2 * common_count / degree_sum)
        _store_value(values, aa, column, pair_sums[_AA])
        _store_value(values, ra, column, pair_sums[_RA])
        _store_value(values, wcn, column, pair_sums[_WEIGHT_PRODUCT])
        _store_value(values, wsi, column, pair_sums[_WEIGHT_SUM] / strength_sum)
        _store_value(values, waa, column, pair_sums[_WAA])
        _store_value(values, wra, column, pair_sums[_WRA])
        for i in range(_ROW_WIDTH):
            pair_sums[i] = 0.0


@compile_inline
def _prefetch_paths(adjacency: Adjacency, hops: Slots, hop_index: int, sums: Float64s) -> None:
    offsets, neighbours, weights, strength = adjacency
    far_hop = hops[min(hop_index + FAR_DISTANCE, len(hops) - 1)]
    near_hop = hops[min(hop_index + NEAR_DISTANCE, len(hops) - 1)]
    prefetch_item(neighbours, far_hop[SECOND_START], 0)
    prefetch_item(weights, far_hop[SECOND_START], 0)
    for entry in (
        to_signed(far_hop[ENTRY]),
        to_signed(near_hop[SECOND_START]),
        to_signed(near_hop[SECOND_STOP]) - 1,
    ):
        prefetch_item(sums, neighbours[entry], _COMMON_COUNT)
        prefetch_item(offsets, neighbours[entry], 0)
        prefetch_item(strength, neighbours[entry], 0)


@compile_kernel
def _compute_neighbourhood_metrics(
    offsets: Int64s,
    neighbours: Slots,
    weights: Float64s,
    strength: Float64s,
    hops: Slots,
    linked_codes: Int64s,
    max_degree: int,
    metric_rows: Int64s,
    sums: Float64s,
    targets: Int64s,
    reached: Slots,
    codes: Int64s,
    linked_rows: Int32s,
    values: Float32s,
) -> None:
    adjacency = Adjacency(offsets, neighbours, weights, strength)
    is_small = len(sums) <= _MAX_SMALL_NODE_COUNT
    pair_count = linked_index = hop_index = 0
    while True:
        # A linked pair whose source has no first hop has no common neighbour: its metrics are 0.
        u = to_signed(hops[hop_index, SOURCE_RANK]) if hop_index < len(hops) else len(sums)
        while linked_index < len(linked_codes) and linked_codes[linked_index] >> RANK_BITS < u:
            codes[pair_count], linked_rows[linked_index] = linked_codes[linked_index], pair_count
            for row in metric_rows:
                if row >= 0:
                    values[to_unsigned(row), to_unsigned(pair_count)] = 0.0
            pair_count, linked_index = pair_count + 1, linked_index + 1
        if hop_index == len(hops):
            return

        hop_start = hop_index
        while hop_index < len(hops) and hops[hop_index, SOURCE_RANK] == u:
            if not is_small:
                _prefetch_paths(adjacency, hops, hop_index, sums)
            hop_index += 1
        source_hops = hops[hop_start:hop_index]
        for i in range(_accumulate_paths(adjacency, source_hops, max_degree, sums, reached)):
            _mark_target(targets, to_signed(reached[i]), is_small)
        for code in linked_codes[linked_index:]:
            if code >> RANK_BITS != u:
                break
            _mark_target(targets, code & RANK_MASK, is_small)
        pair_start, pair_count = pair_count, _append_pairs(targets, u, codes, pair_count, is_small)
        if max_degree != NO_DEGREE_LIMIT:
            _accumulate_hub_paths(
                adjacency, source_hops, max_degree, sums, codes[pair_start:pair_count]
            )
        _store_metrics(adjacency, u, codes[:pair_count], pair_start, sums, metric_rows, values)
        while linked_index < len(linked_codes) and linked_codes[linked_index] >> RANK_BITS == u:
            pair_start = find_lower_bound(codes, pair_start, pair_count, linked_codes[linked_index])
            linked_rows[linked_index], linked_index = pair_start, linked_index + 1
