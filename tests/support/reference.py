"""Slow reference implementations of the kernels. A link is `(t, u, v)`, with `t` in seconds."""

import math
from collections import Counter, defaultdict
from itertools import combinations, permutations


def orient_pair(u, v, directed):
    return (u, v) if directed else (min(u, v), max(u, v))


def count_links(links, start, end, directed=False):
    """Return the number of links of each pair in `[start, end)`."""
    return Counter(orient_pair(u, v, directed) for t, u, v in links if start <= t < end and u != v)


def compute_metrics(links, start, end, names, directed=False):
    """Return the metrics `names` over `[start, end)`, by pair with a link or common neighbour."""
    times, weight = defaultdict(list), defaultdict(Counter)
    for t, u, v in sorted(links):
        if start <= t < end and u != v:
            times[orient_pair(u, v, directed)].append(t)
            weight[u][v] += 1
            weight[v][u] += 1
    degree = {node: len(row) for node, row in weight.items()}
    strength = {node: row.total() for node, row in weight.items()}

    table = {}
    for u, v in (permutations if directed else combinations)(sorted(weight), 2):
        common, pair_times = weight[u].keys() & weight[v].keys(), times[u, v]
        if not common and not pair_times:
            continue
        values = {
            "cn": len(common),
            "ji": len(common) / len(weight[u].keys() | weight[v].keys()),
            "si": 2 * len(common) / (degree[u] + degree[v]),
            "aa": sum(1 / math.log(degree[w]) for w in common),
            "ra": sum(1 / degree[w] for w in common),
            "wcn": sum(weight[u][w] * weight[v][w] for w in common),
            "wsi": sum(weight[u][w] + weight[v][w] for w in common) / (strength[u] + strength[v]),
            "waa": sum(1 / math.log(strength[w]) for w in common),
            "wra": sum(1 / strength[w] for w in common),
            "pae": len(pair_times),
        }
        table[u, v] = [
            values[name] if name in values else _compute_temporal_metric(name, pair_times, end)
            for name in names
        ]
    return table


def _compute_temporal_metric(name, times, end):
    parameter = int(name[3:-1])
    if name.endswith("s"):
        return sum(t >= end - parameter for t in times)
    link_count = min(parameter, len(times))
    return (
        link_count / (end - times[-link_count]) if link_count > 1 or link_count == parameter else 0
    )


def allocate_links(values, classes, alpha, total):
    """Divide `total` among the pairs. `values` has one row per metric, `alpha` one per class."""
    normalised = [[value / max(row) if max(row) else 0 for value in row] for row in values]
    scores = [
        sum(weight * row[i] for weight, row in zip(alpha[pair_class], normalised, strict=True))
        for i, pair_class in enumerate(classes)
    ]
    return [total * score / sum(scores) if sum(scores) else 0 for score in scores]


def compute_score_sums(predicted, observed, appeared, threshold=5):
    """Return `(tp, predicted, appeared)` for C1, C2, C3 and the pairs with an unobserved node."""
    observed_nodes = {*nodes for nodes in observed}
    sums = [[0, 0, 0] for _ in range(4)]
    for nodes in predicted.keys() | appeared.keys():
        predicted_count, actual_count = predicted.get(nodes, 0), appeared[nodes]
        pair_class = (observed[nodes] > 0) + (observed[nodes] > threshold)
        row = sums[pair_class if observed_nodes.issuperset(nodes) else 3]
        for i, count in enumerate(
            (min(predicted_count, actual_count), predicted_count, actual_count)
        ):
            row[i] += count
    return sums
