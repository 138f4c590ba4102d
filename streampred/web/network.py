"""The top pairs of a forecast as a graph, with a group for each node."""

from contextlib import suppress

import numpy as np

from streampred.data import NO_GROUP, Prediction, decode_community_ids, find_indices
from streampred.data.cells import is_complete
from streampred.errors import InputError
from streampred.native import Float64s, Int64s
from streampred.web.json_values import JsonObject
from streampred.web.queries import ForecastIndex

_MAX_CLUSTER_ROUNDS, _MIN_GAIN = 10, 1e-9
_MIN_COMMUNITY_COVERAGE = 0.5  # of the nodes; below it, clusters are more informative


def build_network(index: ForecastIndex, pair_count: int, new_pair_count: int) -> JsonObject:
    """Return the top `pair_count` pairs, and the `new_pair_count` likeliest new pairs."""
    forecast, pairs = index.forecast, index.forecast.prediction.pairs
    rows = np.append(index.sorted_rows[:pair_count], index.new_rows[:new_pair_count])
    rows = np.array(list(dict.fromkeys(rows.tolist())), np.int64)
    edges, node_keys = index.format_rows(rows), np.column_stack(pairs.keys(rows))
    keys, endpoints = np.unique(node_keys, return_inverse=True)
    ranks = find_indices(pairs.nodes, keys)
    ids, is_item = index.decode_ranks(ranks).to_list(), forecast.names.are_items(keys).tolist()
    for edge, (u, v), row in zip(edges, endpoints.tolist(), rows.tolist(), strict=True):
        is_reversed = is_item[u] if is_item[u] != is_item[v] else ids[u] != edge["u"]
        source, target = (v, u) if is_reversed else (u, v)
        edge.update(source=source, target=target, new=bool(index.is_new[row]))
    grouping, groups = _find_given_groups(forecast.prediction, keys) or (
        "clusters",
        [f"cluster {label + 1}" for label in find_clusters(index.get_submatrix(ranks, ranks))],
    )
    columns = zip(ids, groups, is_item, index.node_links[ranks].tolist(), strict=True)
    return {
        "pairs": len(forecast),
        "grouping": grouping,
        "groups": sorted(set(filter(None, groups)), key=lambda name: (len(name), name)),
        "nodes": [dict(zip(("id", "group", "item", "links"), row, strict=True)) for row in columns],
        "edges": edges,
    }


def find_clusters(links: Float64s) -> list[int]:
    """Return a label for each node of the matrix `links`. Label 0 is the largest cluster.

    This is the Louvain method on a small dense matrix. The detectors need optional libraries.

    >>> find_clusters(np.array([[0, 0, 0, 5], [0, 0, 5, 0], [0, 0, 0, 0.1], [0, 0, 0, 0]]))
    [0, 1, 1, 0]
    """
    weights = np.sqrt(links + links.T)  # so that a few busy pairs do not each form a cluster
    labels = np.arange(len(links))
    while (merged := _merge_nodes(weights)).max(initial=-1) + 1 < len(weights):
        members = np.eye(merged.max() + 1)[merged]
        weights, labels = members.T @ weights @ members, merged[labels]
    sizes = np.bincount(labels)
    ordered_labels = sorted(dict.fromkeys(labels.tolist()), key=lambda label: -sizes[label])
    return [ordered_labels.index(label) for label in labels.tolist()]


def _merge_nodes(weights: Float64s) -> Int64s:
    """Move each node to the cluster that raises the modularity most, and return labels from 0."""
    degrees, labels = weights.sum(axis=1), np.arange(len(weights))
    weights = weights - np.diag(weights.diagonal())
    cluster_shares = (shares := degrees / (degrees.sum() or 1)).copy()
    for _ in range(_MAX_CLUSTER_ROUNDS):
        previous_labels = labels.copy()
        for node in np.flatnonzero(weights.any(axis=1)).tolist():
            cluster_shares[labels[node]] -= shares[node]
            gains = np.bincount(labels, weights[node], len(labels)) - degrees[node] * cluster_shares
            if gains.max() > gains[labels[node]] + _MIN_GAIN:
                labels[node] = gains.argmax()
            cluster_shares[labels[node]] += shares[node]
        if np.array_equal(labels, previous_labels):
            break
    return np.unique(labels, return_inverse=True)[1]


def _find_given_groups(prediction: Prediction, keys: Int64s) -> tuple[str, list[str | None]] | None:
    """Return the kind of the model's groups, and the group of each of `keys`."""
    if is_complete(prediction) and (groups := prediction.groups):
        indices = groups.find_groups(keys).tolist()
        return "groups", [None if index == NO_GROUP else groups.names[index] for index in indices]
    with suppress(InputError):  # the model finds no communities
        communities = prediction.get_communities()
        rows = np.flatnonzero(np.isin(communities.nodes, keys))
        rows = rows[np.argsort(communities.cores[rows], kind="stable")]  # a core takes precedence
        names = map(str, decode_community_ids(communities.ids[rows], communities.names))
        by_node = dict(zip(communities.nodes[rows].tolist(), names, strict=True))
        if len(by_node) >= _MIN_COMMUNITY_COVERAGE * len(keys):
            return "communities", list(map(by_node.get, keys.tolist()))
    return None
