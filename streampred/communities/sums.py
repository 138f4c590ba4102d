"""Exponentially decayed link counts of pairs and nodes, and the expiry and eviction of pairs."""

import numpy as np

from streampred.communities.pair_table import PairTable
from streampred.communities.snapshot import Snapshot
from streampred.data import RANK_BITS, RANK_MASK, Pairs, merge_distinct
from streampred.native import Float32s, Float64s, Int64s, compile_inline, compile_kernel, mix_bits

# These are not among the paper's features. Each column has a public feature label, and a decay
# factor per snapshot.
PAIR_SUMS = frozendict(
    {
        "links in the last snapshot": 0.0,
        "links in the last quarter snapshot": 0.0,
        "recent links": 0.5,
        "links of late": 0.8,
        "past links": 0.97,
        "recent active snapshots": 0.5,
        "active snapshots of late": 0.8,
        "past active snapshots": 0.97,
    }
)
NODE_SUMS = frozendict(
    {
        "links in the last snapshot": 0.0,
        "links in the last quarter snapshot": 0.0,
        "recent links": 0.5,
        "past links": 0.9,
        "partners in the last snapshot": 0.0,
        "recent partners": 0.5,
        "past partners": 0.9,
        "recent active snapshots": 0.5,
        "past active snapshots": 0.97,
    }
)
_LAST_LINKS, MEDIUM_TERM_LINKS, MEDIUM_TERM_ACTIVITY = map(
    list(PAIR_SUMS).index,
    ("links in the last snapshot", "links of late", "active snapshots of late"),
)
_EVICTION_THRESHOLD = 0.1  # of "past active snapshots", the last column of both tables
_PAIR_COLUMN_COUNT, _END_CODE = len(PAIR_SUMS), 2**63 - 1
# Rows: after one snapshot, and after a gap. Consecutive empty snapshots count as one, so that an
# idle period does not erase the history.
_PAIR_DECAYS, _NODE_DECAYS = (
    np.array([*sums.values()], np.float32) ** np.array([[1], [2]], np.float32)
    for sums in (PAIR_SUMS, NODE_SUMS)
)


def update_pair_sums(
    previous: PairTable,
    previous_ttls: Float32s,
    snapshot: Snapshot,
    proposed: Pairs,
    expire: int,
    follows_gap: bool,
) -> tuple[PairTable, Float32s]:
    """Return the sums and the TTLs of the pairs that remain after `snapshot`.

    The `proposed` pairs, which have the snapshot's `nodes`, get the TTL `expire`.
    """
    linked, nodes = snapshot.linked, merge_distinct([previous.pairs.nodes, snapshot.nodes])
    capacity = previous.pairs.size + proposed.size + linked.pairs.size
    codes, ttls = np.empty(capacity, np.int64), np.empty(capacity, np.float32)
    sums = np.empty((capacity, len(PAIR_SUMS)), np.float32)
    pair_count = _merge_pairs(
        (nodes.searchsorted(previous.pairs.nodes), nodes.searchsorted(snapshot.nodes)),
        (previous.pairs.codes, previous.values, previous_ttls),
        proposed.codes,
        (linked.pairs.codes, linked.counts, snapshot.last_quarter_counts),
        _PAIR_DECAYS[int(follows_gap)],
        int(expire),
        (codes, sums, ttls),
    )
    pairs = Pairs(nodes, codes).select_rows(np.arange(pair_count))  # drops the unused nodes
    return PairTable(pairs, sums[:pair_count]), ttls[:pair_count]


def evict_pairs(
    sums: PairTable, ttls: Float32s, expire: int, excess_count: int
) -> tuple[PairTable, Float32s]:
    """Return `sums` and `ttls` without the `excess_count` pairs of lowest priority."""
    priorities = np.empty(len(ttls))
    _compute_priorities(*sums, ttls, int(expire), priorities)
    rows = np.delete(np.arange(len(ttls)), priorities.argpartition(excess_count - 1)[:excess_count])
    return sums.select_rows(rows), ttls[rows]


def update_node_sums(previous: PairTable, snapshot: Snapshot, follows_gap: bool) -> PairTable:
    """Decay `previous`, add `snapshot`, and evict inactive nodes."""
    nodes, linked = merge_distinct([previous.pairs.nodes, snapshot.nodes]), snapshot.linked
    sums = np.zeros((len(nodes), len(NODE_SUMS)), np.float32)
    sums[nodes.searchsorted(previous.pairs.nodes)] = (
        previous.values * _NODE_DECAYS[int(follows_gap)]
    )
    _add_node_counts(
        (linked.pairs.codes, linked.counts, snapshot.last_quarter_counts),
        (snapshot.u, snapshot.v),
        nodes.searchsorted(snapshot.nodes),
        np.zeros((len(snapshot.nodes), 3), np.int64),
        sums,
    )
    is_retained = sums[:, -1] >= _EVICTION_THRESHOLD
    return PairTable(to_self_pairs(nodes[is_retained]), sums.compress(is_retained, axis=0))


