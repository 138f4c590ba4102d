"""Measures the ranker's speed beside a recency heuristic, its retrieval and its memory."""

import argparse
import resource
import time
from collections.abc import Callable
from unittest import mock

import numpy as np

from streampred import Ranker
from streampred.ranking import recommender

START = 1_700_000_000
BATCH_SIZE = 500_000


def generate_links(link_count, node_count, seed=0, start=START, first_node=0):
    """Return ten links a second. Nodes have skewed activity, and mostly write to a few others."""
    rng = np.random.default_rng(seed)
    u, popular = (node_count * rng.random((2, link_count)) ** [[1.5], [4]]).astype(np.int64)
    nearby = (u + rng.zipf(1.6, link_count) * rng.choice([-1, 1], link_count)) % node_count
    v = np.where(rng.random(link_count) < 0.8, nearby, popular)
    return start + np.arange(link_count) // 10, first_node + u, first_node + v


def measure_rate(item_count: int, function: Callable[[], object]) -> float:
    started_at = time.perf_counter()
    function()
    return item_count / (time.perf_counter() - started_at)


def print_rate(name: str, rate: float, peer_rate: float) -> None:
    print(f"  {name:24}{rate / 1e6:6.2f} M/s, {rate / peer_rate:5.2f} times the heuristic")


def measure_speed(node_count: int, link_count: int) -> Ranker:
    """The heuristic stores each pair's latest time in a dict, and looks it up as the score."""
    print(f"{node_count:,} nodes, {link_count:,} links")
    t, u, v = generate_links(link_count, node_count)
    first, second = slice(link_count // 2), slice(link_count // 2, None)
    latest_times, pairs = {}, list(zip(u.tolist(), v.tolist(), strict=True))
    peer_rate = measure_rate(
        link_count, lambda: latest_times.update(zip(pairs, t.tolist(), strict=True))
    )
    ranker = Ranker(directed=True)
    rate = measure_rate(link_count // 2, lambda: ranker.update_many(t[first], u[first], v[first]))
    print_rate("links, learning", rate, peer_rate)
    ranker.freeze()
    rate = measure_rate(
        link_count // 2, lambda: ranker.update_many(t[second], u[second], v[second])
    )
    print_rate("links, frozen", rate, peer_rate)
    _, us, vs = generate_links(1_000_000, node_count, seed=1)
    queries = list(zip(us.tolist(), vs.tolist(), strict=True))
    peer_rate = measure_rate(len(us), lambda: list(map(latest_times.get, queries)))
    print_rate("queries", measure_rate(len(us), lambda: ranker.score_targets(us, vs)), peer_rate)
    return ranker


def measure_recommendations(ranker: Ranker, node_count: int) -> None:
    nodes, durations_s = generate_links(3000, node_count, seed=2)[1].tolist(), []
    for node in nodes:
        started_at = time.perf_counter()
        ranker.recommend(node)
        durations_s.append(time.perf_counter() - started_at)
    retrieved = [dict(ranker.recommend(node)) for node in nodes[:40]]
    with mock.patch.object(recommender, "MAX_EXHAUSTIVE_NODES", node_count):
        overlaps = [
            len(top.keys() & dict(ranker.recommend(node))) / len(top)
            for node, top in zip(nodes, retrieved, strict=False)
        ]
    median_ms, p99_ms = 1000 * np.quantile(durations_s, [0.5, 0.99])
    print(f"  recommend: median {median_ms:.2f} ms, p99 {p99_ms:.2f} ms")
    print(f"  its top 10 overlap exhaustive scoring by {np.mean(overlaps):.1%}")


def measure_memory(link_count: int) -> None:
    """A tenth of 200,000 nodes is replaced every 500,000 links."""
    ranker = Ranker(directed=True)
    for index, start in enumerate(range(0, link_count, BATCH_SIZE)):
        ranker.update_many(
            *generate_links(BATCH_SIZE, 200_000, index, START + start // 10, 20_000 * index)
        )
        if (start + BATCH_SIZE) % (link_count // 10) < BATCH_SIZE:
            peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
            print(f"{start + BATCH_SIZE:12,} links: peak {peak_mb:,.0f} MB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--memory", type=int, metavar="LINKS", help="measure only memory")
    if link_count := parser.parse_args().memory:
        measure_memory(link_count)
        return
    warm_ranker = Ranker(directed=True)  # loads the kernels
    warm_ranker.update_many(*generate_links(20_000, 100_000))
    warm_ranker.recommend(0)
    for node_count, link_count in ((5000, 2_000_000), (1_000_000, 6_000_000)):
        measure_recommendations(measure_speed(node_count, link_count), node_count)


if __name__ == "__main__":
    main()
