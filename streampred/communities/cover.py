"""The possibly overlapping communities of a snapshot, and the subgraphs that they induce."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from streampred.communities.snapshot import Snapshot
from streampred.data import RANK_BITS, RANK_MASK, Pairs, merge_distinct, rank_nodes
from streampred.native import Int32s, Int64s, Mask, compile_inline, compile_kernel, find_lower_bound

CORE_PERCENT = 5


class Subgraphs(NamedTuple):
    """All induced subgraphs as one compressed adjacency structure with memberships as vertices."""

    offsets: Int64s  # per membership: the index of its first neighbour
    neighbours: Int64s  # sorted memberships of the same community


class NodeIndex(NamedTuple):
    """The memberships of a cover, sorted by node and then by community."""

    offsets: Int64s  # per node: the index of its first entry
    memberships: Int64s
    communities: Int64s


class Cover:
    """A set of memberships, sorted by community and then by node.

    Membership `i` assigns the node with index `members[i]` in `snapshot.nodes` to the community
    with index `communities[i]` in `labels`.
    """

    def __init__(self, snapshot: Snapshot, labels: Int64s, members: Int64s) -> None:
        self.snapshot, self.labels = snapshot, merge_distinct([labels])
        codes = merge_distinct([self.labels.searchsorted(labels) << RANK_BITS | members])
        self.communities, self.members = codes >> RANK_BITS, codes & RANK_MASK
        self.offsets = _compute_offsets(self.communities, len(self.labels))
        self.sizes = self.offsets[1:] - self.offsets[:-1]
        order = self.members.argsort(kind="stable")
        self.node_index = NodeIndex(
            _compute_offsets(self.members, len(snapshot.nodes)), order, self.communities[order]
        )

    @staticmethod
    def create_single_community(snapshot: Snapshot) -> Cover:
        node_count = len(snapshot.nodes)
        return Cover(snapshot, np.zeros(node_count, np.int64), np.arange(node_count))

    @cached_property
    def subgraphs(self) -> Subgraphs:
        u, offsets = self.snapshot.u, self.node_index.offsets
        codes = np.empty(2 * (offsets[1:] - offsets[:-1])[u].sum(), np.int64)
        codes = codes[: _list_internal_edges(self.node_index, u, self.snapshot.v, codes)]
        codes.sort()
        return Subgraphs(_compute_offsets(codes >> RANK_BITS, len(self.members)), codes & RANK_MASK)

    @cached_property
    def internal_degrees(self) -> Int64s:
        return self.subgraphs.offsets[1:] - self.subgraphs.offsets[:-1]

    @cached_property
    def is_core(self) -> Mask:
        """Whether each membership is in the top 5% of its community by degree, rounded up."""
        order = np.lexsort((-self.internal_degrees, self.communities))
        degree_ranks = np.arange(len(order)) - self.offsets[self.communities]
        is_core = np.empty(len(order), bool)
        is_core[order] = 100 * degree_ranks < CORE_PERCENT * self.sizes[self.communities]
        return is_core

    def select_internal_pairs(self, pairs: Pairs) -> Pairs:
        """Return those of `pairs` that share a community, with the snapshot's `nodes`."""
        ranks, codes = np.empty(len(pairs.nodes), np.int32), np.empty(pairs.size, np.int64)
        pair_count = _select_internal_pairs(
            self.node_index, self.snapshot.nodes, *pairs, ranks, codes
        )
        return Pairs(self.snapshot.nodes, codes[:pair_count].copy())

    def find_memberships(self, nodes: Int64s) -> tuple[Int64s, Int64s]:
        """Return `(rows of nodes, memberships)` for the node indices `nodes`. Index -1 has none."""
        offsets, memberships, _ = self.node_index
        starts = offsets[nodes]
        counts = (offsets[nodes + 1] - starts) * (nodes >= 0)
        rows = np.arange(len(nodes)).repeat(counts)
        return rows, memberships[np.arange(len(rows)) + (starts - counts.cumsum() + counts)[rows]]


def _compute_offsets(group_indices: Int64s, group_count: int) -> Int64s:
    return np.bincount(group_indices + 1, minlength=group_count + 1).cumsum()


@compile_inline
def find_membership(index: NodeIndex, node: int, community: int) -> int:
    """Return the membership of `node` in `community`, or -1 if it has none."""
    stop = index.offsets[node + 1]
    entry = find_lower_bound(index.communities, index.offsets[node], stop, community)
    is_member = entry < stop and index.communities[entry] == community
    return index.memberships[entry] if is_member else -1


@compile_kernel
def _list_internal_edges(index: NodeIndex, us: Int64s, vs: Int64s, codes: Int64s) -> int:
    """Write each edge inside a community in both directions, and return the number of `codes`."""
    count = 0
    for i in range(len(us)):
        for entry in range(index.offsets[us[i]], index.offsets[us[i] + 1]):
            u, v = index.memberships[entry], find_membership(index, vs[i], index.communities[entry])
            if v >= 0:
                codes[count], codes[count + 1] = u << RANK_BITS | v, v << RANK_BITS | u
                count += 2
    return count


@compile_kernel
def _select_internal_pairs(
    index: NodeIndex,
    snapshot_nodes: Int64s,
    nodes: Int64s,
    codes: Int64s,
    ranks: Int32s,
    selected_codes: Int64s,
) -> int:
    rank_nodes(snapshot_nodes, nodes, ranks)
    count = 0
    for code in codes:
        u, v = ranks[code >> RANK_BITS], ranks[code & RANK_MASK]
        if u < 0 or v < 0:
            continue
        for entry in range(index.offsets[u], index.offsets[u + 1]):
            if find_membership(index, v, index.communities[entry]) >= 0:
                selected_codes[count] = u << RANK_BITS | v
                count += 1
                break
    return count
