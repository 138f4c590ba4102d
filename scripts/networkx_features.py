"""A NetworkX reference implementation of the 15 community features, for tests and benchmarks."""

from collections import defaultdict
from itertools import combinations

import networkx as nx
import numpy as np

SHARED_COMMUNITIES_COLUMN = 8


def compute_features(
    graph: nx.Graph, communities, tolerance: float = 1e-6
) -> dict[tuple, np.ndarray]:
    """Return each pair's mean features over the `communities` that contain both of its nodes."""
    rows_by_pair = defaultdict(list)
    for members in communities:
        subgraph = graph.subgraph(members).copy()  # a view would be several times slower
        if not (pairs := list(combinations(sorted(subgraph), 2))):
            continue
        degrees, ranks = dict(subgraph.degree), nx.pagerank(subgraph, tol=tolerance, max_iter=1000)
        node_count, edge_count = len(subgraph), subgraph.number_of_edges()
        community = [
            1,
            node_count,
            edge_count,
            nx.density(subgraph),
            nx.transitivity(subgraph),
            max(degrees.values()),
            2 * edge_count / node_count,
        ]
        indices = (nx.jaccard_coefficient, nx.adamic_adar_index, nx.preferential_attachment)
        for (u, v), *scores in zip(
            pairs, *(index(subgraph, pairs) for index in indices), strict=True
        ):
            structural = [
                len(nx.common_neighbors(subgraph, u, v)),
                *(score for *_, score in scores),
            ]
            topological = sorted((degrees[u], degrees[v])) + sorted((ranks[u], ranks[v]))
            rows_by_pair[u, v].append(structural + topological + community)
    return {
        pair: rows[0] if len(rows) == 1 else _average_rows(rows)
        for pair, rows in rows_by_pair.items()
    }


def _average_rows(rows: list[list[float]]) -> np.ndarray:
    means = np.mean(rows, axis=0)
    means[SHARED_COMMUNITIES_COLUMN] = len(rows)
    return means
