"""Sums of a prediction over cells. A cell is the pairs of one node, or between two groups."""

from typing import NamedTuple, Protocol, TypeIs

import numpy as np

from streampred.data.node_groups import NodeGroups
from streampred.data.pairs import Pairs, find_indices
from streampred.data.prediction import Prediction, Total
from streampred.native import Float64s, Int64s, Mask

SOURCE, TARGET, GROUP = range(3)  # the kinds of cell; the first two are also a node's roles
# The rows of an array of moments: a cell's expected links; the variance that bursts add; the
# sum of its pairs' squared expected links; and its variance if each node's factor had variance 1.
EXPECTED, BURST_VARIANCE, PAIR_SQUARES, NODE_SQUARES = range(4)


class NodeIndex(NamedTuple):
    """The known nodes of a stream. Rank `len(keys)` stands for all other nodes."""

    keys: Int64s  # sorted
    directed: bool
    is_item: Mask | None = None  # by rank, in a bipartite stream

    @property
    def has_roles(self) -> bool:
        """Whether a pair has a source and a target. In a bipartite stream, the user is first."""
        return self.directed or self.is_item is not None

    def find_ranks(self, keys: Int64s) -> Int64s:
        return find_indices(self.keys, keys) % (len(self.keys) + 1)

    def orient_ranks(self, pairs: Pairs) -> tuple[Int64s, Int64s]:
        """Return the source and the target of each pair, as indices into `pairs.nodes`."""
        u, v = pairs.u, pairs.v
        if self.directed or self.is_item is None:
            return u, v
        sides = np.append(np.where(self.is_item, 1, -1), 0)[self.find_ranks(pairs.nodes)]
        is_reversed = sides[u] > sides[v]
        return np.where(is_reversed, v, u), np.where(is_reversed, u, v)

    def find_endpoints(self, pairs: Pairs) -> tuple[Int64s, Int64s]:
        """Return the ranks of the source and of the target of each pair."""
        u, v = self.orient_ranks(pairs)
        if pairs.nodes is self.keys:
            return u, v
        ranks = self.find_ranks(pairs.nodes)
        return ranks[u], ranks[v]

    def sum_by_node(self, u: Int64s, v: Int64s, values: Float64s, role: int) -> Float64s:
        """Sum each row of `values` by the rank in `role` or, without roles, by both ranks."""
        cell_count = len(self.keys) + 1
        if self.has_roles:
            return sum_by_cell((u, v)[role], values, cell_count)
        is_loop = (u == v) & (u < len(self.keys))
        other_cells = np.where(is_loop, cell_count, v)
        return (
            sum_by_cell(u, values, cell_count)
            + sum_by_cell(other_cells, values, cell_count + 1)[:, :-1]
        )

    def fold_blocks(self, matrices: Float64s) -> Float64s:
        """Without roles, add each element below the diagonal to its mirror image above it."""
        if self.has_roles:
            return matrices
        return np.asarray(np.triu(matrices) + np.triu(matrices.swapaxes(-1, -2), 1))


class UnlistedDistribution(Protocol):
    """A model's distribution of the pairs that a prediction does not list."""

    @property
    def node_index(self) -> NodeIndex: ...

    @property
    def links_per_pair(self) -> float:
        """The mean link count of a pair that links."""

    @property
    def unallocated_links(self) -> float:
        """The part of `Prediction.unlisted` that is in no cell, because too few pairs remain."""

    def compute_rates(self, u_keys: Int64s, v_keys: Int64s) -> Float64s:
        """Return for each unlisted pair the Poisson rate of its bursts of `links_per_pair`."""

    def compute_node_links(self, role: int) -> Float64s:
        """Return the expected links by rank in `node_index`, as `sum_by_node` counts them."""

    def compute_block_links(self, group_blocks: Int64s) -> Float64s:
        """Return the expected links by block of source and of target, as in `sum_by_block`."""


class IntervalEstimator(Protocol):
    def compute_bounds(
        self, kind: int, moments: Float64s, total: Total | None, level: float
    ) -> tuple[Int64s, Int64s]:
        """Return the inclusive bounds of each cell's link count, with coverage near `level`."""


class CompletePrediction(Protocol):
    """An optional capability of a prediction: a distribution for all pairs and their sums."""

    @property
    def unlisted_pairs(self) -> UnlistedDistribution: ...

    @property
    def dispersion(self) -> IntervalEstimator: ...

    @property
    def groups(self) -> NodeGroups | None: ...


def is_complete(prediction: Prediction | CompletePrediction) -> TypeIs[CompletePrediction]:
    return getattr(prediction, "dispersion", None) is not None


def compute_node_moments(
    prediction: Prediction, unlisted: UnlistedDistribution, role: int, unlisted_links: Float64s
) -> Float64s:
    """Return the moments of each node in `role`, by rank in `unlisted.node_index`."""
    index = unlisted.node_index
    sums = index.sum_by_node(
        *index.find_endpoints(prediction.pairs), _compute_pair_moments(prediction), role
    )
    return _complete_moments(sums, unlisted_links, unlisted.links_per_pair, 1.0)


def compute_block_moments(
    prediction: Prediction, unlisted: UnlistedDistribution, groups: NodeGroups, group_blocks: Int64s
) -> Float64s:
    """Return the moments of each pair of blocks, with the axes moment, source and target.

    `group_blocks` has the block of each group and then, as its maximum, that of nodes in no group.
    """
    index, block_count = unlisted.node_index, int(group_blocks[-1]) + 1
    sums = sum_by_block(
        prediction.pairs, _compute_pair_moments(prediction), index, groups, group_blocks
    )
    unlisted_links = unlisted.compute_block_links(group_blocks)
    sizes = np.bincount(group_blocks[groups.find_groups(index.keys)], minlength=block_count)
    node_shares = 1 / np.maximum(sizes, 1)
    return _complete_moments(
        sums, unlisted_links, unlisted.links_per_pair, node_shares[:, None] + node_shares
    )


def sum_by_block(
    pairs: Pairs, values: Float64s, index: NodeIndex, groups: NodeGroups, group_blocks: Int64s
) -> Float64s:
    """Sum each row of `values` by the blocks of the source and of the target of `pairs`."""
    blocks, block_count = group_blocks[groups.find_groups(pairs.nodes)], int(group_blocks[-1]) + 1
    u, v = index.orient_ranks(pairs)
    sums = sum_by_cell(blocks[u] * block_count + blocks[v], values, block_count**2)
    return index.fold_blocks(sums.reshape(-1, block_count, block_count))


def sum_by_cell(cells: Int64s, values: Float64s, cell_count: int) -> Float64s:
    return np.array([np.bincount(cells, row, cell_count) for row in values], np.float64)


def _compute_pair_moments(prediction: Prediction) -> Float64s:
    assert prediction.expected is not None
    assert prediction.probability is not None
    expected, probability = prediction.expected, prediction.probability
    repeats = np.maximum(expected / np.maximum(probability, 1e-12) - 1, 0)
    return np.array([expected, (1 - probability) * expected * repeats, expected**2])


def _complete_moments(
    sums: Float64s, unlisted_links: Float64s, links_per_pair: float, node_shares: Float64s | float
) -> Float64s:
    """Return the moments of cells, given the `sums` of their listed pairs."""
    expected = sums[EXPECTED] + unlisted_links
    burst_variance = sums[BURST_VARIANCE] + unlisted_links * (links_per_pair - 1)
    return np.array([expected, burst_variance, sums[PAIR_SQUARES], node_shares * expected**2])
