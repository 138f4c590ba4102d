"""Statistics of sequences of window graphs, which are the same for real and sampled ones."""

from typing import NamedTuple

import numpy as np

from streampred.data import RANK_BITS, RANK_MASK, find_indices, merge_distinct
from streampred.native import Float64s, Int64s

_WEDGE_SAMPLE_SIZE = 8192


class Adjacency:
    """The simple undirected graph of the edges `(u[i], v[i])`. A wedge is a two-edge path."""

    def __init__(self, u: Int64s, v: Int64s) -> None:
        u, v = u[u != v], v[u != v]
        self.codes = merge_distinct([u << RANK_BITS | v, v << RANK_BITS | u])
        self.degrees = np.bincount(self.codes >> RANK_BITS)
        self._starts = np.cumsum(self.degrees) - self.degrees

    def count_wedges(self) -> Int64s:
        """Return for each node the number of pairs of its neighbours."""
        return self.degrees * (self.degrees - 1) // 2

    def sample_wedges(self, count: int, rng: np.random.Generator) -> tuple[Int64s, Int64s]:
        """Return the two ends of each of `count` random wedges, or of none if there is no wedge."""
        if not (bounds := np.cumsum(self.count_wedges())).any():
            return self.codes[:0], self.codes[:0]
        centres = bounds.searchsorted(rng.integers(bounds[-1], size=count), "right")
        degrees, starts = self.degrees[centres], self._starts[centres]
        first = rng.integers(degrees)
        second = (first + rng.integers(1, degrees)) % degrees
        return self.codes[starts + first] & RANK_MASK, self.codes[starts + second] & RANK_MASK

    def estimate_transitivity(self, rng: np.random.Generator) -> float:
        """Return the share of a sample of wedges whose ends are adjacent."""
        u, v = self.sample_wedges(_WEDGE_SAMPLE_SIZE, rng)
        return np.count_nonzero(find_indices(self.codes, u << RANK_BITS | v) >= 0) / max(len(u), 1)


class Sequences(NamedTuple):
    """Sequences of windows, with one row for each pair that links in a window of a sequence."""

    sequences: Int64s
    windows: Int64s  # the index within the sequence
    u: Int64s  # node ranks
    v: Int64s

    def measure_structure(self, rng: np.random.Generator) -> tuple[Float64s, Float64s]:
        """Return one statistic for each field of `Dependence`, and the count that it rests on.

        The first two are of each sequence's union graph: its wedges per squared edge count, which
        is independent of its density, and its transitivity. The others are the shares of the rows
        whose pair also linked in any earlier window, and in the previous one.
        """
        node_count = int(max(self.u.max(initial=0), self.v.max(initial=0))) + 1
        u, v = self.sequences * node_count + self.u, self.sequences * node_count + self.v
        graph = Adjacency(u, v)
        wedge_count = int(graph.count_wedges().sum())
        edge_counts = np.bincount((graph.codes >> RANK_BITS) // node_count) / 2
        codes = u << RANK_BITS | v
        order = np.lexsort((self.windows, codes))
        is_repeat = np.diff(codes[order]) == 0
        is_consecutive = is_repeat & (np.diff(self.windows[order]) == 1)
        row_count = len(codes)
        statistics = [
            wedge_count / max(float(edge_counts @ edge_counts), 1),
            graph.estimate_transitivity(rng),
            is_repeat.sum() / max(row_count, 1),
            is_consecutive.sum() / max(row_count, 1),
        ]
        return np.array(statistics), np.array([wedge_count, wedge_count, row_count, row_count])
