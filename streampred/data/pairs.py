"""Sorted sets of node pairs. Two such sets can be joined in one pass."""

from typing import NamedTuple

import numpy as np

from streampred.native import (
    HashTable,
    Int32s,
    Int64s,
    Mask,
    compile_inline,
    compile_kernel,
    find_lower_bound,
    to_unsigned,
)

RANK_BITS, RANK_MASK = 32, 0xFFFFFFFF

# A lookup returns these instead of a row: if both nodes are known, and if either is unknown.
ABSENT_PAIR, UNKNOWN_NODE = -1, -2

_NEAR_ROW_COUNT = 16


class Pairs(NamedTuple):
    """Distinct pairs in sorted order. In an undirected stream, `u` has the smaller node key.

    `u` and `v` give each pair's nodes as ranks, which are indices into `nodes`.
    """

    nodes: Int64s  # sorted node keys
    codes: Int64s  # sorted: rank of u << 32 | rank of v

    @staticmethod
    def factorize_keys(u_keys: Int64s, v_keys: Int64s) -> tuple[Pairs, Int64s]:
        """Return the distinct pairs, and the row of each input pair among them. O(n log n)."""
        nodes, u, v = rank_endpoints(u_keys, v_keys)
        codes, rows = np.unique(u << RANK_BITS | v, return_inverse=True)
        return Pairs(nodes, codes), rows

    @staticmethod
    def from_keys(u_keys: Int64s, v_keys: Int64s) -> Pairs:
        """Return the distinct pairs without the rows of the input pairs, which saves an argsort."""
        nodes, u, v = rank_endpoints(u_keys, v_keys)
        return Pairs(nodes, merge_distinct([u << RANK_BITS | v]))

    @property
    def size(self) -> int:
        return len(self.codes)

    @property
    def u(self) -> Int64s:
        return self.codes >> RANK_BITS

    @property
    def v(self) -> Int64s:
        return self.codes & RANK_MASK

    def keys(self, rows: Int64s | slice = slice(None)) -> tuple[Int64s, Int64s]:
        codes = self.codes[rows]
        return self.nodes[codes >> RANK_BITS], self.nodes[codes & RANK_MASK]

    def find_rows(self, other: Pairs) -> Int32s:
        """Return the row in this set of each pair of `other`, `ABSENT_PAIR` or `UNKNOWN_NODE`."""
        rows = np.empty(len(other.codes), np.int32)
        _compute_joined_rows(*self, *other, np.empty(len(other.nodes), np.int32), rows)
        return rows

    def find_rows_by_keys(self, u_keys: Int64s, v_keys: Int64s) -> Int32s:
        """Return the row of each pair of node keys, `ABSENT_PAIR` or `UNKNOWN_NODE`."""
        query, rows = Pairs.factorize_keys(u_keys, v_keys)
        return self.find_rows(query)[rows]

    def drop_nodes(self, keys: Int64s) -> tuple[Pairs, Int64s]:
        """Return the pairs with neither node in `keys`, and their rows in this set."""
        is_retained = ~np.isin(self.nodes, keys)
        rows = np.flatnonzero(is_retained[self.u] & is_retained[self.v])
        return Pairs(self.nodes, self.codes[rows])._compact_nodes(is_retained), rows

    def select_rows(self, rows: Int64s) -> Pairs:
        """Return the pairs at `rows`, without unused nodes. They are sorted if `rows` ascends."""
        pairs, is_used = Pairs(self.nodes, self.codes[rows]), np.zeros(len(self.nodes), bool)
        is_used[pairs.u] = is_used[pairs.v] = True
        return pairs if is_used.all() else pairs._compact_nodes(is_used)

    def merge_disjoint(self, other: Pairs) -> tuple[Pairs, Int64s]:
        """Return the union, and the index of each of its pairs in `self` followed by `other`."""
        nodes, parts = merge_distinct([self.nodes, other.nodes]), []
        for pairs in (self, other):
            has_all_nodes = len(pairs.nodes) == len(nodes)
            parts.append(
                pairs.codes
                if has_all_nodes
                else pairs._remap_codes(nodes.searchsorted(pairs.nodes))
            )
        codes = np.concatenate(parts)
        order = codes.argsort(kind="stable")  # which merges two sorted runs in linear time
        return Pairs(nodes, codes[order]), order

    def _compact_nodes(self, is_retained: Mask) -> Pairs:
        return Pairs(self.nodes[is_retained], self._remap_codes(np.cumsum(is_retained) - 1))

    def _remap_codes(self, new_ranks: Int64s) -> Int64s:
        return new_ranks[self.u] << RANK_BITS | new_ranks[self.v]


class PairCounts(NamedTuple):
    """The pairs that had links in a period, the link count of each, and the sum of the counts."""

    pairs: Pairs
    counts: Int64s
    total: int

    def drop_nodes(self, keys: Int64s) -> PairCounts:
        pairs, rows = self.pairs.drop_nodes(keys)
        return PairCounts(pairs, self.counts[rows], int(self.counts[rows].sum()))