def to_self_pairs(node_keys: Int64s) -> Pairs:
    """Pair each node with itself, so that a `PairTable` can store per-node values."""
    ranks = np.arange(len(node_keys))
    return Pairs(node_keys, ranks << RANK_BITS | ranks)


@compile_inline
def _remap_code(codes: Int64s, row: int, ranks: Int64s) -> int:
    """Return `codes[row]` with the nodes' new `ranks`, or `_END_CODE` after the last row."""
    if row == len(codes):
        return _END_CODE
    return int(ranks[codes[row] >> RANK_BITS] << RANK_BITS | ranks[codes[row] & RANK_MASK])


@compile_kernel
def _merge_pairs(
    ranks: tuple[Int64s, Int64s],
    previous: tuple[Int64s, Float32s, Float32s],
    proposed_codes: Int64s,
    linked: tuple[Int64s, Int64s, Int64s],
    decays: Float32s,
    expire: int,
    merged: tuple[Int64s, Float32s, Float32s],
) -> int:
    """Merge three sorted sets of pairs, and return the number of rows written to `merged`.

    `ranks` maps the nodes of `previous`, and those of the snapshot, to the nodes of `merged`.
    """
    (old_ranks, new_ranks), (old_codes, old_sums, old_ttls) = ranks, previous
    (linked_codes, link_counts, last_quarter_counts), (codes, sums, ttls) = linked, merged
    old_row = proposed_row = linked_row = row = 0
    while True:
        old_code = _remap_code(old_codes, old_row, old_ranks)
        proposed_code = _remap_code(proposed_codes, proposed_row, new_ranks)
        linked_code = _remap_code(linked_codes, linked_row, new_ranks)
        code = min(old_code, proposed_code, linked_code)
        if code == _END_CODE:
            return row
        ttl, target = 0.0, sums[row]
        for column in range(_PAIR_COLUMN_COUNT):
            target[column] = old_sums[old_row, column] * decays[column] if code == old_code else 0
        if code == old_code:
            ttl = max(old_ttls[old_row] - (len(linked_codes) > 0), 0)
            old_row += 1
        if code == proposed_code:
            ttl = expire
            proposed_row += 1
        if code == linked_code:
            ttl = expire if code >> RANK_BITS == code & RANK_MASK else ttl  # a self-loop
            links = link_counts[linked_row]
            increments = links, last_quarter_counts[linked_row], links, links, links, 1, 1, 1
            for column in range(_PAIR_COLUMN_COUNT):
                target[column] += increments[column]
            linked_row += 1
        codes[row], ttls[row] = code, ttl
        row += ttl > 0 or target[-1] >= np.float32(_EVICTION_THRESHOLD)


@compile_kernel
def _add_node_counts(
    linked: tuple[Int64s, Int64s, Int64s],
    edges: tuple[Int64s, Int64s],
    rows: Int64s,
    totals: Int64s,
    sums: Float32s,
) -> None:
    """Add the counts of the snapshot's node `i` to `sums[rows[i]]`. `totals` must be zero."""
    codes, link_counts, last_quarter_counts = linked
    for i in range(len(codes)):
        for node in (codes[i] >> RANK_BITS, codes[i] & RANK_MASK):
            totals[node, 0] += link_counts[i]
            totals[node, 1] += last_quarter_counts[i]
    for endpoints in edges:
        for node in endpoints:
            totals[node, 2] += 1
    for node in range(len(rows)):
        links, degree = totals[node, 0], totals[node, 2]
        increments = links, totals[node, 1], links, links, degree, degree, degree, 1, 1
        for column in range(len(increments)):
            sums[rows[node], column] += increments[column]


@compile_kernel
def _compute_priorities(
    pairs: Pairs, sums: Float32s, ttls: Float32s, expire: int, priorities: Float64s
) -> None:
    """Rank pairs by a link in the latest snapshot, then by past activity, then by remaining TTL."""
    for row, code in enumerate(pairs.codes):
        u_key, v_key = pairs.nodes[code >> RANK_BITS], pairs.nodes[code & RANK_MASK]
        tie_breaker, has_linked = (
            mix_bits(u_key ^ mix_bits(v_key)) / 2.0**80,
            sums[row, _LAST_LINKS] > 0,
        )
        priorities[row] = 1e3 * has_linked + 10 * sums[row, -1] + ttls[row] / expire + tie_breaker
