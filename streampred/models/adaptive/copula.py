"""Latent standard normal variables that correlate pairs without changing their distributions."""

import math
from collections.abc import Iterator
from functools import cache

import numpy as np
from numpy.typing import NDArray
lazy from scipy import special

from streampred.data import RANK_BITS, RANK_MASK, orient_pairs
from streampred.models.adaptive.dependence import Dependence
from streampred.native import Float32s, Float64s, Int64s

_GROUP_SHARE = 0.04  # of the variance, from the pair of groups

_POSITION_COUNT = 1 << 16  # on a ring, so that uint16 subtraction gives distances
_MAX_GROUP_FACTORS = 4093


class LatentPairs:
    """Draws a latent variable for each row of pairs and each of a batch of samples.

    The first rows are the `listed` pairs, which all samples share. In the `unlisted` rows, each
    sample has its own pair. Both are codes of node ranks, and `groups` is by rank.

    Besides the factors of its nodes and groups, a pair has a term that falls with the distance
    between its nodes, which have random positions on a ring. Two neighbours of one node are then
    likely to be close, which adds triangles and leaves the distribution of degrees unchanged.
    """

    def __init__(self, listed: Int64s, unlisted: Int64s, groups: Int64s) -> None:
        self._node_count, self._sample_count = len(groups), unlisted.shape[1]
        self._cell_count = min(int(groups.max(initial=0) + 1) ** 2, _MAX_GROUP_FACTORS)
        columns = np.arange(self._sample_count)
        self._listed_indices = _find_factors(listed, groups)
        self._unlisted_indices = [
            indices * self._sample_count + columns for indices in _find_factors(unlisted, groups)
        ]

    def draw_windows(self, dependence: Dependence, rng: np.random.Generator) -> Iterator[Float32s]:
        """Yield without end each window's variables, indexed by row and sample."""
        # A constant plus a first-order autoregressive process, each with unit variance.
        constant_share, correlation = dependence.constant_share, dependence.autocorrelation
        constant = math.sqrt(constant_share) * self._draw_variables(dependence, rng)
        varying = self._draw_variables(dependence, rng)
        while True:
            yield constant + math.sqrt(1 - constant_share) * varying
            varying *= float(correlation)
            varying += math.sqrt(1 - correlation**2) * self._draw_variables(dependence, rng)

    def _draw_variables(self, dependence: Dependence, rng: np.random.Generator) -> Float32s:
        group_share = _GROUP_SHARE if self._cell_count > 1 else 0
        pair_share = 1 - 2 * dependence.node_share - group_share
        quantiles, node_shape = (
            _compute_ring_quantiles(),
            (2 * self._node_count, self._sample_count),
        )
        positions = _draw_positions(node_shape, rng)
        distances = self._gather_factors(positions, 0) - self._gather_factors(positions, 1)
        variables = (math.sqrt(pair_share * dependence.proximity_share) * quantiles).take(distances)
        # Looking up random positions is three times as fast as drawing normal variables.
        noise_scale = math.sqrt(pair_share * (1 - dependence.proximity_share))
        variables += (noise_scale * quantiles).take(_draw_positions(distances.shape, rng))
        factors = math.sqrt(dependence.node_share) * quantiles.take(
            _draw_positions(node_shape, rng)
        )
        variables += self._gather_factors(factors, 0)
        variables += self._gather_factors(factors, 1)
        if group_share:
            factors = quantiles.take(_draw_positions((self._cell_count, self._sample_count), rng))
            variables += self._gather_factors(math.sqrt(group_share) * factors, 2)
        return variables

    def _gather_factors[T: np.generic](self, factors: NDArray[T], column: int) -> NDArray[T]:
        listed, unlisted = self._listed_indices[column], self._unlisted_indices[column]
        values = np.empty((len(listed) + len(unlisted), self._sample_count), factors.dtype)
        factors.take(listed, axis=0, out=values[: len(listed)], mode="clip")
        factors.take(unlisted, out=values[len(listed) :], mode="clip")
        return values


def compute_factor_variances(
    codes: Int64s, groups: Int64s, weights: Float64s
) -> tuple[float, float]:
    """Return the variances that factors add to the weighted mean of the pairs' variables.

    The first is that of the nodes for a `node_share` of 1, and the second that of the groups.
    """
    u, v, cells = _find_factors(codes, groups)
    shares = weights / max(weights.sum(), 1e-12)
    node_shares = np.bincount(np.append(u, v), np.tile(shares, 2))
    cell_shares, group_share = np.bincount(cells, shares), _GROUP_SHARE if groups.any() else 0
    return float(node_shares @ node_shares), group_share * float(cell_shares @ cell_shares)


def _find_factors(codes: Int64s, groups: Int64s) -> tuple[Int64s, Int64s, Int64s]:
    """Return the indices of the factors of each pair's two nodes, and of its pair of groups."""
    u, v = codes >> RANK_BITS, codes & RANK_MASK
    low, high = orient_pairs(groups[u], groups[v], directed=False)
    cells = (low * (groups.max(initial=0) + 1) + high) % _MAX_GROUP_FACTORS
    # The two ends of a self-loop need independent factors to keep its variance at 1.
    return u, np.where(u == v, v + len(groups), v), cells


def _draw_positions(shape: tuple[int, ...], rng: np.random.Generator) -> NDArray[np.uint16]:
    size = math.prod(shape)
    return rng.bit_generator.random_raw(size // 4 + 1).view(np.uint16)[:size].reshape(shape)


@cache
def _compute_ring_quantiles() -> Float32s:
    """Return equally likely normal values by offset on the ring, the highest for the closest."""
    quantiles = -special.ndtri((np.arange(_POSITION_COUNT) + 0.5) / _POSITION_COUNT)
    return np.concatenate([quantiles[::2], quantiles[::-2]]).astype(np.float32)