NO_PAIRS = Pairs(np.empty(0, np.int64), np.empty(0, np.int64))
NO_COUNTS = PairCounts(NO_PAIRS, np.empty(0, np.int64), 0)


def rank_endpoints(u_keys: Int64s, v_keys: Int64s) -> tuple[Int64s, Int64s, Int64s]:
    """Return the sorted distinct node keys, and the ranks of `u_keys` and `v_keys` among them."""
    keys = np.concatenate([u_keys, v_keys])
    # Hashing first leaves only the distinct keys to sort.
    table = HashTable.create_empty(0, capacity=1 << max(2 * len(keys) // 3, 128).bit_length())
    table, slots = table.insert_keys(keys, np.zeros(len(keys), np.int64))
    nodes, node_slots = table.sort_first_keys()
    rank_by_slot = np.empty(len(nodes), np.int64)  # a new table assigns slots from 0
    rank_by_slot[node_slots] = np.arange(len(nodes))
    ranks = rank_by_slot.take(slots)
    return nodes, ranks[: len(u_keys)], ranks[len(u_keys) :]


def merge_distinct(parts: list[Int64s]) -> Int64s:
    """Return the sorted distinct values of all `parts`."""
    values = np.concatenate(parts)
    values.sort()
    is_first = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=is_first[1:])
    return values[is_first]


def find_indices(nodes: Int64s, keys: Int64s) -> Int64s:
    """Return the index of each of `keys` in the sorted array `nodes`, or -1 if it is absent."""
    if not len(nodes):
        return np.full(len(keys), -1)
    indices = np.minimum(nodes.searchsorted(keys), len(nodes) - 1)
    return np.where(nodes[indices] == keys, indices, -1)


def orient_pairs(u_keys: Int64s, v_keys: Int64s, directed: bool) -> tuple[Int64s, Int64s]:
    """Return the pairs in canonical orientation: the smaller key first, unless `directed`."""
    if directed:
        return u_keys, v_keys
    return np.minimum(u_keys, v_keys), np.maximum(u_keys, v_keys)


@compile_inline
def orient_pair(u: int, v: int, directed: bool) -> tuple[int, int]:
    return (u, v) if directed else (min(u, v), max(u, v))


@compile_inline
def rank_nodes(nodes: Int64s, other_nodes: Int64s, ranks: Int32s) -> None:
    """Write the index in `nodes` of each of `other_nodes`, or -1, to `ranks`. Both are sorted."""
    rank = i = 0
    if len(nodes) > 8 * len(other_nodes):
        for i in range(len(other_nodes)):
            rank = find_lower_bound(nodes, rank, len(nodes), other_nodes[i])
            ranks[i] = rank if rank < len(nodes) and nodes[rank] == other_nodes[i] else -1
        return
    # A branchless merge, because the outcome of each comparison is unpredictable.
    while rank < len(nodes) and i < len(other_nodes):
        key, other_key = nodes[to_unsigned(rank)], other_nodes[to_unsigned(i)]
        ranks[to_unsigned(i)] = rank if key == other_key else -1
        rank += key <= other_key
        i += key >= other_key
    for remaining in range(i, len(other_nodes)):
        ranks[remaining] = -1


@compile_inline
def _find_next_row(codes: Int64s, row: int, code: int) -> int:
    """Like `find_lower_bound`. The result is usually near `row`, where it needs no branch."""
    if row + _NEAR_ROW_COUNT > len(codes) or codes[to_unsigned(row + _NEAR_ROW_COUNT - 1)] < code:
        return find_lower_bound(codes, row, len(codes), code)
    smaller_count = 0
    for i in range(_NEAR_ROW_COUNT):
        smaller_count += codes[to_unsigned(row + i)] < code
    return row + smaller_count


@compile_inline
def join_codes(codes: Int64s, other_codes: Int64s, ranks: Int32s, rows: Int32s) -> None:
    """Write the row in `codes` of each of `other_codes` to `rows`. `ranks` is from `rank_nodes`."""
    row = 0
    for i in range(len(other_codes)):
        u, v = ranks[to_unsigned(other_codes[i] >> RANK_BITS)], ranks[other_codes[i] & RANK_MASK]
        if (u | v) < 0:
            rows[i] = UNKNOWN_NODE
            continue
        code = u << RANK_BITS | v
        row = _find_next_row(codes, row, code)
        is_present = row < len(codes) and codes[to_unsigned(row)] == code
        rows[i] = (row - ABSENT_PAIR) * is_present + ABSENT_PAIR


@compile_kernel
def _compute_joined_rows(
    nodes: Int64s,
    codes: Int64s,
    other_nodes: Int64s,
    other_codes: Int64s,
    ranks: Int32s,
    rows: Int32s,
) -> None:
    rank_nodes(nodes, other_nodes, ranks)
    join_codes(codes, other_codes, ranks, rows)
