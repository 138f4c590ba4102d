"""The links of one period as a simple undirected graph, the input of community detection."""

import numpy as np

from streampred.data import NO_COUNTS, RANK_BITS, RANK_MASK, PairCounts, Pairs, orient_pairs
from streampred.metrics import Observation
from streampred.native import Int64s, Mask, to_int64s


class Snapshot:
    """A graph whose `nodes` are sorted node keys.

    Edge `i` joins the node indices `u[i] < v[i]` and has `links[i]` links in both directions.

    >>> snapshot = Snapshot.from_links(np.array([7, 9, 7]), np.array([9, 7, 8]), directed=True)
    >>> snapshot.nodes.tolist(), snapshot.u.tolist(), snapshot.v.tolist(), snapshot.links.tolist()
    ([7, 8, 9], [0, 0], [1, 2], [1, 2])
    """

    def __init__(
        self,
        linked: PairCounts,
        last_quarter_counts: Int64s,
        directed: bool,
        items: Mask | None = None,
    ) -> None:
        self.linked, self.directed, self.nodes = linked, directed, linked.pairs.nodes
        self.last_quarter_counts = last_quarter_counts  # per pair of `linked`
        self.items = items  # per node of a bipartite stream: whether it is an item
        self.u, self.v, self.links = linked.pairs.u, linked.pairs.v, linked.counts
        self.is_self_loop = self.u == self.v  # per pair of `linked`; these are not edges
        if self.is_self_loop.any():
            self.u, self.v, self.links = (
                column[~self.is_self_loop] for column in (self.u, self.v, self.links)
            )
        if directed:
            u, v = orient_pairs(self.u, self.v, directed=False)
            codes, edge_indices = np.unique(u << RANK_BITS | v, return_inverse=True)
            self.u, self.v = codes >> RANK_BITS, codes & RANK_MASK
            self.links = np.bincount(edge_indices, self.links).astype(np.int64)

    @staticmethod
    def from_links(
        u_keys: Int64s,
        v_keys: Int64s,
        directed: bool = False,
        last_quarter_index: int = 0,
        counts: Int64s | None = None,
    ) -> Snapshot:
        """Build a snapshot from links in time order.

        `last_quarter_index` is the index of the first link in the last quarter of the period.
        """
        pairs, rows = Pairs.factorize_keys(*orient_pairs(u_keys, v_keys, directed))
        totals, last_quarter_totals = (
            to_int64s(
                np.bincount(rows[start:], None if counts is None else counts[start:], pairs.size)
            )
            for start in (0, last_quarter_index)
        )
        return Snapshot(PairCounts(pairs, totals, int(totals.sum())), last_quarter_totals, directed)

    @staticmethod
    def from_observation(observation: Observation) -> Snapshot:
        counts = observation.count_links_since(
            get_last_quarter_start_us(observation.from_us, observation.time_us)
        )
        return Snapshot(observation.linked, counts, observation.graph.directed, observation.items)

    @staticmethod
    def create_empty() -> Snapshot:
        return Snapshot.from_links(NO_COUNTS.counts, NO_COUNTS.counts)


def get_last_quarter_start_us(start_us: int, end_us: int) -> int:
    return end_us - (end_us - start_us) // 4
