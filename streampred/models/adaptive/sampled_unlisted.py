"""The pairs that a sample adds to the listed ones."""

import math
from collections.abc import Sequence

import numpy as np

from streampred.data import RANK_BITS, RANK_MASK, find_indices, orient_pairs
from streampred.models.adaptive.structure import Adjacency
from streampred.models.adaptive.unlisted import UnlistedPairs
from streampred.native import Float64s, Int64s, Mask

_MIN_POOL_SIZE, _MAX_POOL_SIZE = 1 << 11, 1 << 17
_WEDGES_PER_CLOSURE = 6


class UnlistedRows:
    """Rows of the copula to which each sample assigns its own unlisted pairs, as codes of ranks.

    There are so few rows that their pairs recur in later windows, as rare listed pairs do.
    """

    def __init__(
        self, windows: Sequence[UnlistedPairs], listed_codes: Int64s, groups: Int64s
    ) -> None:
        self._windows, self._listed_codes = windows, listed_codes
        self.pair_counts: Float64s = np.array(
            [
                max(part.pair_count - part.unallocated_links / part.links_per_pair, 0)
                for part in windows
            ]
        )
        self.row_count = math.ceil(min(3 * self.pair_counts.sum(), 24 * self.pair_counts.max())) + 8
        self._busiest = windows[int(self.pair_counts.argmax())]
        self._node_index = index = self._busiest.node_index
        self._classes = groups if index.is_item is None else 2 * groups + index.is_item

    def draw_pool(self, sample_count: int, rng: np.random.Generator) -> Int64s:
        """Return independent draws of an unlisted pair, from which the samples choose."""
        size = min(max(self.row_count * sample_count, _MIN_POOL_SIZE), _MAX_POOL_SIZE)
        keys = self._busiest.sample_pairs(max(size, 8 * self.row_count), rng)
        u, v = map(self._node_index.find_ranks, keys)
        return (u << RANK_BITS | v)[self._are_unlisted(u, v)]

    def close_triangles(
        self,
        graph: Adjacency,
        samples: Int64s,
        codes: Int64s,
        share: float,
        rng: np.random.Generator,
    ) -> Int64s:
        """Return `codes` oriented, with up to the `share` of them replaced by the ends of a wedge.

        Node `i` of sample `s` is node `s * node_count + i` of `graph`. A pair keeps its groups and
        its sides of a bipartite stream, so the sums between groups remain those of the forecast.
        """
        u, v, node_count = codes >> RANK_BITS, codes & RANK_MASK, len(self._classes)
        rows = np.flatnonzero((rng.random(len(u)) < share) & (u != v))
        ends = graph.sample_wedges(_WEDGES_PER_CLOSURE * len(rows), rng)
        wedges = np.sort(np.unique(self._encode_pairs(*ends), return_index=True)[1])
        (wedge_samples, _), (new_u, new_v) = np.divmod(np.array(ends)[:, wedges], node_count)
        wedges = np.flatnonzero(self._are_unlisted(new_u, new_v))
        matches = _match_values(
            self._encode_cells(samples, u, v)[rows],
            self._encode_cells(wedge_samples, new_u, new_v)[wedges],
        )
        rows, wedges = rows[matches >= 0], wedges[matches[matches >= 0]]
        u[rows], v[rows] = new_u[wedges], new_v[wedges]
        return self._encode_pairs(u, v)

    def compute_link_counts(self, window: int, tails: Float64s) -> Int64s:
        """Return the quantiles at `tails` of the geometric count of a pair that links."""
        log_ratio = math.log(max(1 - 1 / self._windows[window].links_per_pair, 1e-300))
        return 1 + (np.log(np.clip(tails, 1e-12, 1)) / log_ratio).astype(np.int64)

    def _encode_pairs(self, u: Int64s, v: Int64s) -> Int64s:
        u, v = orient_pairs(u, v, self._node_index.directed)
        return u << RANK_BITS | v

    def _encode_cells(self, samples: Int64s, u: Int64s, v: Int64s) -> Int64s:
        u, v = orient_pairs(self._classes[u], self._classes[v], self._node_index.directed)
        class_count = int(self._classes.max(initial=0)) + 1
        return (samples * class_count + u) * class_count + v

    def _are_unlisted(self, u: Int64s, v: Int64s) -> Mask:
        is_absent = find_indices(self._listed_codes, self._encode_pairs(u, v)) < 0
        return is_absent & self._busiest.can_link(
            self._node_index.keys[u], self._node_index.keys[v]
        )


def _match_values(values: Int64s, candidates: Int64s) -> Int64s:
    """Return for each of `values` the index of its own equal element of `candidates`, or -1."""
    order, candidate_order = (
        np.argsort(values, kind="stable"),
        np.argsort(candidates, kind="stable"),
    )
    values, candidates = values[order], candidates[candidate_order]
    positions = (
        candidates.searchsorted(values) + np.arange(len(values)) - values.searchsorted(values)
    )
    is_matched = positions < candidates.searchsorted(values, "right")
    matches = np.full(len(values), -1)
    matches[order[is_matched]] = candidate_order[positions[is_matched]]
    return matches
